// Reading the kinds of field that several stages of tokenizer.json share.
#pragma once

#include <tessel/io/json.hpp>
#include <tessel/text/tokenizer/unicode.hpp>

namespace tessel::detail::tokenizing {

inline constexpr int max_token_id = (1 << 22) - 1;
inline constexpr index_t max_row_length = index_t{1} << 30;

TESSEL_OUTLINE inline int read_id(const json& field) {
    return static_cast<int>(field.integer(0, max_token_id));
}

/// The position of a string among `names`.
TESSEL_RARE inline int read_choice(const json& field,
                                   std::initializer_list<std::string_view> names) {
    const auto* const found = std::find(names.begin(), names.end(), field.string());
    if (found != names.end()) return static_cast<int>(found - names.begin());
    std::string choices;
    for (const std::string_view name : names)
        choices.append(choices.empty() ? "" : ", ").append(name);
    field.refuse_type(concat("one of ", choices));
}

TESSEL_RARE inline std::string read_character(const json& field) {
    std::string character = field.string();
    if (character.empty() || character.size() != character_size(character[0]))
        field.refuse_type("one character");
    return character;
}

[[noreturn]] TESSEL_RARE inline void refuse_step(const json& step) {
    step["type"].refuse("is ", step["type"].shown(), ", which is not supported");
}

/// The steps of a stage, which is null, one step, or a `Sequence` that lists more under `key`.
TESSEL_RARE inline std::vector<json> steps_of(const json& stage, std::string_view key) {
    if (stage.is_null()) return {};
    if (stage["type"].string() != "Sequence") return {stage};
    stage.allow_only({"type", key});
    std::vector<json> steps;
    for (const json& part : stage[key].list()) {
        for (const json& step : steps_of(part, key)) steps.push_back(step);
    }
    return steps;
}

/// The pre-tokenizer, the post-processor and the decoder called `ByteLevel` have the same fields.
struct byte_level_fields {
    bool adds_prefix_space, uses_regex;

    TESSEL_RARE explicit byte_level_fields(const json& step)
        : adds_prefix_space(step["add_prefix_space"].boolean_or(true)),
          uses_regex(step["use_regex"].boolean_or(true)) {
        step.allow_only({"type", "add_prefix_space", "trim_offsets", "use_regex"});
        step["trim_offsets"].boolean_or(true); // it changes only offsets, which are not reported
    }
};

/// So have the pre-tokenizer and the decoder called `Metaspace`.
struct metaspace_fields {
    enum class scheme { always, first, never };

    std::string mark;
    scheme prepends = scheme::always;
    bool splits;

    TESSEL_RARE explicit metaspace_fields(const json& step)
        : mark(read_character(step["replacement"])), splits(step["split"].boolean_or(true)) {
        // Old files repeat the replacement as `str_rep`.
        step.allow_only(
            {"type", "replacement", "str_rep", "prepend_scheme", "add_prefix_space", "split"});
        const json choice = step["prepend_scheme"];
        if (!choice.is_null())
            prepends = static_cast<scheme>(read_choice(choice, {"always", "first", "never"}));
        if (step["add_prefix_space"].boolean_or(true)) return;
        if (!choice.is_null() && prepends != scheme::never)
            choice.refuse("contradicts add_prefix_space");
        prepends = scheme::never;
    }
};

} // namespace tessel::detail::tokenizing
