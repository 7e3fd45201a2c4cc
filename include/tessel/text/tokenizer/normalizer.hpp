// The first stage, which rewrites text: case, accents, white space and Unicode's normal forms.
#pragma once

#include <tessel/text/tokenizer/character_map.hpp>
#include <tessel/text/tokenizer/pattern.hpp>

#include <functional>

namespace tessel::detail::tokenizing {

struct normalized_text {
    std::string text;

    /// How many of its bytes come from the first character of the caller's text. A word that starts
    /// among them is the first one, which `Metaspace` may treat differently.
    std::size_t head = 0;
};

inline void lower_case(std::string& to, code_point c) {
    if (c != 0x130) return append_character(to, utf8proc_tolower(c));
    to += "i\xcc\x87"; // the dotted capital I is the one letter that becomes two characters
}

inline void drop_marks(std::string& to, code_point c) {
    if (!is_mark(c)) append_character(to, c);
}

inline void drop_nonspacing_marks(std::string& to, code_point c) {
    if (!is_nonspacing_mark(c)) append_character(to, c);
}

inline void clean_for_bert(std::string& to, code_point c) {
    const bool is_kept = c == '\t' || c == '\n' || c == '\r' || (c != 0xfffd && !is_control(c));
    if (is_kept) append_character(to, is_white_space(c) ? ' ' : c);
}

inline void isolate_chinese(std::string& to, code_point c) {
    static constexpr code_range ideographs[] = {
        {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
        {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
    if (!is_in(ideographs, c)) return append_character(to, c);
    to += ' ';
    append_character(to, c);
    to += ' ';
}

inline void clean_for_nmt(std::string& to, code_point c) {
    static constexpr code_range dropped[] = {{0x01, 0x08}, {0x0b, 0x0b}, {0x0e, 0x1f},
                                             {0x7f, 0x7f}, {0x8f, 0x8f}, {0x9f, 0x9f}};
    static constexpr code_range spaces[] = {{0x09, 0x0d},     {0x1680, 0x1680}, {0x200b, 0x200f},
                                            {0x2028, 0x2029}, {0x2581, 0x2581}, {0xfeff, 0xfeff},
                                            {0xfffd, 0xfffd}};
    if (!is_in(dropped, c)) append_character(to, is_in(spaces, c) ? ' ' : c);
}

class normalizer {
public:
    TESSEL_RARE explicit normalizer(const json& stage) {
        for (const json& step : steps_of(stage, "normalizers")) read(step);
    }

    TESSEL_OUTLINE normalized_text operator()(std::string_view text, bool is_at_start) const {
        normalized_text result{std::string(text),
                               is_at_start && !text.empty() ? character_size(text[0]) : 0};
        for (const auto& step : steps_) step(result);
        return result;
    }

private:
    using rewriter = std::function<std::string(std::string_view)>;

    TESSEL_RARE void read(const json& step) {
        const std::string type = step["type"].string();
        if (type == "BertNormalizer") return read_bert(step);
        if (type == "Replace") return read_replace(step);
        if (type == "Strip") return read_strip(step);
        if (type == "Prepend") {
            step.allow_only({"type", "prepend"});
            return add_rewriter([front = step["prepend"].string()](std::string_view text) {
                return text.empty() ? std::string() : concat(front, text);
            });
        }
        if (type == "Precompiled") {
            step.allow_only({"type", "precompiled_charsmap"});
            return add_rewriter(character_map(step["precompiled_charsmap"]));
        }
        if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
            add_rewriter(
                normal_form{.is_composed = type.back() == 'C', .is_compatible = type[2] == 'K'});
        } else if (type == "Lowercase") {
            add_mapping(lower_case);
        } else if (type == "StripAccents") {
            add_mapping(drop_marks);
        } else if (type == "Nmt") {
            add_mapping(clean_for_nmt);
        } else {
            refuse_step(step);
        }
        step.allow_only({"type"});
    }

    TESSEL_RARE void read_bert(const json& step) {
        step.allow_only(
            {"type", "clean_text", "handle_chinese_chars", "strip_accents", "lowercase"});
        const bool lowers = step["lowercase"].boolean();
        if (step["clean_text"].boolean()) add_mapping(clean_for_bert);
        if (step["handle_chinese_chars"].boolean()) add_mapping(isolate_chinese);
        if (step["strip_accents"].boolean_or(lowers)) {
            add_rewriter(normal_form{});
            add_mapping(drop_nonspacing_marks);
        }
        if (lowers) add_mapping(lower_case);
    }

    TESSEL_RARE void read_replace(const json& step) {
        step.allow_only({"type", "pattern", "content"});
        steps_.emplace_back([what = pattern(step["pattern"]),
                             content = step["content"].string()](normalized_text& it) {
            std::vector<byte_range> matches;
            what.find_all(it.text, matches);
            // A replacement counts as coming from the last character of its match.
            const std::size_t head = it.head;
            for (const byte_range& match : matches) {
                if (head == 0 || match.begin > head) break;
                if (match.end <= head) it.head += content.size();
                it.head -= (std::min)(match.end, head) - match.begin;
            }
            it.text = replaced(it.text, matches, content);
        });
    }

    TESSEL_RARE void read_strip(const json& step) {
        step.allow_only({"type", "strip_left", "strip_right"});
        steps_.emplace_back([left = step["strip_left"].boolean(),
                             right = step["strip_right"].boolean()](normalized_text& it) {
            const std::size_t start = left ? skip_white_space(it.text, 0) : 0;
            it.text.erase(0, start);
            if (right) it.text.resize(without_final_white_space(it.text).size());
            it.head = (std::min)(it.head - (std::min)(it.head, start), it.text.size());
        });
    }

    /// For a step that treats the start of a text much as it would treat that part alone.
    TESSEL_RARE void add_rewriter(rewriter rewrite) {
        steps_.emplace_back([rewrite = std::move(rewrite)](normalized_text& it) {
            const std::size_t head = rewrite(std::string_view(it.text).substr(0, it.head)).size();
            it.text = rewrite(it.text);
            it.head = (std::min)(head, it.text.size());
            while (is_continuation(it.text[it.head])) ++it.head;
        });
    }

    TESSEL_RARE void add_mapping(void (*append)(std::string&, code_point)) {
        add_rewriter([append](std::string_view text) {
            std::string result;
            for (std::size_t at = 0; at < text.size();) append(result, next_character(text, at));
            return result;
        });
    }

    std::vector<std::function<void(normalized_text&)>> steps_;
};

} // namespace tessel::detail::tokenizing
