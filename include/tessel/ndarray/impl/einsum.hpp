// Einstein summation. Each axis gets a label: its letter, or a digit if an ellipsis stands for it.
#pragma once

#include <tessel/ndarray/impl/common.hpp>

#include <map>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// An array with a label for each axis.
struct labelled {
    ndarray array;
    std::string labels;

    any_dims axes_of(const std::string& some) const {
        any_dims axes;
        for (const char label : some)
            axes = axes.followed_by(static_cast<index_t>(labels.find(label)));
        return axes;
    }

    any_dims extents_of(const std::string& some) const {
        return extents_along(array.shape(), axes_of(some));
    }

    /// The array with three groups of axes, each folded into one.
    ndarray folded(const std::string& batch, const std::string& rows,
                   const std::string& columns) const {
        return tessel::reshape(
            permuted(array, axes_of(batch + rows + columns)),
            {extents_of(batch).count(), extents_of(rows).count(), extents_of(columns).count()});
    }
};

/// The labels of `labels` that are among `others`, or with `wanted` false, those that are not.
inline std::string labels_among(std::string labels, const std::string& others, bool wanted = true) {
    std::erase_if(labels,
                  [&](char label) { return (others.find(label) != std::string::npos) != wanted; });
    return labels;
}

/// Keeps the diagonal wherever a label occurs twice.
inline void take_diagonals(labelled& x) {
    for (int second = x.array.ndim() - 1; second > 0; --second) {
        const char label = x.labels[second];
        const auto first = static_cast<int>(x.labels.find(label));
        if (first == second) continue;
        const ndarray moved = moveaxis(x.array, {first, second}, {-2, -1});
        const index_t n = moved.extent(-1);
        const ndarray flat = tessel::reshape(moved, moved.shape().without(-1).with(-1, n * n));
        x.array = moveaxis(slice_along(flat, flat.ndim() - 1, 0, n, n + 1), -1, first);
        x.labels.erase(second, 1);
    }
}

inline labelled summed_except(const labelled& x, const std::string& needed) {
    const any_dims axes = x.axes_of(labels_among(x.labels, needed, false));
    if (axes.rank == 0) return x;
    const ndarray total =
        tessel::sum(x.array, std::vector<int>(axes.values, axes.values + axes.rank));
    return {as_type(total, x.array.type()), labels_among(x.labels, needed)};
}

/// Multiplies two operands, and sums over the labels that are not needed later.
inline labelled contract(const labelled& left, const labelled& right, const std::string& needed) {
    const labelled a = summed_except(left, right.labels + needed);
    const labelled b = summed_except(right, left.labels + needed);
    const std::string shared = labels_among(a.labels, b.labels);
    const std::string batch = labels_among(shared, needed);
    const std::string inner = labels_among(shared, needed, false);
    const std::string rows = labels_among(a.labels, shared, false);
    const std::string columns = labels_among(b.labels, shared, false);
    const any_dims shape = joined("einsum", {a.extents_of(batch + rows), b.extents_of(columns)});
    const ndarray x = a.folded(batch, rows, inner);
    const ndarray y = b.folded(batch, inner, columns);
    return {tessel::reshape(inner.empty() ? x * y : tessel::matmul(x, y), shape),
            batch + rows + columns};
}

/// The labels of an equation's operands and of its result.
class einsum_equation {
public:
    einsum_equation(std::string_view text, const arrays& operands)
        : text_(text), operands_(operands) {
        std::string terms(text);
        std::erase(terms, ' ');
        const std::size_t arrow = terms.find("->");
        read_inputs(terms.substr(0, arrow));
        output =
            arrow == std::string::npos ? implicit_output() : read_output(terms.substr(arrow + 2));
        if (output.size() > max_rank) refuse("the result would have more than 8 axes");
    }

    /// The shape that operand `i` is broadcast to.
    any_dims shape_of(std::size_t i) const {
        any_dims shape;
        for (const char label : inputs[i]) shape = shape.followed_by(seen_.at(label).extent);
        return shape;
    }

