// A small multilayer perceptron as a device function, for use inside your own CUDA kernel. The 32
// lanes of a warp pool their samples into one 32-row matrix, run it through the layers on Tensor
// Cores, and each get their own outputs back.
#pragma once

#include <tessel/ops/network.hpp>

namespace tessel::inline TESSEL_BUILD {

/// What `network` computes, for hidden layers of up to `Width` (16, 32, 64 or 128). Make it on the
/// host and give it to your kernel by value:
///
///     extern __shared__ uint4 memory[];       // of net.shared_bytes(threads)
///     const auto evaluate = net.load(memory); // the whole block, once
///     evaluate(out, in);                      // a whole warp, each lane with its own sample
///
/// It borrows the layers' tensors, and each `load` reads their current weights.
template <narrow_float T, int Inputs, int Outputs, class Hidden, class Output = identity,
          int Width = 64>
class warp_network {
    static_assert(Inputs >= 1 && Inputs <= Width && Outputs >= 1 && Outputs <= Width,
                  "a lane's inputs and outputs must fit within Width");
    using shape = detail::gpu::warp_shape<Width, 2>;
    using tile = detail::gpu::shared_tile;
    static constexpr int warp_size = detail::gpu::warp_size;
    // Each warp has a buffer for converting between one row for each lane and mma fragments. It
    // holds all the inputs, or 16 float outputs at a time.
    static constexpr int exchange_bytes = tile::bytes(warp_size, std::max(Inputs, 32));

public:
    /// Prepares the network for kernels on `s`. For a graph, construct it inside the capture.
    warp_network(const basic_stream<cuda>& s, const dense_layers<T, cuda>& layers,
                 const Hidden& hidden = {}, const Output& output = {})
        : hidden_(hidden), output_(output) {
        using namespace detail;
        constexpr const char* op = "warp_network";
        if (const index_t width = check_layers(op, Inputs, layer_operands(layers));
            width != Outputs)
            fail(op, "the layers give ", width, " values, not ", Outputs);
        if (!may_fuse(layers, Width, fusion::whenever_possible))
            fail(op, "it takes up to ", max_fused_layers, " layers, each up to ", Width, " wide");
        use_layers(op_scope<cuda>(s, op), op, layers);
        for (const auto& layer : layers) {
            auto& placed = layers_[depth_++] = {weights_of(layer), Width};
            placed.weights_at = layer_bytes_;
            placed.bias_at = layer_bytes_ + static_cast<int>(placed.weight_bytes());
            layer_bytes_ = placed.bias_at + static_cast<int>(placed.bias_bytes());
        }
    }

    /// The shared memory for a block of `threads`, which must be whole warps.
    std::size_t shared_bytes(int threads) const {
        if (threads < 1 || threads % warp_size != 0)
            detail::fail("warp_network", "a block must be whole warps, not ", threads, " threads");
        return layer_bytes_ + threads / warp_size * exchange_bytes;
    }

    class evaluator {
    public:
        /// All 32 lanes call it together. The inputs are rounded to `T`; the outputs are not.
        __device__ __forceinline__ void operator()(float (&out)[Outputs],
                                                   const float (&in)[Inputs]) const {
            static_assert(detail::gpu::compiled_with_mma<T>, "bfloat16 needs -arch=sm_80 or later");
            detail::gpu::warp_values<T, shape> x;
            gather(x, in);
#pragma unroll 1
            for (int l = 0;; ++l) {
                const auto& layer = net_.layers_[l];
                detail::gpu::warp_sums<T, shape> z;
                z.add(lane_, x, layer.inputs, {shared_ + layer.weights_at, layer.panel_rows});
                z.add_bias(lane_, shared_ + layer.bias_at, layer.outputs);
                if (l + 1 == net_.depth_) return scatter(out, z);
                z.activate(lane_, x, layer.outputs, net_.hidden_);
            }
        }

    private:
        friend warp_network;

        __device__ evaluator(const warp_network& net, detail::gpu::shared_address shared,
                             unsigned thread)
            : net_(net), shared_(shared), lane_(thread % warp_size),
              exchange_{shared + net.layer_bytes_ + thread / warp_size * exchange_bytes,
                        warp_size} {}

        /// Turns each lane's inputs into the fragments of the first layer's operand.
        __device__ __forceinline__ void gather(detail::gpu::warp_values<T, shape>& x,
                                               const float (&in)[Inputs]) const {
            using namespace detail::gpu;
            const auto pair = [&](int j) {
                return pack_pair<T>({j < Inputs ? in[j] : 0, j + 1 < Inputs ? in[j + 1] : 0},
                                    identity{});
            };
#pragma unroll
            for (int j = 0; j < round_up_to_16(Inputs); j += 8) {
                shared_at<uint4>(exchange_.chunk(lane_, j / 8)) = {pair(j), pair(j + 2),
                                                                   pair(j + 4), pair(j + 6)};
            }
            __syncwarp();
            x.read(lane_, exchange_, Inputs);
            __syncwarp();
        }

        /// Hands each lane its own row of the last layer's sums. A chunk holds four floats, and
        /// storing the chunks in the order 0, 2, 1, 3 avoids bank conflicts.
        __device__ __forceinline__ void scatter(float (&out)[Outputs],
                                                const detail::gpu::warp_sums<T, shape>& z) const {
            using namespace detail::gpu;
            const auto place = [&](unsigned row, unsigned column) {
                return exchange_.chunk(row, column / 8 + column / 4 % 2 * 2) + column % 4 * 4;
            };
#pragma unroll
            for (int first = 0; first < Outputs; first += 16) {
#pragma unroll
                for (int q = 0; q < 8; ++q) {
                    const int column = q % 4 / 2 * 8;
                    if (first + column >= Outputs) continue;
                    shared_at<float2>(
                        place(q / 4 * 16 + q % 2 * 8 + lane_ / 4, column + lane_ % 4 * 2)) =
                        z.tiles[q / 4][first / 16].pairs[q % 4];
                }
                __syncwarp();
#pragma unroll
                for (int j = 0; j < 16 && first + j < Outputs; j += 4) {
                    const float4 four = load_floats(place(lane_, j));
                    const float sums[] = {four.x, four.y, four.z, four.w};
#pragma unroll
                    for (int k = 0; k < 4 && first + j + k < Outputs; ++k)
                        out[first + j + k] = net_.output_(sums[k]);
                }
                __syncwarp();
            }
        }

        /// A 16-byte load that the compiler cannot narrow. It would if only some of the values were
        /// used, and the narrower loads would have bank conflicts.
        __device__ static float4 load_floats(detail::gpu::shared_address from) {
            float4 v;
            asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                         : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                         : "r"(from)
                         : "memory");
            return v;
        }

        const warp_network& net_;
        detail::gpu::shared_address shared_;
        unsigned lane_;
        tile exchange_;
    };

    /// All threads of a block call it together, with shared memory that is aligned to 16 bytes.
    __device__ __forceinline__ evaluator load(void* shared_memory) const {
        using namespace detail::gpu;
        const copy_team block{(threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x,
                              blockDim.x * blockDim.y * blockDim.z};
        const shared_address shared = address_in_shared(shared_memory);
        load_layers(block, layers_, depth_, shared);
        return {*this, shared, block.index};
    }

private:
    detail::gpu::placed_layer<T> layers_[detail::max_fused_layers];
    int depth_ = 0;
    int layer_bytes_ = 0;
    Hidden hidden_;
    Output output_;
};

} // namespace tessel::inline TESSEL_BUILD
