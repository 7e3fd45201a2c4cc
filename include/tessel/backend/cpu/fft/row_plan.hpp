// Complex transforms of rows whose length is a multiple of a split vector's lanes, and has no prime
// factor above 7. The lanes lie along the row, so this needs fewer passes than `four_step_plan`,
// and no partial vectors.
#pragma once

#include <tessel/backend/cpu/fft/plan.hpp>
#include <tessel/backend/cpu/fft/tables.hpp>

#include <bit>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

class row_plan final : public plan {
public:
    /// The kernel for the first pass, or null if there is none. A pass of radix 2 does little for
    /// its loads and stores, so this tries not to leave a single factor of 2.
    static const kernel_set::scattering_kernel* first_pass(const kernel_set& set, index_t length) {
        const kernel_set::scattering_kernel* found = nullptr;
        for (const auto& kernel : set.scattering) {
            if (kernel.radix == 0 || length % kernel.radix != 0) continue;
            const index_t columns = length / kernel.radix;
            if (columns < std::max<index_t>(set.lanes, 2)) continue;
            if (columns % 4 != 2) return &kernel;
            if (found == nullptr) found = &kernel;
        }
        return found;
    }

    /// `set` has the kernels that run. It is `owner`, or a narrower set.
    TESSEL_OUTLINE row_plan(const kernel_set& owner, const kernel_set& set, index_t length)
        : plan(owner), first_(*first_pass(set, length)), bytes_(length * set.size),
          first_span_(bytes_ / first_.radix), angle_bytes_((length - first_.radix) * set.size / 2),
          angles_(3 * angle_bytes_ / set.size + 1, set.size), places_{0} {
        const unit_roots roots(length);
        for (index_t span = first_.radix * set.size; span < bytes_;) {
            const kernel_set::combining_kernel& kernel = next_pass(set, span);
            const index_t blocks = bytes_ / (span * kernel.radix);
            passes_.push_back({blocks > 1 ? kernel.run : kernel.run_last, kernel.radix, span,
                               blocks, angles_.at(0) + (span - first_.radix * set.size) / 2});
            fill_angles(set, passes_.back(), roots);
            add_digit(passes_.back());
            span *= kernel.radix;
        }
        table_bytes = angles_.bytes() + std::ssize(places_) * index_t{sizeof places_[0]};
        if (bytes_ > near_bytes) return;
        group = std::max<index_t>(near_bytes / 4 / bytes_, 1);
        shared_bytes = round_up(group * bytes_, cache_line);
    }

    void run(const line_batch& b) const override {
        for (index_t first = 0; first < b.count; first += group) {
            if (bytes_ <= near_bytes) {
                run_short(b, first);
            } else {
                run_long(b, b.to.from(first), b.from.from(first));
            }
        }
    }

private:
    /// This much stays in L1 from one pass to the next, beside the tables.
    static constexpr index_t near_bytes = 16 << 10;

    /// Threads share a row in this many tasks or more. A long row has that many cache lines of
    /// columns.
    static constexpr index_t shared_tasks = 16;

    /// It makes `blocks` transforms, each from `radix` ones of `span` bytes.
    struct pass {
        kernel_set::combining_kernel::pass run;
        index_t radix;
        index_t span;
        index_t blocks;
        std::byte* cosines;
    };

    /// Radix 4 fits in the registers. Radix 8 spills some, but saves a pass of radix 2, or one over
    /// blocks that have outgrown L2.
    const kernel_set::combining_kernel& next_pass(const kernel_set& set, index_t span) const {
        constexpr index_t far_span = 64 << 10;
        const index_t rest = bytes_ / span;
        const int twos = std::countr_zero(static_cast<std::uint64_t>(rest));
        const bool takes_eight = twos % 2 != 0 || (twos >= 6 && span >= far_span);
        return *std::find_if(set.combining.begin(), set.combining.end(), [&](const auto& kernel) {
            return rest % kernel.radix == 0 && (kernel.radix != 8 || takes_eight);
        });
    }

    /// The table has all the cosines, then the sines, and then the negated sines. A pass that turns
    /// transforms of m points into ones of radix * m needs (radix - 1) * m angles. So the passes
    /// before `p` have used m - first_.radix of them, and all together use length - first_.radix.
    void fill_angles(const kernel_set& set, const pass& p, const unit_roots& roots) const {
        const index_t lanes = 2 * set.lanes, part = set.size / 2;
        std::byte* vector = p.cosines;
        for (index_t k = 0; k < p.span / set.size; k += lanes) {
            for (index_t r = 1; r < p.radix; ++r, vector += set.vector_bytes()) {
                for (index_t i = 0; i < lanes; ++i) {
                    const exact_root z = roots((k + i) * r * p.blocks);
                    std::byte* const cosine = vector + split_lane(i, set.lanes, set.size) * part;
                    angles_.set_part(cosine, z.cosine);
                    angles_.set_part(cosine + angle_bytes_, z.sine);
                    angles_.set_part(cosine + 2 * angle_bytes_, -z.sine);
                }
            }
        }
    }

