// Models: layers one after another.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/nn/dropout.hpp>
#include <tessel/nn/embedding.hpp>
#include <tessel/nn/fusion.hpp>
#include <tessel/nn/linear.hpp>
#include <tessel/nn/model_state.hpp>
#include <tessel/nn/norm.hpp>

#include <algorithm>
#include <memory>
#include <vector>

namespace tessel::nn {

template <class T, class Backend>
class residual;

/// Its layers are named "0", "1" and so on, as in PyTorch's `Sequential`. It computes in `T`:
/// float, or half or bfloat16 over float master weights. Like a tensor, it may be dropped at any
/// time.
template <class T = float, class Backend = default_backend>
class sequential {
    using input = rows<const T, Backend>;
    using result = forward_result<T, Backend>;

public:
    /// `seed` decides the initial weights and the dropout masks.
    TESSEL_OUTLINE explicit sequential(const basic_stream<Backend>& s, std::uint64_t seed = 0)
        : stream_(s), shared_(std::make_shared<with_branches>(with_branches{{seed, 0}})) {}

    /// The new object takes over the layers, and their graphs stay valid.
    sequential(sequential&&) noexcept = default;

    /// The graphs of the layers that this model had refuse to replay from now on.
    sequential& operator=(sequential&& other) noexcept {
        if (this == &other) return *this;
        if (changes_) changes_->advance("its model was assigned another one");
        stream_ = other.stream_;
        shared_ = std::move(other.shared_);
        changes_ = std::move(other.changes_);
        layers_ = std::move(other.layers_);
        activations_ = std::move(other.activations_);
        replaced_ = std::move(other.replaced_);
        return *this;
    }

    const basic_stream<Backend>& stream() const { return stream_; }

    /// For the library's own use.
    detail::replaced_tensors& replaced() { return replaced_; }
    const detail::replaced_tensors& replaced() const { return replaced_; }

    /// A key for a new layer. The 2^40 sequences from it on are that layer's alone.
    random_key next_key() {
        refuse_if_moved_from();
        shared_->key.sequence += std::uint64_t{1} << 40;
        return shared_->key;
    }

    /// When runs of linear layers, with one activation between them, go through one kernel.
    /// `forward(...).path` says whether any did.
    sequential& set_fusion(fusion when) {
        refuse_if_moved_from();
        shared_->fuse = when;
        return *this;
    }

    /// Appends any layer, made from `arguments`.
    template <class Layer, class... Arguments>
    sequential& add(Arguments&&... arguments) {
        refuse_if_moved_from();
        return append(std::make_unique<Layer>(std::forward<Arguments>(arguments)...));
    }

    TESSEL_OUTLINE sequential& linear(index_t in, index_t out, const linear_options& options = {}) {
        return add<nn::linear<T, Backend>>(stream_, next_key(), in, out, options);
    }

    template <class Activation>
    sequential& activation(const Activation& function) {
        // The compiled library has one layer for all the built-in activations.
        constexpr bool is_compiled = TESSEL_COMPILES(NN) && std::same_as<Backend, default_backend>;
        using plain = std::conditional_t<is_compiled && detail::built_in_activation<Activation>,
                                         any_activation, Activation>;
        using fused = std::conditional_t<is_compiled && detail::erases_well<T, Backend, Activation>,
                                         any_activation, Activation>;
        add<nn::activation<plain, T, Backend>>(function);
        if constexpr (widest.inference > 0)
            mark_fusible(
                std::make_unique<detail::fusible_activation_of<fused, T, Backend>>(function));
        return *this;
    }

    TESSEL_OUTLINE sequential& layer_norm(index_t width, double epsilon = layer_norm_epsilon) {
        return add<nn::layer_norm<T, Backend>>(stream_, width, epsilon);
    }

    TESSEL_OUTLINE sequential& rms_norm(index_t width, double epsilon = rms_norm_epsilon) {
        return add<nn::rms_norm<T, Backend>>(stream_, width, epsilon);
    }

    TESSEL_OUTLINE sequential& dropout(double probability = 0.5) {
        return add<nn::dropout<T, Backend>>(stream_, next_key(), probability);
    }

    TESSEL_OUTLINE sequential& embedding(index_t count, index_t width) {
        return add<nn::embedding<T, Backend>>(stream_, next_key(), count, width);
    }

    /// Appends x + branch(x), where `build(branch)` adds the branch's layers.
    template <class Build>
    sequential& residual(const Build& build) {
        refuse_if_moved_from();
        sequential branch(stream_);
        branch.shared_ = shared_;
        build(branch);
        return add<nn::residual<T, Backend>>(std::move(branch));
    }

    /// The output for x, [batch, in], without dropout. Any number of threads may call it at once.
    template <viewable X>
    input operator()(const X& x) const {
        return (*this)(stream_, x);
    }

    template <viewable X>
    input operator()(const basic_stream<Backend>& s, const X& x) const {
        return forward({s}, x).output;
    }

