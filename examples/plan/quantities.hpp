// Counts, sizes and shares, as people type them.
#pragma once

#include "../common/command_line.hpp"

#include <cctype>
#include <map>
#include <string_view>

namespace example {

inline std::string in_lower_case(std::string text) {
    for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return text;
}

/// An option's value: a number, and the unit that follows it.
class quantity {
public:
    using units = std::map<std::string, double>; ///< by their names in lower case

    quantity(std::string option, std::string typed, std::string accepted)
        : option_(std::move(option)), typed_(std::move(typed)), accepted_(std::move(accepted)) {
        const std::string text = with_plain_spaces(typed_);
        if (text.starts_with('-') || text.starts_with("\u2212")) refuse("is negative");
        std::size_t end = std::min(text.find_first_not_of("+0123456789.,_' "), text.size());
        digits_ = trimmed(text.substr(0, end));
        const std::size_t mantissa = end;
        if (end + 1 < text.size() && (text[end] == 'e' || text[end] == 'E'))
            end = std::min(text.find_first_not_of("+-0123456789", end + 1), text.size());
        unit_ = trimmed(text.substr(end));

        const std::string plain = without_groups() + text.substr(mantissa, end - mantissa);
        const char* const stop = plain.data() + plain.size();
        const auto read = std::from_chars(plain.data() + plain.starts_with('+'), stop, number_);
        if (read.ec == std::errc::result_out_of_range) refuse("is out of range");
        if (read.ec != std::errc{} || read.ptr != stop) refuse("is not a number");
    }

    const std::string& digits() const { return digits_; }
    const std::string& unit() const { return unit_; }
    double number() const { return number_; }

    double in(const units& known, double most) const {
        const auto found = known.find(in_lower_case(unit_));
        if (found == known.end()) refuse("has the unknown unit \"" + unit_ + '"');
        if (number_ * found->second > most) refuse("is too large");
        return number_ * found->second;
    }

    [[noreturn]] void refuse(const std::string& why) const {
        throw usage_error(option_ + " \"" + typed_ + "\" " + why + "; it takes " + accepted_);
    }

private:
    static std::string trimmed(const std::string& text) {
        const std::size_t first = text.find_first_not_of(" \t\r\n");
        if (first == std::string::npos) return {};
        return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
    }

    /// Text from a web page has spaces that do not break.
    static std::string with_plain_spaces(std::string text) {
        for (const std::string_view space : {"\u00a0", "\u202f", "\u2009"}) {
            for (std::size_t at = 0; (at = text.find(space)) != std::string::npos;)
                text.replace(at, space.size(), " ");
        }
        return trimmed(text);
    }

    /// Separators count only between groups of three. Before a unit, a lone comma may as well be a
    /// decimal one.
    std::string without_groups() const {
        const std::size_t point = std::min(digits_.find('.'), digits_.size());
        const std::size_t first = digits_.find_first_of(",_' ");
        if (first == std::string::npos) return digits_;
        std::string plain = digits_;
        const std::size_t count = std::erase(plain, digits_[first]);
        bool in_threes = first >= 1 && first <= 3 && first + 4 * count == point && plain[0] != '0';
        for (std::size_t at = first; in_threes && at < point; at += 4)
            in_threes = digits_[at] == digits_[first];
        const bool may_be_decimal =
            digits_[first] == ',' && count == 1 && point == digits_.size() && !unit_.empty();
        if (!in_threes || may_be_decimal)
            refuse("is ambiguous: write decimals with a point, and no other separator");
        return plain;
    }

    std::string option_, typed_, accepted_;
    std::string digits_, unit_;
    double number_ = 0;
};

inline double whole(const quantity& q, double value) {
    const std::size_t point = q.digits().find('.');
    if (q.unit().empty() && point != std::string::npos && point + 4 == q.digits().size() &&
        value < 1000)
        q.refuse("is ambiguous: the point may separate thousands");
    if (value < 1) q.refuse("is below 1");
    if (std::abs(value - std::round(value)) > 1e-12 * value) q.refuse("is not a whole number");
    return std::round(value);
}

/// Of parameters or tokens. B is for billions.
inline double read_count(const std::string& option, const std::string& typed) {
    const quantity q(option, typed,
                     "a count up to 1e18, such as 70B, 1.5B, 135M, 500K, 2T or 7e10");
    return whole(q, q.in({{"", 1},
                          {"k", 1e3},
                          {"thousand", 1e3},
                          {"m", 1e6},
                          {"million", 1e6},
                          {"b", 1e9},
                          {"bn", 1e9},
                          {"billion", 1e9},
                          {"t", 1e12},
                          {"trillion", 1e12}},
                         1e18));
}

/// Of a context or a batch, where K has always meant 1024.
inline std::int64_t read_length(const std::string& option, const std::string& typed) {
    const quantity q(option, typed, "a whole number up to 2^30, such as 4096, or 8K for 8192");
    return static_cast<std::int64_t>(
        whole(q, q.in({{"", 1}, {"k", 0x1p10}, {"m", 0x1p20}}, 0x1p30)));
}

/// `ending` may follow the unit: "/s" for a rate.
inline double read_bytes(const std::string& option, const std::string& typed,
                         const std::string& ending = "") {
    const quantity q(option, typed,
                     "a size in MB, GB, TB, MiB, GiB or TiB, such as 80GB" + ending + " or 80 GiB" +
                         ending);
    quantity::units known;
    for (int power = 1; const std::string prefix : {"k", "m", "g", "t"}) {
        for (const std::string& end : {std::string(), ending}) {
            known[(prefix + "b") += end] = std::pow(1000, power);
            known[(prefix + "ib") += end] = std::pow(1024, power);
        }
        ++power;
    }
    const std::string& unit = q.unit();
    if (unit.size() < 2) q.refuse("is ambiguous without a whole unit");
    if (std::isupper(static_cast<unsigned char>(unit[0])) != 0 &&
        unit.find('b') != std::string::npos)
        q.refuse("is ambiguous: a small b may mean bits");
    const double bytes = q.in(known, 1e18);
    if (bytes < 1) q.refuse("is below one byte");
    return bytes;
}

inline double read_share(const std::string& option, const std::string& typed) {
    return quantity(option, typed, "a share from 0 to 1, such as 0.25 or 25%")
        .in({{"", 1}, {"%", 0.01}}, 1);
}

/// In any currency, and so with the sign of none.
inline double read_price(const std::string& option, const std::string& typed) {
    const quantity q(option, typed, "a number with no currency sign, such as 2.50");
    if (q.digits().find(',') != std::string::npos) q.refuse("is ambiguous: leave out the comma");
    return q.in({{"", 1}}, 1e12);
}

} // namespace example
