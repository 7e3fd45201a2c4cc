#include "support/checks.hpp"

ts::tensor<float, 2> tensor_from_plain_cpp(const ts::stream& s) {
    return ts::upload(s, std::vector<float>{-1, 2, -3, 4}, {2, 2});
}

TEST_CASE("allocation, zeroing and copies work without nvcc") {
    const ts::stream s;
    auto x = ts::upload(s, std::vector<float>{1, 2, 3, 4, 5, 6}, {2, 3});
    ts::zero(s, ts::at(x, 1, 1));
    check_close(fetch(s, x), {1, 0, 3, 4, 0, 6});
    check_close(fetch(s, ts::slice(x, 1, 1, 3)), {0, 3, 0, 6});
    check_close(fetch(s, ts::clone(s, ts::transpose(x))), {1, 4, 0, 0, 3, 6});
}
