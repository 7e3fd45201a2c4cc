// What the tests of images share. The comparison with PyTorch is tests/programs/images.py.
#pragma once

#include "ndarray/arrays.hpp"

#include <tessel/ndarray/channel_norms.hpp>
#include <tessel/ndarray/pooling.hpp>
#include <tessel/ndarray/resize.hpp>

#include <functional>
#include <random>

using numbers = std::vector<double>;
using sizes = std::vector<index_t>;
using image_function = std::function<ndarray(const ndarray&)>;

/// The seeded choices of one round of a property test. The type follows the round.
class image_draw {
public:
    explicit image_draw(int round) : round_(round), engine_(round) {}

    index_t between(index_t low, index_t high) {
        return low + static_cast<index_t>(engine_() % (high - low + 1));
    }

    bool chance() { return between(0, 1) == 1; }

    ts::dtype type() const {
        return std::array{ts::dtype::f32, ts::dtype::bf16, ts::dtype::f16,
                          ts::dtype::f64}[round_ / 2 % 4];
    }

    /// Half a unit in the last place.
    double rounding() const {
        return std::array{0x1p-24, 0x1p-8, 0x1p-11, 0x1p-53}[round_ / 2 % 4];
    }

    /// The error of a sum of some tens of terms near 1 in the compute type, then of storing it.
    tolerance allowed() const { return {type() == ts::dtype::f64 ? 1e-12 : 2e-5, rounding()}; }

    /// The channels fill part of a vector, whole ones, or both.
    sizes shape(index_t axes) {
        sizes all{between(1, 2), std::array{1, 3, 8, 16, 19}[between(0, 4)]};
        while (std::ssize(all) < axes + 2) all.push_back(between(1, axes == 3 ? 4 : 14 / axes));
        return all;
    }

    /// Multiples of 1/32 in [-2, 2], which every type holds exactly, and which often tie. The
    /// layout is row-major, channels-last or reversed.
    ndarray array(const ts::stream& s, const ts::array_shape& shape) {
        numbers values(shape.count());
        for (double& value : values) value = static_cast<double>(between(-64, 64)) / 32;
        const ndarray x = ts::astype(ts::reshape(ts::asarray(s, values), shape), type());
        const index_t layout = shape.rank < 2 ? 0 : between(0, 2);
        if (layout == 1) return ts::moveaxis(ts::clone(ts::moveaxis(x, 1, -1)), -1, 1);
        return layout == 2 ? ts::flip(x) : x;
    }

private:
    int round_;
    std::mt19937 engine_;
};

struct weighted_pixel {
    index_t position;
    double weight;
};

/// For each output position, the input positions that it reads.
using pixel_terms = std::vector<std::vector<weighted_pixel>>;

/// The terms over the axes of `outer` and then one more axis, which has `input` positions.
inline pixel_terms with_axis(const pixel_terms& outer, const pixel_terms& inner, index_t input) {
    pixel_terms product;
    for (const auto& of_outer : outer) {
        for (const auto& of_inner : inner) {
            auto& terms = product.emplace_back();
            for (const weighted_pixel& a : of_outer) {
                for (const weighted_pixel& b : of_inner)
                    terms.push_back({a.position * input + b.position, a.weight * b.weight});
            }
        }
    }
    return product;
}

/// The terms of an image's planes, before any spatial axis is added.
inline pixel_terms plane_terms(const sizes& shape) {
    pixel_terms planes;
    for (index_t plane = 0; plane < shape[0] * shape[1]; ++plane) planes.push_back({{plane, 1}});
    return planes;
}

/// Checks `f(x)`, which has `shape`, and its pullback against the linear map `terms`.
inline void check_linear_map(image_draw& draw, mode how, const image_function& f, const ndarray& x,
                             const sizes& shape, const pixel_terms& terms, tolerance allowed) {
    const ndarray dy = draw.array(x.stream(), shape);
    ndarray y, dx;
    run(x.stream(), how, [&] {
        auto [value, pullback] = ts::vjp(f, x);
        y = value;
        dx = pullback(dy);
    });
    REQUIRE(y.shape() == ts::array_shape(shape));
    CHECK(y.type() == x.type());
    const numbers given = x.values<double>();
    const numbers upstream = dy.values<double>();
    numbers want(terms.size());
    numbers want_dx(given.size());
    for (std::size_t o = 0; o < terms.size(); ++o) {
        for (const auto& [i, weight] : terms[o]) {
            want[o] += weight * given[i];
            want_dx[i] += weight * upstream[o];
        }
    }
    check_values(y, want, allowed);
    check_values(dx, want_dx, allowed);
    check_values(f(x), y.values<double>());
}

/// Checks the first and second derivatives of `f` along a direction against central differences.
inline void check_differences(const std::function<ndarray(const arrays&)>& f, const arrays& at) {
    const auto noise = [&](const ndarray& like, std::uint64_t seed) {
        return ts::normal(like.stream(), like.shape(), ts::random_key{seed});
    };
    const auto moved = [&](double step) {
        arrays all;
        for (const ndarray& x : at) all.push_back(x + step * noise(x, all.size() + 1));
        return all;
    };
    using scalar_function = std::function<ndarray(const arrays&)>;
    scalar_function loss = [&](const arrays& all) {
        const ndarray y = f(all);
        return ts::sum(ts::sin(y) * noise(y, 0));
    };
    for (int order = 1; order <= 2; ++order) {
        const scalar_function slope = [&, loss](const arrays& all) {
            ndarray total = ts::zeros(at[0].stream(), {});
            for (std::uint64_t seed = 0; const ndarray& g : ts::grad(loss)(all))
                total = total + ts::sum(g * noise(g, ++seed));
            return total;
        };
        constexpr double step = 1e-6;
        const ndarray difference = (loss(moved(step)) - loss(moved(-step))) / (2 * step);
        CAPTURE(order);
        check_values(slope(at), difference.values<double>(), {1e-6, 1e-6});
        loss = slope;
    }
}

/// One channel of one sample.
inline ndarray float_line(const ts::stream& s, const numbers& values) {
    return ts::astype(ts::reshape(ts::asarray(s, values), {1, 1, -1}), ts::dtype::f32);
}

inline ndarray normal_image(const ts::stream& s, const ts::array_shape& shape) {
    return ts::normal(s, shape, ts::random_key{99, static_cast<std::uint64_t>(shape.rank)});
}
