#include "ndarray/arrays.hpp"
#include "support/dlpack.hpp"
#include "support/files.hpp"

#include <sstream>

static_assert(!ts::viewable<ndarray>);

#include <complex>

TEST_CASE("arrays and tensors share their memory") {
    const ts::stream s;
    auto t = ts::upload(s, std::vector<float>{1, 2, 3, 4, 5, 6}, {2, 3});
    const ndarray x(s, t);
    CHECK(x.type() == ts::dtype::f32);
    CHECK(x.as<float, 2>().data() == t.data());
    x[{1, range(1, {})}] = 0;
    check_close(fetch(s, t), {1, 2, 3, 4, 0, 0});

    SECTION("an op writes into a view of an array") {
        ts::fill(s, ts::matrix_transpose(x)[0].as<float, 1>(), 9.0F);
        check_values(x, {9, 2, 3, 9, 0, 0});
    }
    SECTION("the array outlives the tensor") {
        t = {};
        const auto next = ts::zeros<float>(s, {2, 3});
        check_values(x, {1, 2, 3, 4, 0, 0});
    }
    SECTION("a wrong view is refused") {
        check_refused([&] { x.as<double, 2>(); }, {"float64", "float32 [2, 3]"});
        check_refused([&] { x.as<float, 1>(); }, {"1 axes", "[2, 3]"});
        check_refused([&] { ts::flip(x).as<float, 2>(); }, {"reversed", "clone"});
        const ndarray constant(s, std::as_const(t));
        check_refused([&] { constant.as<float, 2>(); }, {"read-only"});
        check_refused([&] { constant[0] = 1; }, {"assign", "read-only"});
        check_refused([&] { constant[ts::arange(s, 1)] = 1; }, {"assign", "read-only"});
    }
}

TEST_CASE("arrays come from lists, containers and host views") {
    const ts::stream s;
    const ndarray nested = ts::asarray(s, {{1, 2, 3}, {4, 5, 6.5}});
    CHECK(nested.shape() == ts::any_dims{2, 3});
    check_values(nested, {1, 2, 3, 4, 5, 6.5});
    CHECK(ts::asarray(s, {true, false}).type() == ts::dtype::boolean);
    CHECK(ts::asarray(s, {{1}, {2}}).shape() == ts::any_dims{2, 1});
    CHECK(ts::asarray(s, {INT64_MAX, 1}).values<index_t>()[0] == INT64_MAX);
    check_refused([&] { ts::asarray(s, {{1, 2}, {3}}); }, {"asarray", "ragged", "[2, 2]"});
    check_refused([&] { ts::asarray(s, {1, 300}, ts::dtype::u8); }, {"300", "uint8"});

    std::vector<std::int16_t> numbers{1, 2, 3, 4};
    const ndarray copied = ts::asarray(s, numbers);
    check_values(ts::asarray(s, ts::transpose(ts::host_view(numbers, {2, 2}))), {1, 3, 2, 4});
    CHECK(ts::asarray(s, numbers, ts::dtype::f16).type() == ts::dtype::f16);
    numbers[0] = 7;
    CHECK(copied.type() == ts::dtype::i16);
    check_values(copied, {1, 2, 3, 4});
}

TEST_CASE("assignment follows NumPy") {
    const ts::stream s;
    ndarray x = ts::arange(s, 5.0);

    SECTION("the source may overlap the target") {
        x[range(1, {})] = x[range({}, -1)];
        check_values(x, {0, 0, 1, 2, 3});
        x += ts::flip(x);
        check_values(x, {3, 2, 2, 2, 3});
        x[ts::asarray(s, {1, 2, 0})] = x[range(0, 3)];
        check_values(x, {2, 3, 2, 2, 3});
    }
    SECTION("compound assignment reaches every name of the array") {
        const ndarray same = x;
        x *= 2;
        x[range(3, {})] -= 1;
        x[x > 4] += 10;
        check_values(same, {0, 2, 4, 15, 17});
    }
    SECTION("a variable is renamed, not written") {
        auto part = x[range(0, 2)];
        part = ts::ones(s, 3);
        part = x[range(3, {})];
        check_values(part, {3, 4});
        check_values(x, {0, 1, 2, 3, 4});
    }
    SECTION("a mask with no axes chooses all or nothing") {
        CHECK(x[ts::asarray(s, false)].shape() == ts::any_dims{0, 5});
        x[ts::asarray(s, true)] = 1;
        check_values(x, {1, 1, 1, 1, 1});
    }
    SECTION("what cannot be stored is refused") {
        ndarray counts = ts::arange(s, 5);
        check_refused([&] { counts /= 2; }, {"divide", "float64", "int64"});
        check_refused([&] { x += ts::ones(s, {2, 5}); }, {"add", "[2, 5]", "[5]"});
        check_refused([&] { x[range(2, {})] = x; }, {"assign", "[5]", "[3]"});
        check_refused([&] { ts::broadcast_to(x, {2, 5}).assign(1); }, {"broadcast", "clone"});
        check_values(x, {0, 1, 2, 3, 4});
    }
}

