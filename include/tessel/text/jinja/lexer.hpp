// Cuts a template into tokens. White space is treated as transformers sets Jinja up: a statement or
// a comment takes the indentation before it (`lstrip_blocks`) and the line break after it
// (`trim_blocks`), and the template's last line break is dropped.
#pragma once

#include <tessel/io/parse_number.hpp>
#include <tessel/text/jinja/value.hpp>

#include <charconv>

namespace tessel::detail::jinja {

struct token {
    enum class sort : std::uint8_t { data, symbol, name, literal, end };

    sort type;
    int line;
    std::string spelling = {}; ///< the marks that open and close a tag are symbols
    value constant = {};
};

class lexer {
public:
    /// `line` follows the work, for the message of a `fault`.
    lexer(std::string_view source, int& line) : line_(line) {
        for (std::size_t i = 0; i < source.size(); ++i) {
            if (!source.substr(i).starts_with("\r\n"))
                text_ += source[i] == '\r' ? '\n' : source[i];
        }
        if (text_.ends_with('\n')) text_.pop_back();
    }

    std::vector<token> tokens() && {
        while (read_data()) {
            const char type = text_[position_ + 1];
            skip(2);
            if (!take("-")) take("+");
            if (type == '#') {
                skip_comment();
            } else {
                read_tag(type == '%');
            }
        }
        tokens_.push_back({token::sort::end, line_, "the end"});
        return std::move(tokens_);
    }

private:
    static constexpr std::size_t npos = std::string_view::npos;

    std::string_view rest() const { return std::string_view(text_).substr(position_); }

    void skip(std::size_t count) {
        for (const char c : rest().substr(0, count)) line_ += c == '\n' ? 1 : 0;
        position_ += count;
    }

    void skip_space() { skip(end_of_run(rest(), 0, is_space)); }

    bool take(std::string_view word) {
        const bool is_there = rest().starts_with(word);
        if (is_there) skip(word.size());
        return is_there;
    }

    /// Reads the text up to the next tag, and gives whether there is one.
    bool read_data() {
        std::size_t tag = rest().find('{');
        while (tag != npos && rest().substr(tag + 1, 1).find_first_of("{%#") == npos)
            tag = rest().find('{', tag + 1);
        std::string_view data = rest().substr(0, tag);
        if (tag != npos) {
            const std::string_view sign = rest().substr(tag + 2, 1);
            const std::size_t blank = start_of_last_run(data, is_space);
            const std::size_t line_start = data.rfind('\n') + 1;
            const bool starts_line =
                line_start > 0 || position_ == 0 || text_[position_ - 1] == '\n';
            if (sign == "-") {
                data = data.substr(0, blank);
            } else if (sign != "+" && rest()[tag + 1] != '{' && starts_line &&
                       blank <= line_start) {
                data = data.substr(0, line_start);
            }
        }
        if (!data.empty()) tokens_.push_back({token::sort::data, line_, "text", value::of(data)});
        if (tag != npos) skip(tag);
        return tag != npos;
    }

    /// Takes the mark that closes a tag, if it comes next, with the white space that goes with it.
    bool take_closing(std::string_view mark) {
        const bool trims = mark != "}}";
        if (take(concat("-", mark))) {
            skip_space();
        } else if (take(mark)) {
            if (trims) take("\n");
        } else {
            return trims && take(concat("+", mark));
        }
        return true;
    }

    void skip_comment() {
        const std::size_t end = rest().find("#}");
        if (end == npos) refuse("a comment is not closed");
        skip(end > 0 ? end - 1 : 0);
        while (!take_closing("#}")) skip(1);
    }

