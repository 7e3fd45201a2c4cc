// Finding the matches of a string, a class of characters or a regular expression.
//
// The expressions of tokenizer.json are written for Oniguruma. They are translated for PCRE2 where
// the two differ, and refused where no translation is at hand.
#pragma once

#include <tessel/io/json.hpp>
#include <tessel/text/options.hpp>
#include <tessel/text/tokenizer/unicode.hpp>

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <memory>

namespace tessel::detail::tokenizing {

using text::byte_range;

/// Rewrites an expression of Oniguruma for PCRE2.
class regex_translator {
public:
    TESSEL_RARE explicit regex_translator(const json& field) : field_(field), rest_(field.text()) {
        while (!rest_.empty()) {
            if (rest_[0] == '\\' && rest_.size() > 1) {
                translate_escape();
            } else if (is_in_class_) {
                if (rest_[0] == '[' || rest_.starts_with("&&")) refuse("a class within a class");
                is_in_class_ = rest_[0] != ']';
                keep(1);
            } else {
                translate_operator();
            }
        }
    }

    const std::string& result() const { return result_; }

private:
    // PCRE2's \s has U+180E too, and its \w lacks the marks.
    static constexpr const char* spaces = R"(\t-\r\x{85}\p{Z})";
    static constexpr const char* letters =
        R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{24b6}-\x{24e9})"
        R"(\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189})";
    // Oniguruma counts these as letters, but only outside a class.
    static constexpr const char* fractions = R"(\x{b2}\x{b3}\x{b9}\x{bc}-\x{be})";

    [[noreturn]] TESSEL_RARE void refuse(std::string_view what) const {
        field_.refuse("has ", what, ", which is not supported: ", field_.shown());
    }

    TESSEL_RARE void replace(std::size_t size, std::string_view with) {
        result_ += with;
        rest_.remove_prefix((std::min)(size, rest_.size()));
    }

    void keep(std::size_t size) { replace(size, rest_.substr(0, size)); }

    TESSEL_RARE void translate_operator() {
        constexpr auto nowhere = std::string_view::npos;
        if (rest_[0] == '[') {
            is_in_class_ = true;
            keep(rest_.starts_with("[^") ? 2 : 1);
            if (rest_.starts_with(']')) keep(1);
        } else if (rest_.starts_with("(?")) {
            const std::string_view flags = rest_.substr(2, rest_.find_first_of(":=!<>)") - 2);
            if (flags.find_first_not_of("i-") != nowhere)
                refuse(concat("the group (?", flags.substr(0, 8)));
            keep(2);
        } else if (const std::size_t end =
                       rest_[0] == '{' ? rest_.find_first_not_of(",0123456789", 1) : nowhere;
                   end != nowhere && rest_[end] == '}') {
            const bool is_exact = rest_.substr(0, end).find(',') == nowhere;
            const std::string_view after = rest_.substr(end + 1, 1);
            if (after == "+" || (after == "?" && is_exact)) refuse("a repeated interval");
            replace(1, rest_[1] == ',' ? "{0" : "{");
        } else {
            keep(1);
        }
    }

    TESSEL_RARE void translate_escape() {
        const char kind = rest_[1];
        if (kind == 'p' || kind == 'P') return translate_property();
        if (kind == 'u') return replace(6, concat("\\x{", rest_.substr(2, 4), "}"));
        if (kind == 'v') return replace(2, "\\x0b");
        if (is_in_class_) {
            if (kind == 's' || kind == 'w') return replace(2, kind == 's' ? spaces : letters);
            if (kind == 'S') return replace(2, "\\S\\x{180e}");
        } else {
            const char* const opening = kind == 'S' || kind == 'W' ? "[^" : "[";
            if (kind == 's' || kind == 'S') return replace(2, concat(opening, spaces, "]"));
            const std::string word = concat(opening, letters, fractions, "]");
            if (kind == 'w' || kind == 'W') return replace(2, word);
            if (kind == 'b')
                return replace(
                    2, concat("(?:(?<=", word, ")(?!", word, ")|(?<!", word, ")(?=", word, "))"));
        }
        const bool is_letter = (kind | 0x20) >= 'a' && (kind | 0x20) <= 'z';
        if (is_letter && std::string_view("AzZdDtnrfaexR").find(kind) == std::string_view::npos)
            refuse(rest_.substr(0, 2));
        keep(2);
    }

