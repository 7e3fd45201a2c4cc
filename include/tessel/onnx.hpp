// Models in ONNX's format. docs/onnx.md is their manual.
#pragma once

#include <tessel/ndarray.hpp>

#include <tessel/core/push_macros.inc>

#include <tessel/onnx/model.hpp>

#if TESSEL_DEFINES_ONNX
#include <tessel/onnx/implementation.hpp>
#include <tessel/onnx/lowering/attention.hpp>
#include <tessel/onnx/lowering/control.hpp>
#include <tessel/onnx/lowering/convolution.hpp>
#include <tessel/onnx/lowering/detection.hpp>
#include <tessel/onnx/lowering/layers.hpp>
#include <tessel/onnx/lowering/math.hpp>
#include <tessel/onnx/lowering/quantized.hpp>
#include <tessel/onnx/lowering/recurrent.hpp>
#include <tessel/onnx/lowering/signal.hpp>
#include <tessel/onnx/lowering/tensors.hpp>
#endif

#include <tessel/core/pop_macros.inc>
