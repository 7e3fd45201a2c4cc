// The unigram model. Each token has a log-probability, and the Viterbi algorithm finds the tokens
// that spell a word with the highest sum.
#pragma once

#include <tessel/text/tokenizer/pre_tokenizer.hpp>
#include <tessel/text/tokenizer/vocabulary.hpp>

#include <cmath>

namespace tessel::detail::tokenizing {

class unigram {
public:
    /// Adds the model's tokens to `tokens`.
    TESSEL_RARE unigram(const json& model, vocabulary& tokens) {
        model.allow_only({"type", "vocab", "unk_id", "byte_fallback"});
        const std::vector<json> entries = model["vocab"].list();
        if (entries.size() > max_token_id)
            model["vocab"].refuse("has more than ", max_token_id, " tokens");
        for (const json& entry : entries) {
            const std::vector<json> pair = entry.list();
            if (pair.size() != 2) entry.refuse_type("a token and its score");
            tokens.add(pair[0].string(), tokens.model_size);
            scores_.push_back(read_score(pair[1]));
        }
        if (scores_.empty()) model["vocab"].refuse("is empty");
        constexpr double unknown_penalty = 10;
        unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - unknown_penalty;
        if (!model["unk_id"].is_null())
            unknown_ = static_cast<int>(model["unk_id"].integer(0, tokens.model_size - 1));
        if (model["byte_fallback"].boolean_or(false)) byte_tokens_ = tokens.byte_tokens();
    }

    TESSEL_OUTLINE void operator()(const word_list& words, usable_tokens usable,
                                   std::vector<int>& ids) const {
        std::vector<path> best;
        for (const byte_range range : words.ranges) {
            const std::string_view word = words[range];
            find_best_paths(word, usable, best);
            const std::size_t first = ids.size();
            for (std::size_t end = word.size(); end > 0;) {
                std::size_t start = best[end].start;
                if (best[end].id == unknown_) {
                    while (start > 0 && best[start].id == unknown_) start = best[start].start;
                    append_unknown(word.substr(start, end - start), usable, ids);
                } else {
                    ids.push_back(best[end].id);
                }
                end = start;
            }
            std::reverse(ids.data() + first, ids.data() + ids.size());
        }
    }

private:
    /// The best way to spell a word up to some byte, by its last token.
    struct path {
        double score = 0;
        std::size_t start = 0;
        int id = no_token;
    };

    /// `tokenizers` reads a number as its digits over a power of ten, which rounds twice. The last
    /// bit matters, as it breaks the tie between two orders of the same tokens.
    TESSEL_OUTLINE static double read_score(const json& field) {
        const double nearest = field.number();
        if (!std::isfinite(nearest)) field.refuse_type("a finite number");
        const std::string_view written = field.text();
        const std::size_t point = written.find('.');
        constexpr std::size_t most_digits = 19;
        const bool is_plain = written.find_first_of("eE") == std::string_view::npos;
        if (point == std::string_view::npos || !is_plain || written.size() > most_digits + 2)
            return nearest;
        std::uint64_t digits = 0;
        double power = 1;
        for (std::size_t i = 0; i < written.size(); ++i) {
            if (written[i] >= '0') digits = 10 * digits + static_cast<unsigned>(written[i] - '0');
            if (i > point) power *= 10;
        }
        return std::copysign(static_cast<double>(digits) / power, nearest);
    }

    void find_best_paths(std::string_view word, usable_tokens usable,
                         std::vector<path>& best) const {
        best.assign(word.size() + 1, {});
        for (std::size_t start = 0; start < word.size(); start += character_size(word[start])) {
            const auto offer = [&](std::size_t end, int id, double score) {
                score += best[start].score;
                if (best[end].id != no_token && score <= best[end].score) return;
                if (id == no_token) refuse_unknown(word.substr(start, end - start));
                best[end] = {score, start, id};
            };
            const std::size_t character_end = start + character_size(word[start]);
            bool is_known = false;
            trie::cursor node;
            for (std::size_t end = start; node && end < word.size();) {
                node = usable.all.spellings.follow(node, word[end++]);
                if (!usable.contains(node.id)) continue;
                offer(end, node.id, scores_[static_cast<std::size_t>(node.id)]);
                is_known |= end == character_end;
            }
            if (!is_known) offer(character_end, unknown_, unknown_score_);
        }
    }

    /// Appends the tokens for a run of unknown characters, last first.
    void append_unknown(std::string_view run, usable_tokens usable, std::vector<int>& ids) const {
        const int whole = usable.all.spellings.find(run);
        if (usable.contains(whole)) return ids.push_back(whole);
        if (!byte_tokens_ ||
            !append_byte_tokens(ids, *byte_tokens_, std::string(run.rbegin(), run.rend())))
            ids.push_back(unknown_);
    }

    std::vector<double> scores_;
    double unknown_score_ = 0;
    int unknown_ = no_token;
    std::optional<std::array<int, 256>> byte_tokens_;
};

} // namespace tessel::detail::tokenizing
