#include "support/models.hpp"
#include "support/trace.hpp"

namespace {

template <class T>
void check_step_trace() {
    const ts::stream s;
    const auto model = reference_network<T>(s);
    nn::optimizer optimizer(model, nn::adamw{}, {.max_norm = 1});
    nn::batches data(s, ts::zeros<float>(s, {256, 784}), ts::zeros<std::uint8_t>(s, {256}));
    const auto step = [&] {
        const auto [x, y] = data.template next<T>(128);
        nn::backward(model, optimizer, x, nn::cross_entropy{}, y);
        optimizer.step();
    };
    const ts::graph graph = ts::capture(s, step);
    const trace replayed(s, [&] { graph.replay(); });
    CHECK(replayed.count("graph") == 1);
    CHECK(replayed.text().find(R"("graph":false)") == std::string::npos);
    for (const trace& seen : {replayed, trace(s, step)}) {
        CHECK(seen.launches() <= 20);
        CHECK(seen.waits() == 0);
        CHECK(seen.count("alloc") + seen.count("free") == 0);
    }
}

} // namespace

TEST_CASE("a training step is one graph of at most 20 launches, with no wait or allocation",
          "[.trace]") {
    check_step_trace<float>();
    check_step_trace<ts::half>();
}
