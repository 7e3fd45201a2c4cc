// Fourier transforms, windows, mel filters, n-grams and random numbers.
#pragma once

#include <tessel/onnx/lowering/fourier.hpp>

#include <map>
#include <numbers>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// a - b cos(t) + c cos(2 t), over one period.
inline results cosine_window(const call& n, double a, double b, double c) {
    const auto size = n.item<index_t>(0);
    const double period = static_cast<double>(size) - !n.flag("periodic", true);
    const ndarray t = arange(n.queue(), size) * (2 * std::numbers::pi / period);
    return as_type(a - b * cos(t) + c * cos(2 * t), n.type("output_datatype"));
}

/// Triangles whose corners are whole bins, evenly spaced on the mel scale.
inline results lower_mel_weights(const call& n) {
    const auto filters = n.item<index_t>(0);
    n.expect(filters >= 0 && filters < 1 << 30, "there cannot be ", filters, " filters");
    const auto length = n.item<double>(1);
    const auto mel_in = [&](int i) { return 2595 * std::log10(1 + n.item<double>(i) / 700); };
    const ndarray mels =
        linspace(n.queue(), mel_in(3), mel_in(4), filters + 2, {.endpoint = false});
    const ndarray corners =
        floor((length + 1) * 700 * (pow(10, mels / 2595) - 1) / n.item<double>(2));
    const auto corner = [&](index_t k) { return part_along(corners, 0, k, filters); };
    const ndarray low = corner(0), centre = corner(1), high = corner(2);
    const ndarray bin = expand_dims(arange(n.queue(), std::floor(length / 2) + 1), 1);
    const ndarray slope =
        where(bin < centre, (bin - low) / (centre - low), (high - bin) / (high - centre));
    return as_type(where(bin == centre, 1, maximum(slope, 0)), n.type("output_datatype"));
}

/// The output column of each n-gram of the pool.
inline std::map<integers, index_t> ngram_columns(const call& n) {
    const integers pool = n.list("pool_int64s"), columns = n.list("ngram_indexes");
    integers starts = n.list("ngram_counts");
    starts.push_back(std::ssize(pool));
    n.expect(std::is_sorted(starts.begin(), starts.end()) && starts[0] >= 0,
             "ngram_counts does not fit the pool");
    std::map<integers, index_t> found;
    std::size_t next = 0;
    for (index_t length = 1; length < std::ssize(starts); ++length) {
        for (index_t i = starts[length - 1]; i + length <= starts[length]; i += length) {
            n.expect(next < columns.size() && columns[next] >= 0 && columns[next] < 1 << 28,
                     "ngram_indexes does not fit the pool");
            found[{pool.begin() + i, pool.begin() + i + length}] = columns[next++];
        }
    }
    return found;
}

inline results lower_tf_idf(const call& n) {
    n.leave_trace();
    const any_dims shape = n.of_rank(0, 1, 2).shape();
    const integers tokens = n.elements<index_t>(0);
    const std::map<integers, index_t> columns = ngram_columns(n);
    index_t width = 0;
    for (const auto& [ngram, column] : columns) width = (std::max)(width, column + 1);
    const index_t length = shape[-1], shortest = n.count("min_gram_length"),
                  longest = n.count("max_gram_length");
    const index_t widest_step = std::clamp<index_t>(n.integer("max_skip_count"), 0, length) + 1;
    integers hits;
    for (index_t first = 0; first < std::ssize(tokens); ++first) {
        const index_t row = first / length;
        for (index_t step = 1; step <= widest_step; ++step) {
            integers ngram;
            for (index_t i = first; i < (row + 1) * length && std::ssize(ngram) < longest;
                 i += step) {
                ngram.push_back(tokens[i]);
                const auto found = columns.find(ngram);
                if (found != columns.end() && std::ssize(ngram) >= shortest &&
                    (step == 1 || i > first))
                    hits.push_back(row * width + found->second);
            }
        }
    }
    const ndarray none = flattened(zeros(n.queue(), shape.with(-1, width), dtype::f32));
    ndarray y = reshape(scatter(none, asarray(n.queue(), hits), 1, 0, {scatter_mode::add}),
                        shape.with(-1, width));
    if (n.text("mode") == "IDF") y = minimum(y, 1);
    return n.text("mode") != "TF" && n.has("weights") ? y * asarray(n.queue(), n.numbers("weights"))
                                                      : y;
}

