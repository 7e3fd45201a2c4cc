// Byte-pair encoding. A word starts as its characters, and the neighbours whose merge has the
// lowest rank are joined until no merge applies.
//
// The symbols are a linked list, and the possible merges are a heap, so a word of n characters
// takes n log n steps. A merge that has gone stale is dropped when it reaches the top.
//
// Llama 2 and Mistral treat a whole text as one word. To keep the time linear, a long word is
// merged in parts, which end between two bytes that meet in no merge.
#pragma once

#include <tessel/text/tokenizer/pre_tokenizer.hpp>
#include <tessel/text/tokenizer/vocabulary.hpp>

#include <bitset>

namespace tessel::detail::tokenizing {

class bpe {
public:
    /// Reads all but the vocabulary and the merges.
    TESSEL_RARE bpe(const json& model, const vocabulary& tokens)
        : prefix_(model["continuing_subword_prefix"].string_or("")),
          suffix_(model["end_of_word_suffix"].string_or("")),
          has_unknown_(!model["unk_token"].is_null()),
          unknown_(tokens.spellings.find(model["unk_token"].string_or(""))),
          fuses_unknown_(model["fuse_unk"].boolean_or(false)),
          prefers_whole_words_(model["ignore_merges"].boolean_or(false)) {
        model.allow_only({"type", "vocab", "merges", "dropout", "unk_token",
                          "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk",
                          "byte_fallback", "ignore_merges"});
        if (model["dropout"].number_or(0) != 0) model["dropout"].refuse("is not supported");
        if (model["byte_fallback"].boolean_or(false)) byte_tokens_ = tokens.byte_tokens();
    }

    /// Gives false if one of the two, or what they make, is not a token.
    TESSEL_OUTLINE bool add_merge(const trie& spellings, std::string_view left,
                                  std::string_view right, int rank) {
        const trie::cursor first = spellings.follow({}, left);
        const int second = spellings.find(right);
        const int joined =
            spellings.follow(first, right.substr((std::min)(prefix_.size(), right.size()))).id;
        if (first.id == no_token || second == no_token || joined == no_token) return false;
        merges_.insert(first.id, second) = {first.id, second, rank, joined};
        if (!right.empty()) junctions_.set(junction(left, right));
        return true;
    }

