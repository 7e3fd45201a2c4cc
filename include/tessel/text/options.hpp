// The options and results of a tokenizer.
#pragma once

#include <tessel/core/config.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tessel::text {

/// The bytes of a text from `begin` up to `end`.
struct byte_range {
    std::size_t begin = 0, end = 0;
};

struct encode_options {
    /// Whether to add the tokens that the model expects around a text, such as `[CLS]` and `[SEP]`.
    bool add_special_tokens = true;

    /// Whether the spelling of a special token in the text becomes that token, or stays text.
    bool parse_special_tokens = true;

    /// Parts of the text, in order, that stay text. No special token that overlaps one is parsed.
    std::span<const byte_range> literal = {};

    /// Whether to follow the `padding` and `truncation` of tokenizer.json, if it has any.
    bool pad_and_truncate = true;
};

struct decode_options {
    bool skip_special_tokens = true;
};

/// The end of a sequence at which it is padded or truncated.
enum class side { right, left };

/// Which text of a pair loses tokens when the two are too long.
enum class truncation { longest_first, only_first, only_second };

/// An option that is left empty is taken from tokenizer.json.
struct batch_options {
    bool add_special_tokens = true;
    bool parse_special_tokens = true;

    /// The most tokens that a row keeps, special ones included.
    std::optional<index_t> max_length = {};
    std::optional<text::truncation> truncation = {};
    std::optional<side> truncation_side = {};

    /// The least length of the rows. With 0, they are as long as the longest.
    std::optional<index_t> pad_to = {};
    /// Rounds `pad_to` up, or without it the length of the longest row.
    std::optional<index_t> pad_to_multiple_of = {};
    std::optional<side> padding_side = {};

    /// If the file names none, it is the id of `[PAD]` or `<pad>`, or else 0.
    std::optional<int> pad_id = {};
};

/// Row-major matrices of shape `[rows, length]`, in the type that ONNX models take.
struct batch {
    index_t rows = 0, length = 0;
    std::vector<std::int64_t> ids;
    std::vector<std::int64_t> type_ids;            ///< Tells the two texts of a pair apart.
    std::vector<std::int64_t> attention_mask;      ///< 0 for padding, and 1 for the rest.
    std::vector<std::int64_t> special_tokens_mask; ///< 0 for the texts' tokens, and 1 for the rest.
};

} // namespace tessel::text
