// One pass of one convolution in cuDNN's terms: its descriptors, and the algorithm that its
// heuristic ranks first among those that can run and that repeat bit for bit.
#pragma once

#include <tessel/backend/cuda/conv/conv_library.hpp>

#include <cudnn.h>

#include <array>
#include <climits>
#include <memory>
#include <optional>
#include <span>

#if CUDNN_MAJOR < 9
#error "tessel needs cuDNN 9 or later"
#endif

namespace tessel::detail::gpu {

inline void check_status(const char* op, cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS) return;
    succeeded(cudaGetLastError()); // A failure inside cuDNN must not resurface in another call.
    if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        fail<out_of_memory>(op, "cuDNN: ", cudnnGetErrorString(status));
    fail<device_error>(op, "cuDNN: ", cudnnGetErrorString(status));
}

/// Gives false if cuDNN does not support the call, and throws on any other failure.
inline bool is_supported(cudnnStatus_t status) {
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
    check_status("conv", status);
    return true;
}

/// Owns a handle or a descriptor, and converts to it.
template <class Object, cudnnStatus_t (*Create)(Object**), cudnnStatus_t (*Destroy)(Object*)>
class cudnn_object {
public:
    cudnn_object() { check_status("conv", Create(&object_)); }
    cudnn_object(const cudnn_object&) = delete;
    cudnn_object& operator=(const cudnn_object&) = delete;
    ~cudnn_object() { Destroy(object_); }

    operator Object*() const { return object_; }

private:
    Object* object_ = nullptr;
};

/// cuDNN pads both ends of an axis alike, and counts the elements of a tensor in 32 bits.
inline bool cudnn_can_describe(const conv_shape& s) {
    for (const conv_axis& a : s.axes) {
        const index_t room = a.input + 2 * a.padding - a.window();
        if (a.padding < 0 || room < 0 || room / a.stride + 1 != a.output) return false;
    }
    return s.groups * std::max({s.batch * s.in_pixels() * s.in_channels,
                                s.batch * s.out_pixels() * s.out_channels,
                                s.out_channels * s.taps() * s.in_channels}) <=
           INT_MAX;
}

class cudnn_plan {
public:
    cudnn_plan(cudnnHandle_t handle, const library_conv& call, std::size_t most_workspace) {
        describe(call);
        switch (call.pass) {
        case conv_pass::forward:
            choose(cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize,
                   handle, x_, w_, y_, most_workspace);
            break;
        case conv_pass::data_gradient:
            choose(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                   cudnnGetConvolutionBackwardDataWorkspaceSize, handle, w_, y_, x_,
                   most_workspace);
            break;
        case conv_pass::filter_gradient:
            choose(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                   cudnnGetConvolutionBackwardFilterWorkspaceSize, handle, x_, y_, w_,
                   most_workspace);
            break;
        }
    }

    bool has_algorithm() const { return algorithm_.has_value(); }
    std::size_t workspace_bytes() const { return workspace_bytes_; }

    bool run(cudnnHandle_t handle, const library_conv& call, void* workspace) const {
        if (!algorithm_) return false;
        const float one = 1;
        const float zero = 0;
        if (call.pass == conv_pass::data_gradient) {
            return is_supported(cudnnConvolutionBackwardData(
                handle, &one, w_, call.w, y_, call.y, convolution_,
                static_cast<cudnnConvolutionBwdDataAlgo_t>(*algorithm_), workspace,
                workspace_bytes_, &zero, x_, const_cast<void*>(call.x)));
        }
        if (call.pass == conv_pass::filter_gradient) {
            return is_supported(cudnnConvolutionBackwardFilter(
                handle, &one, x_, call.x, y_, call.y, convolution_,
                static_cast<cudnnConvolutionBwdFilterAlgo_t>(*algorithm_), workspace,
                workspace_bytes_, &zero, w_, const_cast<void*>(call.w)));
        }
        const auto algorithm = static_cast<cudnnConvolutionFwdAlgo_t>(*algorithm_);
        void* const y = const_cast<void*>(call.y);
        if (call.bias == nullptr) {
            return is_supported(cudnnConvolutionForward(handle, &one, x_, call.x, w_, call.w,
                                                        convolution_, algorithm, workspace,
                                                        workspace_bytes_, &zero, y_, y));
        }
        const bool adds = call.addend != nullptr; // Without an addend, cuDNN still wants a pointer.
        return is_supported(cudnnConvolutionBiasActivationForward(
            handle, &one, x_, call.x, w_, call.w, convolution_, algorithm, workspace,
            workspace_bytes_, adds ? &one : &zero, y_, adds ? call.addend : y, bias_, call.bias,
            relu_, y_, y));
    }

private:
    using tensor =
        cudnn_object<cudnnTensorStruct, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor>;

