// A parsed JSON document, for configuration files. Its errors name the file and the key.
#pragma once

#include <tessel/io/file.hpp>
#include <tessel/io/json_reader.hpp>

#include <initializer_list>
#include <limits>
#include <memory>

namespace tessel::detail {

/// A value in a document, which it keeps alive. Copies are cheap. A missing member acts as null,
/// and a value of the wrong type is an `io_error` such as
/// `config.json: rope_scaling.factor must be a number, not "8"`.
class json {
public:
    static constexpr std::size_t max_bytes = std::size_t{1} << 28;

    /// A null that is in no document.
    json() : json(parse("null", "JSON")) {}

    /// `source` is the name that errors start with.
    TESSEL_OUTLINE static json parse(std::string_view text, std::string source) {
        refuse_if_too_large(text.size(), source);
        if (text.starts_with("version https://git-lfs"))
            fail<io_error>(source, "this is a Git LFS pointer; fetch the file with `git lfs pull`");
        json_reader reader(text, source);
        const auto parsed = std::make_shared<document>();
        parsed->source = std::move(source);
        parsed->add(reader, 0, {});
        reader.finish();
        return {parsed, 0};
    }

    TESSEL_OUTLINE static json read(const std::filesystem::path& path) {
        const input_file file(path);
        refuse_if_too_large(file.size(), file.name());
        return parse(file.read(0, static_cast<std::size_t>(file.size())), file.name());
    }

    bool is_missing() const { return !missing_.empty(); }
    bool is_null() const { return is(kind::null) || is_missing(); }
    bool is_boolean() const { return is(kind::boolean); }
    bool is_number() const { return is(kind::number); }
    bool is_string() const { return is(kind::string); }
    bool is_list() const { return is(kind::list); }
    bool is_object() const { return is(kind::object); }

    /// Whether it is a number that is written without a fraction or an exponent.
    bool is_integer() const {
        return is_number() && text().find_first_not_of("-0123456789") == std::string_view::npos;
    }

    /// A member of an object or of null, found in linear time. Of two alike, the last one counts.
    TESSEL_OUTLINE json operator[](std::string_view name) const {
        if (!is_object() && !is_null()) refuse_type("an object");
        json found = *this;
        found.missing_ += concat(".", name);
        for (std::uint32_t i = index_ + 1; is_object() && i < self().end; i = at(i).end) {
            if (document_->view(at(i).key) == name) found = {document_, i};
        }
        return found;
    }

    std::vector<json> list() const { return items(kind::list, "a list"); }
    std::vector<json> list_or_empty() const { return is_null() ? std::vector<json>() : list(); }

    /// The members of an object in the file's order. Each has its `key()`.
    std::vector<json> members() const { return items(kind::object, "an object"); }
    std::string_view key() const { return document_->view(self().key); }

    bool boolean() const {
        if (!is_boolean()) refuse_type("true or false");
        return text() == "true";
    }

    TESSEL_OUTLINE index_t integer(index_t least = (std::numeric_limits<index_t>::min)(),
                                   index_t most = (std::numeric_limits<index_t>::max)()) const {
        index_t value = 0;
        if (!is_integer() || !convert(value)) refuse_type("a whole number");
        if (value < least || value > most)
            refuse_type(concat("a whole number from ", least, " to ", most));
        return value;
    }

    double number() const {
        double value = 0;
        if (!is_number() || !convert(value)) refuse_type("a number");
        return value;
    }

    std::string string() const {
        if (!is_string()) refuse_type("a string");
        return std::string(text());
    }

    bool boolean_or(bool fallback) const { return is_null() ? fallback : boolean(); }
    index_t integer_or(index_t fallback) const { return is_null() ? fallback : integer(); }
    double number_or(double fallback) const { return is_null() ? fallback : number(); }
    std::string string_or(std::string_view fallback) const {
        return is_null() ? std::string(fallback) : string();
    }

    /// A string's characters, or another scalar as it is written. It is empty for the rest.
    std::string_view text() const { return is_missing() ? "" : document_->view(self().text); }

    /// Refuses an object that has any member but these.
    TESSEL_OUTLINE void allow_only(std::initializer_list<std::string_view> names) const {
        for (const json& member : members()) {
            if (std::find(names.begin(), names.end(), member.key()) == names.end())
                member.refuse("is not supported");
        }
    }

    const std::string& source() const { return document_->source; }

