// What generation takes and gives, as text.
#pragma once

#include <tessel/lm/generator.hpp>
#include <tessel/text/chat.hpp>

#include <functional>
#include <variant>

namespace tessel::lm::inline TESSEL_ARRAYS {

/// A text to continue, a chat to answer, or token ids.
class prompt {
public:
    prompt(std::string words, const text::encode_options& options = {})
        : given_(
              plain{std::move(words), options, {options.literal.begin(), options.literal.end()}}) {}
    prompt(const char* words, const text::encode_options& options = {})
        : prompt(std::string(words), options) {}
    prompt(std::vector<text::message> messages, text::chat_options options = {})
        : given_(chat{std::move(messages), std::move(options)}) {}
    prompt(std::vector<int> tokens) : given_(std::move(tokens)) {}

    bool is_chat() const { return std::holds_alternative<chat>(given_); }

private:
    friend class model;

    struct plain {
        std::string words;
        text::encode_options options;
        std::vector<text::byte_range> literal; // the options only borrow theirs
    };

    struct chat {
        std::vector<text::message> messages;
        text::chat_options options;
    };

    std::variant<plain, chat, std::vector<int>> given_;
};

struct completion {
    std::string text = {};
    std::vector<int> tokens = {};              ///< with the end token, if there was one
    std::vector<float> log_probabilities = {}; ///< of each token, if the options ask for them
    finish_reason finish = finish_reason::none;
    index_t reused = 0; ///< how many of the prompt's tokens were in the cache already
};

/// Takes a prompt's index and the next piece of its text, which is whole UTF-8. It may return a
/// bool: false cancels that sequence.
class text_callback {
public:
    text_callback() = default;

    template <std::invocable<int, std::string_view> F>
    text_callback(F function)
        : function_([f = std::move(function)](int index, std::string_view piece) mutable {
              if constexpr (std::is_void_v<decltype(f(index, piece))>) {
                  f(index, piece);
                  return true;
              } else {
                  return static_cast<bool>(f(index, piece));
              }
          }) {}

    bool operator()(int index, std::string_view piece) const {
        return !function_ || function_(index, piece);
    }

private:
    std::function<bool(int, std::string_view)> function_;
};

} // namespace tessel::lm::inline TESSEL_ARRAYS