    void describe(const library_conv& call) {
        const conv_shape& s = call.shape;
        const conv_axis& depth = s.axes[0];
        const int axes = depth.input == 1 && depth.output == 1 && depth.taps == 1 ? 2 : 3;
        // Two numbers, and then a member of each spatial axis.
        const auto list = [&](index_t conv_axis::* member, index_t first = 0, index_t second = 0) {
            std::array<int, 5> numbers{static_cast<int>(first), static_cast<int>(second)};
            for (int i = 0; i < axes; ++i)
                numbers.data()[2 + i] = static_cast<int>(s.axes[3 - axes + i].*member);
            return numbers;
        };
        const cudnnDataType_t type = call.type == dtype::f32   ? CUDNN_DATA_FLOAT
                                     : call.type == dtype::f16 ? CUDNN_DATA_HALF
                                                               : CUDNN_DATA_BFLOAT16;
        const auto set = [&](const tensor& t, const std::array<int, 5>& extents) {
            std::array<int, 5> strides{0, 1};
            strides[0] = extents[1];
            for (int i = axes + 1; i >= 2; strides[0] *= extents.data()[i--])
                strides.data()[i] = strides[0];
            check_status("conv", cudnnSetTensorNdDescriptor(t, type, axes + 2, extents.data(),
                                                            strides.data()));
        };
        const index_t outputs = s.groups * s.out_channels;
        set(x_, list(&conv_axis::input, s.batch, s.groups * s.in_channels));
        set(y_, list(&conv_axis::output, s.batch, outputs));
        set(bias_, {1, static_cast<int>(outputs), 1, 1, 1});
        check_status("conv", cudnnSetFilterNdDescriptor(
                                 w_, type, CUDNN_TENSOR_NHWC, axes + 2,
                                 list(&conv_axis::taps, outputs, s.in_channels).data()));
        check_status("conv", cudnnSetConvolutionNdDescriptor(
                                 convolution_, axes, &list(&conv_axis::padding)[2],
                                 &list(&conv_axis::stride)[2], &list(&conv_axis::dilation)[2],
                                 CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
        check_status("conv",
                     cudnnSetConvolutionGroupCount(convolution_, static_cast<int>(s.groups)));
        check_status("conv", cudnnSetActivationDescriptor(relu_, CUDNN_ACTIVATION_RELU,
                                                          CUDNN_PROPAGATE_NAN, 0));
        // Unlike cuBLAS, cuDNN cuts floats to TF32 unless it is told not to.
        math_ = call.type != dtype::f32 ? CUDNN_TENSOR_OP_MATH
                : call.tf32             ? CUDNN_DEFAULT_MATH
                                        : CUDNN_FMA_MATH;
        check_status("conv", cudnnSetConvolutionMathType(convolution_, math_));
        is_float_ = call.type == dtype::f32;
    }

    /// The heuristic also lists algorithms that cannot run, so this asks for all of them.
    template <class A, class B, class Result, class Entry, class SizeQuery>
    void choose(cudnnStatus_t (*rank)(cudnnHandle_t, A, B, cudnnConvolutionDescriptor_t, Result,
                                      int, int*, Entry*),
                SizeQuery size_of_workspace, cudnnHandle_t handle, std::type_identity_t<A> a,
                std::type_identity_t<B> b, std::type_identity_t<Result> result,
                std::size_t most_workspace) {
        constexpr int most_entries = 32;
        Entry entries[most_entries];
        int count = 0;
        if (!is_supported(rank(handle, a, b, convolution_, result, most_entries, &count, entries)))
            return;
        for (const Entry& entry : std::span(entries, static_cast<std::size_t>(count))) {
            if (entry.status != CUDNN_STATUS_SUCCESS || entry.determinism != CUDNN_DETERMINISTIC)
                continue;
            // An entry's math type must not lower the precision that was asked for.
            check_status("conv", cudnnSetConvolutionMathType(convolution_,
                                                             is_float_ ? math_ : entry.mathType));
            if (is_supported(size_of_workspace(handle, a, b, convolution_, result, entry.algo,
                                               &workspace_bytes_)) &&
                workspace_bytes_ <= most_workspace) {
                algorithm_ = entry.algo;
                return;
            }
        }
    }

    tensor x_, y_, bias_;
    cudnn_object<cudnnFilterStruct, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor> w_;
    cudnn_object<cudnnConvolutionStruct, cudnnCreateConvolutionDescriptor,
                 cudnnDestroyConvolutionDescriptor>
        convolution_;
    cudnn_object<cudnnActivationStruct, cudnnCreateActivationDescriptor,
                 cudnnDestroyActivationDescriptor>
        relu_;
    cudnnMathType_t math_ = CUDNN_DEFAULT_MATH;
    bool is_float_ = false;
    std::optional<int> algorithm_;
    std::size_t workspace_bytes_ = 0;
};

} // namespace tessel::detail::gpu