TEST_CASE("picked axes come first if their subscripts are apart") {
    const ts::stream s;
    const ndarray x = ts::reshape(ts::arange(s, 24), {2, 3, 2, 2});
    const ndarray i = ts::asarray(s, {2, 0, 1});
    CHECK(x[{range(), i, 1}].shape() == ts::any_dims{2, 3, 2});
    const ndarray apart = x[{range(), i, range(), 1}];
    CHECK(apart.shape() == ts::any_dims{3, 2, 2});
    check_values(apart, {9, 11, 21, 23, 1, 3, 13, 15, 5, 7, 17, 19});
}

TEST_CASE("a result takes over a temporary only if nothing else can see it") {
    const ts::stream s;
    ndarray x = ts::arange(s, 3.0);
    const std::byte* const memory = x.elements().data;

    // NOLINTBEGIN(bugprone-use-after-move): each section is a run of its own
    SECTION("alone") { CHECK(ts::exp(std::move(x) + 1).elements().data == memory); }
    SECTION("with another name") {
        const ndarray kept = x;
        check_values(std::move(x) + 1, {1, 2, 3});
        check_values(kept, {0, 1, 2});
    }
    SECTION("with a view") {
        const ndarray kept = ts::flip(x);
        check_values(-std::move(x), {0, -1, -2});
        check_values(kept, {2, 1, 0});
    }
    SECTION("over a user's memory") {
        const ts::any_view elements(const_cast<std::byte*>(memory), x.elements());
        check_values(ndarray(s, elements) + 1, {1, 2, 3});
        check_values(x, {0, 1, 2});
    }
    // NOLINTEND(bugprone-use-after-move)
}

TEST_CASE("the operators call their functions") {
    const ts::stream s;
    const ndarray a = ts::asarray(s, {-7, 2, 5});
    const ndarray b = ts::asarray(s, {2, 2, 3});
    check_values(
        ts::stack({a + b, a - b, a * b, a / 2, a % b, a & b, a | b, a ^ b, a << b, 64 >> b}),
        {-5, 4, 8, -9, 0, 2, -14, 4, 15, -3.5, 1, 2.5, 1,  0,  2,
         0,  2, 1, -5, 2, 7, -5,  0, 6,  -28,  8, 40,  16, 16, 8});
    check_values(ts::stack({a == b, a != b, a<b, a <= b, a> b, a >= b, !(a - b), +a, -a, ~a}),
                 {0, 1, 0, 1, 0, 1, 1,  0, 0, 1, 1,  0,  0, 0,  1,
                  0, 1, 1, 0, 1, 0, -7, 2, 5, 7, -2, -5, 6, -3, -6});
    check_values(ts::astype(b, ts::dtype::u8) > -1, {1, 1, 1});
}

TEST_CASE("the activations take arrays") {
    const ts::stream s;
    const std::vector<double> inputs{-3, -0.5, 0, 2};
    const auto check = [&](auto f) {
        std::vector<double> want = inputs;
        for (double& x : want) x = f(x);
        check_values(f(ts::asarray(s, inputs)), want, {0, 1e-14});
    };
    std::apply([&](auto... f) { (check(f), ...); },
               std::tuple(ts::identity{}, ts::relu{}, ts::leaky_relu{0.25}, ts::sigmoid{},
                          ts::silu{}, ts::tanh_activation{}, ts::gelu{}, ts::gelu_tanh{},
                          ts::softplus{}));
}

