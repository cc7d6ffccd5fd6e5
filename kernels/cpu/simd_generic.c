// The inner loops for any processor, and for rows that are too short for wider vectors.
#include "kernels/cpu/simd_dispatch.h"

#define LANES 4
#define REGISTERS 16
#define TARGET
#define WIDEN(from) ((integers){(from)[0], (from)[1], (from)[2], (from)[3]})
#define WIDEN_S8(from) WIDEN((const int8_t *)(from))
#define WIDEN_U8(from) WIDEN((const uint8_t *)(from))
#define WIDEN_S16(from) WIDEN((const int16_t *)(from))
#include "kernels/cpu/correction_loops.h"
#include "kernels/cpu/fft_loops.h"
#include "kernels/cpu/fir_loops.h"
#include "kernels/cpu/fold_loops.h"

const saw_simd_kernels saw_generic_kernels = {
    LANES,       FOLD_ROWS, 2 * PAIRED_ROWS, run_fold,        run_short_ffts, run_long_fft,
    unpack_real, run_fir,   gather_frames,   measure_segment, correct_segment};
