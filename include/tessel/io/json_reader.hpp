// The project's JSON parser. Its caller knows the structure, so it builds no tree; json.hpp does.
#pragma once

#include <tessel/core/config.hpp>
#include <tessel/core/error.hpp>
#include <tessel/io/excerpt.hpp>
#include <tessel/io/parse_number.hpp>
#include <tessel/io/utf8.hpp>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tessel::detail {

class json_reader {
public:
    static constexpr int max_depth = 64;

    /// Failures are `io_error`s that name `source` and the key. A byte order mark is skipped.
    json_reader(std::string_view text, std::string source)
        : text_(text_in(text, source)), source_(std::move(source)) {}

    /// Calls `member(key)`, which must read the value, for each member of an object.
    template <class Member>
    void object(const Member& member) {
        if (!word("{")) refuse_type("an object");
        sequence('}', [&](index_t) {
            if (!at_string()) refuse("expected a key in double quotes");
            const std::string key = string();
            path_.back() = key;
            if (!word(":")) refuse("expected ':'");
            member(key);
        });
    }

    template <class Element>
    void list(const Element& element) {
        if (!word("[")) refuse_type("a list");
        sequence(']', [&](index_t index) {
            path_.back() = index;
            element();
        });
    }

    std::string string() {
        if (!word("\"")) refuse_type("a string");
        std::string result;
        for (char c = take(); c != '"'; c = take()) {
            if (static_cast<unsigned char>(c) < 0x20) refuse("a control character in a string");
            if (c == '\\') {
                unescape(result);
            } else {
                result += c;
            }
        }
        if (!is_utf8(result)) refuse("a string that is not UTF-8");
        return result;
    }

    index_t whole_number() {
        constexpr const char* expected = "a whole number from 0 to 2^63 - 1";
        if (peek() == '-') refuse_type(expected);
        return number_as<index_t>(expected);
    }

    double number() { return number_as<double>("a number"); }

    bool boolean() {
        const bool value = word("true");
        if (!value && !word("false")) refuse_type("true or false");
        return value;
    }

    /// A number of any size as it is written, which may also be Python's NaN or Infinity.
    std::string_view number_text() {
        peek();
        const std::size_t start = position_;
        double value = 0;
        const char* const end = parse_number(here(), text_.data() + text_.size(), value).ptr;
        if (end == here()) refuse("expected a value");
        position_ += static_cast<std::size_t>(end - here());
        return text_.substr(start, position_ - start);
    }

    bool at_object() { return peek() == '{'; }
    bool at_list() { return peek() == '['; }
    bool at_boolean() { return peek() == 't' || peek() == 'f'; }
    bool at_string() { return peek() == '"'; }
    bool null() { return word("null"); }

    void skip_value() {
        if (peek() == '{') return object([this](const std::string&) { skip_value(); });
        if (peek() == '[') return list([this] { skip_value(); });
        if (peek() == '"') return static_cast<void>(string());
        if (word("true") || word("false") || null()) return;
        if (word("NaN") || word("Infinity") || word("-Infinity")) return; // as Python writes them
        const std::size_t end = text_.find_first_not_of("+-.0123456789eE", position_);
        if (end == position_) refuse("expected a value");
        position_ = end == std::string_view::npos ? text_.size() : end;
    }

    void finish() {
        peek();
        if (position_ != text_.size()) refuse("text after the end");
    }

    /// The key of the value that is being read, or has just been, such as `devices[0].name`.
    std::string key_path() const {
        constexpr std::size_t most_steps = 8;
        std::string text;
        for (std::size_t i = 0; i < path_.size(); ++i) {
            if (i == most_steps) return text + "...";
            if (const auto* index = std::get_if<index_t>(&path_[i])) {
                text += concat("[", *index, "]");
            } else if (const auto* key = std::get_if<std::string>(&path_[i])) {
                text += concat(text.empty() ? "" : ".", key_in_message(*key));
            }
        }
        return text;
    }

    static std::string key_in_message(std::string_view key) {
        return is_plain(key) ? std::string(key) : excerpt(key);
    }

private:
    /// Where the reader is in an object or a list: before its first item, at a key, or at an index.
    using step = std::variant<std::monostate, std::string, index_t>;

    static constexpr std::string_view delimiters = ",:[]{}\" \t\r\n";

