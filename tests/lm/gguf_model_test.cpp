// Models from GGUF files.

#include "lm/tiny_model.hpp"
#include "support/gguf.hpp"

namespace {

/// The order of the rows of a Llama's queries or keys in a file: 0, 4, 1, 5, ... for heads of 8.
template <class T>
std::vector<T> interleaved_rows(const std::vector<T>& rows, index_t count, index_t head_size) {
    const index_t size = std::ssize(rows) / count;
    std::vector<T> result;
    for (index_t head = 0; head < count; head += head_size) {
        for (index_t i = 0; i < head_size / 2; ++i) {
            for (const index_t row : {head + i, head + i + head_size / 2})
                result.insert(result.end(), rows.begin() + row * size,
                              rows.begin() + (row + 1) * size);
        }
    }
    return result;
}

/// What llama.cpp's converter makes of the model, in F32.
gguf_draft as_gguf(const tiny_model& model, const std::string& architecture) {
    const std::map<std::string, std::string> names{{"embed_tokens", "token_embd"},
                                                   {"wte", "token_embd"},
                                                   {"wpe", "position_embd"},
                                                   {"norm", "output_norm"},
                                                   {"ln_f", "output_norm"},
                                                   {"lm_head", "output"},
                                                   {"input_layernorm", "attn_norm"},
                                                   {"ln_1", "attn_norm"},
                                                   {"post_attention_layernorm", "ffn_norm"},
                                                   {"ln_2", "ffn_norm"},
                                                   {"q_proj", "attn_q"},
                                                   {"k_proj", "attn_k"},
                                                   {"v_proj", "attn_v"},
                                                   {"o_proj", "attn_output"},
                                                   {"q_norm", "attn_q_norm"},
                                                   {"k_norm", "attn_k_norm"},
                                                   {"c_attn", "attn_qkv"},
                                                   {"c_proj", "attn_output"},
                                                   {"c_fc", "ffn_up"},
                                                   {"gate_proj", "ffn_gate"},
                                                   {"up_proj", "ffn_up"},
                                                   {"down_proj", "ffn_down"}};
    const bool is_gpt2 = architecture == "gpt2";
    gguf_draft file;
    for (const auto& [name, tensor] : model.tensors) {
        auto [shape, values] = tensor;
        const std::size_t end = name.rfind('.');
        const std::size_t start = name.rfind('.', end - 1) + 1;
        const std::size_t digit = name.find_first_of("01");
        const std::string block = digit < start ? "blk." + name.substr(digit, 2) : "";
        const std::string kind =
            name.find("mlp.c_proj") < end ? "ffn_down" : names.at(name.substr(start, end - start));
        if (architecture == "llama" && (kind == "attn_q" || kind == "attn_k"))
            values = interleaved_rows(values, shape[0], 8);
        if (is_gpt2 && !block.empty() && shape.size() == 2) {
            std::swap(shape[0], shape[1]);
            for (index_t i = 0; i < std::ssize(values); ++i)
                values[i] = tensor.values[i % shape[1] * shape[0] + i / shape[1]];
        }
        file.add(block + kind + name.substr(end), 0, shape, values);
    }
    file.set("general.architecture", architecture.c_str());
    file.set("tokenizer.ggml.eos_token_id", 2);
    const auto set = [&](const char* key, auto value) {
        file.set(architecture + "." + key, value);
    };
    set("embedding_length", 16);
    set("feed_forward_length", 24);
    set("block_count", 2);
    set("context_length", 64);
    set("attention.head_count", 4);
    set(is_gpt2 ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", 1e-5F);
    if (is_gpt2) return file;
    set("attention.head_count_kv", 2);
    set("attention.key_length", 8);
    set("rope.freq_base", 100.0F);
    return file;
}

lm::decoder load_draft(const ts::stream& s, const gguf_draft& file) {
    const scratch_folder folder;
    return {s, folder.write("model.gguf", file.bytes())};
}

} // namespace

TEST_CASE("each family gives its logits from a GGUF file") {
    const ts::stream s;
    const std::vector<int> tokens = random_tokens(6, 1920);
    for (const std::string family : {"llama", "mistral", "qwen2", "qwen3", "gpt2"}) {
        INFO(family);
        tiny_model model(family, family == "mistral" ? 3 : 0);
        if (family == "qwen3") model.tensors.erase("lm_head.weight");
        for (index_t i = 0; family == "llama" && i < tiny_model::layers; ++i) {
            const std::string attention = "model.layers." + std::to_string(i) + ".self_attn.";
            model.add(attention + "q_proj.bias", {32});
            for (const char* name : {"k_proj.bias", "v_proj.bias"})
                model.add(attention + name, {16});
        }
        gguf_draft file = as_gguf(model, family == "mistral" ? "llama" : family);
        if (family == "mistral") file.set("llama.attention.sliding_window", 3);
        const lm::decoder loaded = load_draft(s, file);
        check_close(loaded(as_batch(s, tokens)).values<double>(), model.logits(tokens),
                    logit_rounding);
        CHECK(loaded.config().end_tokens == std::vector{2});
    }
}

TEST_CASE("a GGUF model also ends at the tokens that llama.cpp knows by their spellings") {
    gguf_draft file = as_gguf(tiny_model("llama"), "llama");
    std::string& list = file.metadata["tokenizer.ggml.tokens"];
    list = gguf_draft::packed(9, 8, std::uint64_t{5});
    for (const char* token : {"a", "<|im_start|>", "<|endoftext|>", "b", "<|im_end|>"})
        list += gguf_draft::text(token);
    CHECK(load_draft(ts::stream(), file).config().end_tokens == std::vector{2, 4});
}

TEST_CASE("a GGUF file's blocks keep their values in a stack of several types") {
    const ts::stream s;
    const scratch_folder folder;
    dice d(1921);
    gguf_draft file = as_gguf(tiny_model("llama"), "llama");
    std::vector<double> values;
    const auto add = [&](const char* name, block_format format, index_t rows, bool interleaves) {
        const random_blocks w(d, format, rows * 256);
        file.add(name, static_cast<std::uint32_t>(format), {rows, 256},
                 interleaves ? interleaved_rows(w.bytes, rows, 8) : w.bytes);
        values.insert(values.end(), w.values.begin(), w.values.end());
    };
    add("blk.0.attn_q.weight", block_format::q4_k, 32, true);
    add("blk.0.attn_k.weight", block_format::q4_k, 16, true);
    add("blk.0.attn_v.weight", block_format::q6_k, 16, false);
    const lm::matrix_request wanted{{{"model.layers.0.self_attn.q_proj.weight", 32},
                                     {"model.layers.0.self_attn.k_proj.weight", 16},
                                     {"model.layers.0.self_attn.v_proj.weight", 16}},
                                    256};
    const auto load = [&] {
        return lm::open_weights(folder.write("a.gguf", file.bytes()))->matrix(s, wanted);
    };
    const lm::weight w = load();
    CHECK(w.bytes() == 64 * 148 + 32 * 210); // padded to whole panels
    const ts::ndarray floats = ts::empty(s, {64, 256}, ts::dtype::f32);
    w.expand(s, floats.elements());
    check_close(floats.values<double>(), values);

    // Rounding to 8 bits leaves these rows as they are.
    const ts::ndarray x = ts::eye(s, 3, 256, {.k = 100, .type = ts::dtype::f32}) * 127;
    const ts::ndarray bias = ts::arange(s, 64, ts::dtype::f32);
    const ts::ndarray y = ts::ones(s, {3, 64}, ts::dtype::f32);
    w.multiply(s, y.elements(), x.elements(), bias.elements(), y.elements());
    check_close(y.values<double>(),
                (ts::matmul(x, ts::matrix_transpose(floats)) + bias + 1).values<double>(), {1e-4});
    const ts::ndarray dx = ts::empty_like(x);
    w.pass_back(s, dx.elements(), y.elements());
    check_close(dx.values<double>(), ts::matmul(y, floats).values<double>(), {1e-3, 1e-5});

    file.tensors["blk.0.attn_v.weight"].bytes[210 + 209] = 0x7c;
    check_refused<ts::io_error>(load, {"blk.0.attn_v.weight", "block 1", "NaN or infinite"});
}

TEST_CASE("RoPE's scalings come from a GGUF file as from config.json") {
    const ts::stream s;
    tiny_model model("llama");
    const gguf_draft plain = as_gguf(model, "llama");
    const auto check_like = [&](const gguf_draft& file, const char* scaling) {
        INFO(scaling);
        model.config["rope_scaling"] = scaling;
        const lm::config got = load_draft(s, file).config();
        const lm::config want = model.load(s).config();
        check_close(as_doubles(lm::rope_frequencies(got)), as_doubles(lm::rope_frequencies(want)),
                    {0, 1e-6});
        CHECK(got.rope.attention_factor == want.rope.attention_factor);
    };
    gguf_draft file = plain;
    file.set("llama.rope.scaling.factor", 4.0F);
    check_like(file, R"({"type": "linear", "factor": 4})");
    file.set("llama.rope.scaling.type", "yarn");
    file.set("llama.rope.scaling.original_context_length", 32);
    check_like(file, R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 32})");
    // In 24 tokens the first two pairs make 3.8 and 1.2 turns, and the others under 0.4.
    file = plain;
    file.add("rope_freqs.weight", 0, {4}, std::vector<float>{1, 1, 8, 8});
    check_like(file, R"({"type": "llama3", "factor": 8, "low_freq_factor": 0.5,
                         "high_freq_factor": 1, "original_max_position_embeddings": 24})");
}

