#include "kernels/cpu/synthesis.h"

#include <bandsaw/stage.h>
#include <internal/integer.h>

enum { MAX_RUN_LENGTH = 64 };

void saw_scatter_channels(saw_synthesis_arguments arguments) {
    for (size_t row = 0; row < arguments.steps + arguments.depth - 1; row++) {
        for (uint32_t element = 0; element < arguments.channels; element++) {
            arguments.rows[row * arguments.channels + element] =
                saw_load_synthesis_bin(&arguments, row, element);
        }
    }
}

// Processes runs of samples that are contiguous in both the rows and the taps.
SAW_VECTORISED static void unfold_rows(saw_synthesis_arguments chunk) {
    for (size_t index = 0, length = 0; index < (size_t)chunk.steps * chunk.hop; index += length) {
        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero)
        const size_t step = index / chunk.hop, phase = index % chunk.hop;
        const size_t element = (chunk.rotation + index) % chunk.channels;
        length =
            saw_min_size(saw_min_size(chunk.hop - phase, chunk.channels - element), MAX_RUN_LENGTH);
        saw_cf32 sums[MAX_RUN_LENGTH] = {0};
        for (size_t age = 0; age < chunk.depth; age++) {
            const size_t row = step + chunk.depth - 1 - age;
            const saw_cf32 *x = chunk.rows + row * chunk.channels + element;
            const float *taps = chunk.taps + age * chunk.hop + phase;
            for (size_t i = 0; i < length; i++) {
                saw_store_sample(&sums[i], saw_add(saw_load_sample(&sums[i]),
                                                   saw_scale(saw_load_sample(&x[i]), taps[i])));
            }
        }
        for (size_t i = 0; i < length; i++) {
            saw_store_synthesis_sample(&chunk, index + i, saw_load_sample(&sums[i]));
        }
    }
}

// The multiversioned function is static because compilers differ in how they export its symbols.
void saw_unfold_rows(saw_synthesis_arguments arguments) {
    unfold_rows(arguments);
}
