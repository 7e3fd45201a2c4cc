// Linear algebra on arrays. docs/linalg.md is its manual.
#pragma once

#include <tessel/ndarray.hpp>

#include <tessel/core/push_macros.inc>

#include <tessel/core/fixed_matrix.hpp>
#include <tessel/numeric/factorizations.hpp>
#include <tessel/numeric/solve.hpp>

#include <tessel/core/pop_macros.inc>
