// Modules, the array functions that they are made of, and `ndarray.hpp` and `nn.hpp` too.
// docs/modules.md is their manual.
#pragma once

#include <tessel/core/push_macros.inc>

#include <tessel/ndarray.hpp>
#include <tessel/ndarray/attention.hpp>
#include <tessel/ndarray/channel_norms.hpp>
#include <tessel/ndarray/convolution.hpp>
#include <tessel/ndarray/layers.hpp>
#include <tessel/ndarray/losses.hpp>
#include <tessel/ndarray/pooling.hpp>
#include <tessel/ndarray/resize.hpp>
#include <tessel/nn.hpp>
#include <tessel/nn/modules/adapters.hpp>
#include <tessel/nn/modules/containers.hpp>
#include <tessel/nn/modules/convolution.hpp>
#include <tessel/nn/modules/linear.hpp>
#include <tessel/nn/modules/norms.hpp>
#include <tessel/nn/modules/random.hpp>
#include <tessel/nn/modules/recurrent.hpp>
#include <tessel/nn/modules/transformer.hpp>
#include <tessel/nn/modules/wrapped.hpp>
#include <tessel/nn/training.hpp>

#include <tessel/core/pop_macros.inc>