/// The type and shape of a random result, which the `Like` operators take from their input.
struct random_draw {
    const call& n;
    any_dims shape = n.has(0) ? n.shape(0) : any_dims(n.list("shape"));
    dtype type = n.type("dtype", n.has(0) ? n.type(0) : dtype::f32);
    random_key key = n.key(detail::to_bits(n.number("seed")));

    ndarray normal() const {
        return tessel::normal(n.queue(), shape, key,
                              {n.number("mean"), n.number("scale", 1), type});
    }

    ndarray uniform() const {
        return tessel::uniform(n.queue(), shape, key, {n.number("low"), n.number("high", 1), type});
    }

    ndarray bernoulli() const {
        return as_type(tessel::uniform(n.queue(), shape, key) < n[0], type);
    }
};

/// A sample is the number of running totals of the probabilities that a uniform number exceeds.
inline results lower_multinomial(const call& n) {
    const random_key key = random_draw{n}.key;
    const ndarray logits = as_type(n.of_rank(0, 2), dtype::f64);
    const ndarray totals =
        expand_dims(cumulative_sum(exp(logits - amax(logits, 1, {.keepdims = true})), 1), 1);
    const ndarray drawn = uniform(n.queue(), {logits.extent(0), n.count("sample_size"), 1}, key);
    return sum(totals <= drawn * amax(totals, 2, {.keepdims = true}), 2,
               {n.type("dtype", dtype::i32)});
}

inline definitions signal_definitions() {
    constexpr std::string_view of_windows = "output_datatype:type periodic:i";
    static constexpr definition rows[] = {
        {"BlackmanWindow", "size", of_windows, TESSEL_LOWERS_TO(cosine_window(n, 0.42, 0.5, 0.08))},
        {"HammingWindow", "size", of_windows,
         TESSEL_LOWERS_TO(cosine_window(n, 25.0 / 46, 21.0 / 46, 0))},
        {"HannWindow", "size", of_windows, TESSEL_LOWERS_TO(cosine_window(n, 0.5, 0.5, 0))},
        {"MelWeightMatrix", "num_mel_bins dft_length sample_rate lower_edge upper_edge",
         "output_datatype:type", lower_mel_weights},
        {"DFT", "input dft_length? axis?", "axis:i inverse:i onesided:i", lower_dft},
        {"STFT", "signal frame_step window? frame_length?", "onesided:i", lower_stft},
        {"TfIdfVectorizer", "x",
         "max_gram_length:i! max_skip_count:i! min_gram_length:i! mode:TF|IDF|TFIDF! "
         "ngram_counts:is! ngram_indexes:is! pool_int64s:is! weights:fs",
         lower_tf_idf},
        {"RandomNormal", "", "dtype:type mean:f scale:f seed:f shape:is!",
         TESSEL_LOWERS_TO(random_draw{n}.normal())},
        {"RandomNormalLike", "x", "dtype:type mean:f scale:f seed:f",
         TESSEL_LOWERS_TO(random_draw{n}.normal())},
        {"RandomUniform", "", "dtype:type high:f low:f seed:f shape:is!",
         TESSEL_LOWERS_TO(random_draw{n}.uniform())},
        {"RandomUniformLike", "x", "dtype:type high:f low:f seed:f",
         TESSEL_LOWERS_TO(random_draw{n}.uniform())},
        {"Bernoulli", "x", "dtype:type seed:f", TESSEL_LOWERS_TO(random_draw{n}.bernoulli())},
        {"Multinomial", "x", "dtype:type sample_size:i seed:f", lower_multinomial}};
    return rows;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family signal_operators() {
    static const impl::family all{.rows = impl::signal_definitions()};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
