// The settings of LoRA adapters, and PEFT's adapter_config.json, which holds them.
#pragma once

#include <tessel/io/array_file.hpp>
#include <tessel/io/json.hpp>
#include <tessel/nn/name_pattern.hpp>

#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

namespace tessel::nn {

/// The defaults are PEFT's.
struct lora_options {
    index_t rank = 8;
    double alpha = 8; ///< an adapter's output is scaled by alpha / rank
    /// Names such as "0" or "2.1", or ends of names such as "q_proj". By default, every linear
    /// layer.
    std::vector<std::string> layers = {};
};

} // namespace tessel::nn

namespace tessel::detail {

/// Products are scaled in float.
inline bool is_valid_alpha(double alpha) {
    return is_finite(static_cast<float>(alpha)) && alpha > 0;
}

/// Whether `end` is the whole name, or its last parts.
inline bool name_ends_with(const std::string& name, const std::string& end) {
    return name == end || name.ends_with("." + end);
}

/// The adapter of one layer.
struct adapter_plan {
    std::string layer;
    index_t rank;
    double alpha;
};

/// An adapter_config.json. A setting that is in use and that is not followed is refused.
class peft_settings {
public:
    TESSEL_OUTLINE explicit peft_settings(const std::filesystem::path& path)
        : config_(json::read(path)) {
        for (const json& setting : config_.members()) check_setting(setting);
    }

    const std::string& source() const { return config_.source(); }

    /// Without a list of targets, PEFT has defaults for each model, and the weights must tell.
    bool names_its_targets() const {
        const json targets = config_["target_modules"];
        return !targets.is_null() && targets.text() != "all-linear";
    }

    TESSEL_OUTLINE bool is_target(const std::string& layer) const {
        if (is_saved_whole(layer) || selects(config_["exclude_modules"], layer)) return false;
        const json targets = config_["target_modules"];
        if (!selects(targets, layer)) return false;
        if (targets.is_string()) return true;
        for (const json& target : targets.list()) {
            if (target.text() == layer) return true;
        }
        return is_in_chosen_block(layer);
    }

    /// Whether the layer or the tensor lies within one of the `modules_to_save`.
    TESSEL_OUTLINE bool is_saved_whole(const std::string& name) const {
        for (const json& part : config_["modules_to_save"].list_or_empty()) {
            if (lies_within(name, part.string())) return true;
        }
        return false;
    }

    static bool lies_within(const std::string& name, const std::string& end_of_module) {
        return concat(".", name, ".").find(concat(".", end_of_module, ".")) != std::string::npos;
    }

    /// The alpha of a rank-stabilised adapter is converted to a plain one's.
    TESSEL_OUTLINE adapter_plan plan_for(const std::string& layer) const {
        const double rank = setting_for(layer, "r", "rank_pattern");
        const double alpha = setting_for(layer, "lora_alpha", "alpha_pattern") *
                             (config_["use_rslora"].boolean_or(false) ? std::sqrt(rank) : 1);
        if (!is_valid_alpha(alpha)) fail<io_error>(source(), "\"lora_alpha\" is too large");
        return {layer, static_cast<index_t>(rank), alpha};
    }

private:
    static bool is_rank(const json& x) {
        return x.is_number() && is_finite(x.number()) && x.number() >= 1 &&
               x.number() <= highest<int> && x.number() == std::floor(x.number());
    }

    static bool is_alpha(const json& x) { return x.is_number() && is_valid_alpha(x.number()); }

    static bool is_unused(const json& x) {
        return x.is_null() || (x.is_boolean() && !x.boolean()) ||
               (x.is_list() && x.list().empty()) || (x.is_object() && x.members().empty());
    }

    static std::vector<json> one_or_more(const json& x) {
        return x.is_list() || x.is_null() ? x.list_or_empty() : std::vector<json>{x};
    }

    void check_setting(const json& x) const {
        // These are followed elsewhere, or say where the adapter came from or how it was trained.
        // With "bias", the biases are among the weights.
        constexpr std::string_view accepted =
            " target_modules exclude_modules layers_to_transform layers_pattern modules_to_save"
            " bias fan_in_fan_out lora_dropout inference_mode task_type auto_mapping revision"
            " base_model_name_or_path peft_version megatron_core qalora_group_size runtime_config ";
        const std::string key(x.key());
        const auto must_be = [&](bool is_so, const char* rule) {
            if (!is_so) fail<io_error>(source(), excerpt(key), " must be ", rule);
        };
        if (key == "r" || key == "rank_pattern") {
            for (const json& rank : key == "r" ? std::vector<json>{x} : members_of(x))
                must_be(is_rank(rank), "a positive whole number");
        } else if (key == "lora_alpha" || key == "alpha_pattern") {
            for (const json& alpha : key == "lora_alpha" ? std::vector<json>{x} : members_of(x))
                must_be(is_alpha(alpha), "a positive, finite number");
        } else if (key == "use_rslora") {
            must_be(x.is_boolean(), "true or false");
        } else if (key == "peft_type" || key == "init_lora_weights") {
            must_be(x.is_string() || key != "peft_type", "a string");
            // Other initialisations, such as PiSSA, make PEFT change the base weights on loading.
            if (x.is_string() && x.text() != "LORA" && x.text() != "gaussian")
                x.refuse(x.shown(), " is not supported");
        } else if (!is_unused(x) && accepted.find(" " + key + " ") == std::string_view::npos) {
            x.refuse("is not supported");
        }
    }

    static std::vector<json> members_of(const json& x) {
        return x.is_null() ? std::vector<json>() : x.members();
    }

    /// A string is a regular expression for whole names, and a list holds ends of names.
    bool selects(const json& choice, const std::string& layer) const {
        if (choice.is_string()) return name_pattern::matches(choice.text(), layer, source());
        for (const json& end : choice.list_or_empty()) {
            if (name_ends_with(layer, end.string())) return true;
        }
        return false;
    }

    bool is_in_chosen_block(const std::string& layer) const {
        const std::vector<json> numbers = one_or_more(config_["layers_to_transform"]);
        std::string lists;
        for (const json& list : one_or_more(config_["layers_pattern"]))
            lists += (lists.empty() ? "" : "|") + list.string();
        // With no pattern, a block's number is the first one in the name.
        const std::string before =
            lists.empty() ? R"(((?!\.\d+\.).)*)" : concat(R"((.*\.)?()", lists, ")");
        for (const json& number : numbers) {
            if (name_pattern::matches(concat(before, R"(\.)", number.integer(), R"(\..*)"), layer,
                                      source()))
                return true;
        }
        return numbers.empty();
    }

    double setting_for(const std::string& layer, const char* usual, const char* exceptions) const {
        for (const json& entry : members_of(config_[exceptions])) {
            if (name_pattern::matches(concat(R"((.*\.)?()", entry.key(), ")"), layer, source()))
                return entry.number();
        }
        return config_[usual].number_or(8);
    }

    json config_;
};

/// There must be some adapters.
TESSEL_OUTLINE inline std::string
peft_config_text(const std::vector<adapter_plan>& adapters,
                 const std::vector<std::string>& modules_to_save) {
    const auto append = [](std::string& list, const char* separator, const std::string& item) {
        list += (list.empty() ? "" : separator) + item;
    };
    std::string targets;
    std::string ranks;
    std::string alphas;
    for (const auto& [layer, rank, alpha] : adapters) {
        // The targets are one regular expression, which PEFT matches against whole names. It
        // matches a list by suffix, so there "0" would also select "2.0".
        std::string name;
        for (const char c : layer) name += c == '.' ? "\\." : std::string{c};
        append(targets, "|", name);
        const std::string key = json_quoted("^" + name) + ": ";
        if (rank != adapters[0].rank) append(ranks, ", ", concat(key, rank));
        if (alpha != adapters[0].alpha) append(alphas, ", ", key + formatted("%.17g", alpha));
    }
    std::string saved;
    for (const std::string& part : modules_to_save) append(saved, ", ", json_quoted(part));
    return concat(R"({"peft_type": "LORA", "r": )", adapters[0].rank, R"(, "lora_alpha": )",
                  formatted("%.17g", adapters[0].alpha), R"(, "target_modules": )",
                  json_quoted(targets), ranks.empty() ? "" : R"(, "rank_pattern": {)" + ranks + "}",
                  alphas.empty() ? "" : R"(, "alpha_pattern": {)" + alphas + "}",
                  saved.empty() ? "" : R"(, "modules_to_save": [)" + saved + "]", "}\n");
}

} // namespace tessel::detail
