// The on-chip FFT: Stockham passes of mixed radix. THREADS_PER_ROW threads share a row. Each
// computes whole butterflies in registers, and between passes they exchange points through shared
// memory.
//
// In a pass of radix R, butterfly j holds the points j + q SIZE / R. The last pass produces the
// same order, so the stores are coalesced, and a second transform with the radices reversed starts
// from the same registers without an exchange.

constexpr double compute_taylor_cosine(double x) {
    double term = 1, sum = 1;
    for (int n = 2; n < 60; n += 2) {
        term *= -x * x / (n * (n - 1));
        sum += term;
    }
    return sum;
}

// exp(-2j pi k / R), computed at compile time.
template <int R> struct Roots {
    float re[R], im[R];
    constexpr Roots() : re(), im() {
        constexpr double PI = 3.14159265358979323846;
        for (int k = 0; k < R; k++) {
            re[k] = (float)compute_taylor_cosine(2 * PI * k / R);
            im[k] = (float)compute_taylor_cosine(2 * PI * k / R + PI / 2);
        }
    }
};

template <int R> SAW_INLINE saw_cf32 multiply_by_root(saw_cf32 x, int k) {
    constexpr Roots<R> roots;
    if (4 * k % R != 0) {
        return saw_mul(x, saw_complex(roots.re[k], roots.im[k]));
    }
    const int quarters = 4 * k / R;
    x = quarters & 1 ? saw_complex(x.im, -x.re) : x;
    return quarters & 2 ? saw_complex(-x.re, -x.im) : x;
}

constexpr int find_smallest_factor(int n) {
    int factor = 2;
    while (n % factor) {
        factor++;
    }
    return factor;
}

// Points k and R - k share their products.
template <int R> SAW_INLINE void compute_odd_prime_dft(saw_cf32 *x) {
    constexpr Roots<R> roots;
    saw_cf32 sums[R / 2 + 1], differences[R / 2 + 1];
    const saw_cf32 first = x[0];
#pragma unroll
    for (int n = 1; n <= R / 2; n++) {
        sums[n] = saw_add(x[n], x[R - n]);
        differences[n] = saw_sub(x[n], x[R - n]);
        x[0] = saw_add(x[0], sums[n]);
    }
#pragma unroll
    for (int k = 1; k <= R / 2; k++) {
        saw_cf32 even = saw_add(first, saw_scale(sums[1], roots.re[k]));
        saw_cf32 odd = saw_scale(differences[1], roots.im[k]);
#pragma unroll
        for (int n = 2; n <= R / 2; n++) {
            even = saw_add(even, saw_scale(sums[n], roots.re[n * k % R]));
            odd = saw_add(odd, saw_scale(differences[n], roots.im[n * k % R]));
        }
        x[k] = saw_complex(even.re - odd.im, even.im + odd.re);
        x[R - k] = saw_complex(even.re + odd.im, even.im - odd.re);
    }
}

// A forward DFT of R registers, in place.
template <int R> SAW_INLINE void compute_dft(saw_cf32 *x) {
    constexpr int A = R > 4 && R % 4 == 0 ? 4 : find_smallest_factor(R), B = R / A;
    if constexpr (R == 2) {
        const saw_cf32 sum = saw_add(x[0], x[1]);
        x[1] = saw_sub(x[0], x[1]);
        x[0] = sum;
    } else if constexpr (B == 1) {
        compute_odd_prime_dft<R>(x);
    } else {
        saw_cf32 grid[A][B];
#pragma unroll
        for (int b = 0; b < B; b++) {
            saw_cf32 column[A];
#pragma unroll
            for (int a = 0; a < A; a++) {
                column[a] = x[a * B + b];
            }
            compute_dft<A>(column);
#pragma unroll
            for (int a = 0; a < A; a++) {
                grid[a][b] = multiply_by_root<R>(column[a], a * b);
            }
        }
#pragma unroll
        for (int a = 0; a < A; a++) {
            compute_dft<B>(grid[a]);
#pragma unroll
            for (int b = 0; b < B; b++) {
                x[b * A + a] = grid[a][b];
            }
        }
    }
}

// The passes of all transforms, in order.
struct Pass {
    int radix;
    int radix_product;  // of the earlier passes of its transform
    int padding;        // after every radix_product * radix points, to avoid bank conflicts
    int twiddle_offset; // start of its twiddle table
};
constexpr Pass PASSES[] = {PASS_LIST};
constexpr int PASSES_PER_TRANSFORM = sizeof PASSES / sizeof *PASSES / TRANSFORM_COUNT;

// A thread's position in the tile.
struct ThreadSlot {
    saw_cf32 *row;
    const saw_cf32 *twiddles;
    uint32_t index_in_row; // SIZE for an inactive thread
};

// Calls visit(j, points) for each of the thread's butterflies in pass P.
template <int P, typename Visit>
SAW_INLINE void for_each_butterfly(const ThreadSlot &thread_slot, saw_cf32 *points, Visit visit) {
    constexpr int R = PASSES[P].radix, BUTTERFLIES = SIZE / R;
#pragma unroll
    for (int round = 0; round * THREADS_PER_ROW < BUTTERFLIES; round++) {
        const uint32_t j = thread_slot.index_in_row + round * THREADS_PER_ROW;
        if ((CONCURRENT_ROWS * THREADS_PER_ROW == THREADS &&
             (round + 1) * THREADS_PER_ROW <= BUTTERFLIES) ||
            j < BUTTERFLIES) {
            visit(j, points + round * R);
        }
    }
}

