// The compiled library, for a build without CMake. Define TESSEL_COMPILED for the whole program,
// and give it one file that includes this header and nothing else. Compile that file with -O2 and,
// for CUDA, with nvcc.
//
// To spread the work over several files, define TESSEL_IMPLEMENTATION in each as the families that
// it holds. <tessel/core/compiled.hpp> lists them.
#pragma once

#ifndef TESSEL_COMPILED
#error "define TESSEL_COMPILED in every file of the program, this one too: -DTESSEL_COMPILED"
#endif
#ifdef TESSEL_VERSION_MAJOR
#error "include <tessel/implementation.hpp> before any other header of tessel"
#endif

#ifndef TESSEL_IMPLEMENTATION
#define TESSEL_IMPLEMENTATION (~0)
#endif

#include <tessel/core/config.hpp>

#if defined(TESSEL_BACKEND_CUDA) && !defined(__CUDACC__) &&                                        \
    (TESSEL_IMPLEMENTED & ~(TESSEL_FAMILY_FILES | TESSEL_FAMILY_ARRAYS | TESSEL_FAMILY_MODULES |   \
                            TESSEL_FAMILY_ONNX | TESSEL_FAMILY_LM))
#error "the compiled library holds GPU kernels: compile this file with nvcc"
#endif

// Each header ends by instantiating what it adds to its family.
#if TESSEL_IMPLEMENTS(RUNTIME)
#include <tessel/runtime/dispatch.hpp>
#include <tessel/runtime/transfer.hpp>
#endif
#if TESSEL_IMPLEMENTS(FILES)
#include <tessel/io/gguf.hpp>
#include <tessel/io/state.hpp>
#endif
#if TESSEL_IMPLEMENTS(ELEMENTWISE)
#include <tessel/ops/cast.hpp>
#include <tessel/ops/random.hpp>
#include <tessel/runtime/map.hpp>
#endif
#if TESSEL_IMPLEMENTS(DENSE)
#include <tessel/backend/cpu/gemm/shared_double_kernels.hpp>
#include <tessel/ops/dense.hpp>
#include <tessel/ops/matmul.hpp>
#include <tessel/ops/network.hpp>
#include <tessel/ops/pack.hpp>
#endif
#if TESSEL_IMPLEMENTS(SOFTMAX)
#include <tessel/ops/argmax.hpp>
#include <tessel/ops/softmax.hpp>
#endif
#if TESSEL_IMPLEMENTS(TRAINING)
#include <tessel/ops/dense_backward.hpp>
#include <tessel/ops/dropout.hpp>
#include <tessel/ops/embedding.hpp>
#include <tessel/ops/gather.hpp>
#include <tessel/ops/loss.hpp>
#include <tessel/ops/normalize.hpp>
#include <tessel/ops/softmax_backward.hpp>
#endif
#if TESSEL_IMPLEMENTS(NN)
#include <tessel/nn/batches.hpp>
#include <tessel/nn/optimizer.hpp>
#endif
#if TESSEL_IMPLEMENTS(ALGORITHMS)
#include <tessel/ops/algorithms.hpp>
#include <tessel/ops/keep_indices.hpp>
#include <tessel/ops/running_product.hpp>
#include <tessel/ops/search_sorted.hpp>
#include <tessel/ops/take_along.hpp>
#endif
#if TESSEL_IMPLEMENTS(LANGUAGE)
#include <tessel/ops/batched_cache.hpp>
#include <tessel/ops/language.hpp>
#include <tessel/ops/sample_sequences.hpp>
#endif
#if TESSEL_IMPLEMENTS(QUANTIZED)
#include <tessel/io/quantized.hpp>
#include <tessel/ops/block_weights.hpp>
#include <tessel/ops/quantize.hpp>
#include <tessel/ops/quantize_linear.hpp>
#include <tessel/ops/scaled_dense.hpp>
#endif
#if TESSEL_IMPLEMENTS(PROGRAMS)
#include <tessel/ops/evaluate.hpp>
#endif
#if TESSEL_IMPLEMENTS(ARRAYS)
#include <tessel/ndarray.hpp>
#endif
#if TESSEL_IMPLEMENTS(CONVOLUTION)
#include <tessel/ops/conv_backward.hpp>
#endif
#if TESSEL_IMPLEMENTS(IMAGES)
#include <tessel/ops/avg_pool.hpp>
#include <tessel/ops/channel_norm.hpp>
#include <tessel/ops/max_pool.hpp>
#include <tessel/ops/resize.hpp>
#endif
#if TESSEL_IMPLEMENTS(MODULES)
#include <tessel/modules.hpp>
#include <tessel/ndarray/convolution.hpp>
#include <tessel/ndarray/layers.hpp>
#include <tessel/ndarray/losses.hpp>
#endif
#if TESSEL_IMPLEMENTS(FFT)
#include <tessel/numeric/signal.hpp>
#endif
#if TESSEL_IMPLEMENTS(LINALG)
#include <tessel/numeric/factorizations.hpp>
#include <tessel/numeric/matrices.hpp>
#include <tessel/numeric/solve.hpp>
#include <tessel/numeric/spectral.hpp>
#include <tessel/ops/small_matrices.hpp>
#endif
#if TESSEL_IMPLEMENTS(SPARSE)
#include <tessel/numeric/krylov.hpp>
#include <tessel/numeric/sparse_files.hpp>
#endif
#if TESSEL_IMPLEMENTS(LM)
#include <tessel/lm/adapters.hpp>
#include <tessel/lm/generator.hpp>
#include <tessel/lm/sampling.hpp>
#include <tessel/lm/save_quantized.hpp>
#include <tessel/text/chat_template.hpp>
#endif
#if TESSEL_IMPLEMENTS(ONNX)
#include <tessel/onnx.hpp>
#endif
