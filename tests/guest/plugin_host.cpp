// plugin_host PLUGIN: tensors and errors cross into a shared library, which is then unloaded.

#include "plugin.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <filesystem>

namespace {

namespace ts = tessel;

std::ptrdiff_t threads_in_process() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

void demand(bool holds, const char* what) {
    if (!holds) throw std::runtime_error(what);
}

void use(void* plugin, const ts::stream& s) {
    const auto make = reinterpret_cast<decltype(&make_threes)>(dlsym(plugin, "make_threes"));
    const auto squares = reinterpret_cast<decltype(&square)>(dlsym(plugin, "square"));
    ts::buffer<float> theirs;
    make(s, theirs, 1'000'000);
    ts::buffer<float> ours = ts::clone(s, theirs);
    squares(s, ours);
    demand(ts::download(s, ours) == std::vector<float>(1'000'000, 9), "wrong squares");
    try {
        make(s, theirs, -1);
        demand(false, "a negative size was accepted");
    } catch (const ts::invalid_argument&) {
    }
}

} // namespace

int main(int, char** argv) try {
    const ts::stream s;
    ts::download(s, ts::zeros<float>(s, {1'000'000})); // starts our own workers
    const std::ptrdiff_t threads = threads_in_process();
    for (int round = 0; round < 3; ++round) {
        void* const plugin = dlopen(argv[1], RTLD_NOW);
        demand(plugin != nullptr, "the plugin did not load");
        use(plugin, s);
        dlclose(plugin);
        demand(dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == nullptr, "the plugin stayed loaded");
        // A joined thread stays listed for a moment.
        for (int waits = 0; waits < 1000 && threads_in_process() > threads; ++waits) usleep(1000);
        demand(threads_in_process() == threads, "the plugin left threads behind");
        demand(ts::memory_pool<>(s).statistics().used == 0, "the plugin left memory in use");
    }
    std::puts("unloaded");
} catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
}
