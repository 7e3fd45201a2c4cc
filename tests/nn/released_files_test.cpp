// The checkpoints, weights and adapters that release 1.0.0 wrote still load, and mean the same.

#include "data/released/1.0.0/job.hpp"
#include "support/reference.hpp"

#include <set>

namespace {

std::string released_file(const std::string& name) { return data_path("released/1.0.0/" + name); }

/// Checks that `state` and the file have the same names, types, shapes and values.
void check_state_is_file(const ts::state_list& state, const std::string& path, tolerance allowed) {
    const ts::array_file file(path);
    std::set<std::string> names;
    for (const ts::state_entry& entry : state) {
        INFO(path << ": " << entry.name);
        names.insert(entry.name);
        const ts::array got = entry.get();
        const ts::array want = file.read(entry.name);
        CHECK((got.type == want.type && got.shape == want.shape));
        if (want.type == ts::dtype_of<float>) {
            check_close(got.values<double>(), want.values<double>(), allowed);
        } else {
            CHECK((got.bytes == want.bytes));
        }
    }
    const auto stored = file.names();
    CHECK(names == std::set<std::string>(stored.begin(), stored.end()));
}

/// `rule` has another learning rate than the saved one, which the checkpoint must restore.
template <class Rule>
void check_released_checkpoint(const std::string& name, const Rule& rule) {
    const ts::stream s;
    release_1_0_0::job<Rule> job(s, rule, 99);
    const ts::state_entry epoch = ts::state_of("epoch", job.epoch);
    ts::state_list state{epoch};
    for (const ts::state_list& part : {job.model.state(), job.optimizer.state(), job.data.state()})
        ts::append_state(state, "", part);

    const std::string saved = released_file(name + "-step3.safetensors");
    ts::nn::load_checkpoint(saved, job.model, job.optimizer, job.data, epoch);
    CHECK(job.epoch == 7);
    CHECK(ts::item(s, job.optimizer.loss_scale()) == 128);
    check_state_is_file(state, saved, exactly);

    // Equal numbers are not enough: the seeds must also give the same batches and dropout masks.
    // Sums are grouped differently on each back end, which moves the last bits of the results.
    job.train(2);
    check_state_is_file(state, released_file(name + "-step5.safetensors"), {1e-6, 1e-5});
}

} // namespace

TEST_CASE("training resumes from a checkpoint of release 1.0.0 as it did in that release") {
    check_released_checkpoint("adamw", ts::nn::adamw{});
    check_released_checkpoint("sgd", ts::nn::sgd{.momentum = 0.9});
}

TEST_CASE("a model and its adapters from release 1.0.0 give the outputs that they gave there") {
    const ts::stream s;
    const ts::array_file outputs(released_file("model-outputs.safetensors"));
    const auto ids = release_1_0_0::ids(s);
    auto model = release_1_0_0::make_model(s, 99);

    model.load(released_file("model.safetensors"));
    check_state_is_file(model.state_dict(), released_file("model.safetensors"), exactly);
    check_close(fetch(s, model(ids)), outputs.read("plain").values<double>(), {2e-6});

    ts::nn::load_lora(released_file("lora"), model);
    check_close(fetch(s, model(ids)), outputs.read("lora").values<double>(), {2e-6});
}
