#include "support/operand.hpp"

#include <set>

TEST_CASE("views slice, index, transpose, reshape and broadcast without copying") {
    const ts::stream s;
    auto x = ts::upload(s, std::vector<int>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {3, 4});
    check_close(fetch(s, ts::slice(x, 1, 1, 4, 2)), {1, 3, 5, 7, 9, 11});
    check_close(fetch(s, ts::at(x, -1, 2)), {2, 6, 10});
    check_close(fetch(s, ts::slice(ts::transpose(x), 0, 0, 2)), {0, 4, 8, 1, 5, 9});
    check_close(fetch(s, ts::at(ts::reshape(x, {2, -1, 2}), 2, 1)), {1, 3, 5, 7, 9, 11});
    check_close(fetch(s, ts::broadcast(ts::slice(x, 1, 0, 1), {3, 2})), {0, 0, 4, 4, 8, 8});
    check_close(fetch(s, ts::flatten(ts::slice(x, 1, 0, 4, 2))), {0, 2, 4, 6, 8, 10});
    CHECK(ts::slice(x, 0, 3, 3).empty());
    CHECK(ts::slice(x, 0, 1, 3).is_contiguous());
    CHECK_FALSE(ts::transpose(x).is_contiguous());

    const ts::tensor_view<int, 2> own(x.data() + 1, {2, 2}, {4, 2});
    check_close(fetch(s, own), {1, 3, 5, 7});
}

TEST_CASE("reshape gives a view exactly when strides can express the new shape") {
    dice d(32);
    for (int round = 0; round < 300; ++round) {
        const ts::dims shape{d.between(1, 4), d.between(1, 4), d.between(1, 4)};
        const random_layout layout(d, {shape[0], shape[1], shape[2]});
        std::vector<short> memory(layout.backing_size);
        const ts::tensor_view<short, 3, ts::cpu> x(
            memory.data() + layout.start, shape,
            {layout.strides[0], layout.strides[1], layout.strides[2]});
        const index_t size = shape.count();
        index_t columns = d.between(1, size);
        while (size % columns != 0) --columns;
        CAPTURE(to_string(shape), layout.strides, columns);

        const auto distance = [&](index_t i) { return layout.offsets[i % size] - layout.start; };
        bool evenly_spaced = true;
        for (index_t i = 0; i < size; ++i) {
            evenly_spaced &=
                distance(i) == i / columns * distance(columns) + i % columns * distance(1);
        }
        if (!evenly_spaced) {
            check_refused([&] { ts::reshape(x, {-1, columns}); }, {"clone"});
            continue;
        }
        const auto matrix = ts::reshape(x, {-1, columns});
        std::vector<index_t> offsets(size);
        for (index_t i = 0; i < size; ++i)
            offsets[i] = &matrix(i / columns, i % columns) - memory.data();
        CHECK(offsets == layout.offsets);
    }
}

TEST_CASE("impossible views are refused") {
    const ts::stream s;
    ts::tensor<int, 2> x(s, {3, 4});
    check_refused([&] { ts::slice(x, 1, 2, 5); }, {"slice", "[2, 5)", "[3, 4]"});
    check_refused([&] { ts::slice(x, 0, 0, 1, 0); }, {"step"});
    check_refused([&] { ts::at(x, 0, 3); }, {"no index 3"});
    check_refused([&] { ts::transpose(x, 0, 2); }, {"no axis 2"});
    check_refused([&] { ts::reshape(x, {5, -1}); }, {"[3, 4]", "[5, -1]"});
    check_refused([&] { ts::flatten(ts::transpose(x)); }, {"clone"});
    check_refused([&] { ts::broadcast(x, {3, 8}); }, {"does not broadcast"});
    check_refused([&] { ts::tensor<int, 2>(s, {-1, 2}); }, {"negative"});
    check_refused([&] { ts::tensor<int, 2>(s, {1LL << 40, 1LL << 40}); }, {"too large"});
    check_refused([&] { ts::tensor_view<int, 1>(nullptr, {2}); }, {"null"});
}

TEST_CASE("overlap agrees with a comparison of addresses") {
    dice d(31);
    std::vector<short> memory(400);
    const auto random_view = [&] {
        return ts::tensor_view<short, 2, ts::cpu>(memory.data() + d.between(0, 40),
                                                  {d.between(0, 5), d.between(1, 5)},
                                                  {d.between(0, 20), d.between(0, 6)});
    };
    for (int round = 0; round < 2000; ++round) {
        const auto a = random_view();
        const auto b = random_view();
        std::set<const short*> in_a;
        bool shared = false;
        for (index_t i = 0; i < a.size(); ++i) in_a.insert(&a(i / a.extent(1), i % a.extent(1)));
        for (index_t i = 0; i < b.size(); ++i)
            shared |= in_a.contains(&b(i / b.extent(1), i % b.extent(1)));
        REQUIRE(ts::detail::overlap(a, b) == shared);
        if (std::ssize(in_a) < a.size()) REQUIRE(ts::detail::overlaps_itself(a));
    }
}
