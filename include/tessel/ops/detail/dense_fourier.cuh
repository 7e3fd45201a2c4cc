// Cuts a transform of any views on a GPU into transforms of dense arrays, over a few axes each.
#pragma once

#include <tessel/backend/cuda/fft/fft.cuh>
#include <tessel/backend/shared/fft.hpp>
#include <tessel/runtime/copy.hpp>

#include <optional>

namespace tessel::detail::inline TESSEL_BUILD {

template <class T>
class dense_fourier {
public:
    dense_fourier(const basic_stream<cuda>& s, const fft_problem& p) : stream_(s), problem_(p) {}

    /// The step with the real side, if there is one, has the last axes.
    void run() const {
        const fft_problem& p = problem_;
        const int at_once = gpu::fft_axes_at_once();
        const int rest = std::max(p.axes.rank - at_once, 0);
        const auto other_axes = [&](const any_view& to, const any_view& from) {
            for (int first = 0; first < rest; first += at_once)
                step(to, first == 0 ? from : to, first, std::min(first + at_once, rest), 1);
        };
        if (is_complex(p.y.type) || rest == 0) {
            step(p.y, p.x, rest, p.axes.rank, p.scale);
            return other_axes(p.y, p.y);
        }
        const scratch_view spectrum(queue_of(stream_), p.x);
        other_axes(spectrum, p.x);
        step(p.y, spectrum, rest, p.axes.rank, p.scale);
    }

private:
    /// `x` with the axes from `first` up to `end` of the problem's list behind, or before, the
    /// others.
    any_view arranged(const any_view& x, int first, int end, bool behind) const {
        any_view result = x;
        unsigned moved = 0;
        for (int i = first; i < end; ++i) {
            moved |= 1U << problem_.axes[i];
            result.axes[behind ? x.rank - end + i : i - first] = x.axes[problem_.axes[i]];
        }
        for (int axis = 0, next = behind ? 0 : end - first; axis < x.rank; ++axis) {
            if ((moved >> axis & 1) == 0) result.axes[next++] = x.axes[axis];
        }
        return result;
    }

    static bool is_dense(const any_view& x) {
        return x.is_contiguous() && x.address() % (2 * sizeof(T)) == 0;
    }

    /// There is no copying kernel for elements of 16 bytes, so those go as pairs.
    void copy(const any_view& to, const any_view& from) const {
        any_view pair[] = {to, from};
        merge_axes(pair);
        const bool splits = to.type == dtype::c128 && pair[0].rank < max_rank;
        for (any_view& x : std::span(pair, splits ? 2 : 0)) {
            for (int axis = 0; axis < x.rank; ++axis) x.axes[axis].stride *= 2;
            x.axes[x.rank++] = {2, 1};
            x.count *= 2;
            x.element_size = sizeof(double);
            x.type = dtype::f64;
        }
        compiled_copy(stream_, "copy", pair[0], pair[1], false);
    }

    void step(const any_view& y, const any_view& x, int first, int end, double scale) const {
        using enum gpu::fft_kind;
        const auto kind = y.type == x.type ? complex : is_complex(y.type) ? from_real : to_real;
        any_view to = arranged(y, first, end, true), from = arranged(x, first, end, true);
        const any_view& whole = kind == to_real ? y : x;
        gpu::fft_shape shape{kind, std::same_as<T, double>, end - first, {}, whole.count, false};
        for (int i = first; i < end; ++i)
            shape.batch /= shape.lengths[i - first] = whole.axes[problem_.axes[i]].extent;

        shape.batch_is_innermost =
            kind == complex && !is_dense(to) && is_dense(arranged(y, first, end, false));
        if (shape.batch_is_innermost) {
            to = arranged(y, first, end, false);
            from = arranged(x, first, end, false);
        }
        gpu::queue& q = queue_of(stream_);
        std::optional<scratch_view> source, result;
        if (!is_dense(from)) copy(source.emplace(q, from), from);
        if (!is_dense(to)) result.emplace(q, to);
        gpu::transform_dense(q, shape, reinterpret_cast<T*>(result ? result->data : to.data),
                             reinterpret_cast<T*>(source ? source->data : from.data),
                             problem_.inverse, scale);
        if (result) copy(to, *result);
    }

    const basic_stream<cuda>& stream_;
    const fft_problem& problem_;
};

} // namespace tessel::detail::inline TESSEL_BUILD
