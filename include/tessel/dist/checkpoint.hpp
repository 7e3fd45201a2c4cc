// Checkpoints for several ranks. However the model is sharded or split, the file is the one that a
// single process would write, so it loads on any number of ranks.
#pragma once

#include <tessel/dist/agreement.hpp>
#include <tessel/nn/checkpoint.hpp>

#include <exception>
#include <string>

namespace tessel::dist {

/// All ranks call it, and rank 0 writes the file, atomically. They return once it is there, or all
/// throw.
template <class Backend>
void save_state(const basic_communicator<Backend>& ranks, const std::filesystem::path& path,
                const state_list& entries, const metadata_map& metadata = {}) {
    // Reading a sharded entry is a collective, so all ranks must read the same entries in the same
    // order. Rank 0 announces each index as the writer asks for it, and an empty one at the end.
    const auto call_out = [&](const std::string& index) { return gather_bytes(ranks, index)[0]; };
    std::exception_ptr failure;
    if (ranks.rank() == 0) {
        state_list called = entries;
        for (std::size_t i = 0; i < called.size(); ++i) {
            called[i].get = [&, i] {
                call_out(std::to_string(i));
                return entries[i].get();
            };
        }
        try {
            tessel::save_state(path, called, metadata);
        } catch (const error&) {
            failure = std::current_exception();
        }
        call_out("");
    } else {
        for (std::string i = call_out(""); !i.empty(); i = call_out(""))
            entries.at(std::stoul(i)).get();
    }
    fail_together<io_error>(ranks, [&] {
        if (failure) std::rethrow_exception(failure);
    });
}

/// Like `nn::save_checkpoint`. Where state differs between ranks, the file holds that of rank 0.
template <class Backend, class... Parts>
void save_checkpoint(const basic_communicator<Backend>& ranks, const std::filesystem::path& path,
                     Parts&&... parts) {
    save_state(ranks, path, detail::joined_state(parts...),
               {{detail::checkpoint_key, detail::checkpoint_version}});
}

/// As `nn::load_checkpoint`. Every rank reads the file, and if one cannot, all throw.
template <class Backend, class... Parts>
void load_checkpoint(const basic_communicator<Backend>& ranks, const std::filesystem::path& path,
                     Parts&&... parts) {
    fail_together<io_error>(ranks, [&] { nn::load_checkpoint(path, parts...); });
    const auto reseed = [](auto& part) {
        if constexpr (requires { part.separate_seeds(); }) part.separate_seeds();
    };
    (reseed(parts), ...);
}

} // namespace tessel::dist