// Calls visit(column, point) for each of the thread's points before pass P, or after it if P is the
// last pass of a transform.
template <int P, typename Visit>
SAW_INLINE void for_each_point(const ThreadSlot &thread_slot, saw_cf32 *points, Visit visit) {
    constexpr int R = PASSES[P].radix;
    for_each_butterfly<P>(thread_slot, points, [&](uint32_t j, saw_cf32 *x) {
#pragma unroll
        for (int q = 0; q < R; q++) {
            visit(j + q * (SIZE / R), x[q]);
        }
    });
}

SAW_INLINE void sync_row() {
    if (32 % THREADS_PER_ROW == 0) {
        __syncwarp();
    } else {
        __syncthreads();
    }
}

template <int P = 0> SAW_INLINE void fill_twiddles(saw_cf32 *twiddles) {
    constexpr Pass pass = PASSES[P];
    for (int k = threadIdx.x; pass.radix_product > 1 && k < pass.radix_product; k += THREADS) {
        saw_cf32 root;
        sincospif((float)k * (-2.F / (pass.radix_product * pass.radix)), &root.im, &root.re);
        twiddles[pass.twiddle_offset + k] = root;
    }
    if constexpr (P + 1 < PASSES_PER_TRANSFORM * TRANSFORM_COUNT) {
        fill_twiddles<P + 1>(twiddles);
    }
}

// Multiplies x[q] by root^q. Each power is the product of two lower ones, which limits the rounding
// error.
template <int R> SAW_INLINE void apply_twiddles(saw_cf32 *x, saw_cf32 root) {
    saw_cf32 powers[R];
    powers[1] = root;
#pragma unroll
    for (int q = 1; q < R; q++) {
        if (q > 1) {
            const int half = q <= 4 ? q / 2 : q / 8 * 4;
            const int low = q > 4 && q % 4 ? q % 4 : half;
            powers[q] = saw_mul(powers[low], powers[q - low]);
        }
        x[q] = saw_mul(x[q], powers[q]);
    }
}

template <int P> SAW_INLINE void exchange_points(const ThreadSlot &thread_slot, saw_cf32 *points) {
    constexpr Pass pass = PASSES[P];
    constexpr int SPAN = pass.radix_product * pass.radix, NEXT_RADIX = PASSES[P + 1].radix;
    sync_row();
    for_each_butterfly<P>(thread_slot, points, [&](uint32_t j, saw_cf32 *x) {
        saw_cf32 *to = thread_slot.row + j / pass.radix_product * (SPAN + pass.padding) +
                       j % pass.radix_product;
#pragma unroll
        for (int q = 0; q < pass.radix; q++) {
            to[q * pass.radix_product] = x[q];
        }
    });
    sync_row();
    for_each_butterfly<P + 1>(thread_slot, points, [&](uint32_t j, saw_cf32 *x) {
        const saw_cf32 *from = thread_slot.row + j + j / SPAN * pass.padding;
#pragma unroll
        for (int q = 0; q < NEXT_RADIX; q++) {
            x[q] = from[q * (SIZE / NEXT_RADIX / SPAN * (SPAN + pass.padding))];
        }
    });
}

template <int P> SAW_INLINE void run_passes(const ThreadSlot &thread_slot, saw_cf32 *points) {
    constexpr Pass pass = PASSES[P];
    for_each_butterfly<P>(thread_slot, points, [&](uint32_t j, saw_cf32 *x) {
        if (pass.radix_product > 1) {
            // This form lets the compiler detect that all rounds share their twiddles.
            const uint32_t k =
                (THREADS_PER_ROW % pass.radix_product == 0 ? thread_slot.index_in_row : j) %
                pass.radix_product;
            apply_twiddles<pass.radix>(x, thread_slot.twiddles[pass.twiddle_offset + k]);
        }
        compute_dft<pass.radix>(x);
    });
    if constexpr ((P + 1) % PASSES_PER_TRANSFORM != 0) {
        exchange_points<P>(thread_slot, points);
        run_passes<P + 1>(thread_slot, points);
    }
}

// An inverse transform is a forward one between two swaps of re and im, which cost nothing.
template <int T> SAW_INLINE void run_transform(const ThreadSlot &thread_slot, saw_cf32 *points) {
    const auto swap_if_inverse = [](uint32_t, saw_cf32 &x) {
        x = INVERSE_MASK >> T & 1 ? saw_complex(x.im, x.re) : x;
    };
    for_each_point<T * PASSES_PER_TRANSFORM>(thread_slot, points, swap_if_inverse);
    run_passes<T * PASSES_PER_TRANSFORM>(thread_slot, points);
    for_each_point<(T + 1) * PASSES_PER_TRANSFORM - 1>(thread_slot, points, swap_if_inverse);
}
