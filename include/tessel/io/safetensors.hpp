// Another name for `array_file`.
#pragma once

#include <tessel/io/array_file.hpp>

namespace tessel {

using safetensors_file = array_file;

} // namespace tessel
