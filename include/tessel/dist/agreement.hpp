// Host-side coordination between ranks: barriers, consistency checks and shared failures. These
// calls block, so they belong outside the steps of a job.
#pragma once

#include <tessel/dist/communicator.hpp>

#include <algorithm>
#include <array>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace tessel::dist::inline TESSEL_BUILD {

/// Gathers every rank's `own` bytes, which may differ in length.
template <class Backend>
std::vector<std::string> gather_bytes(const basic_communicator<Backend>& ranks,
                                      std::string_view own) {
    const auto& s = ranks.stream();
    buffer<index_t, Backend> gathered_lengths(s, ranks.size());
    all_gather(ranks, gathered_lengths, upload(s, std::array{index_t(own.size())}));
    const std::vector<index_t> lengths = download(s, gathered_lengths);
    const index_t longest = *std::max_element(lengths.begin(), lengths.end());

    // The bytes travel in slabs of limited size, as the device may have little memory to spare.
    const index_t slab = std::min(longest, index_t{256} << 10);
    std::vector<std::string> all(ranks.size());
    tensor<char, 2, Backend> slabs(s, {ranks.size(), slab});
    for (index_t first = 0; first < longest; first += slab) {
        std::string padded(own.substr(std::min<std::size_t>(first, own.size()), slab));
        padded.resize(slab);
        copy(s, at(slabs, 0, ranks.rank()), host_view(padded));
        all_gather(ranks, slabs, at(slabs, 0, ranks.rank()));
        const std::vector<char> arrived = download(s, slabs);
        for (int rank = 0; rank < ranks.size(); ++rank) {
            all[rank].append(&arrived[rank * slab],
                             std::clamp<index_t>(lengths[rank] - first, 0, slab));
        }
    }
    return all;
}

/// Returns once every rank has called it, and its stream's work is done.
template <class Backend>
void barrier(const basic_communicator<Backend>& ranks) {
    gather_bytes(ranks, "");
}

/// Throws `invalid_argument` on all ranks, with the first line that differs, unless they all give
/// the same `description` of `what`.
template <class Backend>
void check_same(const basic_communicator<Backend>& ranks, const char* what,
                const std::string& description) {
    const std::vector<std::string> all = gather_bytes(ranks, description + '\n');
    for (int rank = 1; rank < ranks.size(); ++rank) {
        const std::string& first = all[0];
        const std::string& other = all[rank];
        if (other == first) continue;
        std::size_t start =
            std::mismatch(first.begin(), first.end(), other.begin(), other.end()).first -
            first.begin();
        while (start > 0 && first[start - 1] != '\n') --start;
        const auto line = [start](const std::string& text) {
            const std::string found = text.substr(start, text.find('\n', start) - start);
            return found.empty() ? "nothing" : found;
        };
        detail::fail(detail::concat("the ranks disagree on ", what), "rank 0 has ", line(first),
                     " where rank ", rank, " has ", line(other));
    }
}

/// Calls `work()`, which must not communicate. If it throws on any rank, all ranks throw: that rank
/// its own exception, and the others an `Error` with its message.
template <class Error = error, class Backend, class Work>
void fail_together(const basic_communicator<Backend>& ranks, const Work& work) {
    std::exception_ptr own;
    std::string reason;
    try {
        work();
    } catch (const std::exception& e) {
        own = std::current_exception();
        reason = detail::concat("rank ", ranks.rank(), " failed: ", e.what());
    }
    const std::vector<std::string> reasons = gather_bytes(ranks, reason);
    if (own) std::rethrow_exception(own);
    for (const std::string& other : reasons) {
        if (!other.empty()) throw Error(other);
    }
}

} // namespace tessel::dist::inline TESSEL_BUILD
