// Splitting Unicode text at a regular expression.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace example {

class pattern {
public:
    enum syntax : std::uint32_t { regex = PCRE2_UCP, literal = PCRE2_LITERAL };

    explicit pattern(std::string_view text, syntax kind = regex) {
        int error = 0;
        PCRE2_SIZE offset = 0;
        code_ = {
            pcre2_compile(units(text), text.size(), PCRE2_UTF | kind, &error, &offset, nullptr),
            pcre2_code_free};
        if (!code_) fail("the pattern " + std::string(text), error);
    }

    /// The matches and what lies between them, in order. Throws if `text` is not UTF-8.
    std::vector<std::string> split(std::string_view text) const {
        const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
            pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
        std::vector<std::string> pieces;
        for (std::size_t done = 0; done < text.size();) {
            const std::uint32_t options = PCRE2_NOTEMPTY | (done > 0 ? PCRE2_NO_UTF_CHECK : 0);
            const int result = pcre2_match(code_.get(), units(text), text.size(), done, options,
                                           match.get(), nullptr);
            if (result == PCRE2_ERROR_NOMATCH) {
                pieces.emplace_back(text.substr(done));
                break;
            }
            if (result < 0) fail("the text cannot be split", result);
            const PCRE2_SIZE* const found = pcre2_get_ovector_pointer(match.get());
            if (found[0] > done) pieces.emplace_back(text.substr(done, found[0] - done));
            pieces.emplace_back(text.substr(found[0], found[1] - found[0]));
            done = found[1];
        }
        return pieces;
    }

private:
    static PCRE2_SPTR units(std::string_view text) {
        return reinterpret_cast<PCRE2_SPTR>(text.data());
    }

    [[noreturn]] static void fail(const std::string& what, int error) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(error, message, sizeof message);
        throw std::runtime_error(what + ": " + reinterpret_cast<const char*>(message));
    }

    std::shared_ptr<pcre2_code> code_;
};

} // namespace example
