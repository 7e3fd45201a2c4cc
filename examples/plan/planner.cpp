#include "planner.hpp"

#include "json_report.hpp"
#include "roofline_plot.hpp"

#include <tessel/plan/probe.hpp>
#include <tessel/plan/profile.hpp>

namespace example {
namespace {

constexpr const char* usage =
    "plan --params 70B | --config FILE  [--task inference|training|lora]\n"
    "  the job:  [--dtype bf16|f16|f32|tf32|f64|fp8|int8|int4] [--batch N] [--context N]\n"
    "            [--requests N] [--recipe lean|master|nn] [--rank N] [--tokens 1B]\n"
    "            [--host-share 25%]\n"
    "  hardware: [--gpu H100] [--memory 80GB] [--devices N] [--link 50GB/s]\n"
    "            [--shard batch|optimizer|weights|layers] [--price-per-hour P] [--watts W]\n"
    "            [--profile FILE]\n"
    "  output:   [--json] [--plot FILE]\n"
    "or:    plan --probe FILE [--small]   measures this machine, for --profile";

plan::device probe_cpu(bool small) {
    const tessel::basic_stream<tessel::cpu> s;
    return small ? plan::probe(s, {small_seconds, small_bytes}) : plan::probe(s);
}

int save_probe(const std::string& path, bool small, const gpu_prober& probe_gpu) {
    std::vector devices{probe_cpu(small)};
    if (const auto found = probe_gpu(small)) devices.push_back(*found);
    for (const plan::device& d : devices) print_device(d);
    plan::save_profile(path, devices);
    return 0;
}

int run(command_line& arguments, const gpu_prober& probe_gpu) {
    const bool small = arguments.flag("--small");
    if (const auto path = arguments.text("--probe")) {
        arguments.finish();
        return save_probe(*path, small, probe_gpu);
    }
    const auto profile = arguments.text("--profile");
    const auto plot = arguments.text("--plot");
    const bool as_json = arguments.flag("--json");
    const question q = read_question(arguments);
    arguments.finish();
    memory_of(q.model, q.job); // refuses a wrong job before the probe's seconds are spent

    std::vector<plan::device> devices;
    if (profile) {
        devices = plan::load_profile(*profile);
    } else if (const auto found = probe_gpu(small)) {
        devices.push_back(*found);
    }
    const std::vector<gpu> gpus = known_gpus(devices);
    if (q.gpu) find_gpu(gpus, *q.gpu); // the same for a wrong name
    const auto cpu =
        std::find_if(devices.begin(), devices.end(), [](const auto& d) { return !d.is_gpu; });
    const answer a = answer_to(q, cpu != devices.end() ? *cpu : probe_cpu(small), gpus);

    if (plot) {
        tessel::atomic_file file(*plot);
        file.write(roofline_plot(q, a).svg());
        file.commit();
    }
    as_json ? print_json(q, a) : print_text(q, a);
    return 0;
}

} // namespace

int run_planner(int argc, char** argv, const gpu_prober& probe_gpu) {
    return run_main(argc, argv, usage,
                    [&](command_line& arguments) { return run(arguments, probe_gpu); });
}

} // namespace example
