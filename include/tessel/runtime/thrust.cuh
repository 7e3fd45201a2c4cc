// Thrust's algorithms on our tensors, streams and pool:
//
//     thrust::sort(ts::thrust_policy(s), ts::thrust_begin(x), ts::thrust_end(x));
#pragma once

#include <tessel/core/view.hpp>
#include <tessel/runtime/stream.hpp>

#include <thrust/device_ptr.h>
#include <thrust/system/cuda/execution_policy.h>

#include <memory>
#include <vector>

namespace tessel::detail {

/// Lends Thrust blocks of a stream's pool. Copies share the loans.
class thrust_allocator {
public:
    using value_type = char;

    explicit thrust_allocator(const basic_stream<cuda>& s) : stream_(s) {}

    // Thrust copies allocators in functions that it also declares for the device.
    TESSEL_FORWARDS_CALL
    TESSEL_HD thrust_allocator(const thrust_allocator& other)
        : stream_(other.stream_), loans_(other.loans_) {}
    TESSEL_FORWARDS_CALL
    TESSEL_HD ~thrust_allocator() {}

    char* allocate(std::size_t bytes) {
        loans_->push_back(queue_of(stream_).allocate(bytes > 0 ? bytes : 1));
        return static_cast<char*>(loans_->back()->data);
    }

    void deallocate(char* data, std::size_t) noexcept {
        std::erase_if(*loans_, [data](const auto& loan) { return loan->data == data; });
    }

private:
    basic_stream<cuda> stream_;
    std::shared_ptr<allocations> loans_ = std::make_shared<allocations>();
};

} // namespace tessel::detail

namespace tessel::inline TESSEL_BUILD {

/// An execution policy, for one thread, that queues on `s` and takes temporary storage from its
/// pool. An algorithm waits only if it returns a result to the host. Thrust launches on the current
/// device, so that must be the stream's. It sees only pointers, so `keep_alive`'s rule applies.
inline auto thrust_policy(const basic_stream<cuda>& s) {
    int current = 0;
    detail::gpu::check_status("thrust_policy", cudaGetDevice(&current));
    if (current != s.device()) {
        detail::fail("thrust_policy", "the stream is on GPU ", s.device(),
                     " but the current one is ", current, "; call cudaSetDevice first");
    }
    return thrust::cuda::par_nosync(detail::thrust_allocator(s)).on(s.native());
}

/// An iterator to the first element of a contiguous tensor or view.
// Not `begin`, with which a range-for on the host would compile, and read out of stream order.
template <borrowable X>
auto thrust_begin(X&& x) {
    static_assert(std::same_as<backend_t<X>, cuda>, "Thrust's device iterators need GPU memory");
    const auto view = x.view();
    if (!view.is_contiguous()) {
        detail::fail("thrust_begin", view.shape(), " with strides ", view.strides(),
                     " is not contiguous; clone it first");
    }
    return thrust::device_pointer_cast(view.data());
}

template <borrowable X>
auto thrust_end(X&& x) {
    return thrust_begin(x) + x.size();
}

} // namespace tessel::inline TESSEL_BUILD
