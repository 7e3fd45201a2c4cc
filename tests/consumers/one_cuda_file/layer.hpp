#pragma once

#include <tessel/runtime/tensor.hpp>

using matrix_view = tessel::tensor_view<const float, 2>;

/// relu(x w), queued on the stream.
tessel::tensor<float, 2> apply_layer(const tessel::stream& s, matrix_view x, matrix_view w);
