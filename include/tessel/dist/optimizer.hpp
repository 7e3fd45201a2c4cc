// The optimizer of data-parallel training, in which each rank has the whole model.
#pragma once

#include <tessel/dist/buckets.hpp>

#include <cstring>

namespace tessel::dist {

/// An `nn::optimizer` over the sum of all ranks' gradients. Every rank takes the same steps, and
/// holds the same bits after each. All ranks make it, step it and save it together.
template <class T, class Rule, class Backend = default_backend>
class optimizer : private nn::optimizer<T, Rule, Backend> {
    using local = nn::optimizer<T, Rule, Backend>;
    using group_list = nn::parameter_groups<T, Rule, Backend>;
    using buckets = detail::gradient_buckets<T, Backend>;

public:
    /// Gives all ranks the weights of rank 0, and gradients of zero. Throws `invalid_argument` on
    /// all of them if their models or settings differ.
    optimizer(const basic_communicator<Backend>& ranks, const nn::sequential<T, Backend>& model,
              const Rule& rule, const nn::optimizer_options& options = {},
              const parallel_options& parallel = {},
              const nn::parameter_groups<T, Rule, Backend>& groups = {})
        : optimizer(
              agreed(ranks.on(model.stream()), model.contents(), rule, options, parallel, groups),
              model.contents().counters, rule, options, groups) {}

    /// For a module, which must compute in `T`. All ranks also get the buffers of rank 0.
    template <detail::lists_parameters_as<T> Model>
    optimizer(const basic_communicator<Backend>& ranks, const Model& model, const Rule& rule,
              const nn::optimizer_options& options = {}, const parallel_options& parallel = {},
              const nn::parameter_groups<T, Rule, Backend>& groups = {})
        : optimizer(agreed(ranks.on(model.stream()), model.template contents<T>(), rule, options,
                           parallel, groups),
                    model.contents().counters, rule, options, groups) {
        for (const state_entry& buffer : model.contents().constants) buffer.set(of_rank_0(buffer));
    }

    using local::gradient_norm;
    using local::loss_scale;
    using local::set_learning_rate;
    using local::state;
    using local::steps;

    void step() {
        local::check_usable("optimizer");
        buckets_.complete();
        local::step();
        buckets_.end_step();
    }

    /// Drops what backward passes have added since the last step, whether or not it has been sent.
    void zero_gradients() const {
        local::zero_gradients();
        buckets_.forget_sent();
    }

    /// Derives this rank's seeds from those of rank 0, so that ranks draw different dropout masks.
    /// The constructor and `dist::load_checkpoint` call it.
    void separate_seeds() {
        local::check_usable("separate_seeds");
        for (const state_entry& counter : counters_) {
            array value = of_rank_0(counter);
            if (counter.name.ends_with(".seed") && value.type == dtype::u64 && value.size() == 1) {
                const std::uint64_t seed =
                    value.values<std::uint64_t>()[0] ^ detail::mix(buckets_.ranks().rank());
                std::memcpy(value.bytes.data(), &seed, sizeof seed);
            }
            counter.set(value);
        }
    }

    /// For the library's own use.
    friend buckets& buckets_of(optimizer& o) { return o.buckets_; }
    friend const local& local_part(const optimizer& o) { return o; }
    friend void prepare_backward(const optimizer& o, const nn::sequential<T, Backend>& model) {
        prepare_backward(static_cast<const local&>(o), model);
    }

private:
    optimizer(buckets&& made, state_list counters, const Rule& rule,
              const nn::optimizer_options& options, const group_list& groups)
        : local(made.assigned(), made.ranks().stream(), rule, options, groups),
          buckets_(std::move(made)), counters_(std::move(counters)) {
        separate_seeds();
    }

    array of_rank_0(const state_entry& entry) const {
        array value = entry.get();
        const std::string first =
            gather_bytes(buckets_.ranks(), {reinterpret_cast<const char*>(value.bytes.data()),
                                            value.bytes.size()})[0];
        std::copy_n(reinterpret_cast<const std::byte*>(first.data()), value.bytes.size(),
                    value.bytes.begin());
        return value;
    }

    static std::string describe(const nn::inventory<T, Backend>& model) {
        std::string text;
        for (const auto& p : model.parameters) {
            text += detail::concat(p.name, " ", array_info{dtype_of<T>, p.shape()},
                                   p.trainable() ? "" : " (frozen)", "\n");
        }
        for (const state_list* others : {&model.constants, &model.counters}) {
            for (const state_entry& e : *others) text += detail::concat(e.name, " ", e.info, "\n");
        }
        return text;
    }

    static std::string describe(const nn::sgd& rule) {
        return detail::concat("sgd\nthe momentum ", rule.momentum, "\nnesterov ",
                              rule.nesterov ? "on" : "off");
    }

    template <bool Decoupled>
    static std::string describe(const nn::basic_adam<Decoupled>& rule) {
        return detail::concat(Decoupled ? "adamw" : "adam", "\nbeta1 ", rule.beta1, "\nbeta2 ",
                              rule.beta2, "\nepsilon ", rule.epsilon);
    }

    static std::string describe(const std::optional<nn::loss_scaling>& scaling) {
        if (!scaling) return "the default loss scaling";
        const auto [initial, growth, backoff, interval] = *scaling;
        return detail::concat("the loss scaling ", initial, ", ", growth, ", ", backoff, ", ",
                              interval);
    }

    static std::string describe(const Rule& rule, const nn::schedule& schedule) {
        const auto [warmup, total, final_share] = schedule;
        return detail::concat(describe(rule), "\nthe learning rate ", rule.learning_rate,
                              "\nthe weight decay ", rule.weight_decay, "\nthe schedule ", warmup,
                              ", ", total, ", ", final_share);
    }

    static std::string describe(const Rule& rule, const nn::optimizer_options& options,
                                const parallel_options& parallel, const group_list& groups) {
        std::string text =
            detail::concat(describe(rule, options.schedule), "\nmax_norm ", options.max_norm, "\n",
                           describe(options.scaling), "\nshard ", parallel.shard ? "on" : "off",
                           "\nbucket_bytes ", parallel.bucket_bytes);
        for (std::size_t i = 0; i < groups.size(); ++i) {
            const auto& g = groups[i];
            for (const auto& p : g.parameters)
                text += detail::concat("\n", p.name, " in group ", i + 1);
            text += "\n" + describe(g.rule, g.schedule.value_or(options.schedule));
        }
        return text;
    }

    static buckets agreed(const basic_communicator<Backend>& ranks,
                          const nn::inventory<T, Backend>& model, const Rule& rule,
                          const nn::optimizer_options& options, const parallel_options& parallel,
                          const group_list& groups) {
        const auto& parameters = model.parameters;
        for (const auto& p : parameters) {
            if (p.piece_of()) {
                detail::fail("dist::optimizer", p.name,
                             " is split among ranks; train such a model with nn::optimizer");
            }
        }
        check_same(ranks, "the model", describe(model));
        check_same(ranks, "the optimizer", describe(rule, options, parallel, groups));
        auto assigned = detail::assign_all(parameters, groups);
        for (const auto& p : parameters) {
            broadcast(ranks, p.master());
            p.refresh();
        }
        return {ranks, parameters, std::move(assigned), parallel};
    }

    buckets buckets_;
    state_list counters_;
};

} // namespace tessel::dist