    /// A merge is a pair, or in older files a string with a space in it.
    TESSEL_RARE void read_merges(const json& list, const trie& spellings) {
        int rank = 0;
        for (const json& entry : list.list()) {
            std::string_view left = entry.text(), right;
            if (entry.is_list()) {
                const std::vector<json> pair = entry.list();
                if (pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
                    entry.refuse_type("two tokens");
                left = pair[0].text();
                right = pair[1].text();
            } else {
                if (left.starts_with("#version")) continue;
                if (std::count(left.begin(), left.end(), ' ') != 1) entry.refuse_type("two tokens");
                right = left.substr(left.find(' ') + 1);
                left = left.substr(0, left.find(' '));
            }
            if (!add_merge(spellings, left, right, rank++))
                entry.refuse("joins ", excerpt(left), " and ", excerpt(right),
                             ", but the vocabulary lacks one of them or the result");
        }
    }

    TESSEL_OUTLINE void operator()(const word_list& words, usable_tokens usable,
                                   std::vector<int>& ids) const {
        workspace work;
        for (const byte_range range : words.ranges) {
            const int whole =
                prefers_whole_words_ ? usable.all.spellings.find(words[range]) : no_token;
            if (usable.contains(whole)) {
                ids.push_back(whole);
                continue;
            }
            const std::size_t start = ids.size();
            append_characters(words[range], usable, ids);
            std::size_t done = start; // the merged tokens overwrite the characters
            for (std::size_t begin = start; begin < ids.size();) {
                const std::size_t end = end_of_part(ids, begin, usable.all);
                done += merge({ids.data() + begin, end - begin}, ids.data() + done, usable, work);
                begin = end;
            }
            ids.resize(done);
        }
    }

private:
    struct symbol {
        std::uint32_t previous, next;
        int rank, joined; // of its merge with the next symbol
    };

    struct workspace {
        std::vector<symbol> symbols;
        std::vector<std::uint64_t>
            heap; // a merge's rank, and below it the position of its left symbol
    };

    void append_characters(std::string_view word, usable_tokens usable,
                           std::vector<int>& ids) const {
        const trie& spellings = usable.all.spellings;
        const trie::cursor continued = spellings.follow({}, prefix_);
        // As in `tokenizers`, an unknown token waits for the next known character, even past bytes.
        bool is_unknown_pending = false;
        for (std::size_t at = 0; at < word.size();) {
            const std::string_view character = word.substr(at, character_size(word[at]));
            const bool is_first = at == 0;
            at += character.size();
            trie::cursor found = spellings.follow(is_first ? trie::cursor{} : continued, character);
            if (at == word.size()) found = spellings.follow(found, suffix_);
            if (usable.contains(found.id)) {
                if (std::exchange(is_unknown_pending, false)) ids.push_back(unknown_);
                ids.push_back(found.id);
                continue;
            }
            const std::string spelling =
                concat(is_first ? "" : prefix_, character, at == word.size() ? suffix_ : "");
            if ((byte_tokens_ && append_byte_tokens(ids, *byte_tokens_, spelling)) || !has_unknown_)
                continue;
            if (unknown_ == no_token) refuse_unknown(character);
            if (std::exchange(is_unknown_pending, true) && !fuses_unknown_) ids.push_back(unknown_);
        }
        if (is_unknown_pending) ids.push_back(unknown_);
    }

    static std::size_t junction(std::string_view left, std::string_view right) {
        return std::size_t{static_cast<unsigned char>(left.back())} << 8 |
               static_cast<unsigned char>(right.front());
    }

    std::size_t end_of_part(const std::vector<int>& ids, std::size_t begin,
                            const vocabulary& all) const {
        constexpr std::size_t least_size = 32;
        if (!prefix_.empty()) return ids.size(); // a merge drops it, which changes the junctions
        for (std::size_t at = begin + least_size; at < ids.size(); ++at) {
            const std::string_view left = all.model_spelling(ids[at - 1]),
                                   right = all.model_spelling(ids[at]);
            if (!left.empty() && !right.empty() && !junctions_[junction(left, right)]) return at;
        }
        return ids.size();
    }

    /// Uses `ids` up, and gives the number of tokens that it writes to `merged`.
    std::size_t merge(std::span<int> ids, int* merged, usable_tokens usable,
                      workspace& work) const {
        const auto size = static_cast<std::uint32_t>(ids.size());
        work.symbols.resize(size);
        symbol* const symbols = work.symbols.data();
        std::vector<std::uint64_t>& heap = work.heap;
        const auto offer = [&](std::uint32_t left) {
            symbols[left].rank = -1;
            if (symbols[left].next == size) return;
            const pair_map::entry& found = merges_.find(ids[left], ids[symbols[left].next]);
            if (!usable.contains(found.id)) return;
            symbols[left].rank = found.value;
            symbols[left].joined = found.id;
            heap.push_back(static_cast<std::uint64_t>(found.value) << 32 | left);
            std::push_heap(heap.begin(), heap.end(), std::greater<>());
        };
        for (std::uint32_t i = 0; i < size; ++i) {
            symbols[i] = {i == 0 ? 0 : i - 1, i + 1, -1, no_token};
            offer(i);
        }
        while (!heap.empty()) {
            const auto left = static_cast<std::uint32_t>(heap.front());
            const auto rank = static_cast<int>(heap.front() >> 32);
            std::pop_heap(heap.begin(), heap.end(), std::greater<>());
            heap.pop_back();
            if (symbols[left].rank != rank) continue;
            symbol& right = symbols[symbols[left].next];
            right.rank = -1;
            ids[left] = symbols[left].joined;
            symbols[left].next = right.next;
            if (right.next != size) symbols[right.next].previous = left;
            if (left != 0) offer(symbols[left].previous);
            offer(left);
        }
        std::size_t count = 0;
        for (std::uint32_t i = 0; i != size; i = symbols[i].next) merged[count++] = ids[i];
        return count;
    }

    pair_map merges_;                  // from two tokens to their merge's rank and result
    std::bitset<256 * 256> junctions_; // the pairs of bytes that some merge brings together
    std::string prefix_, suffix_;
    bool has_unknown_;
    int unknown_;
    bool fuses_unknown_, prefers_whole_words_;
    std::optional<std::array<int, 256>> byte_tokens_;
};

} // namespace tessel::detail::tokenizing
