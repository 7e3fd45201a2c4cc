// A shared library with its own copy of tessel, as hidden visibility gives it.

#include "plugin.hpp"

void square(const tessel::stream& s, tessel::buffer<float>& x) {
    tessel::map(s, x, [](float v) { return v * v; }, x);
}

void make_threes(const tessel::stream& s, tessel::buffer<float>& x, tessel::index_t count) {
    x = {s, count};
    tessel::fill(s, x, 3);
}
