// Notices that a model's weights or adapters are no longer those that a cache's keys came from.
//
// Loading, merging and assigning each replace a tensor's memory or advance its version, which the
// host can see. An optimizer's step does neither, and a replayed graph of it does not involve the
// host at all. So once a model has been in a training pass, checksums of its parameters count too.
#pragma once

#include <tessel/lm/impl/network.hpp>
#include <tessel/ndarray/statistics.hpp>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// A float tensor that the logits depend on.
struct tensor_in_use {
    any_view elements;
    bool trains = false;
    double scale = 1; ///< an adapter's
};

/// Visits all but the frozen matrices, which never change. It runs at each step of decoding, so it
/// does not walk the tree of modules, which would build the name of each.
template <class Visit>
void for_each_tensor(const network& model, const Visit& visit) {
    const auto visit_parameter = [&](const nn::parameter<float>& p, double scale) {
        visit(tensor_in_use{p.master(), p.trainable(), scale});
    };
    for (const nn::parameter<float>& p : model.first_parameters) visit_parameter(p, 1);
    if (const auto& table = model.embedding.floats()) visit_parameter(table->as<float>(), 1);
    model.for_each_linear([&](const stacked_linear& one) {
        const auto& parts = parts_of(*one.layer);
        if (one.own_bias.has_value()) visit(tensor_in_use{one.own_bias.elements()});
        if (parts.weight) visit_parameter(*parts.weight, 1);
        if (!parts.lora) return;
        visit_parameter(parts.lora->a, parts.lora->scale);
        visit_parameter(parts.lora->b, parts.lora->scale);
    });
}

inline void note_training_pass(network& model) {
    ++model.training_passes;
    model.trained.clear();
    for_each_tensor(model, [&](const tensor_in_use& tensor) {
        if (tensor.trains) model.trained.insert(tensor.elements.owner);
    });
}

class weights_watch {
public:
    /// Whether the model differs from what the last call saw. Checksums read every parameter that
    /// trains and wait for the device, which is too slow for each step of decoding.
    bool sees_change(const network& model, bool compares_checksums) {
        std::size_t count = 0;
        bool has_changed =
            std::exchange(training_passes_, model.training_passes) != model.training_passes;
        for_each_tensor(model, [&](const tensor_in_use& tensor) {
            if (count == stamps_.size()) stamps_.emplace_back();
            has_changed = stamps_[count++].update(tensor) || has_changed;
        });
        has_changed = has_changed || count != stamps_.size();
        stamps_.resize(count);
        if (training_passes_ == 0 || !(has_changed || compares_checksums)) return has_changed;
        const std::vector<index_t> now = checksums_of(model);
        return std::exchange(checksums_, now) != now || has_changed;
    }

private:
    struct stamp {
        const allocation* address = nullptr;
        std::weak_ptr<allocation> lifetime; // new memory may get the address of freed memory
        std::uint64_t version = 0;
        double scale = 0;

        /// Gives whether it has changed.
        bool update(const tensor_in_use& tensor) {
            allocation* const memory = tensor.elements.owner;
            const std::uint64_t now = memory->version.load(std::memory_order_relaxed);
            if (memory == address && !lifetime.expired() && now == version && tensor.scale == scale)
                return false;
            *this = {memory, memory->weak_from_this(), now, tensor.scale};
            return true;
        }
    };

    /// The bits are added as integers, so that no change is lost to rounding.
    static std::vector<index_t> checksums_of(const network& model) {
        arrays sums;
        for_each_tensor(model, [&](const tensor_in_use& tensor) {
            if (!model.trained.contains(tensor.elements.owner)) return;
            any_view bits = tensor.elements;
            bits.type = dtype::i32;
            sums.push_back(tessel::sum(ndarray(model.root.stream(), bits)));
        });
        return sums.empty() ? std::vector<index_t>() : tessel::stack(sums).values<index_t>();
    }

    std::vector<stamp> stamps_;
    std::vector<index_t> checksums_;
    std::uint64_t training_passes_ = 0;
};

} // namespace tessel::detail::language::inline TESSEL_ARRAYS