    void read_tag(bool is_statement) {
        const char* const closing = is_statement ? "%}" : "}}";
        tokens_.push_back({token::sort::symbol, line_, is_statement ? "{%" : "{{"});
        for (int braces = 0;;) {
            skip_space();
            const int line = line_;
            if (braces == 0 && take_closing(closing))
                return tokens_.push_back({token::sort::symbol, line, closing});
            if (rest().empty()) refuse("a tag is not closed with ", closing);
            braces += rest()[0] == '{' ? 1 : rest()[0] == '}' ? -1 : 0;
            tokens_.push_back(read_word());
        }
    }

    static bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }

    static bool is_in_name(char32_t c) {
        return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    }

    token read_word() {
        const char32_t first = first_character(rest());
        if (first == '"' || first == '\'')
            return {token::sort::literal, line_, "a string", read_string()};
        if (is_digit(first)) return {token::sort::literal, line_, "a number", read_number()};
        const std::string name(rest().substr(0, end_of_run(rest(), 0, is_in_name)));
        if (!name.empty() && take(name)) return {token::sort::name, line_, name};
        for (const char* const symbol :
             {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*", "/", "%", "~", "<",
              ">",  "=",  ".",  ",",  ":",  "|",  "(", ")", "[", "]", "{", "}"}) {
            if (take(symbol)) return {token::sort::symbol, line_, symbol};
        }
        refuse("unexpected ", excerpt(rest().substr(0, utf8_length(rest()))));
    }

    value read_number() {
        const char* const start = text_.data() + position_;
        const char* const limit = text_.data() + text_.size();
        std::int64_t whole = 0;
        double real = 0;
        const auto as_whole = std::from_chars(start, limit, whole);
        const auto as_real = parse_number(start, limit, real);
        // In `a.0.b` and `1.e`, the dots are not a number's.
        const bool has_bare_dot = as_whole.ptr != limit && *as_whole.ptr == '.' &&
                                  !is_digit(static_cast<unsigned char>(as_whole.ptr[1]));
        const bool is_whole = as_real.ptr == as_whole.ptr || has_bare_dot || start[-1] == '.';
        if ((is_whole ? as_whole : as_real).ec != std::errc{}) refuse("a number is out of range");
        skip(static_cast<std::size_t>((is_whole ? as_whole : as_real).ptr - start));
        return is_whole ? value(whole) : value(real);
    }

    value read_string() {
        const std::string quote(rest().substr(0, 1));
        std::string characters;
        for (skip(1); !take(quote);) {
            if (rest().empty()) refuse("a string is not closed");
            if (take("\\")) {
                characters += read_escape();
            } else {
                characters += rest()[0];
                skip(1);
            }
        }
        return value::of(characters);
    }

    /// As in Python, a backslash that starts no escape stays.
    std::string read_escape() {
        if (take("\n")) return "";
        const char letter = text_[position_];
        if (const std::size_t i = std::string_view("\\'\"abfnrtv").find(letter); i != npos) {
            skip(1);
            return {"\\'\"\a\b\f\n\r\t\v"[i]};
        }
        if (letter == 'N' || is_digit(static_cast<unsigned char>(letter)))
            refuse("the escape \\", std::string{letter}, " is not supported");
        const std::size_t length = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
        if (length == 0) return "\\";
        const std::string_view digits = rest().substr(1, length);
        std::uint32_t code = 0;
        const char* const end =
            std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
        if (std::cmp_not_equal(end - digits.data(), length) || code > 0x10ffff ||
            code >> 11 == 0x1b)
            refuse("the escape ", excerpt(rest().substr(0, length + 1)), " is not a character");
        skip(length + 1);
        return utf8_of(code);
    }

    static std::string utf8_of(std::uint32_t code) {
        if (code < 0x80) return {static_cast<char>(code)};
        int following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
        std::string bytes{static_cast<char>(0xff80U >> following | code >> (6 * following))};
        while (following-- > 0) bytes += static_cast<char>(0x80 | (code >> (6 * following) & 0x3f));
        return bytes;
    }

    std::string text_;
    std::size_t position_ = 0;
    int& line_;
    std::vector<token> tokens_;
};

} // namespace tessel::detail::jinja
