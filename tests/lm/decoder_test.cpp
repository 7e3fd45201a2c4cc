// The models as modules: their logits, their files and their gradients.
#include "lm/tiny_model.hpp"

TEST_CASE("each family's logits are those of plain loops") {
    const ts::stream s;
    for (const auto& [family, window] :
         {std::pair{"llama", 0}, {"mistral", 3}, {"qwen2", 4}, {"qwen3", 0}, {"gpt2", 0}}) {
        INFO(family);
        const tiny_model tiny(family, window);
        const lm::decoder model = tiny.load(s);
        const std::vector<int> tokens = random_tokens(14, 1);
        std::vector<double> want = tiny.logits({tokens.begin(), tokens.begin() + 7});
        for (const double logit : tiny.logits({tokens.begin() + 7, tokens.end()}))
            want.push_back(logit);
        const ts::ndarray logits = model(as_batch(s, tokens, 2));
        CHECK(logits.shape() == ts::any_dims{2, 7, 26});
        check_close(logits.values<double>(), want, logit_rounding);
    }
}

TEST_CASE("a decoder checks its ids, and can be captured and compiled") {
    const ts::stream s;
    const tiny_model tiny("gpt2");
    const lm::decoder model = tiny.load(s);
    check_refused([&] { model(as_batch(s, random_tokens(65, 1))); }, {"65 tokens", "64"});
    check_refused([&] { model(ts::zeros(s, {1, 2})); }, {"integers [batch, tokens]", "float64"});
    CHECK(model(ts::zeros(s, {0, 3}, ts::dtype::i32)).shape() == ts::any_dims{0, 3, 26});

    const std::vector<int> tokens = random_tokens(5, 2);
    const ts::ndarray ids = as_batch(s, tokens);
    ts::ndarray logits;
    run(s, mode::captured, [&] { logits = model(ids); });
    check_close(logits.values<double>(), tiny.logits(tokens), logit_rounding);
    const auto compiled = ts::compile([&](const ts::ndarray& x) { return model(x); });
    check_close(compiled(ids).values<double>(), tiny.logits(tokens), logit_rounding);
}

TEST_CASE("a missing, unused, misshapen or infinite tensor is an error that names it") {
    const ts::stream s;
    const auto check_load = [&](const tiny_model& tiny, std::initializer_list<const char*> words) {
        check_refused<ts::io_error>([&] { tiny.load(s); }, words);
    };
    tiny_model relabelled("qwen2");
    relabelled.config["model_type"] = R"("llama")";
    check_load(relabelled, {"does not use", "model.layers.0.self_attn.k_proj.bias"});

    tiny_model tiny("llama");
    tiny.config["num_hidden_layers"] = "1";
    check_load(tiny, {"does not use", "model.layers.1."});
    tiny.config["num_hidden_layers"] = "2";
    tiny.add("model.layers.0.self_attn.rotary_emb.inv_freq", {4});
    CHECK(tiny.load(s).config().layers == 2);

    const char* const name = "model.layers.0.mlp.up_proj.weight";
    tiny.tensors[name].values[7] = -inf;
    check_load(tiny, {name, "at 7 is infinite"});
    tiny.add(name, {16, 24});
    check_load(tiny, {name, "[16, 24]", "[24, 16]"});
    tiny.tensors.erase(name);
    check_load(tiny, {"there is no tensor", name});
}

TEST_CASE("a tied model uses a stored head that differs, and keeps an equal one once") {
    const ts::stream s;
    const std::vector<int> tokens = random_tokens(3, 3);
    tiny_model tiny("llama");
    tiny.config["tie_word_embeddings"] = "true";
    const auto check_model = [&](const tiny_model& written, std::size_t matrices) {
        const lm::decoder model = written.load(s);
        CHECK(model.matrices().size() == matrices);
        check_close(model(as_batch(s, tokens)).values<double>(), tiny.logits(tokens),
                    logit_rounding);
    };
    check_model(tiny, 10);
    tiny.tensors["lm_head.weight"] = tiny.tensors["model.embed_tokens.weight"];
    check_model(tiny, 9);
    tiny_model head_alone = tiny;
    head_alone.tensors.erase("model.embed_tokens.weight");
    check_model(head_alone, 9);
    tiny.tensors.erase("lm_head.weight");
    check_model(tiny, 9);
    tiny.config["tie_word_embeddings"] = "false";
    check_refused<ts::io_error>([&] { tiny.load(s); }, {"there is no tensor lm_head.weight"});
}

TEST_CASE("model.safetensors wins over other files, and GPT-2's names may lack their prefix") {
    const ts::stream s;
    const scratch_folder folder;
    const tiny_model tiny("gpt2");
    tiny_model("llama").write(folder, "consolidated.safetensors");
    folder.write("model.safetensors.index.json", R"({"weight_map": {"a": "gone.safetensors"}})");
    tiny_model bare = tiny;
    bare.tensors.clear();
    for (const auto& [name, one] : tiny.tensors)
        bare.tensors[name.substr(name.find('.') + 1)] = one;
    bare.add("h.0.attn.bias", {4, 4});
    bare.write(folder);
    const std::vector<int> tokens = random_tokens(3, 4);
    check_close(lm::decoder(s, folder.path())(as_batch(s, tokens)).values<double>(),
                tiny.logits(tokens), logit_rounding);
}

