// What the tests of arrays share. The comparison with NumPy is tests/programs/arrays.py.
#pragma once

#include "support/checks.hpp"

#include <tessel/ndarray.hpp>

using ts::ndarray;
using ts::range;
using arrays = std::vector<ndarray>;

inline void check_values(const ndarray& x, const std::vector<double>& want,
                         tolerance allowed = exactly) {
    check_close(x.values<double>(), want, allowed);
}
