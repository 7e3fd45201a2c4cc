// A trainable tensor.
#pragma once

#include <tessel/nn/gradient_scales.hpp>
#include <tessel/nn/partition.hpp>
#include <tessel/ops/cast.hpp>
#include <tessel/ops/random.hpp>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace tessel::detail {

/// The entry for a parameter's weights or moments, which only floats can hold as a piece.
template <class T, class Backend>
state_entry state_of_piece(const basic_stream<Backend>& s, std::string name,
                           const tensor_view<T, 1, Backend>& elements,
                           const std::vector<index_t>& shape,
                           [[maybe_unused]] const partition<Backend>* piece_of) {
    if constexpr (std::same_as<T, float>) {
        if (piece_of != nullptr) return piece_of->state(std::move(name), elements);
    }
    return state_of(s, std::move(name), elements, shape);
}

} // namespace tessel::detail

namespace tessel::nn {

/// Float master weights, their copy in the compute type `T`, and, once asked for, a float gradient.
/// If `T` is double, so are they all. All are flat; `reshape` them as needed. It is a handle:
/// copies share the tensors.
template <class T, class Backend = default_backend>
class parameter {
    static_assert(real<T>, "parameters are double, float, half or bfloat16");
    using full = compute_t<T>;
    template <class E>
    using flat = tensor_view<E, 1, Backend>;

public:
    using partition = std::shared_ptr<const detail::partition<Backend>>;

    /// All zeros. With `piece_of`, it is this rank's piece of a larger parameter.
    TESSEL_OUTLINE parameter(const basic_stream<Backend>& s, std::vector<index_t> shape,
                             partition piece_of = nullptr) {
        detail::check_shape("parameter", shape, sizeof(full));
        if (piece_of && std::same_as<T, double>)
            detail::fail("parameter", "a parameter of doubles cannot be split over ranks");
        const index_t count = array_info{dtype::f32, shape}.size();
        data_ = std::make_shared<data>(data{s, std::move(shape), zeros<full>(s, {count}),
                                            zeros<T>(s, {narrow_float<T> ? count : 0}),
                                            std::move(piece_of)});
    }

    const std::vector<index_t>& shape() const { return self().shape; }
    index_t size() const { return self().master.size(); }
    const partition& piece_of() const { return self().piece_of; }

    /// Whether both are handles to one parameter.
    bool is(const parameter& other) const { return &self() == &other.self(); }

    /// What layers compute with.
    flat<const T> value() const { return compute_copy(); }

    /// The weights in full precision. After writing them, call `refresh`.
    flat<full> master() const { return self().master; }

    /// The master weights themselves, if `T` is float or double.
    flat<T> compute_copy() const {
        if constexpr (narrow_float<T>) {
            return self().narrow;
        } else {
            return master();
        }
    }

    void refresh() const {
        if constexpr (narrow_float<T>) cast(self().stream, self().narrow, self().master);
    }

    void fill(full constant) const {
        tessel::fill(self().stream, master(), constant);
        refresh();
    }

    /// In [-bound, bound).
    void fill_uniform(random_key key, double bound) const {
        random_uniform(self().stream, master(), key, -bound, bound);
        refresh();
    }

    /// Backward passes add to it, and an optimizer's step sets it to zero.
    flat<full> gradient() const {
        if (!trainable()) detail::fail("gradient", "the parameter is frozen");
        if (self().gradient.empty()) keep_gradient_in(zeros<full>(self().stream, {size()}).view());
        // Backward passes and optimizers all come here, so their graphs need not say so themselves.
        queue_of(self().stream).depend_on(self().gradient_moves);
        return self().gradient;
    }

    /// Drops what backward passes have added.
    void zero_gradient() const {
        if (!self().gradient.empty()) zero(self().stream, self().gradient);
        self().scales.clear();
    }

    /// Makes `place`, which is `size()` contiguous elements of a tensor, the gradient.
    void keep_gradient_in(const flat<full>& place) const {
        if (!self().gradient.empty() && self().gradient.data() != place.data()) {
            self().gradient_moves->advance(trainable() ? "a gradient was moved to a new optimizer"
                                                       : "a parameter was frozen");
        }
        self().gradient = place;
        self().gradient_memory = place.owner() ? place.owner()->shared_from_this() : nullptr;
    }

    /// A layer's backward pass may say that it has begun, and so that the layers after it have
    /// queued their gradients. Data-parallel training then sends those without waiting for the
    /// rest.
    void announce_backward() const {
        if (self().on_backward) self().on_backward();
    }

    void on_backward(std::function<void()> listener) const { listener.swap(self().on_backward); }

    bool trainable() const { return self().trainable; }

    /// A frozen parameter has no gradient. Make optimizers and graphs afterwards.
    void set_trainable(bool trains) const {
        if (trains == trainable()) return;
        self().freezes->advance(trains ? "a parameter was unfrozen" : "a parameter was frozen");
        self().trainable = trains;
        if (!trains) keep_gradient_in({});
    }

    TESSEL_OUTLINE state_entry state(std::string name) const {
        state_entry entry = detail::state_of_piece(self().stream, std::move(name), master(),
                                                   shape(), piece_of().get());
        if constexpr (narrow_float<T>) entry.set = with_refresh(entry.set);
        return entry;
    }

    /// For the library's own use: a graph that is being captured from `s` computes with `p`.
    friend void note_in_graph(const basic_stream<Backend>& s, const parameter& p) {
        queue_of(s).depend_on(p.self().freezes);
    }

    /// For the library's own use.
    friend const basic_stream<Backend>& stream_of(const parameter& p) { return p.self().stream; }

    /// For the library's own use: the loss scales that the gradient carries.
    friend detail::gradient_scales& scales_of(const parameter& p) { return p.self().scales; }

private:
    struct data {
        basic_stream<Backend> stream;
        std::vector<index_t> shape;
        buffer<full, Backend> master;
        buffer<T, Backend> narrow;
        partition piece_of;
        flat<full> gradient = {};
        std::shared_ptr<detail::allocation> gradient_memory = nullptr;
        std::function<void()> on_backward = nullptr;
        detail::gradient_scales scales = {};
        bool trainable = true;
        std::shared_ptr<detail::revision> freezes = std::make_shared<detail::revision>();
        std::shared_ptr<detail::revision> gradient_moves = std::make_shared<detail::revision>();
    };

    data& self() const {
        if (!data_) detail::fail("parameter", "it has been moved from");
        return *data_;
    }

    detail::state_setter with_refresh(const detail::state_setter& set_master) const {
        using write = detail::state_setter::write;
        return detail::state_setter::staged([p = *this, set_master](array from) -> write {
            detail::wait_for_readers(p.self().stream, p.value().owner());
            return [p, write_master = set_master.stage(std::move(from))] {
                write_master();
                p.refresh();
                detail::finish_writes(p.self().stream);
            };
        });
    }

    std::shared_ptr<data> data_;
};

template <class T, class Backend = default_backend>
struct named_parameter : parameter<T, Backend> {
    std::string name;
    state_settings settings = {};
};

template <class T, class Backend = default_backend>
using parameter_list = std::vector<named_parameter<T, Backend>>;

#if TESSEL_COMPILES(NN)
TESSEL_EXTERN_NN template class parameter<float>;
TESSEL_EXTERN_NN template class parameter<half>;
TESSEL_EXTERN_NN template class parameter<bfloat16>;
TESSEL_EXTERN_NN template class parameter<double>;
#endif

} // namespace tessel::nn
