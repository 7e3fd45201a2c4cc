// Will a job fit, what bounds it, and is a GPU worth it?

#include "planner.hpp"

#ifdef TESSEL_BACKEND_CUDA
#include <tessel/plan/probe.hpp>
#endif

namespace {

std::optional<tessel::plan::device> probe_gpu([[maybe_unused]] bool small) {
#ifdef TESSEL_BACKEND_CUDA
    if (!tessel::devices().empty()) {
        const tessel::stream s;
        return small ? tessel::plan::probe(s, {example::small_seconds, example::small_bytes})
                     : tessel::plan::probe(s);
    }
#endif
    return std::nullopt;
}

} // namespace

int main(int argc, char** argv) { return example::run_planner(argc, argv, probe_gpu); }
