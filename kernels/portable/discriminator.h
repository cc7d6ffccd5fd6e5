// The FM discriminator, for both devices.
#ifndef BANDSAW_KERNELS_PORTABLE_DISCRIMINATOR_H
#define BANDSAW_KERNELS_PORTABLE_DISCRIMINATOR_H

#ifndef __CUDACC_RTC__
#include <bandsaw/sample.h>
#endif

typedef struct saw_discriminator_arguments {
    const saw_cf32 *input, *previous; // one frame apart
    float *output;
    size_t sample_count;
    float gain; // per radian
} saw_discriminator_arguments;

// atan2f is a library call on the CPU, which would prevent vectorisation. The polynomial
// is a minimax fit within 5e-8. Zeros of either sign have the angle 0.
SAW_INLINE float saw_compute_angle(saw_cf32 z) {
    const float abs_re = fabsf(z.re);
    const float abs_im = fabsf(z.im);
    const bool is_steep = abs_im > abs_re;
    const float max_component = is_steep ? abs_im : abs_re;
    const float t = (is_steep ? abs_re : abs_im) / (max_component == 0 ? 1 : max_component);
    const float t_squared = t * t;
    float sum = -0.00435539897F;
    sum = sum * t_squared + 0.0230401112F;
    sum = sum * t_squared - 0.0577735542F;
    sum = sum * t_squared + 0.09794232F;
    sum = sum * t_squared - 0.139765812F;
    sum = sum * t_squared + 0.199627038F;
    sum = sum * t_squared - 0.33331659F;
    const float octant_angle = t + t * t_squared * sum;
    const float quadrant_angle = is_steep ? 1.57079633F - octant_angle : octant_angle;
    const float half_plane_angle = z.re < 0 ? 3.14159265F - quadrant_angle : quadrant_angle;
    return z.im < 0 ? -half_plane_angle : half_plane_angle;
}

SAW_INLINE float saw_compute_phase_difference(saw_cf32 x, saw_cf32 previous) {
    return saw_compute_angle(saw_mul(x, saw_conj(previous)));
}

#endif
