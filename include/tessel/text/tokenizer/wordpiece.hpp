// WordPiece. A word is covered from the left, each time by the longest token that fits. A word that
// cannot be covered becomes the unknown token.
#pragma once

#include <tessel/text/tokenizer/pre_tokenizer.hpp>
#include <tessel/text/tokenizer/vocabulary.hpp>

namespace tessel::detail::tokenizing {

class wordpiece {
public:
    TESSEL_RARE wordpiece(const json& model, const vocabulary& tokens)
        : continued_(tokens.spellings.follow({}, model["continuing_subword_prefix"].string())),
          unknown_(tokens.spellings.find(model["unk_token"].string())),
          max_characters_(model["max_input_chars_per_word"].integer(0)) {
        model.allow_only({"type", "vocab", "unk_token", "continuing_subword_prefix",
                          "max_input_chars_per_word"});
    }

    TESSEL_OUTLINE void operator()(const word_list& words, usable_tokens usable,
                                   std::vector<int>& ids) const {
        for (const byte_range range : words.ranges) {
            const std::size_t start = ids.size();
            if (cover(words[range], usable, ids)) continue;
            if (unknown_ == no_token) refuse_unknown(words[range]);
            ids.resize(start);
            ids.push_back(unknown_);
        }
    }

private:
    bool cover(std::string_view word, usable_tokens usable, std::vector<int>& ids) const {
        if (std::ssize(word) - std::count_if(word.begin(), word.end(), is_continuation) >
            max_characters_)
            return false;
        for (std::size_t done = 0; done < word.size();) {
            trie::cursor node = done == 0 ? trie::cursor{} : continued_;
            int longest = no_token;
            for (std::size_t at = done; node && at < word.size();) {
                node = usable.all.spellings.follow(node, word[at++]);
                if (!usable.contains(node.id)) continue;
                longest = node.id;
                done = at;
            }
            if (longest == no_token) return false;
            ids.push_back(longest);
        }
        return true;
    }

    trie::cursor continued_; // after the prefix of the tokens that continue a word
    int unknown_;
    index_t max_characters_;
};

} // namespace tessel::detail::tokenizing
