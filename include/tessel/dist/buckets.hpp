// Gradient bucketing for data-parallel training, as in PyTorch's DistributedDataParallel.
//
// The gradients lie side by side in a few large buffers. Each takes one all-reduce, which starts as
// soon as the backward pass has finished its layers. With a sharded optimizer (ZeRO stage 1), it
// takes a reduce-scatter instead, and the updated weights are all-gathered after the step.
#pragma once

#include <tessel/dist/column_partition.hpp>
#include <tessel/nn/optimizer.hpp>

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

namespace tessel::dist {

struct parallel_options {
    /// Whether each rank updates only its share of the weights, and keeps moments only for those.
    bool shard = false;
    /// Gradients are sent in buckets of up to this size. A larger parameter gets its own bucket.
    index_t bucket_bytes = index_t{4} << 20;
};

} // namespace tessel::dist

namespace tessel::detail {

// After a step the buckets hold no gradients, so they are reused to all-gather the updated weights.

template <class T>
struct weights_into_bucket {
    const parameter_chunk<T>* chunks;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t index) const {
        const parameter_chunk<T> c = chunks[index];
        team.first(c.length).each([=](index_t j) { c.gradient[j] = c.master[j]; });
    }
};

template <class T>
struct weights_out_of_bucket {
    const parameter_chunk<T>* chunks;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t index) const {
        const parameter_chunk<T> c = chunks[index];
        team.first(c.length).each([=](index_t j) {
            const float weight = c.gradient[j];
            c.master[j] = weight;
            if constexpr (narrow_float<T>) put(c.compute_copy[j], weight);
            c.gradient[j] = 0;
        });
    }
};

/// The layer of a `sequential` that a parameter belongs to, from a name such as "2.0.weight". The
/// names of a module's parameters give 0, and its passes do not ask.
inline int layer_of(const std::string& name) {
    int layer = 0;
    std::from_chars(name.data(), name.data() + name.size(), layer);
    return layer;
}

/// The buckets are filled from the last layer to the first, and all ranks send them in that order.
template <class T, class Backend>
class gradient_buckets {
    using assignments = std::vector<assignment<T, Backend>>;

public:
    gradient_buckets(const dist::basic_communicator<Backend>& ranks,
                     const nn::parameter_list<T, Backend>& parameters, assignments whole,
                     const dist::parallel_options& options)
        : ranks_(ranks), sharded_(options.shard), parameters_(parameters),
          assigned_(std::move(whole)) {
        std::vector<assignment<T, Backend>*> members;
        index_t size = 0;
        for (auto a = assigned_.rbegin(); a != assigned_.rend(); ++a) {
            if (!a->weights.trainable()) continue;
            const index_t more = room_for(a->weights);
            if (!members.empty() && (size + more) * index_t{sizeof(float)} > options.bucket_bytes)
                add_bucket(std::exchange(members, {}), std::exchange(size, 0));
            members.push_back(&*a);
            size += more;
        }
        if (!members.empty()) add_bucket(members, size);
        if (sharded_) list_chunks();
    }

    /// What this rank's optimizer updates.
    const assignments& assigned() const { return assigned_; }

    const dist::basic_communicator<Backend>& ranks() const { return ranks_; }

    /// The check before a backward pass.
    void refuse_if_sent() const {
        if (sent_ == 0) return;
        fail("dist::backward", "the gradients have been sent, so a step must come next; use "
                               "dist::accumulate for all but the last batch of a step");
    }

    /// After the gradients have been zeroed: the next ones are to be sent again.
    void forget_sent() const { sent_ = 0; }

    /// Calls `backward()`, and sends each bucket as soon as the pass has finished all its layers.
    template <class Backward>
    void send_during(const Backward& backward) {
        const struct stop_listening {
            const nn::parameter_list<T, Backend>& parameters;
            ~stop_listening() {
                for (const auto& p : parameters) p.on_backward(nullptr);
            }
        } at_exit{parameters_};
        // A parameter that several layers share keeps the listener of the last of them. That is the
        // safe one, as it reports the fewest layers to be finished.
        for (const auto& p : parameters_)
            p.on_backward([this, layer = layer_of(p.name)] { send_layers_after(layer); });
        backward();
    }

    /// Sends the buckets that hold none of the first `pending` trainable parameters.
    void send_parameters_from(index_t pending) {
        while (sent_ < buckets_.size() && buckets_[sent_].first_parameter >= pending) send_next();
    }

    /// Sends the remaining buckets, and makes the stream wait until all the sums have arrived.
    void complete() {
        send_layers_after(-1);
        ranks_.finish();
    }