    /// Floats of another type are converted; integers go to a first layer that is an embedding.
    template <viewable X>
    result forward(const pass<Backend>& p, const X& x) const {
        static_assert(rank_v<const X> == 2, "a model takes a matrix, with a row for each sample");
        begin_pass(p.stream);
        if constexpr (std::integral<value_t<const X>>) {
            if (layers_.empty())
                detail::fail("forward", "the input holds integers, but the model is empty");
            return continue_from(1, p, layers_[0]->look_up(p, as_rows_of<index_t>(p, x)));
        } else {
            return continue_from(0, p, {as_rows_of<T>(p, x)});
        }
    }

    /// Adds everything in the model to `all`.
    void describe(inventory<T, Backend>& all, const std::string& prefix = "") const {
        refuse_if_moved_from();
        for (std::size_t i = 0; i < layers_.size(); ++i)
            layers_[i]->describe(all, detail::concat(prefix, i, "."));
    }

    TESSEL_OUTLINE inventory<T, Backend> contents() const {
        inventory<T, Backend> all;
        describe(all);
        return all;
    }

    TESSEL_OUTLINE parameter_list<T, Backend> parameters() const { return contents().parameters; }

    /// The float weights, under PyTorch's names and in its layouts.
    TESSEL_OUTLINE state_list state_dict() const {
        return detail::weight_entries(contents(), false);
    }

    /// Writes a safetensors file for PyTorch's `load_state_dict`, atomically.
    TESSEL_OUTLINE void save(const std::filesystem::path& path) const {
        save_state(path, state_dict(), {{"format", "pt"}});
    }

    /// Reads one, of any floating-point type, or the model's weights from a checkpoint. As with
    /// `load_state`, nothing has changed if it throws. A compressed file needs `zlib()`.
    TESSEL_OUTLINE void load(const std::filesystem::path& path, const compression& codec = {}) {
        detail::load_model(array_file(path, codec), contents());
    }

    /// Like `load`, for the weights that fit, of which there must be some. The rest keep their
    /// values, and are reported under the keys that they would have in the file.
    TESSEL_OUTLINE load_report load_partial(const std::filesystem::path& path,
                                            const compression& codec = {}) {
        return detail::load_what_fits(array_file(path, codec), contents());
    }

    /// The model's part of a checkpoint.
    TESSEL_OUTLINE state_list state() const { return detail::checkpoint_entries(contents()); }

private:
    static constexpr detail::fused_widths widest = detail::widest_fused<Backend, T>;

    struct with_branches {
        random_key key;
        fusion fuse = fusion::when_faster;
    };

    void refuse_if_moved_from() const {
        if (!shared_) detail::fail("sequential", "the model has been moved from");
    }

    TESSEL_OUTLINE void begin_pass(const basic_stream<Backend>& s) const {
        refuse_if_moved_from();
        queue_of(s).refuse_beside_capture("forward");
        if (!queue_of(s).capturing()) return;
        // Going through the inventory covers a user's own layers, and those that are fused.
        const inventory<T, Backend> all = contents();
        queue_of(s).depend_on(changes_);
        for (const auto& named : all.linears) note_in_graph(s, *named.second);
        for (const auto& p : all.parameters) note_in_graph(s, p);
    }

    TESSEL_OUTLINE sequential& append(std::unique_ptr<layer<T, Backend>> last) {
        layers_.push_back(std::move(last));
        changes_->advance("a layer was added to its model");
        return *this;
    }

    TESSEL_OUTLINE void mark_fusible(std::unique_ptr<detail::fusible_activation<T, Backend>> last) {
        activations_.resize(layers_.size());
        activations_.back() = std::move(last);
    }

    template <class E, class X>
    static rows<const E, Backend> as_rows_of(const pass<Backend>& p, const X& x) {
        if constexpr (std::same_as<value_t<const X>, E>) {
            return detail::read_only(x);
        } else {
            return detail::read_only(cast<E>(p.stream, x));
        }
    }

    static bool trains(layer<T, Backend>& one) {
        inventory<T, Backend> all;
        one.describe(all, "");
        return std::any_of(all.parameters.begin(), all.parameters.end(),
                           [](const auto& p) { return p.trainable(); });
    }

    /// The layer at `index`, if it is a plain linear one that takes `width` values.
    const nn::linear<T, Backend>* fusable(std::size_t index, index_t width) const {
        const auto* affine = index < layers_.size() ? layers_[index]->as_linear() : nullptr;
        const bool fits =
            affine != nullptr && detail::is_plain(*affine) && affine->weight().shape()[1] == width;
        return fits ? affine : nullptr;
    }