TEST_CASE("a GGUF model that does not fit is refused by name") {
    const ts::stream s;
    const gguf_draft good = as_gguf(tiny_model("llama"), "llama");
    const auto refuse = [&](const std::function<void(gguf_draft&)>& change,
                            std::initializer_list<const char*> words) {
        gguf_draft file = good;
        change(file);
        check_refused<ts::io_error>([&] { load_draft(s, file); }, words);
    };
    using draft = gguf_draft;
    refuse([](draft& f) { f.tensors.erase("blk.1.ffn_up.weight"); },
           {"no tensor", "blk.1.ffn_up.weight"});
    refuse([](draft& f) { f.set("llama.block_count", 1); },
           {"does not use", "blk.1.attn_k.weight"});
    refuse([](draft& f) { f.set("llama.feed_forward_length", 20); },
           {"blk.0.ffn_gate.weight", "[24, 16]", "[20, 16]"});
    refuse([](draft& f) { f.tensors["output.weight"].type = 26; }, {"output.weight", "I32"});
    refuse([](draft& f) { f.tensors["output.weight"].bytes.replace(0, 4, draft::packed(inf)); },
           {"output.weight", "infinite"});
    refuse([](draft& f) { f.set("general.architecture", "gemma"); },
           {"\"gemma\"", "unknown architecture"});
    refuse([](draft& f) { f.set("general.type", "adapter"); }, {"\"adapter\", not a model"});
    refuse([](draft& f) { f.set("split.count", 3); }, {"split into 3 files"});
    refuse([](draft& f) { f.set("llama.expert_count", 8); }, {"llama.expert_count"});
    refuse([](draft& f) { f.set("llama.rope.dimension_count", 4); },
           {"rope.dimension_count", "only 8"});
    refuse([](draft& f) { f.set("llama.rope.scaling.type", "longrope"); }, {"longrope"});
    refuse([](draft& f) { f.set("llama.attention.head_count", 0); }, {"head_count", "from 1"});
    refuse([](draft& f) { f.set("llama.attention.head_count_kv", 3); },
           {"model.gguf", "must divide"});
    refuse([](draft& f) { f.metadata.erase("llama.context_length"); },
           {"no key", "llama.context_length"});
}
