// Added tokens, which are cut out of a text before the model sees it. Some are found in the text as
// it is given, and the others after normalization. The leftmost match wins, and then the longest.
#pragma once

#include <tessel/text/tokenizer/normalizer.hpp>
#include <tessel/text/tokenizer/vocabulary.hpp>

namespace tessel::detail::tokenizing {

struct added_token {
    int id = no_token;
    bool is_special = false;
    bool is_normalized = false;
    bool is_single_word = false;
    bool strips_left = false, strips_right = false;
};

/// An added token, or with `no_token` the text between two.
struct segment {
    byte_range range;
    int id = no_token;
};

class added_tokens {
public:
    /// As in `tokenizers`, a token that the model lacks gets the next free id, whatever the file
    /// says.
    TESSEL_RARE void read(const json& list, const normalizer& normalize, vocabulary& all) {
        int next_id = all.model_size;
        for (const json& entry : list.list_or_empty()) {
            entry.allow_only(
                {"id", "content", "special", "normalized", "single_word", "lstrip", "rstrip"});
            read_id(entry["id"]);
            const std::string content = entry["content"].string();
            if (content.empty()) continue;
            added_token token{.id = find(content),
                              .is_special = entry["special"].boolean_or(false),
                              .is_single_word = entry["single_word"].boolean_or(false),
                              .strips_left = entry["lstrip"].boolean_or(false),
                              .strips_right = entry["rstrip"].boolean_or(false)};
            token.is_normalized = entry["normalized"].boolean_or(!token.is_special);
            if (token.id != no_token) entry["content"].refuse("repeats ", excerpt(content));
            token.id = all.spellings.find(content);
            if (token.id == no_token) token.id = next_id++;
            const std::string spelling =
                token.is_normalized ? normalize(content, false).text : content;
            if (spelling.empty()) entry["content"].refuse("is empty once it is normalized");
            add(token, content, spelling, all);
        }
    }

    TESSEL_RARE void add(added_token token, std::string_view content, std::string_view spelling,
                         vocabulary& all) {
        const auto index = static_cast<int>(tokens_.size());
        tokens_.push_back(token);
        contents_.insert(content, index);
        (token.is_normalized ? normalized_ : raw_).insert(spelling, index);
        if (!token.is_normalized || token.is_special) raw_or_special_.insert(content, index);
        vocabulary::token& known = all.at(token.id);
        known = {std::string(spelling), token.is_special, known.spelling != spelling};
    }

    int find(std::string_view content) const {
        const int index = contents_.find(content);
        return index < 0 ? no_token : at(index).id;
    }

    bool is_special(std::string_view content) const {
        const int index = contents_.find(content);
        return index >= 0 && at(index).is_special;
    }

    // Normalization loses track of the literal ranges. So if there are any, all the special tokens
    // are found before it.

    std::vector<segment> split_raw(std::string_view text,
                                   const text::encode_options& options) const {
        return split(text, options.literal.empty() ? raw_ : raw_or_special_,
                     options.parse_special_tokens, options.literal);
    }

    std::vector<segment> split_normalized(std::string_view text,
                                          const text::encode_options& options) const {
        return split(text, normalized_, options.parse_special_tokens && options.literal.empty(),
                     {});
    }

private:
    const added_token& at(int index) const { return tokens_[static_cast<std::size_t>(index)]; }

    /// The longest spelling that starts at `start`, with its token's index in place of an id.
    static segment longest_match(std::string_view text, std::size_t start, const trie& spellings) {
        segment match;
        trie::cursor node;
        for (std::size_t end = start; node && end < text.size();) {
            node = spellings.follow(node, text[end++]);
            if (node.id != no_token) match = {{start, end}, node.id};
        }
        return match;
    }

    static bool touches_word(std::string_view text, byte_range range) {
        return (range.begin > 0 &&
                is_word_character(character_at(text, previous_character(text, range.begin)))) ||
               (range.end < text.size() && is_word_character(character_at(text, range.end)));
    }

    TESSEL_OUTLINE std::vector<segment> split(std::string_view text, const trie& spellings,
                                              bool parses_special,
                                              std::span<const byte_range> literal) const {
        std::vector<segment> segments;
        std::size_t done = 0;
        std::size_t space_end = 0; // kept so that no run of white space is scanned twice
        for (std::size_t start = 0; !spellings.empty() && start < text.size(); ++start) {
            auto [range, index] = longest_match(text, start, spellings);
            if (index == no_token) continue;
            const added_token& token = at(index);
            while (!literal.empty() &&
                   (literal[0].end <= start || literal[0].begin == literal[0].end))
                literal = literal.subspan(1);
            if (token.is_special && !literal.empty() && literal[0].begin < range.end) continue;
            start = range.end - 1;
            if ((token.is_special && !parses_special) ||
                (token.is_single_word && touches_word(text, range)))
                continue;

            if (token.strips_left && done < range.begin)
                range.begin =
                    done + without_final_white_space(text.substr(done, range.begin - done)).size();
            if (token.strips_right)
                range.end = space_end = skip_white_space(text, (std::max)(range.end, space_end));
            if (done < range.begin) segments.push_back({{done, range.begin}});
            if (!token.strips_left || done < range.end) segments.push_back({range, token.id});
            done = range.end;
        }
        if (done < text.size()) segments.push_back({{done, text.size()}});
        return segments;
    }

    std::vector<added_token> tokens_;
    trie contents_, raw_, normalized_, raw_or_special_; // they give indices into `tokens_`
};

} // namespace tessel::detail::tokenizing
