// Gathering, scattering, and the operators whose shapes depend on their data. Their rows are in
// tensors.hpp.
#pragma once

#include <tessel/onnx/lowering/shapes.hpp>

#include <map>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

inline results lower_gather(const call& n) {
    const ndarray& x = n[0];
    const int axis = n.axis();
    if (n.input(1).host() == nullptr || n.shape(1).rank > 0) return take(x, n[1], axis);
    const auto i = n.item<index_t>(1);
    return at(x, axis, i < 0 ? i + x.extent(axis) : i);
}

/// The indices may be shorter than the data along the other axes.
inline results lower_gather_elements(const call& n) {
    ndarray x = n[0];
    const ndarray& indices = n.of_rank(1, x.ndim());
    for (int axis = 0; axis < x.ndim(); ++axis) {
        if (axis != n.axis()) x = part_along(x, axis, 0, indices.extent(axis));
    }
    return take_along_axis(x, indices, n.axis());
}

/// The row-major positions of coordinates in `shape`. One that is outside gives a position past the
/// end, which `take` and `scatter` then report.
inline ndarray flat_positions(const arrays& coordinates, const any_dims& shape) {
    ndarray position = zeros(coordinates[0].stream(), {}, dtype::i64);
    ndarray is_inside = position == 0;
    for (int axis = 0; axis < shape.rank; ++axis) {
        const ndarray i = detail::as_indices("onnx", coordinates[axis]);
        is_inside = is_inside & (i >= -shape[axis]) & (i < shape[axis]);
        position = position * shape[axis] + where(i < 0, i + shape[axis], i);
    }
    return where(is_inside, position, shape.count());
}

/// The data of GatherND or ScatterND with its indexed axes as one, and the indices into that.
struct indexed_rows {
    ndarray rows;
    ndarray indices;

    indexed_rows(const call& n, index_t batch_axes) {
        const any_dims shape = n.shape(0);
        const ndarray& given = n.of_rank(1, 1, max_rank);
        const index_t depth = given.extent(-1);
        n.expect(batch_axes >= 0 && batch_axes < given.ndim() && depth >= 1 &&
                     depth <= shape.rank - batch_axes,
                 "the indices ", given.shape(), " do not fit the data ", shape);
        arrays coordinates;
        for (int axis = 0; axis < batch_axes; ++axis)
            coordinates.push_back(positions(n.queue(), shape[axis], axis, given.ndim() - 1));
        for (index_t k = 0; k < depth; ++k) coordinates.push_back(at(given, given.ndim() - 1, k));
        const int indexed = static_cast<int>(coordinates.size());
        const any_dims front = part_of(shape, 0, indexed);
        rows = reshape(n[0], part_of(shape, indexed - 1, shape.rank).with(0, front.count()));
        indices = flat_positions(coordinates, front);
    }
};

inline results lower_gather_nd(const call& n) {
    const indexed_rows data(n, n.integer("batch_dims"));
    return take(data.rows, data.indices, 0);
}

/// Arrays cannot scatter by multiplying, so this takes turns, in each of which no index repeats.
inline ndarray multiply_rows(const call& n, ndarray rows, const ndarray& indices,
                             const ndarray& updates) {
    n.leave_trace();
    std::map<index_t, std::size_t> uses;
    std::vector<integers> turns;
    for (index_t i = 0; const index_t row : indices.values<index_t>()) {
        const std::size_t turn = uses[row]++;
        turns.resize((std::max)(turns.size(), turn + 1));
        turns[turn].push_back(i++);
    }
    const ndarray factors = reshape(updates, rows.shape().with(0, indices.size()));
    for (const integers& turn : turns) {
        const ndarray chosen = asarray(n.queue(), turn);
        const ndarray targets = take(flattened(indices), chosen);
        rows = scatter(rows, targets, take(rows, targets, 0) * take(factors, chosen, 0));
    }
    return rows;
}

inline results scatter_rows(const call& n, const ndarray& rows, const ndarray& indices) {
    const std::string_view rule = n.text("reduction");
    if (rule == "mul") return reshape(multiply_rows(n, rows, indices, n[2]), n.shape(0));
    const scatter_mode mode = rule == "add"   ? scatter_mode::add
                              : rule == "max" ? scatter_mode::max
                              : rule == "min" ? scatter_mode::min
                                              : scatter_mode::replace;
    return reshape(scatter(rows, indices, n[2], 0, {mode}), n.shape(0));
}

