#include "kernels/cpu/simd_dispatch.h"

#include <stdlib.h>

const saw_simd_kernels *saw_select_simd_kernels(size_t float_count) {
    // The limit lets one machine test every vector width.
    const char *limit = getenv("BANDSAW_CPU_LANES");
    const size_t max_lane_count =
        limit ? saw_min_size(float_count, strtoul(limit, NULL, 10)) : float_count;
#ifdef __x86_64__
    if (max_lane_count >= 16 && __builtin_cpu_supports("avx512f")) {
        return &saw_avx512_kernels;
    }
    if (max_lane_count >= 8 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        return &saw_avx2_kernels;
    }
#else
    (void)max_lane_count;
#endif
    return float_count >= SAW_MIN_LANES ? &saw_generic_kernels : NULL;
}