TEST_CASE("bfloat16, which NumPy lacks, is promoted and summed as half is") {
    const ts::stream s;
    using enum ts::dtype;
    CHECK(ts::result_type(bf16, f16) == f32);
    CHECK(ts::result_type(bf16, i8) == bf16);
    CHECK(ts::result_type(bf16, i16) == f32);
    CHECK(ts::result_type(bf16, c64) == c64);
    CHECK(ts::result_type(u8, i8, bf16) == bf16);
    CHECK(ts::result_type(u8, ts::ones(s, 1, bf16), 0.5) == bf16);
    CHECK(ts::finfo(ts::ones(s, 1, bf16)).eps == 0x1p-7);

    const ndarray x = ts::ones(s, 1024, bf16); // a running sum in bfloat16 would stop at 256
    for (const ndarray& total :
         {ts::sum(x), ts::matmul(x, x), ts::vecdot(x, x), ndarray(ts::cumulative_sum(x)[-1]),
          ts::segment_sum(x, ts::zeros_like(x, i32), 1), 1024 * ts::mean(x)}) {
        CHECK(total.type() == bf16);
        check_values(total, {1024});
    }
    check_values(ts::sort(ts::asarray(s, {257, -1, 3}, bf16)), {-1, 3, 256});
}

TEST_CASE("limits and long groups lose nothing to the array's type") {
    const ts::stream s;
    const ndarray bytes = ts::asarray(s, {1, 100}, ts::dtype::u8);
    const ndarray clipped = ts::clip(bytes, ts::full(s, 2, -1), ts::full(s, 2, 300));
    CHECK(clipped.type() == ts::dtype::u8);
    check_values(clipped, {1, 100});
    check_values(ts::clip(bytes, 1.5, 2.5), {1.5, 2.5});

    // A float that has reached 2^24 no longer grows by 1.
    const ndarray terms = ts::asarray(s, {0x1p24, 1.0, 1.0, 1.0, 1.0}, ts::dtype::f32);
    const ndarray groups = ts::zeros(s, 5, ts::dtype::i64);
    check_values(ts::segment_sum(terms, groups, 1), {0x1p24 + 4});
    check_values(ts::segment_mean(terms, groups, 1), {(0x1p24 + 4) / 5});
}

TEST_CASE("a result that no memory could hold is refused") {
    const ts::stream s;
    constexpr index_t huge = index_t{1} << 32;
    const ndarray bytes = ts::broadcast_to(ts::zeros(s, {}, ts::dtype::u8), index_t{1} << 61);
    check_refused([&] { ts::astype(bytes, ts::dtype::f64); }, {"astype"});
    const ndarray column = ts::broadcast_to(ts::zeros(s, {}), {huge, 1});
    check_refused([&] { ts::matmul(column, ts::matrix_transpose(column)); }, {"matmul"});
}

namespace {

template <class Array>
constexpr bool takes_options_for_axes = requires(Array x) { ts::sum(x, {.keepdims = true}); };

} // namespace

TEST_CASE("natural spellings work, and misleading ones do not compile") {
    static_assert(!takes_options_for_axes<ndarray>);
    static_assert(!std::is_assignable_v<ndarray, ndarray>);
    static_assert(!std::is_constructible_v<range, int>);
    const ts::stream s;
    const ndarray x = ts::asarray(s, {{-1.0, 2.0}});
    check_values(ts::relu{}(x[0]), {0, 2});
    check_values((x * std::complex<double>(0, 1)).imag(), {-1, 2});
    std::ostringstream text;
    text << x.shape();
    CHECK(text.str() == "[1, 2]");

    // Release 1.0.0 let a program take these addresses, before there were complex overloads.
    const auto root = ts::sqrt<float>;
    const auto size = ts::abs<float>;
    CHECK(root(size(-4)) == 2);
}