    /// Where the value is, such as `devices[0].name`. It is empty for the whole document.
    TESSEL_RARE std::string path() const {
        std::string steps = missing_;
        for (std::uint32_t i = index_; i != 0; i = at(i).parent) {
            const std::uint32_t parent = at(i).parent;
            index_t position = 0;
            for (std::uint32_t j = parent + 1; j != i; j = at(j).end) ++position;
            const std::string_view name = document_->view(at(i).key);
            steps.insert(0, at(parent).type == kind::list
                                ? concat("[", position, "]")
                                : concat(".", json_reader::key_in_message(name)));
        }
        return steps.substr(steps.starts_with('.') ? 1 : 0);
    }

    /// The value as a message shows it.
    TESSEL_RARE std::string shown() const {
        if (is_null()) return "null";
        if (is_list() || is_object()) return is_list() ? "a list" : "an object";
        return is_string() ? excerpt(text()) : std::string(text().substr(0, 40));
    }

    /// Throws "source: path parts...".
    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        refuse_with(concat(parts...));
    }

    [[noreturn]] TESSEL_RARE void refuse_type(std::string_view expected) const {
        if (is_missing()) refuse("is missing; it must be ", expected);
        refuse("must be ", expected, ", not ", shown());
    }

private:
    enum class kind : std::uint8_t { null, boolean, number, string, list, object };

    struct slice {
        std::uint32_t start = 0, size = 0;
    };

    /// Nodes are in the order of the text, so a node's descendants lie between it and its `end`.
    struct node {
        kind type;
        std::uint32_t parent, end;
        slice key, text;
    };

    struct document {
        std::string source;
        std::string characters;
        std::vector<node> nodes;

        std::string_view view(slice part) const {
            return {characters.data() + part.start, part.size};
        }

        slice keep(std::string_view part) {
            const auto start = static_cast<std::uint32_t>(characters.size());
            characters += part;
            return {start, static_cast<std::uint32_t>(part.size())};
        }

        TESSEL_OUTLINE void add(json_reader& reader, std::uint32_t parent, slice name) {
            const auto index = static_cast<std::uint32_t>(nodes.size());
            node added{kind::null, parent, 0, name, {}};
            nodes.push_back(added);
            if (reader.at_object()) {
                added.type = kind::object;
                reader.object([&](const std::string& member) { add(reader, index, keep(member)); });
            } else if (reader.at_list()) {
                added.type = kind::list;
                reader.list([&] { add(reader, index, {}); });
            } else if (reader.at_string()) {
                added.type = kind::string;
                added.text = keep(reader.string());
            } else if (reader.at_boolean()) {
                added.type = kind::boolean;
                added.text = keep(reader.boolean() ? "true" : "false");
            } else if (!reader.null()) {
                added.type = kind::number;
                added.text = keep(reader.number_text());
            }
            added.end = static_cast<std::uint32_t>(nodes.size());
            nodes[index] = added;
        }
    };

    json(std::shared_ptr<const document> parsed, std::uint32_t index)
        : document_(std::move(parsed)), index_(index) {}

    static void refuse_if_too_large(std::uint64_t bytes, const std::string& source) {
        if (bytes > max_bytes)
            fail<io_error>(source, "the JSON has ", bytes, " bytes, and the limit is ", max_bytes);
    }

    [[noreturn]] TESSEL_RARE void refuse_with(const std::string& complaint) const {
        const std::string place = path();
        fail<io_error>(source(), place.empty() ? "the JSON" : place, " ", complaint);
    }

    const node& at(std::uint32_t index) const { return document_->nodes[index]; }
    const node& self() const { return at(index_); }
    bool is(kind type) const { return !is_missing() && self().type == type; }

    template <class T>
    bool convert(T& value) const {
        const std::string_view digits = text();
        const char* const first = digits.data();
        return parse_number(first, first + digits.size(), value).ec == std::errc{};
    }

    TESSEL_OUTLINE std::vector<json> items(kind type, const char* expected) const {
        if (!is(type)) refuse_type(expected);
        std::vector<json> values;
        for (std::uint32_t i = index_ + 1; i < self().end; i = at(i).end)
            values.push_back({document_, i});
        return values;
    }

    std::shared_ptr<const document> document_;
    std::uint32_t index_ = 0;
    std::string missing_; // the keys, each after a dot, that lead from the node to a missing value
};

} // namespace tessel::detail
