// The names that code in the documentation uses without introducing them.
#pragma once

#include "support/dlpack.hpp"

#include <tessel/nn.hpp>
#include <tessel/tessel.hpp>

#include <cstdio>
#include <fstream>
#include <iostream>

namespace ts = tessel;
namespace nn = ts::nn;

extern ts::stream s;
extern ts::tensor<float, 2> x, y, w;
extern ts::buffer<float> bias;
extern nn::sequential<float> model;
extern nn::optimizer<float, nn::adamw> optimizer;