    /// Each later pass adds a lower digit to a column's number, and a higher one to its place.
    void add_digit(const pass& p) {
        std::vector<std::uint32_t> longer;
        longer.reserve(places_.size() * static_cast<std::size_t>(p.radix));
        for (const std::uint32_t place : places_) {
            for (index_t r = 0; r < p.radix; ++r)
                longer.push_back(place + static_cast<std::uint32_t>(r * p.span));
        }
        places_ = std::move(longer);
    }

    /// `offset` is how many bytes into their pieces the operands start.
    void combine(const pass& p, const row_pass_operands& operands, index_t offset = 0) const {
        const std::byte* const cosines = p.cosines + offset / 2 * (p.radix - 1);
        p.run(&operands, cosines, cosines + (operands.inverse ? 2 : 1) * angle_bytes_);
    }

    /// A group of rows goes through the scratch, which is aligned and has no gaps.
    void run_short(const line_batch& b, index_t first) const {
        const index_t count = std::min(group, b.count - first);
        row_pass_operands o{{b.scratch, bytes_},
                            b.from.from(first),
                            count,
                            first_span_,
                            first_span_,
                            b.inverse,
                            beyond(b.from[first], b.ahead.read)};
        first_.run(&o, places_.data(), b.scale);
        o.from.data = b.scratch;
        o.upcoming = nullptr;
        for (const pass& p : passes_) {
            o.from.stride = o.to.stride = p.span * p.radix;
            o.rows = count * p.blocks;
            o.span = o.width = p.span;
            if (p.blocks == 1) {
                o.to = b.to.from(first);
                o.upcoming = beyond(o.to.data, b.ahead.write);
            }
            combine(p, o);
        }
    }

    /// A long row is transformed in the target. Threads share the columns of the first pass, then
    /// the blocks that the inner passes keep apart, and then strips across those blocks.
    TESSEL_OUTLINE void run_long(const line_batch& b, const byte_rows& to,
                                 const byte_rows& from) const {
        const index_t tasks = b.threads > 1 ? shared_tasks : 1;
        const index_t share = first_span_ / tasks / cache_line * cache_line;
        share_tasks(tasks, b.threads, [&](index_t task, int) {
            const index_t begin = task * share;
            const index_t width = task + 1 == tasks ? first_span_ - begin : share;
            const byte_rows columns = from.from(0, begin);
            const row_pass_operands o{to, columns, 1, first_span_, width, b.inverse, nullptr};
            first_.run(&o, places_.data() + begin / kernels.size, b.scale);
        });

        const pass* inner = &passes_.back();
        while (inner->blocks < tasks && inner != passes_.data()) --inner;
        if (inner->blocks == 1) {
            return run_depth_first(inner, to.data, bytes_, b.inverse,
                                   beyond(from.data, b.ahead.read), beyond(to.data, b.ahead.write));
        }
        const index_t block = inner->span * inner->radix;
        share_tasks(inner->blocks, b.threads, [&](index_t i, int) {
            run_depth_first(inner, to.data + i * block, block, b.inverse, nullptr, nullptr);
        });

        constexpr index_t strip = 2048;
        share_tasks(ceil_div(block, strip), b.threads, [&](index_t i, int) {
            const index_t width = std::min(strip, block - i * strip);
            for (const pass* p = inner + 1; p <= &passes_.back(); ++p) {
                for (index_t at = i * strip; at < p->span; at += block) {
                    const byte_rows rows{to.data + at, p->span * p->radix};
                    combine(*p, {rows, rows, p->blocks, p->span, width, b.inverse, nullptr}, at);
                }
            }
        });
    }

    /// Runs the passes up to `p` on some of its blocks, and finishes with each part while that is
    /// in a cache. `p` prefetches from `upcoming`, and the pass before it from `also_upcoming`.
    void run_depth_first(const pass* p, std::byte* data, index_t bytes, bool inverse,
                         const std::byte* upcoming, const std::byte* also_upcoming) const {
        const index_t block = p->span * p->radix;
        const index_t step = std::max<index_t>(near_bytes / block, 1) * block;
        for (index_t at = 0; at < bytes; at += step) {
            const index_t part = std::min(step, bytes - at);
            const auto moved = [at](const std::byte* address) {
                return address != nullptr ? address + at : nullptr;
            };
            if (p != passes_.data())
                run_depth_first(p - 1, data + at, part, inverse, moved(also_upcoming), nullptr);
            const byte_rows rows{data + at, block};
            combine(*p, {rows, rows, part / block, p->span, p->span, inverse, moved(upcoming)});
        }
    }

    kernel_set::scattering_kernel first_;
    index_t bytes_; // of a row
    index_t first_span_;
    index_t angle_bytes_; // of each third of the table
    table angles_;
    std::vector<std::uint32_t> places_;
    std::vector<pass> passes_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
