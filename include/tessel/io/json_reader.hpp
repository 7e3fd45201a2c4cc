// As much JSON as file headers need. The caller knows the structure, so no tree is built.
#pragma once

#include <tessel/core/config.hpp>
#include <tessel/core/error.hpp>
#include <tessel/io/utf8.hpp>

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace tessel::detail {

class json_reader {
public:
    static constexpr int max_depth = 64;

    /// Failures are `io_error`s that name `source`.
    json_reader(std::string_view text, std::string source)
        : text_(text), source_(std::move(source)) {}

    /// Calls `member(key)`, which must read the value, for each member of an object.
    template <class Member>
    void object(const Member& member) {
        sequence('{', '}', [&] {
            const std::string key = string();
            expect(':');
            member(key);
        });
    }

    template <class Element>
    void list(const Element& element) {
        sequence('[', ']', element);
    }

    std::string string() {
        expect('"');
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
        peek();
        index_t value = 0;
        const auto [end, problem] = std::from_chars(here(), text_.data() + text_.size(), value);
        if (problem != std::errc{} || value < 0) refuse("expected a whole number below 2^63");
        position_ += end - here();
        return value;
    }

    double number() {
        peek();
        double value = 0;
        const auto [end, problem] = std::from_chars(here(), text_.data() + text_.size(), value);
        if (problem != std::errc{}) refuse("expected a number");
        position_ += end - here();
        return value;
    }

    bool boolean() {
        const bool value = word("true");
        if (!value && !word("false")) refuse("expected true or false");
        return value;
    }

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

private:
    [[noreturn]] void refuse(const std::string& what) const {
        fail<io_error>(source_, "invalid JSON: ", what, " at its byte ", position_);
    }

    const char* here() const { return text_.data() + position_; }

    /// Skips white space, and gives the next character or 0.
    char peek() {
        position_ = text_.find_first_not_of(" \t\r\n", position_);
        if (position_ == std::string_view::npos) position_ = text_.size();
        return position_ < text_.size() ? text_[position_] : '\0';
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

    void expect(char c) {
        if (!word({&c, 1})) refuse(concat("expected '", std::string(1, c), "'"));
    }

    template <class Item>
    void sequence(char open, char close, const Item& item) {
        expect(open);
        if (++depth_ > max_depth) refuse(concat("nesting deeper than ", max_depth));
        if (peek() != close) {
            do item();
            while (word(","));
        }
        expect(close);
        --depth_;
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
    int depth_ = 0;
};

} // namespace tessel::detail
