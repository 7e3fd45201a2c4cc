// The runtime and the everyday ops. What is slow to compile or needs another library has its own
// header.
#pragma once

#include <tessel/core/push_macros.inc>

#include <tessel/core/activation.hpp>
#include <tessel/core/atomic.hpp>
#include <tessel/core/complex_math.hpp>
#include <tessel/core/operators.hpp>
#include <tessel/core/reshape.hpp>
#include <tessel/ops/argmax.hpp>
#include <tessel/ops/cast.hpp>
#include <tessel/ops/dense.hpp>
#include <tessel/ops/matmul.hpp>
#include <tessel/ops/pack.hpp>
#include <tessel/ops/random.hpp>
#include <tessel/ops/softmax.hpp>
#include <tessel/runtime/blocks.hpp>
#include <tessel/runtime/device.hpp>
#include <tessel/runtime/for_each.hpp>
#include <tessel/runtime/graph.hpp>
#include <tessel/runtime/map.hpp>
#include <tessel/runtime/stream.hpp>
#include <tessel/runtime/tensor.hpp>
#include <tessel/runtime/timer.hpp>
#include <tessel/runtime/transfer.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/runtime/launch.cuh>
#endif

#include <tessel/core/pop_macros.inc>
