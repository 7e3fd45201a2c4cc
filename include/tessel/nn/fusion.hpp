// How a model hands a run of linear layers, with one activation between them, to a fused kernel.
#pragma once

#include <tessel/nn/fused_training.hpp>

#include <string_view>

namespace tessel::detail {

/// Whether the layer is no more than x weight' + bias.
template <class T, class Backend>
bool is_plain(const nn::linear<T, Backend>& layer) {
    return !layer.lora();
}

/// An activation between two linear layers, which knows how to run them as one network.
template <class T, class Backend>
class fusible_activation {
public:
    virtual ~fusible_activation() = default;

    /// Whether both are one function with the same settings.
    bool matches(const fusible_activation& other) const { return identify() == other.identify(); }

    /// Gives nothing, with nothing done, if the layers had better run themselves.
    virtual std::optional<nn::forward_result<T, Backend>>
    try_run(const nn::pass<Backend>& p, linear_run<T, Backend> run,
            const nn::rows<const T, Backend>& x, fusion when) const = 0;

private:
    /// An address that stands for the functor's type, and its bytes.
    virtual std::pair<const void*, std::string_view> identify() const = 0;
};

template <class Activation, class T, class Backend>
class fusible_activation_of final : public fusible_activation<T, Backend> {
    using result = nn::forward_result<T, Backend>;

public:
    explicit fusible_activation_of(const Activation& function) : function_(function) {}

    std::optional<result> try_run(const nn::pass<Backend>& p, linear_run<T, Backend> run,
                                  const nn::rows<const T, Backend>& x, fusion when) const override;

private:
    std::pair<const void*, std::string_view> identify() const override {
        static char type; // not const, or a linker may fold it with another
        return {&type,
                {reinterpret_cast<const char*>(&function_),
                 std::is_empty_v<Activation> ? 0 : sizeof function_}};
    }

    Activation function_;
};

template <class Activation, class T, class Backend>
auto fusible_activation_of<Activation, T, Backend>::try_run(const nn::pass<Backend>& p,
                                                            linear_run<T, Backend> run,
                                                            const nn::rows<const T, Backend>& x,
                                                            fusion when) const
    -> std::optional<result> {
    if constexpr (std::same_as<Backend, cuda> && std::same_as<Activation, any_activation>) {
        if (!is_activation<relu>(function_)) return std::nullopt; // see `try_fused`
        return fusible_activation_of<relu, T, Backend>({}).try_run(p, run, x, when);
    } else {
        dense_layers<T, Backend> layers;
        layers.reserve(run.size());
        for (const auto* layer : run) {
            layers.emplace_back(as_in_by_out(layer->weight().value(), layer->weight()));
            if (layer->bias()) layers.back().bias = layer->bias()->value();
        }
        const nn::rows<T, Backend> y(p.stream, {x.extent(0), layers.back().weights.extent(1)});

        if constexpr (std::same_as<Backend, cpu>) {
            static_assert(widest_fused<cpu, T>.training == 0, "this keeps nothing for backward");
            // Fused or not, this is the shortest way: the layers' own options are for GPUs.
            return result{y, nullptr,
                          network(p.stream, y, x, layers, function_, identity{}, {when})};
        } else {
            require_kernels<Backend>();
            const op_scope scope(p.stream, "network", y.view(), x.view());
            use_layers(scope, "network", layers);
            const auto all = pass_of(y, x, layers, when);
            if (!p.training) {
                if (!try_network(scope.queue(), all, function_, identity{})) return std::nullopt;
                return result{y, nullptr, network_path::fused};
            }
            fused_tape<Activation, T, Backend> tape(p, run, x, function_, when);
            if (!try_network(scope.queue(), all, function_, identity{}, tape.destinations()))
                return std::nullopt;
            return result{y, std::move(tape), network_path::fused};
        }
    }
}

#if TESSEL_COMPILES(NN)
#ifndef TESSEL_BACKEND_CUDA // where float has no fused kernel
TESSEL_EXTERN_NN template class fusible_activation_of<any_activation, float, cpu>;
#endif
TESSEL_EXTERN_NN template class fusible_activation_of<any_activation, half, default_backend>;
TESSEL_EXTERN_NN template class fusible_activation_of<any_activation, bfloat16, default_backend>;
#endif

} // namespace tessel::detail
