// Arguments and exit statuses for the examples.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <exception>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

struct usage_error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Each query takes its arguments out of the list; `finish` refuses what is left.
class command_line {
public:
    command_line(int argc, char** argv) : words_(argv + 1, argv + argc) {}

    bool flag(const std::string& name) { return std::erase(words_, name) > 0; }

    /// The value of `--name VALUE` or `--name=VALUE`. The last one counts.
    std::optional<std::string> text(const std::string& name) {
        std::optional<std::string> value;
        for (auto word = words_.begin(); word != words_.end();) {
            if (word->starts_with(name + "=")) {
                value = word->substr(name.size() + 1);
                word = words_.erase(word);
            } else if (*word == name) {
                if (word + 1 == words_.end()) throw usage_error(name + " needs a value");
                value = word[1];
                word = words_.erase(word, word + 2);
            } else {
                ++word;
            }
        }
        return value;
    }

    template <class T>
    T number(const std::string& name, T fallback, T least = std::numeric_limits<T>::lowest()) {
        const auto given = text(name);
        if (!given) return fallback;
        T value{};
        const char* const end = given->data() + given->size();
        const auto [stop, problem] = std::from_chars(given->data(), end, value);
        if (problem != std::errc{} || stop != end || !std::isfinite(static_cast<double>(value))) {
            const char* const kind = std::is_integral_v<T> ? "a whole number" : "a number";
            throw usage_error(name + " takes " + kind + ", not \"" + *given + "\"");
        }
        if (value < least) throw usage_error(name + " " + *given + " is too small");
        return value;
    }

    /// One of `choices`; by default the first.
    std::string choice(const std::string& name, const std::vector<std::string>& choices) {
        std::string given = text(name).value_or(choices.front());
        if (std::find(choices.begin(), choices.end(), given) != choices.end()) return given;
        std::string all;
        for (const std::string& known : choices) all += (all.empty() ? "" : ", ") + known;
        throw usage_error(name + " takes one of " + all + ", not \"" + given + "\"");
    }

    /// The next argument that is not an option. Ask for the options first.
    std::string positional(const std::string& what) {
        if (words_.empty()) throw usage_error(what + " is missing");
        if (words_.front().starts_with("--")) finish();
        std::string word = words_.front();
        words_.erase(words_.begin());
        return word;
    }

    void finish() const {
        if (!words_.empty()) throw usage_error("unexpected argument \"" + words_.front() + "\"");
    }

private:
    std::vector<std::string> words_;
};

/// Runs `body(command_line&)`. A failure is printed, and gives 2 for a wrong command, else 1.
template <class Body>
int run_main(int argc, char** argv, const char* usage, Body body) noexcept {
    try {
        command_line arguments(argc, argv);
        if (arguments.flag("--help") || arguments.flag("-h")) {
            std::printf("usage: %s\n", usage);
            return 0;
        }
        return body(arguments);
    } catch (const usage_error& e) {
        std::fprintf(stderr, "error: %s\nusage: %s\n", e.what(), usage);
        return 2;
    } catch (const std::exception& e) {
        std::fprintf(stderr, "error: %s\n", e.what());
        return 1;
    }
}

} // namespace example
