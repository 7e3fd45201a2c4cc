#include "support/checks.hpp"
#include "support/dlpack.hpp"

#include <tessel/io/dlpack.hpp>

namespace {

/// Another library's [2, 3] floats, after one of padding.
template <class Managed>
struct producer {
    float values[7] = {-9, 1, 2, 3, 4, 5, 6};
    std::int64_t shape[2] = {2, 3};
    std::int64_t strides[2] = {1, 2};
    int returned = 0;
    Managed managed{};

    producer() {
        managed.dl_tensor = {values, {kDLCPU, 0}, 2, {2, 32, 1}, shape, nullptr, sizeof(float)};
        managed.manager_ctx = this;
        managed.deleter = [](Managed* m) { ++static_cast<producer*>(m->manager_ctx)->returned; };
        if constexpr (std::same_as<Managed, DLManagedTensorVersioned>) managed.version = {1, 7};
    }
};

template <class Managed>
void check_borrowing() {
    const ts::stream s;
    producer<Managed> other;
    {
        auto x = ts::from_dlpack<float, 2>(s, &other.managed);
        CHECK(x.data() == other.values + 1);
        check_close(fetch(s, x), {1, 2, 3, 4, 5, 6});
        const auto clear = ts::capture(s, [&] { ts::zero(s, ts::at(x, 0, 1)); });
        x = {};
        CHECK(other.returned == 0);
        clear.replay();
    }
    CHECK(other.returned == 1);
    other.managed.dl_tensor.strides = other.strides;
    check_close(fetch(s, ts::from_dlpack<const float, 2>(s, &other.managed)), {1, 3, 0, 2, 0, 0});
    CHECK(other.returned == 2);
}

template <class Managed>
void check_lending() {
    const ts::stream s;
    const std::size_t before = ts::memory_pool(s).statistics().used;
    auto x = ts::upload(s, std::vector<float>{1, 2, 3, 4, 5, 6}, {2, 3});
    const auto part = ts::transpose(ts::slice(x, 1, 1, 3));
    auto* const lent = ts::to_dlpack<Managed>(s, part);
    x = {};
    const DLTensor& t = lent->dl_tensor;
    CHECK(t.data == part.data());
    CHECK(std::vector<index_t>{t.device.device_type, t.ndim, t.shape[0], t.shape[1], t.strides[0],
                               t.strides[1], t.dtype.code, t.dtype.bits, t.dtype.lanes} ==
          std::vector<index_t>{kDLCPU, 2, 2, 2, 1, 3, 2, 32, 1});
    CHECK(ts::memory_pool(s).statistics().used > before);
    check_close(fetch(s, ts::from_dlpack<float, 2>(s, lent)), {2, 5, 3, 6});
    CHECK(ts::memory_pool(s).statistics().used == before);
}

} // namespace

TEST_CASE("a DLPack tensor is used in place, and given back once, after its last user") {
    check_borrowing<DLManagedTensor>();
    check_borrowing<DLManagedTensorVersioned>();
}

TEST_CASE("a view that is lent keeps its tensor's memory until it comes back") {
    check_lending<DLManagedTensor>();
    check_lending<DLManagedTensorVersioned>();
}

TEST_CASE("constant, empty and scalar tensors cross DLPack") {
    const ts::stream s;
    const auto scalar = ts::zeros<float>(s, ts::dims<0>{});
    auto* const lent = ts::to_dlpack<DLManagedTensorVersioned>(s, scalar);
    CHECK(lent->flags == 1);
    CHECK(lent->version.major == 1);
    CHECK(ts::from_dlpack<const float, 0>(s, lent).data() == scalar.data());
    auto* const empty = ts::to_dlpack<DLManagedTensor>(s, ts::zeros<float>(s, {0, 5}));
    CHECK(ts::from_dlpack<float, 2>(s, empty).shape() == ts::dims{0, 5});
}

TEST_CASE("a DLPack tensor that does not fit is refused, and given back") {
    using other_library = producer<DLManagedTensorVersioned>;
    const auto check = [](void (*spoil)(other_library&, DLTensor&), const char* cause) {
        other_library other;
        spoil(other, other.managed.dl_tensor);
        check_refused([&] { ts::from_dlpack<float, 2>(ts::stream(), &other.managed); }, {cause});
        CHECK(other.returned == 1);
    };
    check([](auto& o, auto&) { o.managed.version.major = 2; }, "version 2");
    check([](auto& o, auto&) { o.managed.flags = 1; }, "read-only");
    check([](auto&, auto& t) { t.device = {kDLCUDA, 1}; }, "on cuda:1, but the stream is on cpu");
    check([](auto&, auto& t) { t.dtype = {4, 16, 1}; }, "expected float32, but found bfloat16");
    check([](auto&, auto& t) { t.dtype.lanes = 4; }, "4 lanes");
    check([](auto&, auto& t) { t.ndim = 1; }, "expected 2 axes");
    check([](auto& o, auto&) { o.shape[0] = -1; }, "negative extent");
    check([](auto& o, auto& t) { (t.strides = o.strides)[1] = -1; }, "stride is negative");
    check([](auto&, auto& t) { t.byte_offset = 2; }, "not aligned");
    check([](auto&, auto& t) { t.data = nullptr; }, "no data");
}
