// Turning the spellings of tokens back into text.
//
// Each step rewrites a list of spellings. A stream sends them through a few at a time, so a step
// keeps what it cannot yet decide, such as half of a character. A whole text is a stream of one
// list.
#pragma once

#include <tessel/text/tokenizer/fields.hpp>
#include <tessel/text/tokenizer/pattern.hpp>

#include <functional>

namespace tessel::detail::tokenizing {

/// What a step remembers of a stream.
struct decoding_state {
    std::size_t count = 0;
    std::string held;
};

/// Whether more bytes could make these into one character.
inline bool starts_character(std::string_view bytes) {
    // The second byte has a range that includes one of these two.
    return utf8_length(concat(bytes, "\x80\x80\x80")) > bytes.size() ||
           utf8_length(concat(bytes, "\xbf\xbf\xbf")) > bytes.size();
}

/// Takes the whole characters out of `bytes`. As Unicode recommends, each longest run that only
/// starts a character becomes one U+FFFD. Unless `is_end`, one at the end is left to be completed.
TESSEL_OUTLINE inline std::string take_characters(std::string& bytes, bool is_end) {
    std::string text;
    std::string_view rest = bytes;
    while (!rest.empty()) {
        std::size_t size = utf8_length(rest);
        if (size > 0) {
            text += rest.substr(0, size);
        } else {
            while (size < rest.size() && starts_character(rest.substr(0, size + 1))) ++size;
            if (size == rest.size() && !is_end) break;
            text += replacement_character;
        }
        rest.remove_prefix((std::max)(size, std::size_t{1}));
    }
    bytes.erase(0, bytes.size() - rest.size());
    return text;
}

using spelling_list = std::vector<std::string>;

TESSEL_OUTLINE inline void decode_byte_level(spelling_list& tokens, decoding_state& state,
                                             bool is_end) {
    for (const std::string& token : tokens) {
        const std::size_t start = state.held.size();
        for (std::size_t at = 0; at < token.size();) {
            const int byte = byte_of_character(next_character(token, at));
            if (byte < 0) { // an added token may be spelled as it reads
                state.held.erase(start).append(token);
                break;
            }
            state.held += static_cast<char>(byte);
        }
    }
    tokens.assign(1, take_characters(state.held, is_end));
}

/// Joins each run of tokens such as `<0xE2>`. If a run is not UTF-8, each of its bytes becomes
/// U+FFFD.
TESSEL_OUTLINE inline void decode_byte_tokens(spelling_list& tokens, decoding_state& state,
                                              bool is_end) {
    spelling_list result;
    const auto end_run = [&] {
        if (state.held.empty()) return;
        if (is_utf8(state.held)) {
            result.push_back(state.held);
        } else {
            result.resize(result.size() + state.held.size(), std::string(replacement_character));
        }
        state.held.clear();
    };
    for (std::string& token : tokens) {
        unsigned char byte = 0;
        if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
            std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
            state.held += static_cast<char>(byte);
        } else {
            end_run();
            result.push_back(std::move(token));
        }
    }
    // A stream waits only for the rest of a character, and not for the end of the run.
    if (is_end || !starts_character(state.held)) end_run();
    tokens = std::move(result);
}

/// Removes up to `start` copies of a character from the front of a text, and `stop` from its back.
struct stripper {
    std::string character;
    std::size_t start, stop;

    /// The text may come in parts. Copies at the end of one are held until more text follows.
    TESSEL_OUTLINE void operator()(std::string& part, decoding_state& state) const {
        std::string_view rest = part;
        for (; state.count < start && rest.starts_with(character); ++state.count)
            rest.remove_prefix(character.size());
        if (!rest.empty()) state.count = start;
        rest = state.held += rest;
        for (std::size_t i = 0; i < stop && rest.ends_with(character); ++i)
            rest.remove_suffix(character.size());
        part = rest;
        state.held.erase(0, rest.size());
    }
};

class decoder {
public:
    TESSEL_RARE explicit decoder(const json& stage) {
        for (const json& step : steps_of(stage, "decoders")) read(step);
        if (stage.is_null())
            add_mapping(
                [](std::string& token, bool is_first) { token.insert(0, is_first ? "" : " "); });
    }

