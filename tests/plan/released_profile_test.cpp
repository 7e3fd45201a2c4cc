// The device profile that release 1.0.0 wrote still loads.

#include "support/reference.hpp"

#include <tessel/plan/profile.hpp>

TEST_CASE("a profile of release 1.0.0 loads with every figure") {
    using ts::plan::precision;
    const ts::plan::device processor{.name = "A processor",
                                     .measured = true,
                                     .memory_bytes = 24e9,
                                     .workspace_bytes = 65536,
                                     .lanes = 8,
                                     .sum_seconds = 1e-9 / 3,
                                     .flops = {{precision::f32, 8.7e10}},
                                     .bandwidths = {{32768, 2e11}, {4e8, 1.5e10}},
                                     .launch_seconds = 2e-7};
    const ts::plan::device card{.name = "A \"card\"",
                                .is_gpu = true,
                                .memory_bytes = 8e10,
                                .flops = {{precision::f64, 2e13},
                                          {precision::f32, 4e13},
                                          {precision::tf32, 8e13},
                                          {precision::f16, 16e13},
                                          {precision::bf16, 32e13},
                                          {precision::fp8, 64e13},
                                          {precision::int8, 128e13},
                                          {precision::int4, 256e13}},
                                .bandwidths = {{8e10, 3.35e12}},
                                .pinned_rate = 2.5e10,
                                .pageable_rate = 1e10,
                                .launch_seconds = 5e-6};
    CHECK(ts::plan::load_profile(data_path("released/1.0.0/profile.json")) ==
          std::vector{processor, card});
}
