// Random data in random layouts, surrounded by poison.
#pragma once

#include "support/checks.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

class dice {
public:
    explicit dice(unsigned seed) : engine_(seed) {}

    index_t between(index_t low, index_t high) {
        return low + static_cast<index_t>(engine_() % static_cast<std::uint64_t>(high - low + 1));
    }
    bool one_in(index_t n) { return between(1, n) == 1; }
    double uniform(double low, double high) {
        return low + (high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53;
    }
    std::vector<double> uniform(index_t count, double low, double high) {
        std::vector<double> values(count);
        for (double& value : values) value = uniform(low, high);
        return values;
    }

private:
    std::mt19937_64 engine_;
};

/// Where each element of a randomly laid out view lies in its backing store.
struct random_layout {
    std::vector<index_t> strides;
    std::vector<index_t> offsets; // in row-major order
    index_t start;
    index_t backing_size;

    random_layout(dice& d, const std::vector<index_t>& shape) : strides(shape.size()) {
        const bool plain = d.one_in(3);
        std::vector<std::size_t> order(shape.size());
        std::iota(order.rbegin(), order.rend(), 0);
        for (std::size_t i = 1; !plain && i < order.size(); ++i) {
            if (d.one_in(2)) std::swap(order[i], order[d.between(0, static_cast<index_t>(i) - 1)]);
        }
        index_t stride = !plain && d.one_in(4) ? 2 : 1;
        for (const std::size_t axis : order) {
            strides[axis] = stride;
            stride = stride * std::max<index_t>(shape[axis], 1) +
                     (plain ? 0 : d.between(0, 1) * d.between(1, 8));
        }
        start = plain ? 0 : d.between(0, 9);
        backing_size = start + stride + 64;
        offsets = {start};
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            std::vector<index_t> longer;
            for (const index_t base : offsets) {
                for (index_t i = 0; i < shape[axis]; ++i)
                    longer.push_back(base + i * strides[axis]);
            }
            offsets = std::move(longer);
        }
    }
};

/// An op's argument, with random strides and a random offset. Bytes that are not given a value are
/// 0xFF, which is NaN or -1.
template <class T, int Rank>
class operand {
public:
    /// An input. `values` afterwards holds them as rounded to `T`.
    operand(const ts::stream& s, dice& d, const ts::dims<Rank>& shape, std::vector<double> initial)
        : values(std::move(initial)), stream_(s), layout_(d, {shape.values, shape.values + Rank}) {
        std::vector<T> host(layout_.backing_size, poison());
        for (std::size_t i = 0; i < values.size(); ++i) {
            host[layout_.offsets[i]] = ts::convert<T>(values[i]);
            values[i] = static_cast<double>(host[layout_.offsets[i]]);
        }
        backing_ = ts::upload(s, host);
        ts::dims<Rank> strides;
        std::copy_n(layout_.strides.begin(), Rank, strides.values);
        view = {backing_.data() + layout_.start, shape, strides, backing_.view().owner()};
    }

    /// An input, uniform in [-bound, bound].
    operand(const ts::stream& s, dice& d, const ts::dims<Rank>& shape, double bound)
        : operand(s, d, shape, d.uniform(shape.count(), -bound, bound)) {}

    /// An output, poisoned throughout.
    operand(const ts::stream& s, dice& d, const ts::dims<Rank>& shape)
        : operand(s, d, shape, std::vector<double>{}) {}

    /// The elements as they are now. Checks that nothing around them was written.
    std::vector<double> result() const {
        std::vector<T> host = ts::download(stream_, backing_);
        std::vector<double> elements;
        elements.reserve(layout_.offsets.size());
        for (const index_t offset : layout_.offsets) {
            elements.push_back(static_cast<double>(std::exchange(host[offset], poison())));
        }
        const auto* bytes = reinterpret_cast<const unsigned char*>(host.data());
        const bool surroundings_untouched =
            std::all_of(bytes, bytes + host.size() * sizeof(T), [](int b) { return b == 0xff; });
        CHECK(surroundings_untouched);
        return elements;
    }

    std::vector<double> values;
    ts::tensor_view<T, Rank> view;

private:
    static T poison() {
        T value;
        std::memset(static_cast<void*>(&value), 0xff, sizeof value);
        return value;
    }

    ts::stream stream_;
    random_layout layout_;
    ts::buffer<T> backing_;
};
