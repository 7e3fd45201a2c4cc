// What PEFT's configs can say. tests/programs/compare_peft.py compares with PEFT itself.
#include "support/models.hpp"

namespace {

/// Its linear layers are "0", "1" and "2".
nn::sequential<float> three_linears(const ts::stream& s) {
    nn::sequential<float> model(s, 4);
    model.linear(5, 7).linear(7, 6).linear(6, 2);
    return model;
}

} // namespace

TEST_CASE("patterns for layers match as Python's regular expressions do") {
    const auto matches = [](const char* pattern) {
        return ts::detail::name_pattern::matches(pattern, "model.layers.12.attn.q_proj", "config");
    };
    for (const char* pattern :
         {R"(.*\.(q|v)_proj)", R"(^model\.layers\.\d+\.\w*?\.[p-r_]+oj$)",
          "(?!.*vision).*(?:k|q)_projs?", "x|(.*)*[^a-i]", "(?=m)([a-z_]+.|12.)+"}) {
        INFO(pattern);
        CHECK(matches(pattern));
    }
    for (const char* pattern :
         {"q_proj", "model", R"(.*\.\d\..*)", "(?!.*attn).*", ".*^q_proj", ""}) {
        INFO(pattern);
        CHECK(!matches(pattern));
    }
    for (const char* pattern : {"a{2}", "(a", "a)", "[a", "(?i)a", R"(\s)", "*", "(((((a)))))"})
        check_refused<ts::io_error>([&] { matches(pattern); }, {"config", "not supported"});
}

TEST_CASE("a PEFT config chooses the layers, and the rank and alpha of each") {
    const scratch_folder folder;
    const auto read = [&](const char* config) {
        return ts::detail::peft_settings(folder.write("adapter_config.json", config));
    };
    const auto listed =
        read(R"({"target_modules": ["q", "head", "m.h.2.v"], "layers_to_transform": [1],
        "exclude_modules": ["x.q"], "modules_to_save": ["kept"], "use_dora": false, "loftq_config": {},
        "r": 4, "lora_alpha": 3, "use_rslora": true, "rank_pattern": {"v": 9}, "alpha_pattern": {"^m.*": 5}})");
    for (const char* layer : {"m.h.1.q", "m.h.1.e.0.q", "m.h.2.v", "head"})
        CHECK(listed.is_target(layer));
    for (const char* layer : {"m.h.0.q", "m.h.0.e.1.q", "m.h.1.qq", "m.h.1.x.q", "m.h.1.kept.q"})
        CHECK(!listed.is_target(layer));
    CHECK(listed.plan_for("head").alpha == 3 * 2);
    CHECK(listed.plan_for("m.h.2.v").rank == 9);
    CHECK(listed.plan_for("m.h.2.v").alpha == 5 * 3);

    const auto nested =
        read(R"({"target_modules": ["q"], "layers_to_transform": 1, "layers_pattern": "e"})");
    CHECK(nested.is_target("m.h.0.e.1.q"));
    CHECK(!nested.is_target("m.h.1.e.0.q"));
}

TEST_CASE("layers that train beside the adapters are saved and loaded with them") {
    const ts::stream s;
    const scratch_folder folder;
    dice d(19);
    const auto x = random_rows(s, d, 3, 5);
    auto tuned = three_linears(s);
    nn::add_lora(tuned, {.rank = 2, .layers = {"0", "1"}});
    tuned.contents().linears[1].second->lora()->scale = 0.25;
    for (const auto& p : tuned.parameters()) {
        if (p.name == "0.bias" || p.name == "2.weight") p.set_trainable(true);
        if (p.trainable()) p.fill_uniform(tuned.next_key(), 0.5);
    }
    nn::save_lora(folder.path(), tuned);
    check_mentions(read_text(folder / "adapter_config.json"),
                   {R"("modules_to_save": ["2"])", "alpha_pattern"});
    CHECK(ts::array_file(folder / "adapter_model.safetensors")
              .contains("base_model.model.0.base_layer.bias"));

    auto model = three_linears(s);
    nn::load_lora(folder.path(), model);
    check_close(fetch(s, model(x)), fetch(s, tuned(x)));
    CHECK(model.parameters().back().trainable());
    CHECK(!model.parameters().front().trainable());

    // Neither loading it twice nor swapping it leaves anything behind.
    auto plain = three_linears(s);
    nn::add_lora(plain);
    nn::save_lora(folder / "plain", plain);
    nn::load_lora(folder.path(), model);
    nn::load_lora(folder / "plain", model);
    check_close(fetch(s, model(x)), fetch(s, plain(x)));

    auto untouched = three_linears(s);
    const auto check_config = [&](const char* config, const char* cause) {
        folder.write("adapter_config.json", config);
        check_refused<ts::io_error>([&] { nn::load_lora(folder.path(), untouched); }, {cause});
    };
    check_config(R"({"r": 2, "target_modules": ["0"]})", "unexpected: base_model.model.1.lora_A");
    check_config(R"({"r": 2, "target_modules": "."})", "missing: base_model.model.2.lora_A");
    check_config(R"({"r": 2, "modules_to_save": ["1"]})", "missing: base_model.model.1.");
    check_close(fetch(s, untouched(x)), fetch(s, three_linears(s)(x)));
}