TEST_CASE("errors name the function, the rule and the shapes") {
    const ts::stream s;
    const ndarray x = ts::ones(s, {2, 3});
    const ndarray v = ts::ones(s, 2);
    check_refused([&] { x + v; }, {"add", "[2, 3]", "[2]", "broadcast"});
    check_refused([&] { ts::sum(x, 2); }, {"sum", "axis 2", "[2, 3]"});
    check_refused([&] { ts::mean(x, {1, -1}); }, {"mean", "twice", "[2, 3]"});
    check_refused([&] { ts::matmul(x, x); }, {"matmul", "columns", "[2, 3]"});
    check_refused([&] { ts::reshape(x, {4, -1}); }, {"reshape", "[2, 3]", "[4, -1]"});
    check_refused([&] { ts::reshape(ts::flip(x, 0), 6, {.copy = false}); }, {"reshape", "no view"});
    check_refused([&] { ts::concat({x, v}); }, {"concat", "[2, 3]", "[2]"});
    check_refused([&] { ts::einsum("ij,jk", x, x); }, {"einsum", "extent", "[2, 3], [2, 3]"});
    check_refused([&] { ts::einsum("ij->k", x); }, {"einsum", "ij->k"});
    check_refused([&] { x[{0, 3}]; }, {"index 3", "axis 1", "[2, 3]"});
    check_refused([&] { x[{0, 0, 0}]; }, {"3 axes", "[2, 3]"});
    check_refused([&] { x[range(0, 1, 0)]; }, {"step", "is 0"});
    check_refused([&] { x[v]; }, {"integers", "float64"});
    check_refused([&] { x & 1; }, {"bitwise_and", "float64"});
    check_refused([&] { x.item<double>(); }, {"item", "[2, 3]"});
    check_refused([&] { ts::zeros(s, {2, -3}); }, {"zeros", "[2, -3]"});
    check_refused([&] { ts::tile(x, {INT64_MAX, 1}); }, {"tile", "too large"});
    check_refused([&] { ts::arange(s, 0, 1, 0); }, {"arange", "steps of 0"});
    check_refused([&] { ts::zeros(s, 1, ts::dtype::e4m3); }, {"zeros", "float8"});
    check_refused([&] { ts::expand_dims(ts::ones(s, {1, 1, 1, 1, 1, 1, 1, 1})); }, {"8 axes"});
    check_refused([&] { ts::sin(ndarray()); }, {"no array"});
}

TEST_CASE("take copies whole rows of any element size") {
    const ts::stream s;
    const std::vector<index_t> picks{4, -1, 0, 4, -5};
    for (const ts::dtype type : {ts::dtype::u8, ts::dtype::f16, ts::dtype::i32, ts::dtype::f64}) {
        const ndarray wide = ts::astype(ts::reshape(ts::arange(s, 200), {2, 5, 20}), type);
        const ndarray table = wide[{ts::ellipsis, ts::range(3, 14)}];
        std::vector<double> want;
        for (index_t i = 0; i < 2; ++i) {
            for (const index_t pick : picks) {
                for (index_t k = 3; k < 14; ++k)
                    want.push_back(static_cast<double>(100 * i + (pick + 5) % 5 * 20 + k));
            }
        }
        check_values(ts::take(table, ts::asarray(s, picks), 1), want);
        check_refused([&] { ts::sum(ts::take(table, ts::asarray(s, {5}), 1)).item<double>(); },
                      {"take", "[0, 5)"});
    }
}

TEST_CASE("an index out of range is reported with the next value") {
    const ts::stream s;
    const ndarray x = ts::ones(s, {2, 3});
    const auto total = [](const ndarray& y) { ts::sum(y).item<double>(); };
    check_refused([&] { total(ts::take(x, ts::asarray(s, {-4}), 1)); }, {"take", "-4", "[0, 3)"});
    check_refused([&] { total(x[{ts::asarray(s, {0}), ts::asarray(s, {3})}]); }, {"indexing"});
    check_refused([&] { total(x[ts::asarray(s, {UINT64_MAX})]); }, {"indexing"});
    check_refused([&] { total(ts::segment_sum(x, ts::asarray(s, {0, 5}), 2)); }, {"group 5"});
    check_values(ts::sum(x), {6});
}

