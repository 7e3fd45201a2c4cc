// How an optimizer changes one weight, and how its learning rate moves. The defaults are PyTorch's.
#pragma once

#include <tessel/core/error.hpp>
#include <tessel/core/math.hpp>

namespace tessel::detail {

/// Flushes a tiny moment to zero. With zero gradients a moment only decays, and would end up
/// subnormal, where a CPU's arithmetic is many times slower.
template <class T>
TESSEL_INLINE T flushed(T moment, float least_float) {
    const T least = std::same_as<T, float> ? T(least_float) : T(1e-290);
    return select(abs(moment) < least, T(0), moment);
}

inline void check_range(const char* what, double value, double low, double high) {
    if (!(value >= low && value < high))
        fail("optimizer", what, " is ", value, ", not in [", low, ", ", high, ")");
}

template <class T>
struct sgd_step {
    T rate, momentum, decay;
    T lookahead; // the momentum if it is Nesterov's, and else 0

    TESSEL_INLINE T operator()(T weight, T gradient, T* velocity, T*) const {
        const T last = *velocity;
        const T next = momentum * last + gradient + decay * weight;
        *velocity = flushed(next, 1e-30F);
        // Nesterov's direction is the decayed gradient plus momentum * next. This form of it shares
        // no product with `next`, so it cannot change which of those the compiler fuses, and with
        // that the bits of plain momentum.
        return weight - rate * (next + lookahead * (next - last));
    }
};

template <class T>
struct adam_step {
    T mean_share, square_share; // 1 - beta1, 1 - beta2
    T beta2, epsilon, l2, shrink;
    T step_size, root_correction;

    TESSEL_INLINE T operator()(T weight, T gradient, T* mean, T* square) const {
        gradient += l2 * weight;
        const T m = flushed(*mean + mean_share * (gradient - *mean), 1e-30F);
        const T v = flushed(beta2 * *square + square_share * gradient * gradient, 1e-34F);
        *mean = m;
        *square = v;
        return weight * shrink - step_size * m / (root(v) * root_correction + epsilon);
    }

private:
    /// The square root of `v`, which `flushed` has made 0 or normal. The CPU takes it by Newton's
    /// method, which leaves the divider free for the division that follows.
    TESSEL_INLINE static float root(float v) {
#ifdef __CUDA_ARCH__
        return sqrt(v);
#else
        const float finite = select(v < 3e38F, v, 3e38F);
        return finite * inverse_root(finite);
#endif
    }

    TESSEL_INLINE static double root(double v) { return sqrt(v); }
};

} // namespace tessel::detail

namespace tessel::nn {

struct sgd {
    static constexpr const char* moments[] = {"momentum_buffer"};

    double learning_rate = 1e-3;
    double momentum = 0;
    double weight_decay = 0;
    bool nesterov = false; ///< needs a momentum

    void validate() const {
        detail::check_range("the momentum", momentum, 0, 1);
        if (nesterov && momentum == 0)
            detail::fail("optimizer", "Nesterov momentum needs a momentum above 0");
    }

    template <class T = float>
    TESSEL_INLINE detail::sgd_step<T> at(index_t /*step*/, double rate) const {
        return {static_cast<T>(rate), static_cast<T>(momentum), static_cast<T>(weight_decay),
                static_cast<T>(nesterov ? momentum : 0)};
    }
};

/// Use the aliases below.
template <bool Decoupled>
struct basic_adam {
    static constexpr const char* moments[] = {"exp_avg", "exp_avg_sq"};

    double learning_rate = 1e-3;
    double beta1 = 0.9;
    double beta2 = 0.999;
    double epsilon = 1e-8;
    double weight_decay = Decoupled ? 0.01 : 0;

    void validate() const {
        detail::check_range("beta1", beta1, 0, 1);
        detail::check_range("beta2", beta2, 0, 1);
        detail::check_range("epsilon", epsilon, 0, detail::infinity<double>);
    }

    /// `step` counts from 1.
    template <class T = float>
    TESSEL_INLINE detail::adam_step<T> at(index_t step, double rate) const {
        const auto narrow = [](double value) { return static_cast<T>(value); };
        const auto correction = [=](double beta) {
            return 1 - ::pow(beta, static_cast<double>(step));
        };
        return {narrow(1 - beta1),
                narrow(1 - beta2),
                narrow(beta2),
                narrow(epsilon),
                narrow(Decoupled ? 0 : weight_decay),
                narrow(Decoupled ? 1 - rate * weight_decay : 1),
                narrow(rate / correction(beta1)),
                narrow(rsqrt(correction(beta2)))};
    }
};

/// Weight decay is added to the gradient.
using adam = basic_adam<false>;
/// Weight decay shrinks the weights directly.
using adamw = basic_adam<true>;

/// A factor on the learning rate: a linear rise to 1, then half a cosine down to `final_share`.
struct schedule {
    index_t warmup_steps = 0;
    index_t total_steps = 0; ///< with 0, the factor stays at 1 after the warm-up
    double final_share = 0;

    void validate() const {
        if (warmup_steps < 0 || (total_steps != 0 && total_steps < warmup_steps)) {
            detail::fail("optimizer", "a schedule of ", total_steps, " steps cannot warm up for ",
                         warmup_steps);
        }
        detail::check_range("the schedule's final share", final_share, 0, detail::infinity<double>);
    }

    /// The factor once `done` steps have been taken.
    TESSEL_INLINE double operator()(index_t done) const {
        if (done < warmup_steps)
            return static_cast<double>(done + 1) / static_cast<double>(warmup_steps);
        if (total_steps == 0) return 1;
        if (done >= total_steps) return final_share;
        const double progress = static_cast<double>(done - warmup_steps) /
                                static_cast<double>(total_steps - warmup_steps);
        return final_share + (1 - final_share) * (1 + cos(3.141592653589793 * progress)) / 2;
    }
};

/// Keeps half's small gradients from vanishing, as PyTorch's `GradScaler` does. A step whose
/// gradients overflow is skipped, and shrinks the scale; a run of good steps grows it.
struct loss_scaling {
    float initial = 65536;
    float growth = 2;
    float backoff = 0.5;
    index_t growth_interval = 2000;

    void validate() const {
        detail::check_range("the initial loss scale", initial, 1e-30, detail::infinity<double>);
        detail::check_range("the loss scale's growth", growth, 1, detail::infinity<double>);
        detail::check_range("the loss scale's backoff", backoff, 1e-30, 1);
    }
};

} // namespace tessel::nn
