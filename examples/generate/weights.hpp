// Weight matrices in the format that the user chose. Activations are float between them.
#pragma once

#include <tessel/io/array.hpp>
#include <tessel/ops/embedding.hpp>
#include <tessel/ops/quantize.hpp>
#include <tessel/tessel.hpp>

#include <cmath>
#include <span>
#include <variant>

namespace example {

namespace ts = tessel;
using ts::index_t;

enum class weight_format { f32, bf16, int8, int4 };

using float_rows = ts::tensor_view<float, 2>;
using token_ids = ts::tensor_view<const int, 1>;

/// Floats in the order that suits products best.
template <class T>
struct packed_floats {
    ts::packed<T> matrix;

    packed_floats(const ts::stream& s, ts::tensor<T, 2> stored)
        : matrix(ts::pack(s, ts::transpose(stored))) {}

    const ts::packed<T>& factor() const { return matrix; }
    std::size_t bytes() const { return matrix.storage().size() * sizeof(T); }
};

/// Floats as they were stored, so that rows can be looked up.
template <class T>
struct plain_floats {
    ts::tensor<T, 2> table;

    plain_floats(const ts::stream&, ts::tensor<T, 2> stored) : table(std::move(stored)) {}

    auto factor() const { return ts::transpose(table); }
    std::size_t bytes() const { return table.size() * sizeof(T); }
};

template <template <class> class Floats>
class weights {
public:
    /// `stored` is [out, in], as PyTorch has it.
    weights(const ts::stream& s, const ts::array& stored, weight_format format) {
        if (format == weight_format::f32) {
            held_ = Floats<float>(s, ts::to_tensor<float, 2>(s, stored));
        } else if (format == weight_format::bf16) {
            held_ = Floats<ts::bfloat16>(s, ts::to_tensor<ts::bfloat16, 2>(s, stored));
        } else {
            const ts::quantize_options options{.bits = format == weight_format::int4 ? 4 : 8};
            held_ = stored.type == ts::dtype::bf16 ? quantize<ts::bfloat16>(s, stored, options)
                                                   : quantize<float>(s, stored, options);
        }
    }

    std::size_t bytes() const {
        return std::visit([](const auto& w) { return w.bytes(); }, held_);
    }

    /// y = x w
    void multiply(const ts::stream& s, float_rows y, float_rows x) const {
        with_factors(s, x, [&](const auto& input, const auto& w) { ts::dense(s, y, input, w); });
    }

    /// y += x w
    void multiply_add(const ts::stream& s, float_rows y, float_rows x) const {
        with_factors(s, x,
                     [&](const auto& input, const auto& w) { ts::dense(s, y, input, w, {}, y); });
    }

    void look_up(const ts::stream& s, float_rows y, token_ids ids) const {
        std::visit([&](const auto& w) { ts::embedding(s, y, ids, table_of(w)); }, held_);
    }

private:
    /// The CPU reads the file's bytes where they are: a copy of the largest matrix would set the
    /// program's peak memory.
    template <class T>
    static ts::quantized<> quantize(const ts::stream& s, const ts::array& stored,
                                    const ts::quantize_options& options) {
        if constexpr (std::same_as<ts::default_backend, ts::cpu>) {
            if (stored.type == ts::dtype_of<T>)
                return ts::quantize(s, ts::transpose(stored.as<T, 2>()), options);
        }
        const auto copy = ts::to_tensor<T, 2>(s, stored);
        return ts::quantize(s, ts::transpose(copy), options);
    }

    /// Calls `product(x, w)`, with x in the type that the weights need.
    template <class Product>
    void with_factors(const ts::stream& s, float_rows x, const Product& product) const {
        if (const auto* codes = std::get_if<ts::quantized<>>(&held_)) return product(x, *codes);
        if (const auto* wide = std::get_if<Floats<float>>(&held_))
            return product(x, wide->factor());
        product(ts::cast<ts::bfloat16>(s, x), std::get<Floats<ts::bfloat16>>(held_).factor());
    }

    static const ts::quantized<>& table_of(const ts::quantized<>& w) { return w; }
    template <class T>
    static const ts::tensor<T, 2>& table_of(const plain_floats<T>& w) {
        return w.table;
    }

    std::variant<ts::quantized<>, Floats<float>, Floats<ts::bfloat16>> held_;
};

/// The largest weights of a group set its step, so a column that is large throughout coarsens its
/// neighbours. This evens out the columns of `stored`, and moves their sizes into the `gain` of the
/// norm before it, which leaves the product as it was. It needs no sample text.
inline void balance_columns(ts::array& stored, std::vector<float>& gain) {
    std::vector<float> w = stored.values<float>();
    const std::size_t width = gain.size();
    const auto square = [](double x) { return x * x; };
    std::vector<double> shares(width); // of each row's energy, summed over the rows
    for (std::size_t row = 0; row < w.size(); row += width) {
        double energy = 0;
        for (std::size_t j = 0; j < width; ++j) energy += square(w[row + j]);
        for (std::size_t j = 0; j < width && energy > 0; ++j)
            shares[j] += square(w[row + j]) / energy;
    }
    const double even_share = static_cast<double>(stored.shape[0]) / static_cast<double>(width);
    std::vector<float> sizes(width);
    for (std::size_t j = 0; j < width; ++j) {
        sizes[j] = static_cast<float>(std::max(std::sqrt(shares[j] / even_share), 1e-3));
        gain[j] *= sizes[j];
    }
    for (std::size_t row = 0; row < w.size(); row += width) {
        for (std::size_t j = 0; j < width; ++j) w[row + j] /= sizes[j];
    }
    const auto bytes = std::as_bytes(std::span(w));
    stored.type = ts::dtype::f32;
    stored.bytes.assign(bytes.begin(), bytes.end());
}

using projection = weights<packed_floats>;
using token_table = weights<plain_floats>;

} // namespace example
