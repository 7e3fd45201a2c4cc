// A model's chat template, which turns a conversation into the text that the model was trained on.
#pragma once

#include <tessel/text/options.hpp>

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tessel::detail {

struct parsed_chat_template;

} // namespace tessel::detail

namespace tessel::text {

struct message {
    std::string role; ///< such as "system", "user", "assistant" or "tool"
    std::string content;
    /// A JSON object with any further members, such as `tool_calls`.
    std::string fields = {};
};

struct chat_options {
    /// Ends the text with what starts the assistant's turn.
    bool add_generation_prompt = true;
    /// A JSON object with further variables of the template, such as `tools` or `enable_thinking`.
    std::string variables = {};
};

struct rendered_chat {
    std::string text;
    /// The parts that came from the messages and the variables, in order.
    std::vector<byte_range> literal;
};

/// A template in a subset of Jinja. It never changes, so copies are cheap and threads may share
/// one.
class chat_template {
public:
    /// Reads the template of a Hugging Face folder or a GGUF file. If there is none, or it uses
    /// what is not supported, that is an `io_error`.
    explicit chat_template(const std::filesystem::path& model);

    /// `tokens` gives the spellings of the template's variables such as `bos_token`.
    static chat_template from_source(std::string_view source,
                                     const std::map<std::string, std::string>& tokens = {});

    // There is no move, so that no template is ever empty.
    chat_template(const chat_template&) = default;
    chat_template& operator=(const chat_template&) = default;

    /// If the template fails, or refuses the conversation, that is an `invalid_argument`.
    rendered_chat render(std::span<const message> messages, const chat_options& options = {}) const;

private:
    chat_template() = default;

    std::shared_ptr<const detail::parsed_chat_template> parsed_;
};

} // namespace tessel::text

#if TESSEL_DEFINES_LM
#include <tessel/text/impl/chat_template.hpp>
#endif