    /// Tries the longest run of linear layers from `index` on, and moves `index` past it.
    std::optional<result> try_fused(std::size_t& index, const pass<Backend>& p,
                                    const input& x) const {
        const index_t most = p.training ? widest.training : widest.inference;
        if (most == 0 || shared_->fuse == fusion::never || x.empty()) return std::nullopt;
        const nn::linear<T, Backend>* run[detail::max_fused_layers];
        std::size_t depth = 0;
        for (index_t width = x.extent(1); depth < std::size(run);) {
            const std::size_t at = index + 2 * depth;
            run[depth] = fusable(at, width);
            if (run[depth] == nullptr) break;
            width = run[depth++]->weight().shape()[0];
            const auto* next = at + 1 < activations_.size() ? activations_[at + 1].get() : nullptr;
            if (width > most || next == nullptr || !next->matches(*activations_[index + 1])) break;
        }
        if (depth < 2) return std::nullopt;
        auto fused = activations_[index + 1]->try_run(p, {run, depth}, x, shared_->fuse);
        if (fused) index += 2 * depth - 1;
        return fused;
    }

    /// Runs the layer at `index` and any that fuse with it, and moves `index` past them.
    result advance(std::size_t& index, const pass<Backend>& p, const input& x) const {
        if (auto run = try_fused(index, p, x)) return std::move(*run);
        const layer<T, Backend>& current = *layers_[index++];
        if (const auto* affine = current.as_linear(); affine != nullptr && index < layers_.size()) {
            if (auto pair = layers_[index]->fused_after(*affine, p, x)) {
                ++index;
                return std::move(*pair);
            }
        }
        return current.forward(p, x);
    }

    /// Runs the layers from `index` on. `step` is the result of the one before, if there is one.
    TESSEL_OUTLINE result continue_from(std::size_t index, pass<Backend> p, result step) const {
        std::vector<decltype(step.backward)> tape;
        // Layers before the first that trains need no backward pass, and keep nothing for one.
        const auto keep = [&](std::size_t first) {
            p.needs_input_gradient =
                p.training && (p.needs_input_gradient ||
                               std::any_of(layers_.begin() + first, layers_.begin() + index,
                                           [](const auto& one) { return trains(*one); }));
            if (p.needs_input_gradient && !step.backward)
                detail::fail("forward", "a layer gave no backward pass");
            if (p.needs_input_gradient) tape.push_back(std::move(step.backward));
            step.backward = nullptr;
        };
        if (index > 0) keep(0);
        network_path path = step.path;
        while (index < layers_.size()) {
            const std::size_t first = index;
            step = advance(index, p, step.output);
            path = std::max(path, step.path);
            keep(first);
        }
        if (!p.training) return {std::move(step.output), nullptr, path};
        return {step.output,
                [tape = std::move(tape), shape = step.output.shape()](input upstream) {
                    if (upstream.shape() != shape) {
                        detail::fail("backward", "the output is ", shape, ", but its gradient is ",
                                     upstream.shape());
                    }
                    for (auto back = tape.rbegin(); back != tape.rend(); ++back)
                        upstream = (*back)(upstream);
                    return upstream;
                },
                path};
    }

    basic_stream<Backend> stream_;
    std::shared_ptr<with_branches> shared_; // null once moved from
    std::shared_ptr<detail::revision> changes_ = std::make_shared<detail::revision>();
    std::vector<std::unique_ptr<layer<T, Backend>>> layers_;
    std::vector<std::unique_ptr<detail::fusible_activation<T, Backend>>>
        activations_; // at the activations' places
    detail::replaced_tensors replaced_;
};

/// x + branch(x). Its keys are those of a PyTorch `Sequential` subclass that does the same.
template <class T, class Backend = default_backend>
class residual final : public layer<T, Backend> {
    using input = rows<const T, Backend>;

public:
    explicit residual(sequential<T, Backend> branch) : branch_(std::move(branch)) {}

    forward_result<T, Backend> forward(const pass<Backend>& p, const input& x) const override {
        auto inner = branch_.forward(p, x);
        if (inner.output.shape() != x.shape()) {
            detail::fail("residual", "the branch takes ", x.shape(), " to ", inner.output.shape());
        }
        return {sum(p.stream, x, inner.output),
                [p, through_branch = std::move(inner.backward)](const input& dy) {
                    const input dx = through_branch(dy);
                    return p.needs_input_gradient ? sum(p.stream, dy, dx) : input{};
                },
                inner.path};
    }

    void describe(inventory<T, Backend>& all, const std::string& prefix) override {
        branch_.describe(all, prefix);
    }

private:
    static input sum(const basic_stream<Backend>& s, const input& a, const input& b) {
        const rows<T, Backend> total(s, a.shape());
        map(s, total, plus{}, a, b);
        return total;
    }

    sequential<T, Backend> branch_;
};

#if TESSEL_COMPILES(NN)
TESSEL_EXTERN_NN template class sequential<float>;
TESSEL_EXTERN_NN template class sequential<half>;
TESSEL_EXTERN_NN template class sequential<bfloat16>;
TESSEL_EXTERN_NN template class residual<float>;
TESSEL_EXTERN_NN template class residual<half>;
TESSEL_EXTERN_NN template class residual<bfloat16>;
#endif

} // namespace tessel::nn
