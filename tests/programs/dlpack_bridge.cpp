// What dlpack.py calls through ctypes. A refusal gives null, and leaves its message.
#include "support/dlpack.hpp"

#include <tessel/core/reshape.hpp>
#include <tessel/io/dlpack.hpp>
#include <tessel/runtime/device.hpp>
#include <tessel/runtime/tensor.hpp>

#include <string>

namespace ts = tessel;

namespace {

std::string message;

/// Takes a matrix of the first of the types that is `wanted`, and lends its transpose.
template <class Managed, class... Types>
void* transposed_as(void* given, const std::string& wanted) {
    const ts::stream s;
    void* lent = nullptr;
    const auto attempt = [&]<class T>(T) {
        if (to_string(ts::dtype_of<T>) != wanted) return;
        const auto x = ts::from_dlpack<T, 2>(s, static_cast<Managed*>(given));
        lent = ts::to_dlpack<Managed>(s, ts::transpose(x));
    };
    (attempt(Types{}), ...);
    return lent;
}

template <class Managed>
void* counting_matrix() {
    const ts::stream s;
    ts::tensor<float, 2> x(s, {2, 3});
    for (int i = 0; i < 6; ++i) x.data()[i] = static_cast<float>(i);
    return ts::to_dlpack<Managed>(s, x);
}

} // namespace

extern "C" {

void* transposed(void* given, bool versioned, const char* type) {
    try {
        if (!versioned) return transposed_as<DLManagedTensor, float>(given, type);
        return transposed_as<DLManagedTensorVersioned, float, double, ts::half, ts::bfloat16,
                             ts::float8_e4m3, ts::float8_e5m2, bool, std::uint8_t, std::int64_t>(
            given, type);
    } catch (const ts::error& e) {
        message = e.what();
        return nullptr;
    }
}

void* counting(bool versioned) {
    return versioned ? counting_matrix<DLManagedTensorVersioned>()
                     : counting_matrix<DLManagedTensor>();
}

const char* last_message() { return message.c_str(); }

std::size_t bytes_in_use() { return ts::memory_pool(ts::stream()).statistics().used; }
}
