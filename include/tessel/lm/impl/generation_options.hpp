// The definitions of lm/generation_options.hpp.
#pragma once

#include <tessel/core/math.hpp>
#include <tessel/io/json.hpp>
#include <tessel/lm/generation_options.hpp>

namespace tessel::detail {

TESSEL_LM_ONCE lm::generation_options with_defaults(lm::generation_options given,
                                                    const lm::generation_options& defaults) {
    if (!given.max_tokens) given.max_tokens = defaults.max_tokens;
    if (!given.temperature) given.temperature = defaults.temperature;
    if (!given.top_k) given.top_k = defaults.top_k;
    if (!given.top_p) given.top_p = defaults.top_p;
    if (!given.min_p) given.min_p = defaults.min_p;
    if (!given.repetition_penalty) given.repetition_penalty = defaults.repetition_penalty;
    if (!given.end_tokens) given.end_tokens = defaults.end_tokens;
    given.stop.insert(given.stop.end(), defaults.stop.begin(), defaults.stop.end());
    return given;
}

/// What is wrong with the options, or nothing.
inline std::string fault_in(const lm::generation_options& options) {
    const index_t max_tokens = options.max_tokens.value_or(1);
    const index_t top_k = options.top_k.value_or(0);
    const float temperature = options.temperature.value_or(0);
    const float top_p = options.top_p.value_or(1);
    const float min_p = options.min_p.value_or(0);
    const float penalty = options.repetition_penalty.value_or(1);
    if (max_tokens < 1) return concat("max_tokens must be 1 or more, not ", max_tokens);
    if (top_k < 0) return concat("top_k must be 0 or more, not ", top_k);
    if (!is_finite(temperature) || temperature < 0)
        return concat("temperature must be finite and 0 or more, not ", temperature);
    if (!is_finite(top_p) || top_p <= 0 || top_p > 1)
        return concat("top_p must be above 0 and at most 1, not ", top_p);
    if (!is_finite(min_p) || min_p < 0 || min_p > 1)
        return concat("min_p must be from 0 to 1, not ", min_p);
    if (!is_finite(penalty) || penalty <= 0)
        return concat("repetition_penalty must be finite and above 0, not ", penalty);
    for (const std::string& text : options.stop) {
        if (text.empty() || !is_utf8(text))
            return concat("a stop string must be UTF-8 and not empty, but one is ", excerpt(text));
    }
    return {};
}

TESSEL_LM_ONCE void check_generation_options(const lm::generation_options& options) {
    if (const std::string fault = fault_in(options); !fault.empty()) fail("generate", fault);
}

/// Refuses the settings of transformers that change the text, unless they are switched off.
inline void refuse_other_decoding(const json& file) {
    const auto refuse = [](const json& setting) {
        setting.refuse("is ", setting.shown(), ", which is not supported");
    };
    for (const char* name : {"num_beams", "num_beam_groups", "num_return_sequences", "typical_p",
                             "encoder_repetition_penalty", "guidance_scale"}) {
        if (file[name].number_or(1) != 1) refuse(file[name]);
    }
    for (const char* name : {"min_length", "min_new_tokens", "no_repeat_ngram_size", "top_h",
                             "encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff",
                             "penalty_alpha", "max_time"}) {
        if (file[name].number_or(0) != 0) refuse(file[name]);
    }
    for (const char* name :
         {"bad_words_ids", "force_words_ids", "suppress_tokens", "begin_suppress_tokens",
          "sequence_bias", "forced_bos_token_id", "forced_eos_token_id", "forced_decoder_ids",
          "constraints", "exponential_decay_length_penalty", "dola_layers",
          "watermarking_config"}) {
        const json setting = file[name];
        if (!setting.is_null() && !(setting.is_list() && setting.list().empty())) refuse(setting);
    }
    if (file["token_healing"].boolean_or(false)) refuse(file["token_healing"]);
}

inline std::vector<json> one_or_list(const json& value) {
    return value.is_list() || value.is_null() ? value.list_or_empty() : std::vector<json>{value};
}

} // namespace tessel::detail

namespace tessel::lm {

TESSEL_LM_ONCE generation_options read_generation_config(const std::filesystem::path& file) {
    const detail::json config = detail::json::read(file);
    detail::refuse_other_decoding(config);
    generation_options options;
    const auto read = [&](std::optional<float>& option, const char* name) {
        if (!config[name].is_null()) option = static_cast<float>(config[name].number());
    };
    read(options.top_p, "top_p");
    read(options.min_p, "min_p");
    read(options.repetition_penalty, "repetition_penalty");
    if (!config["top_k"].is_null()) options.top_k = config["top_k"].integer();
    if (options.top_k == -1) options.top_k = 0; // how vLLM writes "no limit"
    if (config["do_sample"].boolean_or(false)) {
        // These are the values that transformers takes when the file has none.
        options.temperature = static_cast<float>(config["temperature"].number_or(1));
        options.top_k = options.top_k.value_or(50);
    }
    if (!config["max_new_tokens"].is_null())
        options.max_tokens = config["max_new_tokens"].integer(1);
    for (const detail::json& text : detail::one_or_list(config["stop_strings"]))
        options.stop.push_back(text.string());
    std::vector<int> ends;
    for (const detail::json& id : detail::one_or_list(config["eos_token_id"]))
        ends.push_back(static_cast<int>(id.integer(0, (std::numeric_limits<int>::max)())));
    if (!ends.empty()) options.end_tokens = ends;
    if (const std::string fault = detail::fault_in(options); !fault.empty())
        detail::fail<io_error>(config.source(), fault);
    return options;
}

} // namespace tessel::lm
