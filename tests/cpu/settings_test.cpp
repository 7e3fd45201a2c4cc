#include "support/files.hpp"

#include <sched.h>

namespace host = ts::detail::host;

TEST_CASE("TESSEL_CPU_ISA chooses the instruction set") {
    if (const char* wanted = std::getenv("TESSEL_CPU_ISA")) {
        CHECK(ts::devices<ts::cpu>()[0].architecture == wanted);
    }
    CHECK(host::choose_isa("baseline") == host::isa::baseline);
    check_refused([] { host::choose_isa("avx9"); }, {"TESSEL_CPU_ISA", "avx9", "baseline"});
}

TEST_CASE("TESSEL_NUM_THREADS must be a positive number") {
    CHECK(host::choose_threads("3") == 3);
    for (const char* bad : {"0", "-2", "two", "2x", "99999999999"}) {
        check_refused([&] { host::choose_threads(bad); }, {"TESSEL_NUM_THREADS", bad});
    }
    check_refused([] { ts::set_cpu_threads(0); }, {"set_cpu_threads"});
}

TEST_CASE("the default number of threads respects quotas and the affinity mask") {
    const scratch_folder root;
    std::filesystem::create_directories(root / "pod/job");
    root.write("pod/job/cpu.max", "max 100000\n");
    CHECK(host::within_cgroup(64, root.path(), "/pod/job") == 64);
    root.write("pod/cpu.max", "200000 100000\n");
    CHECK(host::within_cgroup(64, root.path(), "/pod/job") == 2);
    root.write("cpu.max", "50000 100000\n");
    CHECK(host::within_cgroup(64, root.path(), "/") == 1);

    int with_one_allowed = 0;
    std::thread([&] {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        with_one_allowed = host::choose_threads(nullptr);
    }).join();
    CHECK(with_one_allowed == 1);
}
