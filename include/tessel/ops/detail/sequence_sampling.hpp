// What `sample_sequences` keeps on the device for each sequence.
#pragma once

#include <tessel/core/random.hpp>

namespace tessel::detail {

struct sequence_sampling {
    random_key key = {}; ///< each draw adds 1 to its sequence
    index_t top_k = 0;
    float temperature = 0;
    float top_p = 1;
    float log_min_p = -infinity<float>;
    float repetition_penalty = 1;
    bool gives_log_probability = false;
};

} // namespace tessel::detail
