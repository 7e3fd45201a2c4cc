#include "support/models.hpp"

#include <tessel/io/zlib.hpp>

#include <sys/resource.h>

#include <csignal>

TEST_CASE("five steps, a checkpoint and five more give the bits of ten") {
    const scratch_folder folder;
    small_job<ts::half> whole;
    for (int i = 0; i < 10; ++i) {
        if (i == 5) nn::save_checkpoint(folder / "five", whole.model, whole.optimizer, whole.data);
        whole.step();
    }
    small_job<ts::half> resumed(99); // other weights, masks and order
    const ts::graph step = ts::capture(resumed.s, [&] { resumed.step(); });
    nn::load_checkpoint(folder / "five", resumed.model, resumed.optimizer, resumed.data);
    for (int i = 5; i < 10; ++i) step.replay();
    check_close(resumed.numbers(), whole.numbers());
}

TEST_CASE("a model loads its weights alone from a checkpoint, or from a compressed archive") {
    const scratch_folder folder;
    small_job<ts::half> job;
    job.step();
    nn::save_checkpoint(folder / "all", job.model, job.optimizer, job.data);
    ts::save_state(folder / "w.npz", job.model.state_dict(), {}, {.codec = ts::zlib()});
    for (const char* name : {"all", "w.npz"}) {
        small_job<ts::half> other(99);
        other.model.load(folder / name, ts::zlib());
        check_close(numbers_in(other.model.state_dict()), numbers_in(job.model.state_dict()));
    }
    nn::sequential<ts::half> empty(job.s);
    check_refused<ts::io_error>([&] { empty.load(folder / "all"); }, {"unexpected: model.0."});
}

TEST_CASE("a save that runs out of room reports it, and leaves the earlier file whole") {
    const scratch_folder folder;
    const std::string path = folder / "checkpoint";
    small_job<ts::half> job;
    nn::save_checkpoint(path, job.model, job.optimizer, job.data);
    const std::vector<double> saved = job.numbers();
    job.step();

    rlimit before{};
    getrlimit(RLIMIT_FSIZE, &before);
    const rlimit tight{std::filesystem::file_size(path) / 2, before.rlim_max};
    const auto old_handler = std::signal(SIGXFSZ, SIG_IGN);
    std::string message;
    setrlimit(RLIMIT_FSIZE, &tight);
    try {
        nn::save_checkpoint(path, job.model, job.optimizer, job.data);
    } catch (const ts::io_error& e) {
        message = e.what();
    }
    setrlimit(RLIMIT_FSIZE, &before);
    std::signal(SIGXFSZ, old_handler);

    check_mentions(message, {path.c_str(), "cannot be written"});
    CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
    nn::load_checkpoint(path, job.model, job.optimizer, job.data);
    check_close(job.numbers(), saved);
}

TEST_CASE("other files, later versions and other parts are refused") {
    const scratch_folder folder;
    small_job<ts::half> job;
    const auto check_load = [&](const std::string& path, const char* cause) {
        check_refused<ts::io_error>([&] { nn::load_checkpoint(path, job.model); },
                                    {path.c_str(), cause});
    };
    job.model.save(folder / "weights");
    check_load(folder / "weights", "not a checkpoint");
    ts::save_state(folder / "later", job.model.state(), {{"tessel.checkpoint", "2"}});
    check_load(folder / "later", "version 2");
    nn::save_checkpoint(folder / "more", job.model, job.data);
    check_load(folder / "more", "unexpected: batches.position");
    check_refused<ts::io_error>([&] { job.model.save(folder / "absent/file"); }, {"No such file"});
}

TEST_CASE("a checkpoint holds two models, and moves between compute types") {
    const ts::stream s;
    const scratch_folder folder;
    nn::sequential<ts::half> scaled(s, 1);
    nn::sequential<float> plain(s, 2);
    nn::optimizer with_scale(scaled.linear(3, 2), nn::adamw{});
    nn::optimizer without(plain.linear(3, 2), nn::adamw{});
    const std::vector<double> first = numbers_in(scaled.state());
    nn::save_checkpoint(folder / "both", scaled, with_scale, nn::named("other", plain),
                        nn::named("other", without));
    nn::load_checkpoint(folder / "both", plain, without, nn::named("other", scaled),
                        nn::named("other", with_scale));
    check_close(numbers_in(plain.state()), first);
    CHECK(ts::item(s, without.loss_scale()) == 1);
    CHECK(ts::item(s, with_scale.loss_scale()) == 65536);
}