TEST_CASE("indexing agrees with plain loops at sizes that threads share") {
    const ts::stream s;
    constexpr index_t rows = 40;
    constexpr index_t length = 2001;
    const ndarray x = ts::randint(s, {rows, length}, {1}, -9, 9);
    const ndarray picks = ts::randint(s, {rows, length}, {2}, 0, length);
    const std::vector<double> numbers = x.values<double>();
    const std::vector<index_t> indices = picks.values<index_t>();
    std::vector<double> taken;
    std::vector<double> added = numbers;
    std::vector<double> replaced = numbers;
    std::vector<double> positive;
    for (index_t i = 0; i < rows * length; ++i) {
        const index_t picked = i / length * length + indices[i];
        taken.push_back(numbers[picked]);
        added[picked] += numbers[i];
        replaced[picked] = numbers[i];
        if (numbers[i] > 0) positive.push_back(numbers[i]);
    }
    check_values(ts::take_along_axis(x, picks), taken);
    check_values(x[{ts::expand_dims(ts::arange(s, rows), 1), picks}], taken);
    check_values(ts::scatter_along_axis(x, picks, x, 1, {ts::scatter_mode::add}), added);
    check_values(ts::scatter_along_axis(x, picks, x), replaced);
    check_values(x[x > 0], positive);
    check_values(ts::searchsorted(ts::arange(s, -9, 9), x) - 9, numbers);
}

TEST_CASE("array functions and gradients replay from a graph") {
    const ts::stream s;
    const ndarray x = ts::asarray(s, {3.0, 1.0, 2.0});
    const ndarray result = ts::zeros(s, 3);
    const auto loss = [](const ndarray& t) {
        const ndarray y = ts::sort(t) * ts::arange(t.stream(), 3);
        y.assign({y > 100}, 0);
        return ts::matmul(y, y) / 2;
    };
    const ts::graph step = ts::capture(s, [&] { result.assign(ts::grad(loss)(x)); });
    step.replay();
    check_values(result, {12, 0, 2});
    x.assign(ts::asarray(s, {5, 60, 4}));
    step.replay();
    check_values(result, {5, 0, 0});
    check_refused<ts::capture_error>([&] { (void)ts::capture(s, [&] { x.values<double>(); }); },
                                     {"values"});
}

TEST_CASE("a function waits for arrays of other streams") {
    const ts::stream s;
    const ts::stream other(static_cast<int>(ts::devices().size()) - 1);
    const ndarray x = ts::flip(ts::arange(ts::stream(), 3.0) * 2);
    check_values(ts::ones(s, 3) + x, {5, 3, 1});
    const ndarray moved = ts::to_device(x, other);
    CHECK(moved.stream() == other);
    check_values(moved + 1, {5, 3, 1});
}

TEST_CASE("random arrays follow their key and their distribution") {
    const ts::stream s;
    constexpr index_t count = 4000;
    constexpr double five_sigma = 5.0 / 63; // of a mean of so many, in standard deviations
    const ts::random_key key{7};
    const ndarray u = ts::uniform(s, count, key, {.low = 2, .high = 5});
    CHECK(ts::all((u >= 2) & (u < 5)).item<bool>());
    CHECK(std::abs(u[1].item<double>() - (2 + 3 * key.uniform53(1))) < 1e-15);

    const ndarray z =
        ts::normal(s, {2, count / 2}, key, {.mean = 1, .deviation = 3, .type = ts::dtype::f32});
    check_values(ts::stack({ts::mean(z), ts::stddev(z)}), {1, 3}, {3 * five_sigma});

    const auto [faces, throws] = ts::unique_counts(ts::randint(s, count, key, -2, 2));
    check_values(faces, {-2, -1, 0, 1});
    check_values(throws / count, {0.25, 0.25, 0.25, 0.25}, {0.44 * five_sigma});
    check_refused([&] { ts::randint(s, 1, key, 3, 3); }, {"randint", "[3, 3)"});

    const ndarray order = ts::permutation(s, 100, key);
    CHECK(ts::all(ts::sort(order) == ts::arange(s, 100)).item<bool>());
    CHECK(ts::count_nonzero(order == ts::arange(s, 100)).item<int>() < 10);
}

