// A model's matrices in each format, and models that are saved quantised.

#include "lm/tiny_model.hpp"

#include <tessel/io/quantized.hpp>
#include <tessel/lm/save_quantized.hpp>

namespace {

ts::ndarray uniform_floats(const ts::stream& s, index_t rows, index_t columns, unsigned seed) {
    return ts::uniform(s, {rows, columns}, {seed}, {.low = -1, .type = ts::dtype::f32});
}

std::string contents_of_file(const std::string& path) {
    std::ifstream in(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(in), {}};
}

} // namespace

TEST_CASE("a weight's functions agree with the values that it stands for") {
    using enum lm::weight_format;
    using enum lm::weight_use;
    struct form {
        lm::weight_format format;
        lm::weight_use use;
        index_t inputs;
        double error; // of a weight
    };
    constexpr form forms[] = {{f32, product, 20, 0},       {f32, table, 20, 0},
                              {bf16, product, 20, 0x1p-9}, {bf16, table, 20, 0x1p-9},
                              {int8, product, 64, 0.004},  {int4, table, 20, 0.004},
                              {int4, product, 20, 0.25},   {int4, after_norm, 64, 0.25}};
    const ts::stream s;
    for (const auto& [format, use, inputs, error] : forms) {
        CAPTURE(format, use);
        const ts::ndarray original = uniform_floats(s, 35, inputs, 1) *
                                     ts::linspace(s, 0.05, 1, inputs, {.type = ts::dtype::f32});
        const lm::weight w(s, ts::to_array(s, original.as<float, 2>()), format, use);
        const ts::ndarray values = ts::empty_like(original);
        w.expand(s, values.elements());
        check_close(values.values<double>(), original.values<double>(), {error});

        const ts::ndarray rows = ts::empty(s, {2, inputs}, ts::dtype::f32);
        const ts::ndarray ids = ts::asarray(s, {34, 0});
        w.look_up(s, rows.elements(), ids.elements());
        check_close(rows.values<double>(), values[ids].values<double>());

        // Only float weights leave x as it is. The others move an element by up to 1/253.
        const tolerance rounded_x{format == f32 ? 1e-5 : 0.04};
        const ts::ndarray x = uniform_floats(s, 10, inputs, 2);
        const ts::ndarray y = uniform_floats(s, 10, 35, 3);
        const ts::ndarray want = ts::relu{}(ts::matmul(x, ts::matrix_transpose(values)) + y);
        run(s, mode::captured,
            [&] { w.multiply(s, y.elements(), x.elements(), {}, y.elements(), ts::relu{}); });
        check_close(y.values<double>(), want.values<double>(), rounded_x);

        w.pass_back(s, x.elements(), y.elements());
        check_close(x.values<double>(), ts::matmul(y, values).values<double>(),
                    format == bf16 ? rounded_x : tolerance{1e-5});
        check_refused([&] { w.multiply(s, x.elements(), y.elements()); },
                      {"lm::weight", "x must be", "[10, 35]"});
    }
    check_refused([] { lm::weight().pieces(); }, {"holds no matrix"});
}

TEST_CASE("balancing the columns of int4 weights keeps the small ones accurate") {
    const ts::stream s;
    const ts::ndarray sizes = ts::astype(ts::where(ts::arange(s, 32) == 5, 100, 1), ts::dtype::f32);
    const ts::ndarray original = uniform_floats(s, 64, 32, 4) * sizes;
    const lm::weight w(s, ts::to_array(s, original.as<float, 2>()), lm::weight_format::int4,
                       lm::weight_use::after_norm);
    const ts::ndarray values = ts::empty_like(original);
    w.expand(s, values.elements());
    // Unbalanced, nearly all the small weights would become 0, and so be off by 0.5 on average.
    CHECK(ts::mean(ts::abs(values - original) / sizes).item<double>() < 0.15);
}

