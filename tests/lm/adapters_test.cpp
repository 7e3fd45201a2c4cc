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

/// Gives `merged` the effect of an adapter of rank 1 on a [16, 16] matrix, and gives the adapter.
tiny_model merge_adapter(tiny_model& merged, const std::string& layer, float scale) {
    tiny_model parts = merged;
    parts.tensors.clear();
    parts.add(layer + ".lora_A.weight", {1, 16});
    parts.add(layer + ".lora_B.weight", {16, 1});
    for (int i = 0; i < 16 * 16; ++i) {
        merged.tensors[layer + ".weight"].values[i] +=
            scale * parts.tensors[layer + ".lora_B.weight"].values[i / 16] *
            parts.tensors[layer + ".lora_A.weight"].values[i % 16];
    }
    return parts;
}

const std::string first_values = "model.layers.0.self_attn.v_proj";

void write_first_values(const scratch_folder& folder, const tiny_model& parts,
                        const std::string& more = "") {
    const std::string config =
        R"({"r": 1, "lora_alpha": 1, "target_modules": ["0.self_attn.v_proj"])" + more + "}";
    write_adapter(folder, config.c_str(), parts, parts.tensors);
}

/// Reads `tokens` as a prompt, and checks the logits that follow them.
void check_prompt(lm::generator& generator, const std::vector<double>& logits, index_t reused) {
    generator.add(tokens, {.max_tokens = 1});
    const lm::generated_token one = generator.step().at(0);
    CHECK(one.reused == reused);
    check_close(one.logits.values<double>(), logit_rows(logits, 4, 5), logit_rounding);
}

} // namespace

