// What a thread knows about the training pass that it is in.
//
// A pass is an ordinary gradient for one empty array, its anchor. Each use of a parameter is a node
// that reads the anchor, so the sweep reaches them all, and frees the graph as it goes.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/runtime/tensor.hpp>

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Hears of each node that adds to a parameter's gradient. Only the first `pending` parameters of
/// the pass can get any more from then on.
using pass_listener = std::function<void(const node& reader, index_t pending)>;

/// The parameters that a pass adds gradients to, and how far its sweep has come.
class training_pass {
public:
    explicit training_pass(pass_listener listener) : listener_(std::move(listener)) {}

    void add(const void* parameter) {
        places_.try_emplace(parameter, first_uses_.size());
        first_uses_.push_back(never);
        pending_ = first_uses_.size();
    }

    /// Gives whether the parameter is one of the pass's.
    bool note_use(const void* parameter) {
        const auto place = places_.find(parameter);
        if (place == places_.end()) return false;
        if (first_uses_[place->second] == never) first_uses_[place->second] = next_serial();
        return true;
    }

    /// The sweep visits the newest node first, so a gradient is complete once the sweep has come to
    /// a node that is older than the parameter's first use.
    void note_progress(const node& reader) {
        if (!listener_) return;
        while (pending_ > 0 && first_uses_[pending_ - 1] > reader.serial) --pending_;
        listener_(reader, static_cast<index_t>(pending_));
    }

private:
    static constexpr std::uint64_t never = ~std::uint64_t{0};

    pass_listener listener_;
    std::unordered_map<const void*, std::size_t> places_;
    std::vector<std::uint64_t> first_uses_;
    std::size_t pending_ = 0;
};

using device_key = std::shared_ptr<const tensor<random_key, 0>>;

/// The random keys that a function under `nn::recompute` has drawn, for its second run.
struct key_log {
    std::vector<device_key> keys;
    std::size_t next = 0; ///< before the end, keys are taken from here and not drawn
};

struct pass_context {
    std::shared_ptr<training_pass> pass = nullptr; ///< null outside `nn::backward`
    ndarray anchor = {};                           ///< no array while parameters are not tracked
    std::shared_ptr<key_log> log = nullptr;        ///< null outside `nn::recompute`
    bool is_second_run = false;                    ///< of a function under `nn::recompute`
};

inline thread_local pass_context current_pass;

/// Replaces the thread's context for its own lifetime.
class pass_scope {
public:
    explicit pass_scope(pass_context inner)
        : outer_(std::exchange(current_pass, std::move(inner))) {}
    pass_scope(const pass_scope&) = delete;
    pass_scope& operator=(const pass_scope&) = delete;
    ~pass_scope() { current_pass = std::move(outer_); }

private:
    pass_context outer_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