TEST_CASE("a saved quantised model gives the same logits as one that is quantised as it loads") {
    const ts::stream s;
    const ts::ndarray ids = as_batch(s, random_tokens(5, 1930));
    const scratch_folder saved;
    std::optional<lm::decoder> earlier;
    std::vector<float> earlier_logits;
    for (const std::string family : {"qwen2", "gpt2"}) {
        const auto format = family == "gpt2" ? lm::weight_format::int8 : lm::weight_format::int4;
        const tiny_model model(family);
        const scratch_folder source;
        model.write(source);
        if (!earlier) source.write("chat_template.jinja", "a template");
        lm::save_quantized(s, source.path(), saved.path(), format);
        CHECK(contents_of_file(saved / "chat_template.jinja") == (earlier ? "" : "a template"));
        // The second save replaces the file that the first model has mapped.
        if (earlier) CHECK((*earlier)(ids).values<float>() == earlier_logits);
        earlier_logits = earlier.emplace(s, saved.path())(ids).values<float>();
        CHECK(earlier_logits == model.load(s, format)(ids).values<float>());
    }
}

TEST_CASE("a saved model keeps its source's end tokens and its template for tools") {
    const ts::stream s;
    const scratch_folder source, saved;
    const std::string for_tools = "additional_chat_templates/tool_use.jinja";
    tiny_model("llama").write(source);
    source.write("generation_config.json", R"({"eos_token_id": [7, 9]})");
    std::filesystem::create_directory(source / "additional_chat_templates");
    source.write(for_tools, "tools");
    lm::save_quantized(s, source.path(), saved.path(), lm::weight_format::int8);
    const std::vector<int> ends = lm::decoder(s, saved.path()).config().end_tokens;
    CHECK(ends == lm::decoder(s, source.path()).config().end_tokens);
    CHECK(std::count(ends.begin(), ends.end(), 9) == 1);
    CHECK(contents_of_file(saved / for_tools) == "tools");

    std::filesystem::remove(source / for_tools);
    lm::save_quantized(s, source.path(), saved.path(), lm::weight_format::int8);
    CHECK(!std::filesystem::exists(saved / for_tools));
}

TEST_CASE("saving and loading a quantised model refuse what does not fit") {
    constexpr auto format = lm::weight_format::int4;
    const ts::stream s;
    const scratch_folder source, saved, other;
    tiny_model model("llama");
    model.write(source);
    other.write("config.json", "mine");
    check_refused(
        [&] { lm::save_quantized(s, source.path(), saved.path(), lm::weight_format::f32); },
        {"int8 or int4"});
    check_refused([&] { lm::save_quantized(s, source.path(), source.path(), format); },
                  {"new, empty or a saved model"});
    check_refused([&] { lm::save_quantized(s, source.path(), other.path(), format); },
                  {"holds config.json"});
    CHECK(contents_of_file(other / "config.json") == "mine");
    lm::save_quantized(s, source.path(), saved.path(), format);
    check_refused([&] { lm::save_quantized(s, saved.path(), other / "new", format); },
                  {"not a Hugging Face folder"});
    check_refused<ts::io_error>(
        [&] { ts::load_quantized(s, ts::array_file(saved.path()), "lm_head.weight"); },
        {"format version 2"});

    const auto load = [&] { lm::decoder(s, saved.path()); };
    const auto refuse_config = [&](const char* key, const char* value,
                                   std::initializer_list<const char*> words) {
        tiny_model changed = model;
        changed.config[key] = value;
        changed.write(other);
        saved.write("config.json", contents_of_file(other / "config.json"));
        check_refused<ts::io_error>(load, words);
    };
    refuse_config("num_hidden_layers", "1", {"does not use", "model.layers.1."});
    refuse_config("num_hidden_layers", "3", {"no tensor", "model.layers.2."});
    refuse_config("intermediate_size", "20", {"gate_proj.weight", "[48, 16]", "[40, 16]"});
    const std::string weights = contents_of_file(saved / "quantized.safetensors");
    saved.write("quantized.safetensors", weights.substr(0, weights.size() - 1));
    check_refused<ts::io_error>(load, {"truncated"});
}
