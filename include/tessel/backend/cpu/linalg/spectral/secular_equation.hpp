// The eigenvalues and eigenvectors of a diagonal matrix plus z z^T, which is the problem that each
// merge of divide and conquer leaves.
//
// The eigenvalues are the roots of the secular equation 1 + sum z[i]^2 / (p[i] - x) = 0, one after
// each pole p[i]. A root is held as an offset from its nearer pole, so that its distance from every
// pole has a small relative error. z is then computed again from the roots, as Gu and Eisenstat
// showed, which makes the vectors z[i] / (p[i] - x) orthogonal however close the roots lie.
//
// All of this is in double, for floats too. Divisions take most of the time, so each SIMD lane has
// a root of its own, and no kernel needs a horizontal sum.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

#include <cmath>
#include <limits>

namespace tessel::detail::host::inline TESSEL_BUILD::spectral {

/// How many roots a kernel takes at once. Arrays are padded to a multiple of it.
inline constexpr int root_group = 8;

/// The difference of two poles is (d[i] - d[j]) (mate[i] + mate[j]). For singular values the poles
/// are the squares of d, and the mates are d again, so that no difference of squares is rounded.
/// For eigenvalues the poles are d, and every mate is 1/2.
struct secular_equation {
    index_t count;
    double tolerance; // of the function, relative to the size of its terms
    double* d;        // ascending and distinct, and at most 1 in magnitude
    double* mate;
    double* z;
    double* weight; // z^2
    // Root j lies at `offset[j]` from the pole that has this d and this mate.
    double* origin_d;
    double* origin_mate;
    double* offset;

    double gap(index_t i, index_t j) const { return (d[i] - d[j]) * (mate[i] + mate[j]); }
};

/// Points at which the secular function is wanted, one in each lane.
template <class Isa>
struct trial_points {
    vec<Isa, double> d, mate, offset;

    TESSEL_HOST_INLINE trial_points(const double* ds, const double* mates, const double* offsets) {
        load<Isa>(d, ds);
        load<Isa>(mate, mates);
        load<Isa>(offset, offsets);
    }

    /// p[i] - x.
    TESSEL_HOST_INLINE void distance(vec<Isa, double>& to, const secular_equation& e,
                                     index_t i) const {
        to = (e.d[i] - d) * (e.mate[i] + mate) - offset;
    }
};

/// The terms of the secular function and their derivatives, summed over the poles on each side.
struct secular_sums {
    double d[root_group], mate[root_group], offset[root_group];
    double below[root_group], below_slope[root_group];
    double above[root_group], above_slope[root_group];

    template <class Isa>
    TESSEL_HOST_INLINE static void run(const secular_equation* e, secular_sums* at) {
        for (int j = 0; j < root_group; j += lanes<Isa, double>) {
            const trial_points<Isa> x(at->d + j, at->mate + j, at->offset + j);
            const vec<Isa, double> zero{};
            vec<Isa, double> sums[4] = {};
            for (index_t i = 0; i < e->count; i += 2) { // two poles share a division
                vec<Isa, double> distances[2];
                x.distance(distances[0], *e, i);
                x.distance(distances[1], *e, i + 1);
                const auto shared = 1.0 / (distances[0] * distances[1]);
                TESSEL_UNROLL
                for (int k = 0; k < 2; ++k) {
                    const auto inverse = shared * distances[1 - k];
                    const auto term = e->weight[i + k] * inverse;
                    auto positive = term;
                    Isa::clamp_below(positive, zero);
                    const auto negative = term - positive;
                    sums[0] += negative;
                    sums[1] += negative * inverse;
                    sums[2] += positive;
                    sums[3] += positive * inverse;
                }
            }
            store<Isa>(at->below + j, sums[0]);
            store<Isa>(at->below_slope + j, sums[1]);
            store<Isa>(at->above + j, sums[2]);
            store<Isa>(at->above_slope + j, sums[3]);
        }
    }
};

/// The search for one root. Each step solves a model that keeps only the two poles beside the root,
/// with weights that match the function's slopes (Li's "middle way"), or else bisects.
class root_search {
public:
    index_t root = -1; // negative in a lane that has no work
    index_t origin = 0;
    double offset = 0;