    /// `states` starts empty, and belongs to one stream.
    TESSEL_OUTLINE std::string operator()(spelling_list tokens, std::vector<decoding_state>& states,
                                          bool is_end) const {
        states.resize(steps_.size());
        for (std::size_t i = 0; i < steps_.size(); ++i) steps_[i](tokens, states[i], is_end);
        std::string text;
        for (const std::string& token : tokens) text += token;
        return text;
    }

private:
    using step_function = std::function<void(spelling_list&, decoding_state&, bool is_end)>;

    TESSEL_RARE void read(const json& step) {
        const std::string type = step["type"].string();
        if (type == "Strip") return read_strip(step);
        if (type == "Fuse") {
            step.allow_only({"type"});
            is_fused_ = true;
            return;
        }
        if (std::exchange(is_fused_, false)) add_step(gather);
        if (type == "ByteLevel") {
            static_cast<void>(byte_level_fields(step)); // they do not change decoding
            add_step(decode_byte_level);
            is_fused_ = true;
        } else if (type == "ByteFallback") {
            step.allow_only({"type"});
            add_step(decode_byte_tokens);
        } else if (type == "Replace") {
            step.allow_only({"type", "pattern", "content"});
            add_mapping([what = pattern(step["pattern"]), content = step["content"].string()](
                            std::string& token, bool) { token = replaced(token, what, content); });
        } else if (type == "Metaspace") {
            const metaspace_fields fields(step);
            add_mapping([mark = pattern(fields.mark),
                         prepends = fields.prepends != metaspace_fields::scheme::never](
                            std::string& token, bool is_first) {
                token = replaced(token, mark, is_first && prepends ? "" : " ");
            });
        } else if (type == "WordPiece") {
            read_wordpiece(step);
        } else if (type == "BPEDecoder") {
            read_end_of_word(step);
        } else {
            refuse_step(step);
        }
    }

    /// Holds the parts of a fused text back, for a step that must see all of it.
    static void gather(spelling_list& parts, decoding_state& state, bool is_end) {
        for (const std::string& part : parts) state.held += part;
        parts.assign(is_end ? 1 : 0, is_end ? state.held : "");
    }

    TESSEL_RARE void read_strip(const json& step) {
        step.allow_only({"type", "content", "start", "stop"});
        const stripper strip{read_character(step["content"]),
                             static_cast<std::size_t>(step["start"].integer(0, max_row_length)),
                             static_cast<std::size_t>(step["stop"].integer(0, max_row_length))};
        add_step([strip, is_fused = is_fused_](spelling_list& tokens, decoding_state& state, bool) {
            for (std::string& token : tokens) {
                if (!is_fused) state = {};
                strip(token, state);
            }
        });
    }

    TESSEL_RARE void read_wordpiece(const json& step) {
        step.allow_only({"type", "prefix", "cleanup"});
        add_mapping([prefix = step["prefix"].string(),
                     cleans = step["cleanup"].boolean()](std::string& token, bool is_first) {
            if (!is_first)
                token = token.starts_with(prefix) ? token.substr(prefix.size()) : ' ' + token;
            static constexpr std::string_view rules[][2] = {
                {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
                {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
                {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
            for (const auto& [from, to] : rules) {
                if (cleans && token.find(from) != std::string::npos)
                    token = replaced(token, pattern(std::string(from)), to);
            }
        });
    }

    /// The suffix becomes a space in all tokens but the last, so a stream runs one token behind.
    TESSEL_RARE void read_end_of_word(const json& step) {
        step.allow_only({"type", "suffix"});
        if (step["suffix"].string().empty()) step["suffix"].refuse("is empty");
        add_step([suffix = pattern(step["suffix"].string())](spelling_list& tokens,
                                                             decoding_state& state, bool is_end) {
            spelling_list result;
            for (std::string& token : tokens) {
                if (state.count++ > 0) result.push_back(replaced(state.held, suffix, " "));
                state.held = std::move(token);
            }
            if (is_end && state.count > 0) result.push_back(replaced(state.held, suffix, ""));
            tokens = std::move(result);
        });
    }

    TESSEL_RARE void add_step(step_function step) { steps_.push_back(std::move(step)); }

    TESSEL_RARE void add_mapping(std::function<void(std::string& token, bool is_first)> change) {
        add_step([change = std::move(change)](spelling_list& tokens, decoding_state& state, bool) {
            for (std::string& token : tokens) change(token, state.count++ == 0);
        });
    }

    std::vector<step_function> steps_;
    bool is_fused_ = false; // whether the steps so far make one text, which a stream gets in parts
};

} // namespace tessel::detail::tokenizing
