// Tensors as text.
#pragma once

#include <tessel/io/array.hpp>

#include <algorithm>
#include <functional>
#include <ostream>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace tessel {

struct print_options {
    int digits = 6;           ///< significant digits of a float, from 1 to 17
    index_t threshold = 1000; ///< a tensor with more elements shows only the ends of its long axes
    index_t edge = 3;         ///< how many positions at each end
};

template <int Rank>
std::ostream& operator<<(std::ostream& out, const dims<Rank>& shape) {
    return out << to_string(shape);
}

inline std::ostream& operator<<(std::ostream& out, const any_dims& shape) {
    return out << to_string(shape);
}

inline std::ostream& operator<<(std::ostream& out, dtype type) { return out << to_string(type); }

namespace detail {

template <class T>
std::string element_text(T value, int digits) {
    if constexpr (std::same_as<T, bool>) {
        return value ? "true" : "false";
    } else if constexpr (std::integral<T>) {
        return std::to_string(value);
    } else if constexpr (complex_number<T>) {
        const std::string imaginary = element_text(value.imag(), digits);
        return concat(element_text(value.real(), digits), imaginary[0] == '-' ? "" : "+", imaginary,
                      "j");
    } else {
        const auto number = static_cast<double>(static_cast<compute_t<T>>(value));
        const std::string text = formatted(concat("%.", digits, "g").c_str(), number);
        return text == "-nan" ? "nan" : text;
    }
}

/// Lays out nested lists as NumPy does, and fetches only the elements that it shows.
class tensor_printer {
public:
    /// Gives the text of a run of elements that starts `offset` elements into the tensor.
    using fetcher = std::function<std::vector<std::string>(index_t offset, axis_layout run)>;

    tensor_printer(array_info info, const any_view& layout, const print_options& options)
        : info_(std::move(info)), layout_(layout), edge_(options.edge),
          summarises_(layout.count > options.threshold) {
        if (options.digits < 1 || options.digits > 17 || options.edge < 1)
            fail("to_string", "digits must be from 1 to 17, and edge at least 1");
    }

    std::string print(const fetcher& fetch) {
        text_ = concat(info_, "\n");
        if (layout_.count == 0) return text_ + "[]";
        if (layout_.rank == 0) return text_ + fetch(0, {1, 1})[0];
        gather(0, 0, fetch);
        for (const std::string& cell : cells_) width_ = (std::max)(width_, cell.size());
        write(0);
        return text_;
    }

private:
    static constexpr std::size_t line_width = 100;

    bool has_gap(index_t extent) const { return summarises_ && extent - edge_ > edge_; }

    void gather(int axis, index_t offset, const fetcher& fetch) {
        const axis_layout whole = layout_.axes[axis];
        const index_t run = has_gap(whole.extent) ? edge_ : whole.extent;
        const auto gather_run = [&](index_t start) {
            if (axis + 1 == layout_.rank) {
                for (std::string& cell : fetch(start, {run, whole.stride}))
                    cells_.push_back(std::move(cell));
            } else {
                for (index_t i = 0; i < run; ++i) gather(axis + 1, start + i * whole.stride, fetch);
            }
        };
        gather_run(offset);
        if (run < whole.extent) gather_run(offset + (whole.extent - run) * whole.stride);
    }

    void write(int axis) {
        const bool gap = has_gap(layout_.axes[axis].extent);
        const index_t items = gap ? 2 * edge_ + 1 : layout_.axes[axis].extent;
        const int inner_axes = layout_.rank - 1 - axis;
        const index_t per_line = (line_width - 2 * layout_.rank) / (width_ + 2);
        text_ += '[';
        for (index_t i = 0; i < items; ++i) {
            if (i > 0) {
                const int breaks = inner_axes > 0 ? (std::min)(inner_axes, 2) : i % per_line == 0;
                text_ += ',';
                text_.append(breaks, '\n').append(breaks > 0 ? axis + 1 : 1, ' ');
            }
            if (gap && i == edge_) {
                text_ += "...";
            } else if (inner_axes > 0) {
                write(axis + 1);
            } else {
                const std::string& cell = cells_[next_cell_++];
                text_.append(width_ - cell.size(), ' ').append(cell);
            }
        }
        text_ += ']';
    }

    array_info info_;
    any_view layout_;
    index_t edge_;
    bool summarises_;
    std::vector<std::string> cells_;
    std::size_t next_cell_ = 0;
    std::size_t width_ = 0;
    std::string text_;
};

} // namespace detail
} // namespace tessel

namespace tessel::inline TESSEL_BUILD {

/// A line with the type and shape, then the elements. It waits for the work on `x`, and downloads
/// only what it shows.
template <class Backend, viewable X>
std::string to_string(const basic_stream<Backend>& s, const X& x,
                      const print_options& options = {}) {
    using T = value_t<const X>;
    const auto view = detail::read_only(x);
    const array_info info{dtype_of<T>, {view.shape().values, view.shape().values + view.rank}};
    return detail::tensor_printer(info, view, options).print([&](index_t offset, auto run) {
        std::vector<std::string> cells;
        for (const T value : download(s, detail::derive<1>(view, offset, run.extent, run.stride)))
            cells.push_back(detail::element_text(value, options.digits));
        return cells;
    });
}

/// The same on a stream of its own, so that any tensor or view can be printed as it is.
template <viewable X>
std::ostream& operator<<(std::ostream& out, const X& x) {
    int device = 0;
#ifdef TESSEL_WITH_CUDA
    if constexpr (std::same_as<backend_t<const X>, cuda>) {
        const detail::allocation* const block = x.view().owner();
        if (block == nullptr && !x.empty())
            detail::fail("operator<<", "your own GPU memory needs its stream: ts::to_string(s, x)");
        if (block != nullptr) device = static_cast<const detail::gpu::leased*>(block)->device;
    }
#endif
    const int digits = static_cast<int>(std::clamp<std::streamsize>(out.precision(), 1, 17));
    return out << to_string(basic_stream<backend_t<const X>>(device), x, {.digits = digits});
}

} // namespace tessel::inline TESSEL_BUILD
