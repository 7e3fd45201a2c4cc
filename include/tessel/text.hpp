// Tokenizers and chat templates. Link tessel::text, which brings PCRE2 and utf8proc.
#pragma once

#include <tessel/text/chat.hpp>
#include <tessel/text/tokenizer.hpp>
