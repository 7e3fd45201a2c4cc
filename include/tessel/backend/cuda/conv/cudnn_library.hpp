// cuDNN as a `conv_library`. Each device has one handle and one cache of plans. A handle carries a
// stream, so one call uses it at a time. The workspace is scratch from the calling stream's pool.
#pragma once

#include <tessel/backend/cuda/conv/cudnn_plan.hpp>

#include <map>
#include <mutex>

namespace tessel::detail::gpu {

class cudnn_library final : public conv_library {
public:
    bool offers(queue& q, const library_conv& call) const override {
        if (!cudnn_can_describe(call.shape)) return false;
        device_state& state = state_of(q.device());
        const std::lock_guard lock(state.mutex);
        return state.plan_for(q, call).has_algorithm();
    }

    bool run(queue& q, const library_conv& call) const override {
        device_state& state = state_of(q.device());
        const std::lock_guard lock(state.mutex);
        const cudnn_plan& plan = state.plan_for(q, call);
        const auto workspace =
            plan.workspace_bytes() > 0 ? q.allocate(plan.workspace_bytes()) : nullptr;
        check_status("conv", cudnnSetStream(state.handle, q.native()));
        return plan.run(state.handle, call, workspace ? workspace->data : nullptr);
    }

    static void make_handle(int device) { state_of(device); }

private:
    struct device_state {
        std::mutex mutex;
        cudnn_object<cudnnContext, cudnnCreate, cudnnDestroy> handle;
        std::map<std::array<index_t, 25>, cudnn_plan> plans;

        const cudnn_plan& plan_for(const queue& q, const library_conv& call) {
            const conv_shape& s = call.shape;
            std::array<index_t, 25> key{static_cast<index_t>(call.pass),
                                        static_cast<index_t>(call.type),
                                        call.tf32,
                                        s.batch,
                                        s.groups,
                                        s.in_channels,
                                        s.out_channels};
            auto next = key.begin() + 7;
            for (const conv_axis& a : s.axes) {
                for (const index_t n : {a.input, a.output, a.taps, a.stride, a.dilation, a.padding})
                    *next++ = n;
            }
            constexpr std::size_t most_plans = 4096;
            if (plans.size() > most_plans) plans.clear();
            const std::size_t most_workspace = q.memory_bytes() / 16;
            return plans.try_emplace(key, handle, call, most_workspace).first->second;
        }
    };

    /// The handles are never destroyed, because the CUDA runtime may have shut down by then.
    struct registry {
        std::mutex mutex;
        std::map<int, device_state> devices;

        void trim() noexcept {}
    };

    /// The device must be the current one.
    static device_state& state_of(int device) {
        registry& all = immortal<registry>::get();
        const std::lock_guard lock(all.mutex);
        if (const auto found = all.devices.find(device); found != all.devices.end())
            return found->second;
        const relaxed_capture_mode allow_allocation;
        return all.devices[device];
    }
};

} // namespace tessel::detail::gpu
