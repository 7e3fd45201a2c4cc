// The regular expressions by which PEFT's configs choose layers. std::regex would add seconds to
// every build that includes this.
//
// A pattern is read once for each name. Each of its parts takes the set of positions in the name at
// which the part may start to the set at which it may end, so there is no backtracking.
#pragma once

#include <tessel/io/excerpt.hpp>

#include <bitset>

namespace tessel::detail {

class name_pattern {
public:
    /// Python's `re.fullmatch`. `source` starts the message of the `io_error` for what is not
    /// supported: counts in braces, flags, and the rarer escapes.
    TESSEL_OUTLINE static bool matches(std::string_view pattern, std::string_view name,
                                       const std::string& source) {
        name_pattern matcher(pattern, name, source);
        if (name.size() >= positions().size()) matcher.refuse();
        const positions ends = matcher.alternatives(positions(1), 0);
        if (matcher.at_ < pattern.size()) matcher.refuse();
        return ends[name.size()];
    }

private:
    using positions = std::bitset<256>;
    static constexpr int max_depth = 4;

    name_pattern(std::string_view pattern, std::string_view name, const std::string& source)
        : pattern_(pattern), name_(name), source_(source) {}

    [[noreturn]] void refuse() const {
        fail<io_error>(source_, "the regular expression ", excerpt(pattern_), " is not supported");
    }

    char peek() const { return at_ < pattern_.size() ? pattern_[at_] : ')'; }

    char next() {
        if (at_ == pattern_.size()) refuse();
        return pattern_[at_++];
    }

    bool take(std::string_view word) {
        const bool is_there = pattern_.substr(at_).starts_with(word);
        at_ += is_there ? word.size() : 0;
        return is_there;
    }

    positions alternatives(const positions& starts, int depth) {
        positions ends;
        do {
            positions now = starts;
            while (peek() != '|' && peek() != ')') now = repetition(now, depth);
            ends |= now;
        } while (take("|"));
        return ends;
    }

    positions repetition(const positions& starts, int depth) {
        const std::size_t begin = at_;
        positions ends = atom(starts, depth);
        const char sign = peek();
        if (sign != '*' && sign != '+' && sign != '?') return ends;
        for (positions fresh = ends; sign != '?' && fresh.any(); ends |= fresh) {
            at_ = begin;
            fresh = atom(fresh, depth) & ~ends;
        }
        ++at_;
        take("?"); // a lazy repetition matches the same names
        return sign == '+' ? ends : ends | starts;
    }

    positions group(const positions& starts, int depth) {
        if (depth > max_depth) refuse();
        const positions ends = alternatives(starts, depth);
        if (!take(")")) refuse();
        return ends;
    }

    positions lookahead(positions starts, bool must_match, int depth) {
        const std::size_t begin = at_;
        group({}, depth);
        for (std::size_t i = 0; i <= name_.size(); ++i) {
            if (!starts[i]) continue;
            at_ = begin;
            starts[i] = group(positions(1) << i, depth).any() == must_match;
        }
        return starts;
    }

    positions atom(const positions& starts, int depth) {
        if (peek() == '(') {
            if (take("(?=") || take("(?!"))
                return lookahead(starts, pattern_[at_ - 1] == '=', depth + 1);
            if (!take("(?:")) ++at_;
            return group(starts, depth + 1);
        }
        if (take("^")) return starts & positions(1);
        if (take("$")) return starts & positions(1) << name_.size();
        if (std::string_view("*+?{").find(peek()) != std::string_view::npos) refuse();
        const characters allowed = take(".") ? ~characters() : take("[") ? bracket() : character();
        positions ends;
        for (std::size_t i = 0; i < name_.size() && starts.any(); ++i)
            ends[i + 1] = starts[i] && allowed[static_cast<unsigned char>(name_[i])];
        return ends;
    }

    using characters = std::bitset<256>;

    static characters between(char first, char last) {
        return ~characters() << static_cast<unsigned char>(first) &
               ~characters() >> (255U - static_cast<unsigned char>(last));
    }

    characters character() {
        const bool is_escaped = take("\\");
        const char c = next();
        if (!is_escaped) return between(c, c);
        const characters digits = between('0', '9');
        const characters word = digits | between('a', 'z') | between('A', 'Z') | between('_', '_');
        if (c == 'd' || c == 'w') return c == 'd' ? digits : word;
        if (word[static_cast<unsigned char>(c)]) refuse();
        return between(c, c);
    }

    characters bracket() {
        const bool is_negated = take("^");
        characters allowed;
        do {
            allowed |= character();
            const char first = pattern_[at_ - 1];
            if (!pattern_.substr(at_).starts_with("-]") && take("-"))
                allowed |= between(first, next());
        } while (!take("]"));
        return is_negated ? ~allowed : allowed;
    }

    std::string_view pattern_;
    std::string_view name_;
    const std::string& source_;
    std::size_t at_ = 0;
};

} // namespace tessel::detail
