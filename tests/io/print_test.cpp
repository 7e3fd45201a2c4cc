#include "support/checks.hpp"

#include <tessel/io/print.hpp>

#include <numeric>
#include <sstream>

TEST_CASE("tensors print as aligned nested lists") {
    const ts::stream s;
    const auto x =
        ts::upload(s, std::vector<float>{1, -2.5F, 1e-9F, 1 / 3.F, -not_a_number, -inf}, {3, 2});
    std::ostringstream out;
    out.precision(3);
    out << ts::transpose(x);
    CHECK(out.str() == "float32 [2, 3]\n"
                       "[[    1, 1e-09,   nan],\n"
                       " [ -2.5, 0.333,  -inf]]");
    CHECK(to_string(s, ts::upload(s, std::vector<std::int8_t>{65, -1, 0, 7}, {2, 1, 2})) ==
          "int8 [2, 1, 2]\n"
          "[[[65, -1]],\n\n"
          " [[ 0,  7]]]");
    CHECK(to_string(s, ts::at(ts::at(x, 0, 1), 0, 1)) == "float32 []\n0.333333");
    CHECK(to_string(s, ts::slice(x, 1, 0, 0)) == "float32 [3, 0]\n[]");
    CHECK(to_string(s, ts::zeros<bool>(s, {2})) == "bool [2]\n[false, false]");
    CHECK(to_string(s, ts::upload(s, std::vector<ts::bfloat16>{0.1F})) ==
          "bfloat16 [1]\n[0.100098]");
    check_refused([&] { to_string(s, x, {.edge = 0}); }, {"edge"});
}

TEST_CASE("shapes and element types print") {
    std::ostringstream out;
    out << ts::dims{2, 3} << ' ' << ts::dtype::bf16;
    CHECK(out.str() == "[2, 3] bfloat16");
}

TEST_CASE("a large tensor prints its corners, and a long row wraps") {
    const ts::stream s;
    std::vector<float> values(2000);
    std::iota(values.begin(), values.end(), 0.F);
    CHECK(to_string(s, ts::host_view(values, {40, 50}), {.edge = 2}) ==
          "float32 [40, 50]\n"
          "[[   0,    1, ...,   48,   49],\n"
          " [  50,   51, ...,   98,   99],\n"
          " ...,\n"
          " [1900, 1901, ..., 1948, 1949],\n"
          " [1950, 1951, ..., 1998, 1999]]");
    const auto first = ts::slice(ts::host_view(values), 0, 0, 1);
    CHECK(to_string(s, ts::broadcast(first, {index_t{1} << 50}))
              .ends_with("[0, 0, 0, ..., 0, 0, 0]"));
    CHECK(to_string(s, ts::slice(ts::host_view(values), 0, 0, 26)).ends_with(" 22, 23,\n 24, 25]"));
}
