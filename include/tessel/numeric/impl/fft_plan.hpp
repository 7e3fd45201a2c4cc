// What an `fft::plan` holds, and how it runs.
#pragma once

#include <tessel/backend/cpu/fft/prepared_transform.hpp>
#include <tessel/numeric/fft_plan.hpp>
#include <tessel/numeric/impl/fft.hpp>

#include <optional>

namespace tessel::detail::inline TESSEL_ARRAYS {

class planned_fft {
public:
    static constexpr const char* name = "fft::plan";

    TESSEL_RARE planned_fft(const any_dims& shape, dtype type, bool inverse,
                            const fft::plan_options& options) {
        if (part_type(type) != dtype::f32 && part_type(type) != dtype::f64)
            fail(name, "the type must be f32, f64, c64 or c128, but is ", type);
        check_size(name, shape, spectrum_type(type));
        const any_dims axes = options.axes.resolve(name, shape);
        if (axes.rank == 0) fail(name, "it needs at least one axis, but has none of ", shape);
        const auto points = static_cast<double>(extents_along(shape, axes).count());
        if (points == 0)
            fail(name, "a transform needs at least one point along the axes ", axes, " of ", shape);

        const int last = static_cast<int>(axes[-1]);
        output_ = spec(spectrum_type(type),
                       is_complex(type) ? shape : shape.with(last, shape[last] / 2 + 1));
        input_ = spec(type, shape);
        if (inverse) std::swap(output_, input_);
        op_.transform = {axes, inverse, transform_scale(options.norm, inverse, points)};
        op_.type = output_.type;
        op_.length = output_.extent(last);
        if (input_.count > 0) prepare();
    }

    void run(const stream& s, const any_view& y, const any_view& x) const {
        if (try_prepared(s, y, x)) return;
        check_operands(y, x);
        if (y.type != x.type && y.count > 0 && y.data == x.data)
            fail(name, "a real transform cannot work in place, but x and y have one address");
        dispatch(op_.transform, s, {y}, {x});
    }

    TESSEL_RARE void record(const ndarray& y, const ndarray& x) const {
        check_operands(value_of(y).view, value_of(x).view);
        y.assign(call_on(op_, x));
    }

private:
    void check_operands(const spec& y, const spec& x) const {
        const auto compare = [](const char* operand, const spec& given, const spec& wanted) {
            if (!given.present()) fail(name, operand, " has no memory");
            if (given.type == wanted.type && given.has_shape(wanted.shape())) return;
            const bool needs_cast = given.type == opaque_dtype && is_complex(wanted.type);
            fail(name, operand, " must be ", wanted.type, " ", wanted.shape(), ", but is ",
                 given.type, " ", given.shape(),
                 needs_cast ? "; view std::complex as ts::complex64 or ts::complex128" : "");
        };
        compare("x", x, input_);
        compare("y", y, output_);
    }

#ifdef TESSEL_BACKEND_CUDA
    // Beside the launch of a kernel, finding cuFFT's plan costs little.
    static void prepare() {}
    static bool try_prepared(const stream&, const any_view&, const any_view&) { return false; }
#else
    void prepare() {
        const auto& kernels = part_type(input_.type) == dtype::f32
                                  ? host::fft::best_kernels<float>()
                                  : host::fft::best_kernels<double>();
        std::byte stand_ins[2]{};
        const any_view y(&stand_ins[0], output_), x(&stand_ins[1], input_);
        const op::fourier& t = op_.transform;
        apart_.emplace(kernels, fft_problem{y, x, t.axes, t.inverse, t.scale});
        if (y.type == x.type)
            in_place_.emplace(kernels, fft_problem{y, y, t.axes, t.inverse, t.scale});
    }

    static bool lies_as(const any_view& given, const spec& dense) {
        if (given.type != dense.type || given.rank != dense.rank || given.on_gpu) return false;
        for (int axis = 0; axis < dense.rank; ++axis) {
            const auto [extent, stride] = dense.axes[axis];
            if (given.axes[axis].extent != extent ||
                (given.axes[axis].stride != stride && extent > 1))
                return false;
        }
        return true;
    }

    /// It leaves anything unusual to `dispatch`, which also has the errors.
    bool try_prepared(const stream& s, const any_view& y, const any_view& x) const {
        const host::queue& queue = queue_of(s);
        if (!lies_as(y, output_) || !lies_as(x, input_) || y.read_only || queue.capturing() ||
            queue.watcher != nullptr)
            return false;
        const bool is_in_place = y.data == x.data;
        if (!is_in_place && y.address() < x.address() + x.bytes() &&
            x.address() < y.address() + y.bytes())
            return false;
        const auto& prepared = is_in_place ? in_place_ : apart_;
        if (!prepared || !prepared->try_run(y.data, x.data)) return false;
        queue.note_writer(y.owner);
        return true;
    }

    std::optional<host::fft::prepared_transform> apart_;
    std::optional<host::fft::prepared_transform> in_place_;
#endif

    fourier_op op_;
    spec output_;
    spec input_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::fft::inline TESSEL_ARRAYS {

TESSEL_FFT_ONCE plan::plan(const array_shape& shape, dtype type, direction way,
                           const plan_options& options)
    : planned_(
          std::make_shared<detail::planned_fft>(shape, type, way == direction::inverse, options)) {}

inline const detail::planned_fft& plan::planned() const {
    if (!planned_)
        detail::fail(detail::planned_fft::name, "it holds no plan: it was never set, or was moved");
    return *planned_;
}

TESSEL_FFT_ONCE void plan::execute(const ndarray& y, const ndarray& x) const {
    if (!detail::is_plain(y) || !detail::is_plain(x)) return planned().record(y, x);
    const detail::array_value &to = value_of(y), &from = value_of(x);
    if (from.queue != to.queue) detail::order_after(to.queue, from);
    planned().run(to.queue, to.view, from.view);
    // An op does this only for the library's memory.
    if (to.view.owner == nullptr) to.memory->advance_version();
}

TESSEL_FFT_ONCE void plan::execute(const stream& s, const any_view& y, const any_view& x) const {
    planned().run(s, y, x);
}

} // namespace tessel::fft::inline TESSEL_ARRAYS
