// Sparse matrices, their files, and iterative solvers. docs/sparse.md is their manual. On CUDA,
// link tessel::cusparse.
#pragma once

#include <tessel/core/push_macros.inc>

#include <tessel/ndarray.hpp>
#include <tessel/numeric/krylov.hpp>
#include <tessel/numeric/sparse_files.hpp>
#include <tessel/numeric/sparse_matrix.hpp>

#ifdef TESSEL_BACKEND_CUDA
#include <tessel/backend/cuda/sparse/cusparse_library.hpp>
#endif

#include <tessel/core/pop_macros.inc>