TEST_CASE("config.json has the defaults of transformers, and what is not supported is refused") {
    const scratch_folder folder;
    const auto read = [&](const std::string& family, const std::string& more) {
        return lm::read_config(
            folder.write("config.json", R"({"model_type": ")" + family +
                                            R"(", "vocab_size": 9, "hidden_size": 64,
            "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 8)" +
                                            more + "}"));
    };
    CHECK(read("llama", R"(, "sliding_window": 5)").windows.empty());
    CHECK(read("mistral", "").windows == std::vector<index_t>{4096, 4096});
    CHECK(read("qwen2", R"(, "num_key_value_heads": null, "sliding_window": 5)").windows.empty());
    const lm::config qwen = read("qwen3", R"(, "num_key_value_heads": 2, "use_sliding_window": true,
        "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"])");
    CHECK(qwen.windows == std::vector<index_t>{5, 0});
    CHECK(qwen.head_size == 128);

    // Of the four pairs, YaRN keeps the first, scales the last, and blends those between by thirds.
    const lm::config yarn = read("llama", R"(, "rope_parameters": {"rope_type": "yarn", "factor": 4,
        "rope_theta": 10000, "original_max_position_embeddings": 1024})");
    check_close(as_doubles(lm::rope_frequencies(yarn)), {1, 0.075, 0.005, 0.00025}, {0, 1e-6});
    check_close({yarn.rope.attention_factor}, {1 + 0.1 * std::log(4.0)}, {1e-12});
    CHECK(yarn.context == 4096);
    const lm::config linear = read("llama", R"(, "rope_scaling": {"type": "linear", "factor": 2})");
    check_close(as_doubles(lm::rope_frequencies(linear)), {0.5, 0.05, 0.005, 0.0005}, {0, 1e-6});

    for (const auto& [setting, word] :
         {std::pair{R"("rope_scaling": {"rope_type": "longrope"})", "longrope"},
          {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
          {R"("quantization_config": {})", "quantization_config"},
          {R"("hidden_act": "mish")", "hidden_act"},
          {R"("architectures": ["LlamaForSequenceClassification"])", "SequenceClassification"},
          {R"("num_key_value_heads": 3)", "3 key heads"},
          {R"("num_hidden_layers": 1000000)", "4096"}}) {
        const std::string more = std::string(", ") + setting;
        check_refused<ts::error>([&] { read("llama", more); }, {"config.json", word});
    }
}

TEST_CASE("the gradients of adapters and unfrozen layers agree with finite differences") {
    const ts::stream s;
    const std::string family = GENERATE("qwen3", "gpt2");
    const bool is_gpt2 = family == "gpt2";
    const tiny_model tiny(family, is_gpt2 ? 0 : 3);
    lm::decoder model = tiny.load(s);
    const std::vector<int> tokens = random_tokens(5, 5);
    const ts::ndarray ids = as_batch(s, tokens);
    const std::string adapted =
        is_gpt2 ? "transformer.h.0.mlp.c_fc" : "model.layers.0.self_attn.k_proj";
    ts::nn::add_lora(model, {.rank = 2, .layers = {adapted}});
    model.unfreeze(is_gpt2 ? "transformer.wte" : "model.embed_tokens");
    model.unfreeze(is_gpt2 ? "transformer.h.1.attn.c_proj" : "model.layers.1.mlp.up_proj");
    check_close(model(ids).values<double>(), tiny.logits(tokens), logit_rounding);
    check_refused([&] { model.unfreeze("lm_tail"); }, {"lm_tail"});
    check_refused([&] { model.matrices(); }, {"unfrozen"});

    std::vector<ts::nn::any_named_parameter> trained = model.parameters();
    std::erase_if(trained, [](const auto& p) { return !p.trainable(); });
    REQUIRE(trained.size() == 4);
    const auto noise = [&](const ts::nn::any_parameter& p, std::uint64_t seed) {
        return ts::uniform(s, p.shape(), {seed}, {-0.25, 0.25, ts::dtype::f32});
    };
    for (const auto& p : trained) p.assign(p.master() + noise(p, 1)); // B starts at zero
    const ts::ndarray labels = ts::asarray(s, random_tokens(5, 6));
    const auto loss = [&] { return ts::cross_entropy(model(ids)[0], labels); };
    ts::nn::backward(model, loss);
    for (const auto& p : trained) {
        INFO(p.name);
        constexpr double step = 0.01;
        const ts::ndarray start = ts::clone(p.master());
        const auto loss_at = [&](double distance) {
            p.assign(start + noise(p, 2) * distance);
            return loss().item<double>();
        };
        const double slope = (loss_at(step) - loss_at(-step)) / (2 * step);
        p.assign(start);
        check_close({ts::sum(p.gradient() * noise(p, 2)).item<double>()}, {slope}, {3e-4, 0.01});
    }

    const std::vector<double> tuned = model(ids).values<double>();
    check_close(lm::cache(model).append(0, tokens, 5).values<double>(), tuned, logit_rounding);
    ts::nn::merge_lora(model);
    check_close(model(ids).values<double>(), tuned, logit_rounding);
}