    /// After a step: gives each rank the weights that the others have updated.
    void end_step() {
        sent_ = 0;
        if (!sharded_) return;
        const op_scope scope(ranks_.stream(), "share weights", chunks_.view());
        if (own_chunks_ > 0) {
            for_each_row(scope.queue(), own_chunks_, update_chunk,
                         weights_into_bucket<T>{chunks_.data()});
        }
        for (bucket& b : buckets_)
            ranks_.start({message_of(message_kind::all_gather, b.values.view(), own_part(b))});
        ranks_.finish();
        for_each_row(scope.queue(), chunks_.size(), update_chunk,
                     weights_out_of_bucket<T>{chunks_.data()});
    }

private:
    struct bucket {
        buffer<float, Backend> values;
        int first_layer;
        index_t first_parameter; // counting those that train
    };

    static constexpr index_t alignment = 64; // in floats: 256 bytes, which suits cuBLASLt

    static index_t room_for(const nn::parameter<T, Backend>& p) {
        return round_up(std::max<index_t>(p.size(), 1), alignment);
    }

    void add_bucket(const std::vector<assignment<T, Backend>*>& members, index_t size) {
        const index_t part = round_up(ceil_div(size, ranks_.size()), alignment);
        const auto trains = [](const auto& a) { return a.weights.trainable(); };
        bucket& b = buckets_.emplace_back(
            bucket{zeros<float>(ranks_.stream(), {sharded_ ? part * ranks_.size() : size}),
                   layer_of(members.back()->weights.name),
                   std::count_if(assigned_.data(), members.back(), trains)});
        index_t offset = 0;
        for (assignment<T, Backend>* a : members) {
            a->weights.keep_gradient_in(slice(b.values, 0, offset, offset + a->weights.size()));
            if (sharded_) shard(*a, offset, part);
            offset += room_for(a->weights);
        }
    }

    /// Restricts `a` to the elements that fall in this rank's part of the bucket. Its gradient
    /// starts at `offset` in the bucket, and each rank's part has `part` elements.
    void shard(assignment<T, Backend>& a, index_t offset, index_t part) const {
        const auto bound = [&](int rank) {
            return std::clamp<index_t>(rank * part - offset, 0, a.weights.size());
        };
        std::vector<portion> ranges(ranks_.size());
        for (int rank = 0; rank < ranks_.size(); ++rank)
            ranges[rank] = {bound(rank), bound(rank + 1) - bound(rank)};
        a.range = ranges[ranks_.rank()];
        a.piece_of = std::make_shared<column_partition<Backend>>(ranks_, a.weights.shape(), 1,
                                                                 std::move(ranges));
    }

    void list_chunks() {
        std::vector<parameter_chunk<T>> chunks;
        const auto add = [&](const nn::parameter<T, Backend>& p, index_t first, index_t end) {
            for (; p.trainable() && first < end; first += update_chunk) {
                chunks.push_back({p.master().data() + first,
                                  p.compute_copy().data() + first,
                                  p.gradient().data() + first,
                                  {},
                                  chunk_length(first, end)});
            }
        };
        for (const auto& a : assigned_) add(a.weights, a.range.first, a.range.end());
        own_chunks_ = std::ssize(chunks);
        for (const auto& a : assigned_) {
            add(a.weights, 0, a.range.first);
            add(a.weights, a.range.end(), a.weights.size());
        }
        chunks_ = upload(ranks_.stream(), chunks);
    }

    tensor_view<float, 1, Backend> own_part(bucket& b) const {
        const portion own = even_share(b.values.size(), ranks_.rank(), ranks_.size());
        return slice(b.values, 0, own.first, own.end());
    }

    void send_layers_after(int layer) {
        while (sent_ < buckets_.size() && buckets_[sent_].first_layer > layer) send_next();
    }

    void send_next() {
        bucket& b = buckets_[sent_];
        const auto all = b.values.view();
        ranks_.start({sharded_ ? message_of(message_kind::reduce_scatter, own_part(b), all)
                               : message_of(message_kind::all_reduce, all, all)});
        ++sent_;
    }

    dist::basic_communicator<Backend> ranks_;
    bool sharded_;
    nn::parameter_list<T, Backend> parameters_;
    assignments assigned_;
    std::vector<bucket> buckets_;
    mutable std::size_t sent_ = 0; // it describes the gradients, which a const optimizer can zero
    buffer<parameter_chunk<T>, Backend> chunks_; // of all the weights, with this rank's share first
    index_t own_chunks_ = 0;
};

} // namespace tessel::detail