TEST_CASE("arrays print as tensors do") {
    const ts::stream s;
    std::ostringstream text;
    text << ts::flip(ts::asarray(s, {{1, 2}, {3, 40}}), 0) << '\n' << (ts::asarray(s, 2) > 1);
    CHECK(text.str() == "int64 [2, 2]\n[[ 3, 40],\n [ 1,  2]]\nbool []\ntrue");
    CHECK(to_string(ts::arange(s, 2000.0) / 4, {.edge = 1}) ==
          "float64 [2000]\n[     0, ..., 499.75]");
}

TEST_CASE("arrays are saved and loaded") {
    const ts::stream s;
    const scratch_folder folder;
    const ndarray x = ts::make_complex(ts::reshape(ts::arange(s, 6, ts::dtype::f32), {2, 3}), -1);
    ts::save_ndarray(folder / "x.npy", ts::matrix_transpose(x));
    const ndarray loaded = ts::load_ndarray(s, folder / "x.npy");
    CHECK(loaded.type() == ts::dtype::c64);
    CHECK(loaded.shape() == ts::any_dims{3, 2});
    check_values(loaded.real(), {0, 3, 1, 4, 2, 5});
    CHECK(loaded[{2, 1}].item<ts::complex128>() == ts::complex128(5, -1));

    for (const char* name : {"fortran_3d", "bool", "empty", "scalar", "big_endian", "float16"}) {
        const std::string path = std::string(TESSEL_TEST_DATA "/files/") + name + ".npy";
        check_values(ts::load_ndarray(s, path), ts::array_file(path).read().values<double>());
    }
    check_refused<ts::io_error>([&] { ts::load_ndarray(s, folder / "none.npy"); }, {"none.npy"});
}

TEST_CASE("pad and squeeze have NumPy's short forms") {
    const ts::stream s;
    const ndarray x = ts::reshape(ts::arange(s, 2) + 1, {1, 2});
    check_values(ts::pad(x, 1), {0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0});
    check_values(ts::pad(x[0], 2, {.mode = ts::pad_mode::edge}), {1, 1, 1, 2, 2, 2});
    CHECK(ts::squeeze(ts::expand_dims(x, 2)).shape() == ts::any_dims{2});
}

TEST_CASE("named arrays are saved and loaded together") {
    const ts::stream s;
    const scratch_folder folder;
    const ndarray x = ts::reshape(ts::arange(s, 6, ts::dtype::i16), {2, 3});
    for (const std::string name : {"all.npz", "all.safetensors"}) {
        ts::save_ndarrays(folder / name, {{"x", ts::matrix_transpose(x)},
                                          {"half", ts::full(s, {}, 0.5, ts::dtype::bf16)}});
        const auto loaded = ts::load_ndarrays(s, folder / name);
        REQUIRE(loaded.size() == 2);
        CHECK(loaded.at("x").type() == ts::dtype::i16);
        CHECK(loaded.at("x").shape() == ts::any_dims{3, 2});
        check_values(loaded.at("x"), {0, 3, 1, 4, 2, 5});
        CHECK(loaded.at("half").type() == (name == "all.npz" ? ts::dtype::f32 : ts::dtype::bf16));
        check_values(loaded.at("half"), {0.5});
    }
}

TEST_CASE("arrays cross DLPack without a copy") {
    const ts::stream s;
    const ndarray x = ts::flip(ts::reshape(ts::arange(s, 6, ts::dtype::i16), {2, 3}), 1);
    auto* const lent = ts::to_dlpack<DLManagedTensorVersioned>(x);
    CHECK(lent->dl_tensor.data == x.elements().data);
    CHECK(lent->dl_tensor.strides[1] == -1);
    CHECK(lent->dl_tensor.dtype.bits == 16);

    const ndarray back = ts::from_dlpack(s, lent);
    back[0] = 9;
    check_values(x, {9, 9, 9, 5, 4, 3});

    auto* const read_only = ts::to_dlpack<DLManagedTensorVersioned>(x);
    read_only->flags = 1;
    const ndarray constant = ts::from_dlpack(s, read_only);
    check_refused([&] { constant.assign(0); }, {"read-only"});
    check_refused([&] { (void)ts::to_dlpack<DLManagedTensor>(constant); }, {"read-only"});
}