    root_search() = default;

    /// It starts halfway to the next pole. The last root starts from its upper bound.
    root_search(const secular_equation& e, index_t j) : root(j), origin(j) {
        if (j + 1 < e.count) {
            other_pole_ = e.gap(j + 1, j);
            offset = other_pole_ / 2;
        } else {
            for (index_t i = 0; i < e.count; ++i) offset += e.weight[i];
        }
        high_ = offset;
    }

    /// Takes the sums at the present offset, and gives whether that is the root.
    bool advance(const secular_equation& e, const secular_sums& sums, int lane) {
        const double value = 1 + sums.below[lane] + sums.above[lane];
        if (std::abs(value) <= e.tolerance * (1 - sums.below[lane] + sums.above[lane])) return true;
        const bool is_first = steps_++ == 0;
        if (is_first && value < 0 && other_pole_ != 0) { // the next pole is the nearer one
            ++origin;
            other_pole_ = -other_pole_;
            offset = -offset;
            high_ = 0;
        }
        (value < 0 ? low_ : high_) = offset;

        const bool from_below = origin == root;
        const double to_other = other_pole_ - offset;
        double own = (from_below ? sums.below_slope : sums.above_slope)[lane] * offset * offset;
        double other =
            (from_below ? sums.above_slope : sums.below_slope)[lane] * to_other * to_other;
        if (is_first) { // the true weights give a better first guess
            own = e.weight[origin];
            if (other_pole_ != 0) other = e.weight[from_below ? root + 1 : root];
        }
        const double next = root_of_model(value + own / offset - other / to_other, own, other);
        // No pole is nearer than the origin, so a step leaves about its square as the error.
        const double step = next - offset;
        if (!is_first && 4 * step * step <= e.tolerance * offset * offset) {
            offset = next;
            return true;
        }
        if (high_ - low_ <= rounding * std::abs(offset) || steps_ == most_steps) return true;
        const bool is_inside = next > low_ && next < high_;
        offset = is_inside && steps_ < most_model_steps ? next : middle();
        return false;
    }

private:
    static constexpr double rounding = 2 * std::numeric_limits<double>::epsilon();
    // The model needs about four steps. The remainder lets bisection alone reach any double.
    static constexpr int most_model_steps = 40;
    static constexpr int most_steps = 160;

    /// Solves constant - own / x + other / (other_pole - x) = 0 without cancellation.
    double root_of_model(double constant, double own, double other) const {
        if (other_pole_ == 0) return own / constant;
        const double spread = constant * other_pole_ - own + other;
        const double radical = std::sqrt(spread * spread + 4 * own * other);
        const double linear = constant * other_pole_ + own + other;
        return linear > 0 ? 2 * own * other_pole_ / (linear + radical)
                          : (linear - radical) / (2 * constant);
    }

    /// The geometric mean of the bounds, because an offset may have any exponent.
    double middle() const {
        if (low_ == 0 || high_ == 0) return (low_ + high_) / 32;
        return std::copysign(std::sqrt(low_ * high_), low_);
    }

