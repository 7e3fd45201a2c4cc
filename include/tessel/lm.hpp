// Language models, with their tokenizers and chat templates. docs/language-models.md is the manual.
// It needs the target tessel::text. Generation on token ids, in lm/generator.hpp, does not.
#pragma once

#include <tessel/modules.hpp>
#include <tessel/text.hpp>

#include <tessel/core/push_macros.inc>

#include <tessel/lm/adapters.hpp>
#include <tessel/lm/model.hpp>
#include <tessel/lm/save_quantized.hpp>

#include <tessel/core/pop_macros.inc>