    std::vector<std::string> inputs;
    std::string output;

private:
    struct label_use {
        index_t extent = 1;
        int count = 0;
    };

    [[noreturn]] void refuse(const std::string& rule) const {
        std::string shapes;
        for (const ndarray& x : operands_) shapes += concat(shapes.empty() ? "" : ", ", x.shape());
        fail("einsum", rule, ", in \"", text_, "\" with the shapes ", shapes);
    }

    /// Removes the ellipsis from a term, and gives its place, or `npos`.
    std::size_t cut_ellipsis(std::string& term) const {
        const std::size_t place = term.find("...");
        if (place != std::string::npos) term.erase(place, 3);
        const auto is_letter = [](char c) {
            return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
        };
        if (!std::all_of(term.begin(), term.end(), is_letter))
            refuse("a term may hold only letters and one ellipsis");
        return place;
    }

    /// Ellipses broadcast against each other, so their axes are counted from the back.
    static std::string digits(std::size_t count) {
        return std::string("01234567").substr(max_rank - count);
    }

    void read_inputs(const std::string& terms) {
        if (std::count(terms.begin(), terms.end(), ',') + 1 != std::ssize(operands_))
            refuse("there must be one term for each operand");
        std::size_t start = 0;
        for (const ndarray& x : operands_) {
            std::string term = terms.substr(start, terms.find(',', start) - start);
            start += term.size() + 1;
            const std::size_t place = cut_ellipsis(term);
            const auto rank = static_cast<std::size_t>(x.ndim());
            if (place != std::string::npos && term.size() <= rank) {
                ellipsis_rank_ = (std::max)(ellipsis_rank_, rank - term.size());
                term.insert(place, digits(rank - term.size()));
            }
            if (term.size() != rank) refuse("a term must have one letter for each axis");
            for (int axis = 0; axis < x.ndim(); ++axis) note_axis(term[axis], x.extent(axis));
            inputs.push_back(term);
        }
    }

    void note_axis(char label, index_t extent) {
        label_use& use = seen_[label];
        if (use.extent != extent && use.extent != 1 && extent != 1)
            refuse("axes with one label must have the same extent, or 1");
        if (extent != 1) use.extent = extent;
        ++use.count;
    }

    /// The ellipsis, and then the letters that occur once, in alphabetical order.
    std::string implicit_output() const {
        std::string labels = digits(ellipsis_rank_);
        for (const auto& [label, use] : seen_) {
            if (use.count == 1 && label > '9') labels += label;
        }
        return labels;
    }

    std::string read_output(std::string term) const {
        const std::size_t place = cut_ellipsis(term);
        if (place != std::string::npos) {
            term.insert(place, digits(ellipsis_rank_));
        } else if (ellipsis_rank_ > 0) {
            refuse("the result needs an ellipsis too");
        }
        for (const char label : term) {
            if (!seen_.contains(label) || term.find(label) != term.rfind(label))
                refuse(
                    "each letter of the result must occur in an operand, and once in the result");
        }
        return term;
    }

    std::string_view text_;
    const arrays& operands_;
    std::map<char, label_use> seen_;
    std::size_t ellipsis_rank_ = 0;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray einsum(std::string_view equation, const std::vector<ndarray>& operands) {
    using namespace detail;
    const einsum_equation parsed(equation, operands);
    const dtype type = common_type("einsum", operands);
    labelled product;
    for (std::size_t i = 0; i < operands.size(); ++i) {
        labelled next{tessel::broadcast_to(as_type(operands[i], type), parsed.shape_of(i)),
                      parsed.inputs[i]};
        take_diagonals(next);
        std::string needed = parsed.output;
        for (std::size_t later = i + 1; later < operands.size(); ++later)
            needed += parsed.inputs[later];
        product = i == 0 ? summed_except(next, needed) : contract(product, next, needed);
    }
    return permuted(product.array, product.axes_of(parsed.output));
}

} // namespace tessel::inline TESSEL_ARRAYS
