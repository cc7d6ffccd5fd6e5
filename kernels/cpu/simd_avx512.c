// The inner loops for AVX-512.
#include "kernels/cpu/simd_dispatch.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define REGISTERS 32
#define TARGET __attribute__((target("avx512f,fma,prfchw")))
#define WIDEN_S8(from) _mm512_cvtepi8_epi32(_mm_loadu_si128(from))
#define WIDEN_U8(from) _mm512_cvtepu8_epi32(_mm_loadu_si128(from))
#define WIDEN_S16(from) _mm512_cvtepi16_epi32(_mm256_loadu_si256(from))
#include "kernels/cpu/correction_loops.h"
#include "kernels/cpu/fft_loops.h"
#include "kernels/cpu/fir_loops.h"
#include "kernels/cpu/fold_loops.h"

const saw_simd_kernels saw_avx512_kernels = {
    LANES,       FOLD_ROWS, 2 * PAIRED_ROWS, run_fold,        run_short_ffts, run_long_fft,
    unpack_real, run_fir,   gather_frames,   measure_segment, correct_segment};
#endif