    /// Whether a message can show the text without quotes.
    static bool is_plain(std::string_view text) {
        const auto is_usual = [](char c) {
            return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                   c == '_';
        };
        return !text.empty() && text.size() <= 64 &&
               std::all_of(text.begin(), text.end(), is_usual);
    }

    [[noreturn]] TESSEL_RARE void refuse(const std::string& what) const {
        const std::string key = key_path();
        const std::string_view read = text_.substr(0, position_);
        const auto line = 1 + std::count(read.begin(), read.end(), '\n');
        fail<io_error>(source_, "invalid JSON", key.empty() ? "" : " at ", key, " on line ", line,
                       ": ", what, position_ == text_.size() ? "; the text ends there" : "");
    }

    [[noreturn]] TESSEL_RARE void refuse_type(const char* expected) {
        const std::string found = describe_value();
        if (found.empty()) refuse(concat("expected ", expected));
        const std::string key = key_path();
        fail<io_error>(source_, key.empty() ? "the JSON" : key, " must be ", expected, ", not ",
                       found);
    }

    /// What comes next, for a message. It is empty if there is no value at all.
    std::string describe_value() {
        if (peek() == '{') return "an object";
        if (peek() == '[') return "a list";
        if (at_string()) return excerpt(string());
        const std::string_view rest = text_.substr(position_, 40);
        const std::string quoted = excerpt(rest.substr(0, rest.find_first_of(delimiters)));
        return quoted.substr(1, quoted.size() - 2);
    }

    template <class T>
    T number_as(const char* expected) {
        peek();
        T value = 0;
        const char* const last = text_.data() + text_.size();
        const auto [end, problem] = parse_number(here(), last, value);
        const bool is_all_read = end == last || delimiters.find(*end) != std::string_view::npos;
        if (problem != std::errc{} || !is_all_read) refuse_type(expected);
        position_ += end - here();
        return value;
    }

    const char* here() const { return text_.data() + position_; }

    /// Skips white space, and gives the next character or 0.
    char peek() {
        for (; position_ < text_.size(); ++position_) {
            const char c = text_[position_];
            if (c != ' ' && c != '\t' && c != '\r' && c != '\n') return c;
        }
        return '\0';
    }

    char take() {
        if (position_ == text_.size()) refuse("an unfinished string");
        return text_[position_++];
    }

    bool word(std::string_view expected) {
        peek();
        if (!text_.substr(position_).starts_with(expected)) return false;
        position_ += expected.size();
        return true;
    }

    template <class Item>
    void sequence(char close, const Item& item) {
        if (std::ssize(path_) == max_depth) refuse(concat("nesting deeper than ", max_depth));
        path_.emplace_back();
        if (peek() != close) {
            index_t index = 0;
            do item(index++);
            while (word(","));
        }
        if (!word({&close, 1})) refuse(concat("expected '", std::string(1, close), "' or ','"));
        path_.pop_back();
    }

    void unescape(std::string& to) {
        const char kind = take();
        const std::size_t simple = std::string_view("\"\\/bfnrt").find(kind);
        if (simple != std::string_view::npos) return to.push_back("\"\\/\b\f\n\r\t"[simple]);
        if (kind != 'u') refuse("an unknown escape");
        std::uint32_t code = four_hex_digits();
        if (code >> 11 == 0x1b) { // one half of a UTF-16 pair
            const bool paired = code < 0xdc00 && take() == '\\' && take() == 'u';
            const std::uint32_t low = paired ? four_hex_digits() : 0;
            if (low >> 10 != 0x37) refuse("half of a surrogate pair");
            code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
        }
        const int following = code < 0x80 ? 0 : (code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3));
        constexpr std::uint32_t lead[] = {0x00, 0xc0, 0xe0, 0xf0};
        to += static_cast<char>(lead[following] | code >> (6 * following));
        for (int i = following - 1; i >= 0; --i)
            to += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
    }

    std::uint32_t four_hex_digits() {
        const char digits[] = {take(), take(), take(), take()};
        std::uint32_t code = 0;
        if (std::from_chars(digits, digits + 4, code, 16).ptr != digits + 4)
            refuse("a bad \\u escape");
        return code;
    }

    std::string_view text_;
    std::string source_;
    std::size_t position_ = 0;
    std::vector<step> path_;
};

} // namespace tessel::detail
