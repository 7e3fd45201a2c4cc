// What generate writes beside the text: its speed and memory, and a record of the logits.
#pragma once

#include "resources.hpp"

#include <cstdio>
#include <optional>
#include <stdexcept>
#include <vector>

namespace example {

namespace ts = tessel;
using ts::index_t;

struct generation_report {
    index_t prompt_tokens = 0, steps = 0;
    double prompt_seconds = 0, step_seconds = 0;
    std::size_t weight_bytes = 0, cache_bytes = 0;
    std::size_t step_bytes = 0; // what the average step reads
    memory_use memory;

    void print(const ts::stream& s) const {
        const auto rate = [](index_t count, double seconds) {
            return static_cast<double>(count) / seconds;
        };
        std::fprintf(stderr, "backend %s (%s)\n", ts::default_backend::name,
                     ts::devices()[s.device()].name.c_str());
        std::fprintf(stderr, "prompt: %lld tokens, %.1f tokens a second\n",
                     static_cast<long long>(prompt_tokens), rate(prompt_tokens, prompt_seconds));
        if (steps > 0) {
            const double read = static_cast<double>(step_bytes) * rate(steps, step_seconds);
            const double bandwidth = memory_bandwidth(s, step_bytes);
            std::fprintf(stderr,
                         "decode: %lld tokens, %.1f tokens a second, %.0f%% of the memory "
                         "bandwidth of %.1f GB/s\n",
                         static_cast<long long>(steps), rate(steps, step_seconds),
                         100 * read / bandwidth, bandwidth / 1e9);
        }
        std::fprintf(stderr,
                     "peak memory: %.1f MB; %.1f MB while decoding, for %.1f MB of weights and "
                     "%.1f MB of cache\n",
                     memory.peak / 1e6, memory.now / 1e6, static_cast<double>(weight_bytes) / 1e6,
                     static_cast<double>(cache_bytes) / 1e6);
    }
};

/// For comparisons with other programs: the prompt's tokens on one line, and then a line for each
/// new token, with the logits that it was chosen from.
class recorder {
public:
    explicit recorder(const std::optional<std::string>& path) {
        if (!path) return;
        file_.open(*path);
        if (!file_) throw std::runtime_error(*path + " cannot be written");
        file_.precision(9);
    }

    bool is_on() const { return file_.is_open(); }

    void write(const std::vector<int>& tokens, const std::vector<float>& logits = {}) {
        if (!is_on()) return;
        for (const int token : tokens) file_ << token << ' ';
        for (const float logit : logits) file_ << logit << ' ';
        if (!(file_ << '\n' << std::flush))
            throw std::runtime_error("the record cannot be written");
    }

private:
    std::ofstream file_;
};

} // namespace example
