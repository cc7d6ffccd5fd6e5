// Sample types and complex arithmetic. Compiles as C on the host and is prepended to every
// CUDA kernel, so that code written with it runs on both devices.
#ifndef BANDSAW_SAMPLE_H
#define BANDSAW_SAMPLE_H

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
#define SAW_INLINE static __device__ __forceinline__
#define SAW_ALIGNED(bytes) __align__(bytes)
#else
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#define SAW_INLINE static inline __attribute__((always_inline, unused))
#define SAW_ALIGNED(bytes) __attribute__((aligned(bytes)))
#endif

// A sample type: the bytes of one component, combined with flags. Covers every SigMF datatype.
typedef int saw_type;
enum {
    SAW_COMPONENT_BYTES = 0x0f,
    SAW_FLOAT = 0x10,
    SAW_SIGNED = 0x20,
    SAW_UNSIGNED = 0x40,
    SAW_COMPLEX = 0x100,
    SAW_BIG_ENDIAN = 0x200,

    SAW_NO_TYPE = 0,
    SAW_F32 = SAW_FLOAT | 4,
    SAW_S16 = SAW_SIGNED | 2,
    SAW_S8 = SAW_SIGNED | 1,
    SAW_U8 = SAW_UNSIGNED | 1,
    SAW_CF32 = SAW_COMPLEX | SAW_F32,
    SAW_CS16 = SAW_COMPLEX | SAW_S16,
    SAW_CS8 = SAW_COMPLEX | SAW_S8,
    SAW_CU8 = SAW_COMPLEX | SAW_U8,
    SAW_PACKETS = 0x400 | 1, // bytes that hold saw_packet records
};

SAW_INLINE size_t saw_sample_bytes(saw_type type) {
    return (size_t)(type & SAW_COMPONENT_BYTES) * (type & SAW_COMPLEX ? 2 : 1);
}

// The float32 type, real or complex, that holds samples of `type`.
SAW_INLINE saw_type saw_float_type(saw_type type) {
    return SAW_F32 | (type & SAW_COMPLEX);
}

typedef struct SAW_ALIGNED(8) saw_cf32 {
    float re, im;
} saw_cf32;

SAW_INLINE saw_cf32 saw_complex(float re, float im) {
    saw_cf32 z = {re, im};
    return z;
}

SAW_INLINE saw_cf32 saw_add(saw_cf32 a, saw_cf32 b) {
    return saw_complex(a.re + b.re, a.im + b.im);
}

SAW_INLINE saw_cf32 saw_sub(saw_cf32 a, saw_cf32 b) {
    return saw_complex(a.re - b.re, a.im - b.im);
}

SAW_INLINE saw_cf32 saw_mul(saw_cf32 a, saw_cf32 b) {
    return saw_complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

SAW_INLINE saw_cf32 saw_scale(saw_cf32 a, float factor) {
    return saw_complex(a.re * factor, a.im * factor);
}

SAW_INLINE saw_cf32 saw_conj(saw_cf32 a) {
    return saw_complex(a.re, -a.im);
}

SAW_INLINE float saw_power(saw_cf32 a) {
    return a.re * a.re + a.im * a.im;
}

// A frequency as phase: 2^64 is one turn, so that a phase wraps by itself.
typedef struct saw_oscillator {
    uint64_t increment; // per sample
    uint64_t remainder; // its rounding error over 2^32 samples
} saw_oscillator;

// Within 2e-10 of a turn, at any position.
SAW_INLINE uint64_t saw_phase_at(saw_oscillator oscillator, uint64_t position) {
    return position * oscillator.increment +
           (uint64_t)((int64_t)position >> 32) * oscillator.remainder;
}

// exp(2j pi phase / 2^64), within 2e-7. Free of branches and library calls, so that loops over it
// vectorise.
SAW_INLINE saw_cf32 saw_phasor(uint64_t phase) {
    const uint32_t turn = (uint32_t)(phase >> 32);
    const uint32_t quadrant = (turn + 0x20000000U) >> 30;
    const float x = (float)(int32_t)(turn - (quadrant << 30)) * 1.46291807927e-9F;
    const float xx = x * x;
    const float sine =
        x + x * xx * (-1.F / 6 + xx * (1.F / 120 + xx * (-1.F / 5040 + xx * (1.F / 362880))));
    const float cosine =
        1 + xx * (-1.F / 2 + xx * (1.F / 24 + xx * (-1.F / 720 + xx * (1.F / 40320))));
    const float re = quadrant & 1 ? -sine : cosine;
    const float im = quadrant & 1 ? cosine : sine;
    return saw_complex(quadrant & 2 ? -re : re, quadrant & 2 ? -im : im);
}

#define SAW_NO_TIME (-0x7fffffffffffffffL - 1)

#endif