    double other_pole_ = 0; // as an offset; 0 for the last root, which has no pole after it
    double low_ = 0;
    double high_ = 0;
    int steps_ = 0;
};

/// Finds the roots from `begin` up to `end`. A lane that has finished takes another. The last root
/// takes longest, so it comes first.
TESSEL_OUTLINE inline void find_roots(const secular_equation& e, index_t begin, index_t end) {
    const auto evaluate = best_kernel<secular_sums>();
    root_search searches[root_group];
    secular_sums sums;
    for (index_t left = end - begin; left > 0;) {
        for (int lane = 0; lane < root_group; ++lane) {
            root_search& search = searches[lane];
            if (search.root < 0 && end > begin) search = root_search(e, --end);
            sums.d[lane] = e.d[search.origin];
            sums.mate[lane] = e.mate[search.origin];
            sums.offset[lane] = search.root < 0 ? -1 : search.offset;
        }
        evaluate(&e, &sums);
        for (int lane = 0; lane < root_group; ++lane) {
            root_search& search = searches[lane];
            if (search.root < 0 || !search.advance(e, sums, lane)) continue;
            e.origin_d[search.root] = e.d[search.origin];
            e.origin_mate[search.root] = e.mate[search.origin];
            e.offset[search.root] = search.offset;
            search = {};
            --left;
        }
    }
}

/// Sets the weights from `begin` up to `end` to those for which the computed roots are exact.
struct refit_weights {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const secular_equation* e, index_t begin, index_t end) {
        constexpr int width = lanes<Isa, double>;
        static constexpr double units[2 * root_group] = {0, 0, 0, 0, 0, 0, 0, 0, 1};
        for (index_t i = begin; i < end; i += width) {
            vec<Isa, double> d;
            vec<Isa, double> mate;
            load<Isa>(d, e->d + i);
            load<Isa>(mate, e->mate + i);
            auto product = vec<Isa, double>{} + 1;
            for (index_t j = 0; j < e->count; ++j) {
                auto to_pole = (e->d[j] - d) * (e->mate[j] + mate);
                if (j >= i && j < i + width) { // a pole's distance from itself counts as 1
                    vec<Isa, double> unit;
                    load<Isa>(unit, units + root_group - (j - i));
                    to_pole += unit;
                }
                product *=
                    (e->offset[j] - (d - e->origin_d[j]) * (mate + e->origin_mate[j])) / to_pole;
            }
            store<Isa>(e->weight + i, product);
        }
    }
};

/// Sums over the elements of each root's vector, before that is normalised.
struct vector_sums {
    double* first; // these two are the inputs, one for each pole
    double* last;
    // The kernel leaves sums of squares in these two, of the elements and of those times d.
    double* scales;
    double* left_scales;
    double* with_first;
    double* with_last;

    template <class Isa>
    TESSEL_HOST_INLINE static void run(const secular_equation* e, const vector_sums* s,
                                       index_t begin, index_t end) {
        for (index_t j = begin; j < end; j += lanes<Isa, double>) {
            const trial_points<Isa> x(e->origin_d + j, e->origin_mate + j, e->offset + j);
            vec<Isa, double> sums[4] = {};
            for (index_t i = 0; i < e->count; ++i) {
                vec<Isa, double> element;
                x.distance(element, *e, i);
                element = e->z[i] / element;
                sums[0] += element * element;
                sums[1] += (element * e->d[i]) * (element * e->d[i]);
                sums[2] += element * s->first[i];
                sums[3] += element * s->last[i];
            }
            store<Isa>(s->scales + j, sums[0]);
            store<Isa>(s->left_scales + j, sums[1]);
            store<Isa>(s->with_first + j, sums[2]);
            store<Isa>(s->with_last + j, sums[3]);
        }
    }
};

/// Writes numerator * scales[j] / (p[i] - root j) for all the roots, and the padding after them.
template <class T>
struct vector_elements {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const secular_equation* e, index_t i, double numerator,
                                       const double* scales, T* to) {
        using narrow = vector_of<T, lanes<Isa, double>>;
        for (index_t j = 0; j < e->count; j += lanes<Isa, double>) {
            const trial_points<Isa> x(e->origin_d + j, e->origin_mate + j, e->offset + j);
            vec<Isa, double> element;
            vec<Isa, double> scale;
            x.distance(element, *e, i);
            load<Isa>(scale, scales + j);
            element = numerator * scale / element;
            reinterpret_cast<typename narrow::stored*>(to + j)->value =
                __builtin_convertvector(element, typename narrow::type);
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::spectral
