// Conversations as token ids.
#pragma once

#include <tessel/text/chat_template.hpp>
#include <tessel/text/tokenizer.hpp>

namespace tessel::text {

/// The ids of the rendered conversation. Only the template can put special tokens among them: the
/// spelling of one in a message stays text.
inline std::vector<int> encode_chat(const tokenizer& words, const chat_template& format,
                                    std::span<const message> messages,
                                    const chat_options& options = {}) {
    const rendered_chat chat = format.render(messages, options);
    return words.encode(
        chat.text,
        {.add_special_tokens = false, .literal = chat.literal, .pad_and_truncate = false});
}

} // namespace tessel::text