inline results lower_scatter_nd(const call& n) {
    const indexed_rows data(n, 0);
    return scatter_rows(n, data.rows, data.indices);
}

inline results lower_scatter_elements(const call& n) {
    const int along = n.axis();
    const ndarray& indices = n.of_rank(1, n[0].ndim());
    arrays coordinates;
    for (int axis = 0; axis < indices.ndim(); ++axis) {
        coordinates.push_back(
            axis == along ? indices
                          : positions(n.queue(), indices.extent(axis), axis, indices.ndim()));
    }
    return scatter_rows(n, flattened(n[0]), flat_positions(coordinates, n.shape(0)));
}

inline results lower_tensor_scatter(const call& n) {
    const int axis = n.axis(-2);
    const int rank = n[0].ndim();
    ndarray places = positions(n.queue(), n[1].extent(axis), axis, rank);
    if (n.has(2)) places = places + along_axis(n[2], 0, rank);
    if (n.text("mode") == "circular") places = places % n[0].extent(axis);
    return scatter_along_axis(n[0], places, n[1], axis);
}

inline results lower_one_hot(const call& n) {
    const auto depth = n.item<index_t>(1);
    const int rank = n[0].ndim() + 1;
    const int axis = n.axis_among(n.integer("axis", -1), rank);
    const ndarray i = expand_dims(as_type(n[0], dtype::i64), axis);
    const ndarray is_hot = where(i < 0, i + depth, i) == positions(n.queue(), depth, axis, rank);
    return where(is_hot, at(n[2], 0, 1), at(n[2], 0, 0));
}

inline results lower_reverse_sequence(const call& n) {
    const ndarray& x = n[0];
    const int time = n.axis_among(n.integer("time_axis"), x.ndim());
    const ndarray lengths =
        along_axis(n[1], n.axis_among(n.integer("batch_axis", 1), x.ndim()), x.ndim());
    const ndarray t = positions(n.queue(), x.extent(time), time, x.ndim());
    return take_along_axis(x, where(t < lengths, lengths - 1 - t, t), time);
}

inline results lower_top_k(const call& n) {
    const integers k = n.has(1) ? n.elements<index_t>(1) : n.list("k");
    n.expect(k.size() == 1 && n.has(1) != n.has("k"), "it needs one number for k");
    const topk_result best = topk(n[0], k[0], n.axis(-1), {n.flag("largest", true)});
    return {best.values, best.indices};
}

inline results lower_non_zero(const call& n) {
    const ndarray& x = n.concrete(0);
    return stack(nonzero(x.ndim() == 0 ? flattened(x) : x));
}

inline results lower_compress(const call& n) {
    const ndarray chosen = nonzero(flattened(n.concrete(1)))[0];
    return n.has("axis") ? take(n[0], chosen, n.axis()) : take(flattened(n[0]), chosen);
}

/// Each element is replaced by its rank, so that slices of any type compare as lists of integers.
inline results lower_unique(const call& n) {
    const int axis = n.has("axis") ? n.axis() : 0;
    const ndarray x = n.has("axis") ? n.concrete(0) : flattened(n.concrete(0));
    const integers ranks = unique_inverse(moveaxis(x, axis, 0)).inverse_indices.values<index_t>();
    const index_t count = x.extent(axis);
    const index_t width = x.shape().with(axis, 1).count();
    std::map<integers, integers> places;
    for (index_t i = 0; i < count; ++i)
        places[{ranks.begin() + i * width, ranks.begin() + (i + 1) * width}].push_back(i);
    std::map<index_t, const integers*> groups;
    for (const auto& [slice, group] : places)
        groups[n.flag("sorted", true) ? std::ssize(groups) : group[0]] = &group;

    integers first, counts, inverse(count);
    for (const auto& [place, group] : groups) {
        for (const index_t i : *group) inverse[i] = std::ssize(first);
        first.push_back(group->front());
        counts.push_back(std::ssize(*group));
    }
    const ndarray indices = asarray(n.queue(), first);
    return {take(x, indices, axis), indices, asarray(n.queue(), inverse),
            asarray(n.queue(), counts)};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
