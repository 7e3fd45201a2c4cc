// Arrays: NumPy-style functions, gradients and fusion. docs/arrays.md is their manual.
#pragma once

#include <tessel/core/push_macros.inc>

#include <tessel/engine/compile.hpp>
#include <tessel/ndarray/creation.hpp>
#include <tessel/ndarray/dlpack.hpp>
#include <tessel/ndarray/gradients.hpp>
#include <tessel/ndarray/indexing.hpp>
#include <tessel/ndarray/io.hpp>
#include <tessel/ndarray/manipulation.hpp>
#include <tessel/ndarray/operators.hpp>
#include <tessel/ndarray/products.hpp>
#include <tessel/ndarray/sorting.hpp>
#include <tessel/ndarray/types.hpp>

#if TESSEL_DEFINES_ARRAYS
#include <tessel/ndarray/impl/array.hpp>
#include <tessel/ndarray/impl/creation.hpp>
#include <tessel/ndarray/impl/derivatives.hpp>
#include <tessel/ndarray/impl/einsum.hpp>
#include <tessel/ndarray/impl/elementwise.hpp>
#include <tessel/ndarray/impl/gradients.hpp>
#include <tessel/ndarray/impl/graph.hpp>
#include <tessel/ndarray/impl/indexing.hpp>
#include <tessel/ndarray/impl/io.hpp>
#include <tessel/ndarray/impl/manipulation.hpp>
#include <tessel/ndarray/impl/products.hpp>
#include <tessel/ndarray/impl/random.hpp>
#include <tessel/ndarray/impl/sets.hpp>
#include <tessel/ndarray/impl/sorting.hpp>
#include <tessel/ndarray/impl/statistics.hpp>
#include <tessel/ndarray/impl/subscripts.hpp>
#include <tessel/ndarray/impl/types.hpp>
#include <tessel/ndarray/impl/views.hpp>

#include <tessel/engine/implementation.hpp>
#endif

#include <tessel/core/pop_macros.inc>
