// The values of a template, which behave as Python's do. All but namespaces are immutable, and no
// value may hold a namespace, so there are no cycles.
#pragma once

#include <tessel/core/math.hpp>
#include <tessel/text/jinja/marked_text.hpp>

#include <cstdint>
#include <memory>
#include <utility>

namespace tessel::detail::jinja {

inline constexpr int max_value_depth = 64;

/// What an item of a list or a dictionary counts for in the limits.
inline constexpr std::size_t item_bytes = 64;

enum class kind : std::uint8_t {
    undefined,
    none,
    boolean,
    integer,
    number,
    string,
    markup, // a string that went through `safe`
    list,
    tuple,
    generator, // what `map` and `select` give
    dictionary,
    name_space,
    function
};

class value {
public:
    value() = default;
    value(std::same_as<bool> auto truth) : type_(kind::boolean), integer_(truth ? 1 : 0) {}
    value(std::same_as<std::int64_t> auto whole) : type_(kind::integer), integer_(whole) {}

    value(std::same_as<double> auto real) : type_(kind::number), number_(real) {
        if (!is_finite(real)) refuse("a number is not finite");
    }

    value(marked_text characters, kind type = kind::string)
        : type_(type), held_(std::make_shared<contents>()) {
        held_->bytes = characters.size();
        held_->text = std::move(characters);
    }

    /// A sequence or, with a key for each item, a dictionary or a namespace.
    value(kind type, std::vector<value> items, std::vector<value> keys = {})
        : type_(type), held_(std::make_shared<contents>()) {
        for (const value& item : items) account_for(item);
        for (const value& key : keys) account_for(key);
        held_->items = std::move(items);
        held_->keys = std::move(keys);
    }

    static value none() {
        value result;
        result.type_ = kind::none;
        return result;
    }

    static value of(std::string_view text) { return marked_text(text); }
    static value of_size(std::size_t size) { return static_cast<std::int64_t>(size); }

    /// It remembers what was asked for, for the message if it is used.
    static value undefined(std::string_view name) {
        return {marked_text(as_utf8(name.substr(0, 60))), kind::undefined};
    }

    kind type() const { return type_; }
    bool is(kind type) const { return type_ == type; }
    bool is_whole() const { return is(kind::integer) || is(kind::boolean); }
    bool is_numeric() const { return is_whole() || is(kind::number); }
    bool is_text() const { return is(kind::string) || is(kind::markup); }
    bool is_indexed() const { return is(kind::list) || is(kind::tuple); }
    bool has_keys() const { return is(kind::dictionary) || is(kind::name_space); }

    std::int64_t integer() const { return is_whole() ? integer_ : refuse_as("an integer"); }
    double number() const { return is(kind::number) ? number_ : static_cast<double>(integer()); }

    const marked_text& text() const {
        if (!is_text()) refuse_as("a string");
        return held_->text;
    }

    std::string_view bytes() const { return text().bytes(); }
    std::string_view function_name() const { return held_->text.bytes(); }

    const std::vector<value>& items() const { return held_->items; }

    const std::vector<value>& keys() const {
        if (!has_keys()) refuse_as("a dictionary");
        return held_->keys;
    }

    /// The size of all that it holds, at any depth.
    std::size_t total_bytes() const { return held_ ? held_->bytes : 0; }
    /// The size of what it does not share with the values that it was made from.
    std::size_t own_bytes() const {
        return held_ ? held_->text.size() + item_bytes * held_->items.size() : 0;
    }

    bool is_true() const {
        if (is_numeric()) return number() != 0;
        if (is_text() || is_indexed() || is(kind::dictionary)) return own_bytes() > 0;
        return !is(kind::undefined) && !is(kind::none);
    }

    /// The item of a dictionary or a namespace, or null.
    const value* find(const value& key) const {
        const auto found = std::find(keys().begin(), keys().end(), key);
        return found == keys().end() ? nullptr : &*(items().begin() + (found - keys().begin()));
    }

    /// Changes a namespace, for all who hold it, or a dictionary that is still being made.
    void assign(const value& key, const value& item) const {
        refuse_namespace(item);
        if (is(kind::dictionary)) {
            held_->bytes += keys().size(); // comparing two takes quadratic time
            account_for(key);
            account_for(item);
        }
        if (const value* const old = find(key)) {
            *(held_->items.begin() + (old - items().data())) = item;
        } else {
            held_->keys.push_back(key);
            held_->items.push_back(item);
        }
    }

    bool operator==(const value& other) const {
        if (is_whole() && other.is_whole()) return integer_ == other.integer_;
        if (is_numeric() && other.is_numeric()) return number() == other.number();
        if (is_text() && other.is_text()) return bytes() == other.bytes();
        if (type_ != other.type_) return false;
        if (is(kind::undefined) || is(kind::none) || held_ == other.held_) return true;
        if (is_indexed()) return items() == other.items();
        if (!is(kind::dictionary) || keys().size() != other.keys().size()) return false;
        for (std::size_t i = 0; i < keys().size(); ++i) {
            const value* const item =
                keys()[i] == other.keys()[i] ? &other.items()[i] : other.find(keys()[i]);
            if (item == nullptr || *item != items()[i]) return false;
        }
        return true;
    }

    [[noreturn]] std::int64_t refuse_as(std::string_view wanted) const {
        constexpr const char* names[] = {
            "an undefined value", "none",        "a boolean", "an integer", "a float",
            "a string",           "a string",    "a list",    "a tuple",    "a generator",
            "a dictionary",       "a namespace", "a function"};
        if (is(kind::undefined) && held_) refuse(excerpt(held_->text.bytes()), " is undefined");
        refuse("expected ", wanted, ", not ", names[static_cast<int>(type_)]);
    }

private:
    struct contents {
        marked_text text;
        std::vector<value> items;
        std::vector<value> keys;
        std::size_t bytes = 0;
        int depth = 0;
    };

    static void refuse_namespace(const value& item) {
        if (item.is(kind::name_space)) refuse("a namespace inside another value is not supported");
    }

    void account_for(const value& item) const {
        refuse_namespace(item);
        held_->bytes += item_bytes + item.total_bytes();
        check_value_size(held_->bytes);
        held_->depth = (std::max)(held_->depth, 1 + (item.held_ ? item.held_->depth : 0));
        if (held_->depth > max_value_depth)
            refuse("a value is nested more than ", max_value_depth, " deep");
    }

    kind type_ = kind::undefined;
    std::int64_t integer_ = 0;
    double number_ = 0;
    std::shared_ptr<contents> held_;
};

/// What a `for` loop goes through.
inline std::vector<value> elements_of(const value& x) {
    if (x.is_indexed() || x.is(kind::generator)) return x.items();
    if (x.is(kind::dictionary)) return x.keys();
    if (x.is(kind::undefined)) return {};
    if (!x.is_text()) x.refuse_as("something to iterate over");
    const std::vector<std::size_t> bounds = character_bounds(x.bytes());
    check_value_size(bounds.size() * item_bytes);
    std::vector<value> characters;
    for (std::size_t i = 1; i < bounds.size(); ++i)
        characters.emplace_back(x.text().part(bounds[i - 1], bounds[i]));
    return characters;
}

inline std::size_t length_of(const value& x) {
    if (x.is_text()) return character_bounds(x.bytes()).size() - 1;
    if (x.is_indexed() || x.is(kind::dictionary)) return x.items().size();
    if (!x.is(kind::undefined)) x.refuse_as("something with a length");
    return 0;
}

} // namespace tessel::detail::jinja
