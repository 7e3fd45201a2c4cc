#include "support/checks.hpp"

#include <tessel/io/mdspan.hpp>
#include <tessel/io/span.hpp>
#if __has_include(<Eigen/Core>)
#include <tessel/io/eigen.hpp>
#endif
#if __has_include(<cuda/std/mdspan>)
#include <cuda/std/mdspan>
#endif

TEST_CASE("spans and views share their elements") {
    const ts::stream s;
    float values[] = {1, 2, 3, 4, 5, 6};
    const auto x = ts::reshape(ts::from_span(std::span(values).subspan(2)), {2, 2});
    check_close(fetch(s, ts::transpose(x)), {3, 5, 4, 6});
    const std::span<float> row = ts::to_span(ts::at(x, 0, 1));
    CHECK(row.data() == values + 4);
    CHECK(row.size() == 2);
    check_refused([&] { ts::to_span(ts::transpose(x)); }, {"not contiguous"});
    const auto constant = ts::zeros<float>(s, {0, 2});
    CHECK(ts::to_span(constant).empty());
    STATIC_REQUIRE(std::same_as<decltype(ts::to_span(constant)), std::span<const float>>);
}

TEST_CASE("mdspans and views share their elements") {
#if __has_include(<cuda/std/mdspan>)
    namespace md = ::cuda::std;
    using any = md::dextents<int, 2>;
    using strided = md::mdspan<const float, any, md::layout_stride>;
    const ts::stream s;
    auto x = ts::upload(s, std::vector<float>{1, 2, 3, 4, 5, 6}, {2, 3});
    const auto fixed = ts::to_mdspan<md::mdspan<float, md::extents<int, 2, 3>>>(x);
    fixed(1, 0) = 40;
    check_close(fetch(s, ts::from_mdspan(fixed)), {1, 2, 3, 40, 5, 6});
    const auto columns = ts::to_mdspan<md::mdspan<float, any, md::layout_left>>(ts::transpose(x));
    CHECK(columns(0, 1) == 40);
    check_close(fetch(s, ts::from_mdspan(columns)), {1, 40, 2, 5, 3, 6});
    const auto part = ts::to_mdspan<strided>(ts::slice(x, 1, 0, 3, 2));
    CHECK(part(1, 1) == 6);
    check_close(fetch(s, ts::from_mdspan(part)), {1, 3, 40, 6});
    CHECK(ts::from_mdspan(ts::to_mdspan<strided>(ts::slice(x, 0, 0, 0))).shape() == ts::dims{0, 3});
    const auto one =
        ts::to_mdspan<md::mdspan<float, md::extents<int>>>(ts::at(ts::at(x, 0, 1), 0, 2));
    CHECK(ts::from_mdspan(one)() == 6);

    check_refused([&] { ts::to_mdspan<md::mdspan<float, any>>(ts::transpose(x)); },
                  {"layout_stride"});
    check_refused([&] { ts::to_mdspan<md::mdspan<float, md::extents<int, 3, 2>>>(x); },
                  {"extent 3"});
    check_refused([&] { ts::to_mdspan<strided>(ts::broadcast(ts::at(x, 0, 0), {2, 3})); },
                  {"overlap"});
    auto wide = ts::zeros<float>(s, {20, 20});
    check_refused([&] { ts::to_mdspan<md::mdspan<float, md::dextents<std::uint8_t, 2>>>(wide); },
                  {"index type"});
#else
    WARN("skipped: this needs the CUDA toolkit's mdspan");
#endif
}

TEST_CASE("Eigen's matrices and views share their elements") {
#if __has_include(<Eigen/Core>)
    const ts::stream s;
    auto x = ts::upload(s, std::vector<float>{1, 2, 3, 4, 5, 6}, {2, 3});
    ts::to_eigen(ts::slice(x, 1, 1, 3))(1, 0) = 50;
    CHECK(ts::to_eigen(std::as_const(x)).sum() == 66);
    CHECK(ts::to_eigen(ts::at(x, 0, 1))(1) == 50);
    CHECK(ts::to_eigen<Eigen::Dynamic>(ts::transpose(x))(2, 0) == 3);
    CHECK(ts::to_eigen<Eigen::Dynamic>(ts::at(x, 1, 1))(1) == 50);
    check_refused([&] { ts::to_eigen(ts::transpose(x)); }, {"Eigen::Dynamic"});
    check_close(fetch(s, ts::from_eigen(ts::to_eigen(x))), {1, 2, 3, 4, 50, 6});

    Eigen::MatrixXf m = Eigen::MatrixXf::Zero(3, 4); // column-major
    ts::copy(s, ts::from_eigen(m.block(1, 1, 2, 3)), x);
    CHECK(m(2, 2) == 50);
    CHECK(m.sum() == 66);
    check_close(fetch(s, ts::from_eigen(std::as_const(m).row(1))), {0, 1, 2, 3});
    check_close(fetch(s, ts::from_eigen(m.col(3))), {0, 3, 6});
    CHECK(ts::from_eigen(m.transpose())(3, 1) == 3);
#else
    WARN("skipped: this needs Eigen");
#endif
}
