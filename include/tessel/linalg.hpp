// Linear algebra on arrays. docs/linalg.md is its manual. On CUDA this header installs cuSOLVER,
// which CMake's tessel::cusolver links.
#pragma once

#include <tessel/ndarray.hpp>

#include <tessel/core/push_macros.inc>

#include <tessel/core/fixed_matrix.hpp>
#include <tessel/numeric/factorizations.hpp>
#include <tessel/numeric/matrices.hpp>
#include <tessel/numeric/solve.hpp>
#include <tessel/numeric/spectral.hpp>
#ifdef TESSEL_BACKEND_CUDA
#include <tessel/backend/cuda/linalg/cusolver_library.hpp>
#endif

#include <tessel/core/pop_macros.inc>
