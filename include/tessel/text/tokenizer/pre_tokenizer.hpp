// The second stage, which cuts text into words. No token spans two of them.
//
// The words are ranges of one string. A step either splits the ranges, or writes a new string.
#pragma once

#include <tessel/text/tokenizer/normalizer.hpp>

namespace tessel::detail::tokenizing {

struct word_list : normalized_text {
    std::vector<byte_range> ranges; // none is empty

    std::string_view operator[](byte_range range) const {
        return {text.data() + range.begin, range.end - range.begin};
    }
};

/// What becomes of a match, when a word is split at it.
enum class delimiter { removed, isolated, merged_with_previous, merged_with_next, contiguous };

struct splitter {
    pattern where;
    delimiter behavior;
    bool is_inverted = false; // the delimiters are what lies between the matches

    TESSEL_OUTLINE void operator()(word_list& words) const {
        std::vector<byte_range> parts, matches;
        for (const byte_range word : words.ranges) {
            where.find_all(words[word], matches);
            std::optional<bool> previous; // whether the last span of this word was a delimiter
            std::size_t done = word.begin;
            const auto add_span = [&](std::size_t end, bool is_match) {
                const bool is_delimiter = is_match != is_inverted;
                if (previous && joins(*previous, is_delimiter)) {
                    parts.back().end = end;
                } else if (!is_delimiter || behavior != delimiter::removed) {
                    parts.push_back({done, end});
                }
                previous = is_delimiter;
                done = end;
            };
            for (const byte_range match : matches) {
                if (word.begin + match.begin > done) add_span(word.begin + match.begin, false);
                add_span(word.begin + match.end, true);
            }
            if (done < word.end) add_span(word.end, false);
        }
        std::erase_if(parts, [](byte_range part) { return part.begin == part.end; });
        words.ranges = std::move(parts);
    }

private:
    /// Whether two neighbouring spans stay together, given which of them are delimiters.
    bool joins(bool left, bool right) const {
        if (behavior == delimiter::merged_with_previous) return !left && right;
        if (behavior == delimiter::merged_with_next) return left && !right;
        return behavior == delimiter::contiguous && left == right;
    }
};

class pre_tokenizer {
public:
    TESSEL_RARE explicit pre_tokenizer(const json& stage) {
        for (const json& step : steps_of(stage, "pretokenizers")) read(step);
    }

    /// The words in a part of `whole`, which is not empty.
    TESSEL_OUTLINE word_list operator()(const normalized_text& whole, byte_range part) const {
        word_list words;
        words.text = whole.text.substr(part.begin, part.end - part.begin);
        words.head = whole.head - (std::min)(whole.head, part.begin);
        words.ranges.push_back({0, words.text.size()});
        for (const auto& step : steps_) step(words);
        return words;
    }

private:
    using word_writer = std::function<void(std::string& to, std::string_view word, bool is_first)>;

    TESSEL_RARE static delimiter read_behavior(const json& field) {
        return static_cast<delimiter>(read_choice(
            field, {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"}));
    }

    TESSEL_RARE void read(const json& step) {
        const std::string type = step["type"].string();
        if (type == "ByteLevel") {
            add_byte_level(byte_level_fields(step));
        } else if (type == "Metaspace") {
            add_metaspace(metaspace_fields(step));
        } else if (type == "Split") {
            step.allow_only({"type", "pattern", "behavior", "invert"});
            add_splitter(pattern(step["pattern"]), read_behavior(step["behavior"]),
                         step["invert"].boolean_or(false));
        } else if (type == "Digits") {
            step.allow_only({"type", "individual_digits"});
            const bool is_each = step["individual_digits"].boolean_or(false);
            add_splitter(pattern(is_numeric),
                         is_each ? delimiter::isolated : delimiter::contiguous);
        } else if (type == "Punctuation") {
            step.allow_only({"type", "behavior"});
            const json behavior = step["behavior"];
            add_splitter(pattern(is_punctuation),
                         behavior.is_null() ? delimiter::isolated : read_behavior(behavior));
        } else if (type == "CharDelimiterSplit") {
            step.allow_only({"type", "delimiter"});
            add_splitter(pattern(read_character(step["delimiter"])), delimiter::removed);
        } else if (type == "WhitespaceSplit" || type == "Whitespace" ||
                   type == "BertPreTokenizer") {
            step.allow_only({"type"});
            add_splitter(pattern(is_white_space), delimiter::removed);
            if (type == "Whitespace")
                add_splitter(pattern(is_word_character), delimiter::contiguous);
            if (type == "BertPreTokenizer")
                add_splitter(pattern(is_punctuation), delimiter::isolated);
        } else {
            refuse_step(step);
        }
    }

    TESSEL_RARE void add_byte_level(byte_level_fields fields) {
        if (fields.adds_prefix_space) {
            add_rewriter([](std::string& to, std::string_view word, bool) {
                to.append(word.starts_with(' ') ? "" : " ").append(word);
            });
        }
        if (fields.uses_regex) {
            constexpr std::string_view gpt2 =
                R"({"Regex": "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"})";
            add_splitter(pattern(json::parse(gpt2, "ByteLevel")), delimiter::isolated);
        }
        add_rewriter(
            [](std::string& to, std::string_view word, bool) { append_byte_characters(to, word); });
    }

    TESSEL_RARE void add_metaspace(const metaspace_fields& fields) {
        add_rewriter([fields](std::string& to, std::string_view word, bool is_first) {
            using scheme = metaspace_fields::scheme;
            const bool prepends =
                fields.prepends == scheme::always || (fields.prepends == scheme::first && is_first);
            if (prepends && !word.starts_with(' ') && !word.starts_with(fields.mark))
                to += fields.mark;
            for (const char c : word) {
                if (c == ' ') {
                    to += fields.mark;
                } else {
                    to += c;
                }
            }
        });
        if (fields.splits) add_splitter(pattern(fields.mark), delimiter::merged_with_next);
    }

    TESSEL_RARE void add_splitter(const pattern& where, delimiter behavior,
                                  bool is_inverted = false) {
        steps_.emplace_back(splitter{where, behavior, is_inverted});
    }

    TESSEL_RARE void add_rewriter(word_writer write) {
        steps_.emplace_back([write = std::move(write)](word_list& words) {
            std::string text;
            std::size_t head = 0;
            for (byte_range& range : words.ranges) {
                const std::size_t start = text.size();
                const bool is_first = range.begin < words.head;
                if (is_first) {
                    write(text, words[range].substr(0, words.head - range.begin), true);
                    head = text.size();
                    text.resize(start);
                }
                write(text, words[range], is_first);
                range = {start, text.size()};
            }
            words.text = std::move(text);
            words.head = head;
        });
    }

    std::vector<std::function<void(word_list&)>> steps_;
};

} // namespace tessel::detail::tokenizing
