#pragma once

#include <tessel/runtime/device.hpp>
#include <tessel/runtime/map.hpp>
#include <tessel/runtime/transfer.hpp>

extern "C" {
[[gnu::visibility("default")]] void square(const tessel::stream& s, tessel::buffer<float>& x);
[[gnu::visibility("default")]] void make_threes(const tessel::stream& s, tessel::buffer<float>& x,
                                                tessel::index_t count);
}