TEST_CASE("an adapter with modules_to_save acts as the merged model does, and is saved whole") {
    const ts::stream s;
    const scratch_folder folder;
    tiny_model merged("qwen2");
    lm::decoder model = merged.load(s);
    lm::decoder again = merged.load(s);

    tiny_model parts = merge_adapter(merged, "model.layers.1.self_attn.v_proj", 3);
    for (const char* name :
         {"model.embed_tokens.weight", "lm_head.weight", "model.norm.weight",
          "model.layers.0.self_attn.k_proj.weight", "model.layers.0.self_attn.k_proj.bias"}) {
        parts.add(name, merged.tensors.at(name).shape);
        merged.tensors[name] = parts.tensors[name];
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

TEST_CASE("no keys are reused from before an adapter or a weight changed") {
    const ts::stream s;
    const scratch_folder folder;
    const tiny_model base("qwen2");
    tiny_model changed = base;
    write_first_values(folder, merge_adapter(changed, first_values, 1));
    lm::decoder model = base.load(s);
    lm::generator generator(model, {.batch = 1});
    lm::cache cache(model);
    check_prompt(generator, base.logits(tokens), 0);
    cache.append(0, tokens);

    ts::nn::load_lora(folder.path(), model);
    check_prompt(generator, changed.logits(tokens), 0);
    check_prompt(generator, changed.logits(tokens), 4);
    check_refused([&] { cache.append(0, tokens); }, {"have changed", "rewind it to 0"});
    CHECK(cache.rewind(0, 3) == 0);
    check_close(cache.append(0, tokens, 5).values<double>(), changed.logits(tokens),
                logit_rounding);

    ts::nn::unload_lora(model);
    check_prompt(generator, base.logits(tokens), 0);

    changed = base;
    for (const std::string& name :
         {first_values + ".bias", std::string("model.layers.0.input_layernorm.weight")}) {
        tiny_model alone = changed;
        alone.tensors.clear();
        alone.add(name, {16});
        alone.write(folder, "part.safetensors");
        changed.tensors[name] = alone.tensors[name];
        model.load_partial(folder / "part.safetensors");
        check_prompt(generator, changed.logits(tokens), 0);
    }
}

TEST_CASE("a running sequence goes on as if the model had always had its new adapter") {
    const ts::stream s;
    const scratch_folder folder;
    tiny_model tiny("mistral", 4);
    lm::decoder model = tiny.load(s);
    lm::generator generator(model, {.batch = 1});
    std::vector<int> text = tokens;
    generator.add(text);
    const auto check_step = [&] {
        const lm::generated_token one = generator.step().at(0);
        const index_t size = std::ssize(text);
        check_close(one.logits.values<double>(), logit_rows(tiny.logits(text), size - 1, size),
                    logit_rounding);
        text.push_back(one.token);
    };
    check_step();
    check_step();
    write_first_values(folder, merge_adapter(tiny, first_values, 1));
    ts::nn::load_lora(folder.path(), model);
    check_step();
    model.set_trainable(false); // which outdates the graph, and not the keys
    check_step();
}

TEST_CASE("no keys are reused from before a step of training, even a replayed one") {
    const ts::stream s;
    lm::decoder model = tiny_model("llama").load(s);
    ts::nn::add_lora(model, {.rank = 1, .layers = {first_values}});
    ts::nn::optimizer<float, ts::nn::sgd> optimizer(model, {.learning_rate = 0.5});
    lm::generator generator(model, {.batch = 1});
    check_prompt(generator, logits_of(model), 0);

    const ts::ndarray ids = as_batch(s, tokens);
    const auto train = [&] {
        ts::nn::backward(optimizer, [&] { return ts::cross_entropy(model(ids), ids + 1); });
        optimizer.step();
    };
    train();
    const ts::graph step = ts::capture(s, train);
    check_prompt(generator, logits_of(model), 0);
    step.replay();
    const std::vector<double> trained = logits_of(model);
    check_prompt(generator, trained, 0);
    check_prompt(generator, trained, 4);
}

TEST_CASE("lora_dropout drops an adapter's inputs in a training pass, and is saved") {
    const ts::stream s;
    const scratch_folder folder;
    tiny_model merged("llama");
    lm::decoder model = merged.load(s);
    if (GENERATE(false, true)) model.unfreeze("model.layers.0.self_attn.k_proj");

    // This adapter reads one input of one token, which is either dropped or scaled by 1 / (1 - p).
    const std::vector<int> token{3};
    const std::vector<double> dropped = merged.logits(token);
    tiny_model parts = merged;
    parts.tensors = {{first_values + ".lora_A.weight", {{1, 16}, std::vector<float>(16)}},
                     {first_values + ".lora_B.weight", {{16, 1}, std::vector<float>(16, 1)}}};
    parts.tensors[first_values + ".lora_A.weight"].values[0] = 1;
    const auto logits_after_adding = [&](float amount) {
        for (std::size_t i = 0; i < 16; ++i)
            merged.tensors[first_values + ".weight"].values[16 * i] += amount;
        return merged.logits(token);
    };
    const std::vector<double> plain = logits_after_adding(1);
    const std::vector<double> kept = logits_after_adding(1);

    const ts::ndarray ids = as_batch(s, token);
    const auto logits_in_training = [&] {
        ts::ndarray logits;
        ts::nn::backward(model, [&] {
            const ts::ndarray all = model(ids);
            logits = ts::stop_gradient(all);
            return ts::sum(all);
        });
        return logits.values<double>();
    };
    write_first_values(folder, parts, R"(, "lora_dropout": 0.5)");
    ts::nn::load_lora(folder.path(), model);
    ts::nn::save_lora(folder / "ours", model);
    ts::nn::load_lora(folder / "ours", model);
    std::set<bool> outcomes;
    for (int round = 0; round < 40 && outcomes.size() < 2; ++round) {
        const std::vector<double> got = logits_in_training();
        const bool was_kept = std::abs(got[0] - kept[0]) < std::abs(got[0] - dropped[0]);
        check_close(got, was_kept ? kept : dropped, logit_rounding);
        outcomes.insert(was_kept);
    }
    CHECK(outcomes.size() == 2);
    check_close(model(ids).values<double>(), plain, logit_rounding);
    model.eval();
    check_close(logits_in_training(), plain, logit_rounding);

    const auto draws = [&] { return !model.contents().counters.empty(); };
    CHECK(draws());
    ts::nn::unload_lora(model);
    ts::nn::add_lora(model, {.layers = {first_values}});
    CHECK(!draws());
    write_first_values(folder, parts, R"(, "lora_dropout": 1.5)");
    check_refused<ts::io_error>([&] { ts::nn::load_lora(folder.path(), model); },
                                {"lora_dropout", "from 0 to 1"});
}

} // namespace adapter_tests
