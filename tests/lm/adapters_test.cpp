// LoRA on language models. tests/programs/compare_peft.py compares with PEFT itself.
#include "lm/tiny_model.hpp"

#include <tessel/lm/adapters.hpp>

namespace adapter_tests {
namespace {

const std::vector<int> tokens{3, 1, 4, 1, 5};

std::vector<double> logits_of(const lm::decoder& model) {
    return model(ts::reshape(ts::asarray(model.stream(), tokens), {1, -1})).values<double>();
}

/// A PEFT folder with these tensors, whose keys still lack their common start.
void write_adapter(const scratch_folder& folder, const char* config, tiny_model holder,
                   const std::map<std::string, tiny_model::stored>& tensors) {
    holder.tensors.clear();
    for (const auto& [name, tensor] : tensors) holder.tensors["base_model.model." + name] = tensor;
    holder.write(folder, "adapter_model.safetensors");
    folder.write("adapter_config.json", config);
}

} // namespace

TEST_CASE("an adapter with modules_to_save acts as the merged model does, and is saved whole") {
    const ts::stream s;
    const scratch_folder folder;
    tiny_model merged("qwen2");
    lm::decoder model = merged.load(s);
    lm::decoder again = merged.load(s);

    const std::string layer = "model.layers.1.self_attn.v_proj";
    tiny_model parts = merged;
    parts.tensors.clear();
    parts.add(layer + ".lora_A.weight", {1, 16});
    parts.add(layer + ".lora_B.weight", {16, 1});
    for (const char* name :
         {"model.embed_tokens.weight", "lm_head.weight", "model.norm.weight",
          "model.layers.0.self_attn.k_proj.weight", "model.layers.0.self_attn.k_proj.bias"}) {
        parts.add(name, merged.tensors.at(name).shape);
        merged.tensors[name] = parts.tensors[name];
    }
    for (int i = 0; i < 16 * 16; ++i) {
        merged.tensors[layer + ".weight"].values[i] +=
            3 * parts.tensors[layer + ".lora_B.weight"].values[i / 16] *
            parts.tensors[layer + ".lora_A.weight"].values[i % 16];
    }
    write_adapter(
        folder, R"({"r": 1, "lora_alpha": 3, "target_modules": ["v_proj"], "layers_to_transform": 1,
        "modules_to_save": ["embed_tokens", "lm_head", "norm", "0.self_attn.k_proj"]})",
        parts, parts.tensors);
    ts::nn::load_lora(folder.path(), model);
    check_close(logits_of(model), merged.logits(tokens), {1e-4});

    ts::nn::save_lora(folder / "ours", model);
    ts::nn::load_lora(folder / "ours", again);
    check_close(logits_of(again), logits_of(model));

    ts::nn::unload_lora(model);
    check_close(logits_of(model), tiny_model("qwen2").logits(tokens), {1e-4});
}

TEST_CASE("a refused adapter leaves a language model frozen as it was") {
    const ts::stream s;
    const scratch_folder folder;
    const tiny_model gpt2("gpt2");
    lm::decoder model = gpt2.load(s);
    const auto refused = [&](const std::string& name, const char* cause) {
        write_adapter(folder, R"({"modules_to_save": ["wte", "lm_head"]})", gpt2,
                      {{name, gpt2.tensors.at(name)}});
        check_refused<ts::io_error>([&] { ts::nn::load_lora(folder.path(), model); }, {cause});
    };
    refused("transformer.wte.weight", "missing: base_model.model.lm_head.weight");
    refused("transformer.h.0.attn.c_proj.weight", "whole matrix of a GPT-2 block");
    CHECK_NOTHROW(model.matrices());
}

TEST_CASE("the end of a name chooses that layer in every block") {
    lm::decoder model = tiny_model("llama").load(ts::stream());
    check_refused([&] { ts::nn::add_lora(model, {.layers = {"proj"}}); },
                  {"no linear layer \"proj\""});
    ts::nn::add_lora(model, {.rank = 2, .layers = {"q_proj", "1.mlp.up_proj"}});
    index_t trained = 0;
    for (const auto& p : model.parameters()) trained += p.trainable() ? p.size() : 0;
    CHECK(trained == 2 * (2 * (16 + 32) + (16 + 24)));
}

} // namespace adapter_tests
