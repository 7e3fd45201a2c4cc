// The ops that a transformer needs beside those of tessel.hpp.
#pragma once

#include <tessel/core/push_macros.inc>

#include <tessel/ops/attention.hpp>
#include <tessel/ops/attention_backward.hpp>
#include <tessel/ops/embedding.hpp>
#include <tessel/ops/gated.hpp>
#include <tessel/ops/kv_cache.hpp>
#include <tessel/ops/normalize.hpp>
#include <tessel/ops/rope.hpp>
#include <tessel/ops/sample.hpp>

#include <tessel/core/pop_macros.inc>
