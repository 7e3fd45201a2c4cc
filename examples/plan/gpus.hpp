// Common GPUs, by their data sheets.
#pragma once

#include "quantities.hpp"

#include <tessel/plan/device.hpp>

namespace example {

namespace plan = tessel::plan;

struct gpu {
    plan::device device;
    double peer_rate = 0; ///< to another in the same host, in each direction
    double watts = 0;     ///< 0 if unknown
    bool runs_tessel = true;
};

/// The vendors' peaks without sparsity, as others have collected them.
struct data_sheet {
    const char* name;
    int capability; ///< such as 90 for sm_90; 0 for AMD
    double gigabytes, gigabytes_per_second;
    double f64, f32, tf32, f16, fp8, int8; ///< TFLOP/s, or 0
    double pcie, nvlink;                   ///< GB/s in each direction
    double watts;
};

// clang-format off
inline constexpr data_sheet data_sheets[] = {
    // name           sm   GB  GB/s   f64   f32  tf32   f16   fp8  int8 PCIe NVLink  W
    {"T4",            75,  16,  320, 0.25,  8.1,    0,   65,    0,  130, 16,   0,   70},
    {"V100 SXM2",     70,  16,  900,  7.8, 15.7,    0,  125,    0,   63, 16, 150,  300},
    {"L4",            89,  24,  300, 0.47, 30.3,   60,  121,  242,  242, 32,   0,   72},
    {"RTX 4090",      89,  24, 1008,  1.3, 82.6, 82.6,  165,  330,  661, 32,   0,  450},
    {"RTX 5090",     120,  32, 1792,  1.6,  105,  105,  210,  419,  838, 64,   0,  575},
    {"A100 SXM",      80,  80, 2000,  9.7, 19.5,  156,  312,    0,  624, 32, 300,  400},
    {"H100 SXM",      90,  80, 3350, 33.5,   67,  495,  989, 1979, 1979, 64, 450,  700},
    {"RTX PRO 6000", 120,  96, 1792,  2.0,  126,  252,  504, 1008, 1008, 64,   0,  600},
    {"MI250X",         0, 128, 3280, 47.9, 47.9,    0,  383,    0,  383, 32,   0,  560},
    {"H200 SXM",      90, 141, 4800, 33.5,   67,  495,  989, 1979, 1979, 64, 450,  700},
    {"B200 SXM",     100, 180, 8000,   37,   80, 1125, 2250, 4500, 4500, 64, 900, 1000},
    {"MI300X",         0, 192, 5300, 81.7,  163,  654, 1307, 2610, 2600, 64,   0,  750}};
// clang-format on

/// No data sheet has it.
inline constexpr double assumed_launch_seconds = 5e-6;

inline gpu gpu_of(const data_sheet& sheet) {
    using enum plan::precision;
    plan::device d{.name = sheet.name,
                   .is_gpu = true,
                   .memory_bytes = 1e9 * sheet.gigabytes,
                   .workspace_bytes = sheet.capability >= 90 ? 0x1p25 : 0x1p22,
                   .bandwidths = {{1e9 * sheet.gigabytes, 1e9 * sheet.gigabytes_per_second}},
                   .pinned_rate = 1e9 * sheet.pcie,
                   .pageable_rate = 1e9 * sheet.pcie,
                   .launch_seconds = assumed_launch_seconds};
    const bool lacks_bf16 = sheet.capability > 0 && sheet.capability < 80;
    // 4-bit weights are multiplied as bytes.
    d.flops = {{f64, sheet.f64},   {f32, sheet.f32},  {tf32, sheet.tf32},
               {f16, sheet.f16},   {fp8, sheet.fp8},  {bf16, lacks_bf16 ? 0 : sheet.f16},
               {int8, sheet.int8}, {int4, sheet.int8}};
    std::erase_if(d.flops, [](const auto& entry) { return entry.second == 0; });
    for (auto& entry : d.flops) entry.second *= 1e12;
    return {d, 1e9 * std::max(sheet.nvlink, sheet.pcie), sheet.watts, sheet.capability >= 75};
}

/// The measured ones come first.
inline std::vector<gpu> known_gpus(const std::vector<plan::device>& profile) {
    std::vector<gpu> all;
    for (const plan::device& d : profile) {
        if (d.is_gpu) all.push_back({d, d.pinned_rate});
    }
    for (const data_sheet& sheet : data_sheets) all.push_back(gpu_of(sheet));
    return all;
}

inline std::string letters_and_digits(const std::string& name) {
    std::string plain = in_lower_case(name);
    std::erase_if(plain, [](unsigned char c) { return std::isalnum(c) == 0; });
    return plain;
}

/// What is left of a name without its maker, its socket, and the memory if that is the right one.
inline std::string model_name(const std::string& name, double memory_bytes) {
    std::string plain = letters_and_digits(name);
    const std::string memory = std::to_string(std::lround(memory_bytes / 1e9)) + "gb";
    for (const std::string& word :
         std::vector<std::string>{"nvidia", "geforce", "tesla", "rtx", "amd", "instinct", memory,
                                  "hbm3e", "hbm3", "sxm2", "sxm4", "sxm5", "sxm6", "sxm"}) {
        if (const std::size_t at = plain.find(word); at != std::string::npos)
            plain.erase(at, word.size());
    }
    return plain;
}

/// Its place in `all`.
inline std::size_t find_gpu(const std::vector<gpu>& all, const std::string& typed) {
    std::string names;
    for (std::size_t i = 0; i < all.size(); ++i) {
        const plan::device& d = all[i].device;
        if (model_name(typed, d.memory_bytes) == model_name(d.name, d.memory_bytes)) return i;
        names += (i > 0 ? ", " : "") + d.name;
    }
    throw usage_error("--gpu \"" + typed + "\" is unknown; it takes one of " + names +
                      ", in any letter case, or a GPU of a --profile");
}

} // namespace example
