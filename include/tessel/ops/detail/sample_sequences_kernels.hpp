// The kernels of `sample_sequences`. They follow the steps of sample_kernels.hpp, and call its
// kernels with each row's own settings. The settings lie on the device, so every step is launched
// whatever they are, and a row leaves at once from the steps that it does not need.
//
// - The first step copies the logits with the repetition penalty, and the others read the copy.
// - Min-p joins top-p's rejection sampling, because the nucleus is measured before min-p cuts it.
// - A log-probability is that of the model's own logits, so it has maxima and masses of its own.
#pragma once

#include <tessel/ops/detail/sample_kernels.hpp>
#include <tessel/ops/detail/sequence_sampling.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// What all the kernels share.
struct sequence_batch {
    logit_pieces<float> raw;
    logit_pieces<float> penalized;
    row_pointers<float> copy; // the memory of `penalized.logits`
    row_pointers<float> candidates;
    sequence_sampling* sequences;
    row_pointers<std::uint8_t> seen;
    integer_vector tokens;
    float* log_probabilities;
    bool is_greedy;
};

/// One row of a batch, with the settings of its sequence.
struct sequence_row {
    sequence_sampling settings;
    logit_pieces<float> p;

    TESSEL_INLINE sequence_row(const sequence_batch& b, index_t row)
        : settings(b.sequences[row]), p(b.penalized) {
        if (b.is_greedy) settings.temperature = 0;
        if (is_greedy() || settings.top_k >= p.vocabulary) settings.top_k = 0;
        if (!is_greedy())
            p.inverse_temperature = minimum(1 / (logit_shrink * settings.temperature), 0x1p127F);
    }

    TESSEL_INLINE bool is_greedy() const { return settings.temperature == 0; }
};

/// The steps that work on each piece of each row.
struct sequence_piece_step {
    static constexpr row_tile tile{8, 256};
    enum kind { survey, gather, weigh_top_k, weigh_again };

    sequence_batch b;
    kind step;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t number) const {
        const index_t row = number / b.raw.pieces;
        const index_t piece = number % b.raw.pieces;
        const sequence_row own(b, row);
        const index_t k = own.settings.top_k;
        if (step == survey) {
            penalize(team, own, row, piece);
            survey_piece<float>{own.p, !own.is_greedy() && k == 0}(team, row, piece);
            if (own.settings.gives_log_probability)
                survey_piece<float>{b.raw, true}(team, row, piece);
        } else if (step == gather) {
            if (k > 0 && k <= own.p.pieces)
                gather_candidates<float>{own.p, b.candidates}(team, row, piece);
        } else if (step == weigh_again || k > 0) {
            weigh_piece<float>{own.p}(team, row, piece);
        }
    }

    template <class Team>
    TESSEL_INLINE void penalize(const Team& team, const sequence_row& own, index_t row,
                                index_t piece) const {
        const index_t first = piece * own.p.piece_length;
        const float* const from = b.raw.start(row, piece);
        const std::uint8_t* const seen = b.seen[row] + first;
        float* const to = b.copy[row] + first;
        const float penalty = own.settings.repetition_penalty;
        team.over(own.p.length(piece)).each([=](index_t j) {
            const float x = from[j];
            to[j] = select(seen[j] != 0, select(x < 0, x * penalty, x / penalty), x);
        });
        team.sync();
    }
};

/// The two steps of top-k that work on a whole row.
struct sequence_top_k_step {
    static constexpr row_tile tile{8, 256};

    sequence_batch b;
    bool has_candidates;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const sequence_row own(b, row);
        const index_t k = own.settings.top_k;
        if (k == 0) return;
        if (has_candidates) {
            settle_top_k{own.p.states, b.candidates, k}(team, row);
        } else {
            bound_top_k<float>{own.p, k}(team, row);
        }
    }
};

struct sequence_draw_step {
    static constexpr row_tile tile{8, 256};

    sequence_batch b;
    bool is_last; // If so, the team takes the masses for further draws itself.

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const sequence_row own(b, row);
        const logit_pieces<float>& p = own.p;
        sample_state state = p.states[row];
        if (state.is_settled) return;
        const float top = p.row_maximum(team, row);
        index_t token = state.draws > 0 ? b.tokens[row] : 0;
        if (own.is_greedy() || !is_finite(top)) {
            token = likeliest(team, p, row);
            state.is_settled = true;
        }
        while (!state.is_settled) {
            state.is_settled = advance(team, own, row, top, state, token);
            if (state.is_settled || !is_last) break;
            team.sync();
            for (index_t piece = 0; piece < p.pieces; ++piece)
                p.weigh(team, row, piece, p.maxima[row][piece], state.filter);
            team.sync();
        }
        const bool is_reported = state.is_settled && own.settings.gives_log_probability;
        const float log_probability = is_reported ? log_probability_of(team, row, token) : 0;
        team.sync();
        team.once([&] {
            p.states[row] = state;
            b.tokens.set(row, token);
            b.log_probabilities[row] = log_probability;
            if (!state.is_settled) return;
            b.seen[row][token] = 1;
            ++b.sequences[row].key.sequence;
        });
    }

    /// Accepts the last token or draws another. Gives whether `token` is final.
    template <class Team>
    TESSEL_INLINE static bool advance(const Team& team, const sequence_row& own, index_t row,
                                      float top, sample_state& state, index_t& token) {
        const logit_pieces<float>& p = own.p;
        const auto piece_mass = [&](index_t piece) {
            return p.masses[row][piece] * p.weight(p.maxima[row][piece], top);
        };
        const float mass = team.over(p.pieces).reduce(0.0F, plus{}, piece_mass);
        if (state.draws == 0) state.total = mass;
        const float nucleus = own.settings.top_p * state.total;
        const bool passed_min_p = state.draws > 0 && state.filter.above >= state.filter.at_least;
        if (passed_min_p && (mass < nucleus || mass == 0)) return true;

        float target = mass * own.settings.key.uniform(state.draws++);
        const index_t piece = invert_sum(team, p.pieces, piece_mass, target);
        const float* const logits = p.start(row, piece);
        const auto token_mass = [&, filter = state.filter](index_t j) {
            return select(filter.keeps(logits[j]), p.weight(logits[j], top), 0.0F);
        };
        const index_t j = invert_sum(team, p.length(piece), token_mass, target);
        token = piece * p.piece_length + j;
        const float min_p_floor = top + own.settings.temperature * own.settings.log_min_p;
        state.filter = {.at_least = maximum(state.filter.at_least, min_p_floor),
                        .above = logits[j]};
        return logits[j] >= min_p_floor &&
               (own.settings.top_p == 1 || state.total - token_mass(j) < nucleus);
    }

    template <class Team>
    TESSEL_INLINE static index_t likeliest(const Team& team, const logit_pieces<float>& p,
                                           index_t row) {
        const float* const tops = p.maxima[row];
        const index_t piece =
            first_best<larger>(team.over(p.pieces), [=](index_t i) { return tops[i]; });
        const float* const logits = p.start(row, piece);
        return piece * p.piece_length + first_equal(team.over(p.length(piece)), tops[piece],
                                                    [=](index_t j) { return logits[j]; });
    }

    template <class Team>
    TESSEL_INLINE float log_probability_of(const Team& team, index_t row, index_t token) const {
        const logit_pieces<float>& p = b.raw;
        const float top = p.row_maximum(team, row);
        const float mass = team.over(p.pieces).reduce(0.0F, plus{}, [&](index_t piece) {
            return p.masses[row][piece] * p.weight(p.maxima[row][piece], top);
        });
        return p.logits[row][token] - top - log(mass);
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD
