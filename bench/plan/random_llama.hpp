// The weight file of a decoder of any shape, for the model class of the example generate.
#pragma once

#include "../../examples/generate/llama.hpp"

#include <tessel/io/state.hpp>
#include <tessel/plan/model.hpp>

#include <random>

namespace bench {

namespace ts = tessel;
using ts::index_t;

class random_llama {
public:
    random_llama(const ts::stream& s, const ts::plan::decoder_shape& shape)
        : stream_(s), config_{.vocabulary = shape.vocabulary,
                              .width = shape.width,
                              .hidden_width = shape.hidden_width,
                              .layers = shape.layers,
                              .heads = shape.heads,
                              .key_heads = shape.key_heads,
                              .head_size = shape.head_size,
                              .norm_epsilon = 1e-5,
                              .rope_theta = 1e4,
                              .scaling = {},
                              .tied_embedding = shape.tied_embedding,
                              .end_tokens = {}} {
        std::filesystem::create_directories(folder_);
        write(shape);
    }

    random_llama(const random_llama&) = delete;
    random_llama& operator=(const random_llama&) = delete;

    ~random_llama() {
        std::error_code ignored;
        std::filesystem::remove_all(folder_, ignored);
    }

    example::llama load(example::weight_format format) const {
        return {stream_, config_, example::weight_files(folder_), format};
    }

private:
    void write(const ts::plan::decoder_shape& c) const {
        const index_t queries = c.heads * c.head_size;
        const index_t keys = c.key_heads * c.head_size;
        ts::buffer<ts::bfloat16> values(
            stream_, c.width * std::max({c.vocabulary, c.hidden_width, queries}));
        ts::random_uniform(stream_, values, {1}, -0.05, 0.05);
        ts::state_list all;
        const auto add = [&](const std::string& name, const std::vector<index_t>& shape) {
            const index_t count = shape.front() * (shape.size() > 1 ? shape.back() : 1);
            all.push_back(
                ts::state_of(stream_, name + ".weight", ts::slice(values, 0, 0, count), shape));
        };
        add("model.embed_tokens", {c.vocabulary, c.width});
        add("model.norm", {c.width});
        if (!c.tied_embedding) add("lm_head", {c.vocabulary, c.width});
        for (index_t i = 0; i < c.layers; ++i) {
            const std::string layer = "model.layers." + std::to_string(i) + '.';
            add(layer + "input_layernorm", {c.width});
            add(layer + "post_attention_layernorm", {c.width});
            add(layer + "self_attn.q_proj", {queries, c.width});
            add(layer + "self_attn.k_proj", {keys, c.width});
            add(layer + "self_attn.v_proj", {keys, c.width});
            add(layer + "self_attn.o_proj", {c.width, queries});
            add(layer + "mlp.gate_proj", {c.hidden_width, c.width});
            add(layer + "mlp.up_proj", {c.hidden_width, c.width});
            add(layer + "mlp.down_proj", {c.width, c.hidden_width});
        }
        ts::save_state(folder_ / "model.safetensors", all);
    }

    ts::stream stream_;
    example::model_config config_;
    std::filesystem::path folder_ = std::filesystem::temp_directory_path() /
                                    ("tessel-llama-" + std::to_string(std::random_device{}()));
};

} // namespace bench