    /// A name that is longer than a category's is a script. PCRE2 would add its extensions.
    TESSEL_RARE void translate_property() {
        const std::size_t end = rest_.find('}');
        if (!rest_.substr(2).starts_with('{') || end == std::string_view::npos)
            refuse("\\p without braces");
        const std::size_t name = rest_[3] == '^' ? 4 : 3;
        keep(name);
        if (end - name > 2) result_ += "sc:";
        keep(end + 1 - name);
    }

    const json& field_;
    std::string_view rest_;
    std::string result_;
    bool is_in_class_ = false;
};

/// It may be used by several threads at once.
class pattern {
public:
    /// Matches each character of a class alone.
    explicit pattern(bool (*is_member)(code_point)) : is_member_(is_member) {}

    explicit pattern(std::string literal) : literal_(std::move(literal)) {}

    /// Reads `{"String": ...}` or `{"Regex": ...}`.
    TESSEL_RARE explicit pattern(const json& field) {
        field.allow_only({"String", "Regex"});
        const bool is_regex = !field["Regex"].is_missing();
        if (is_regex != field["String"].is_missing()) field.refuse("must have a String or a Regex");
        const json source = field[is_regex ? "Regex" : "String"];
        literal_ = source.string();
        if (is_regex || literal_.empty()) compile(source);
    }

    /// Replaces `matches` with those in `text`, from left to right. They do not overlap.
    TESSEL_OUTLINE void find_all(std::string_view text, std::vector<byte_range>& matches) const {
        matches.clear();
        if (text.empty()) return;
        if (regex_) return find_regex(text, matches);
        if (is_member_ != nullptr) {
            for (std::size_t at = 0; at < text.size();) {
                const std::size_t start = at;
                if (is_member_(next_character(text, at))) matches.push_back({start, at});
            }
            return;
        }
        for (std::size_t at = 0; (at = text.find(literal_, at)) != std::string_view::npos;
             at += literal_.size())
            matches.push_back({at, at + literal_.size()});
    }

private:
    TESSEL_RARE static std::string error_message(int code) {
        PCRE2_UCHAR8 message[256] = {};
        pcre2_get_error_message_8(code, message, sizeof message);
        return reinterpret_cast<const char*>(message);
    }

    TESSEL_RARE void compile(const json& source) {
        const std::string expression = regex_translator(source).result();
        int problem = 0;
        PCRE2_SIZE position = 0;
        pcre2_code_8* const code =
            pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(expression.c_str()), expression.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &problem, &position, nullptr);
        if (code == nullptr)
            source.refuse("is not supported (", error_message(problem), "): ", source.shown());
        regex_.reset(code, pcre2_code_free_8);
        pcre2_jit_compile_8(code, PCRE2_JIT_COMPLETE); // where this fails, PCRE2 interprets
    }

    void find_regex(std::string_view text, std::vector<byte_range>& matches) const {
        const std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> data(
            pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
        if (!data) throw std::bad_alloc();
        const PCRE2_SIZE* const found = pcre2_get_ovector_pointer_8(data.get());
        // Checking the UTF-8 again at each match would take quadratic time.
        std::uint32_t options = PCRE2_NO_UTF_CHECK;
        for (std::size_t at = 0; at <= text.size();) {
            const int result =
                pcre2_match_8(regex_.get(), reinterpret_cast<PCRE2_SPTR8>(text.data()), text.size(),
                              at, options, data.get(), nullptr);
            if (result == PCRE2_ERROR_NOMATCH) return;
            if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
                options |= PCRE2_NO_JIT; // the interpreter backtracks on the heap
            } else if (result < 0) {
                fail("tokenizer", "the pattern ", excerpt(literal_),
                     " failed: ", error_message(result));
            } else if (!matches.empty() && found[1] == matches.back().end) {
                at += at < text.size() ? character_size(text[at])
                                       : 1; // no empty match follows a match
            } else {
                matches.push_back({found[0], found[1]});
                at = found[1];
            }
        }
    }

    bool (*is_member_)(code_point) = nullptr;
    std::string literal_;
    std::shared_ptr<pcre2_code_8> regex_;
};

/// `text` with `content` in place of each of the `matches`.
TESSEL_OUTLINE inline std::string
replaced(std::string_view text, const std::vector<byte_range>& matches, std::string_view content) {
    std::string result;
    std::size_t done = 0;
    for (const byte_range& match : matches) {
        result.append(text.substr(done, match.begin - done)).append(content);
        done = match.end;
    }
    result.append(text.substr(done));
    return result;
}

TESSEL_OUTLINE inline std::string replaced(std::string_view text, const pattern& what,
                                           std::string_view content) {
    std::vector<byte_range> matches;
    what.find_all(text, matches);
    return replaced(text, matches, content);
}

} // namespace tessel::detail::tokenizing
