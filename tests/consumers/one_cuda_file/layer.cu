#include "layer.hpp"

#include <tessel/ops/dense.hpp>

tessel::tensor<float, 2> apply_layer(const tessel::stream& s, matrix_view x, matrix_view w) {
    tessel::tensor<float, 2> y(s, {x.extent(0), w.extent(1)});
    tessel::dense(s, y, x, w, tessel::relu{});
    return y;
}
