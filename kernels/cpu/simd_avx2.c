// The inner loops for AVX2.
#include "kernels/cpu/simd_dispatch.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define REGISTERS 16
#define TARGET __attribute__((target("avx2,fma")))
#define WIDEN_S8(from) _mm256_cvtepi8_epi32(_mm_loadu_si64(from))
#define WIDEN_U8(from) _mm256_cvtepu8_epi32(_mm_loadu_si64(from))
#define WIDEN_S16(from) _mm256_cvtepi16_epi32(_mm_loadu_si128(from))
#include "kernels/cpu/correction_loops.h"
#include "kernels/cpu/fft_loops.h"
#include "kernels/cpu/fir_loops.h"
#include "kernels/cpu/fold_loops.h"

const saw_simd_kernels saw_avx2_kernels = {
    LANES,       FOLD_ROWS, 2 * PAIRED_ROWS, run_fold,        run_short_ffts, run_long_fft,
    unpack_real, run_fir,   gather_frames,   measure_segment, correct_segment};
#endif
