// The loops take their parameters by value, so that stores of samples cannot alias them.
#include "kernels/cpu/tuner.h"

#include <bandsaw/stage.h>
#include <internal/integer.h>
#include <string.h>

SAW_VECTORISED static void gather_bins(saw_tuner_layout layout, saw_tuner_channel channel,
                                       const saw_cf32 *spectrum, saw_cf32 *output) {
    if (channel.first_bin + channel.bin_count > layout.stored_bin_count) {
        for (uint32_t element = 0; element < layout.inverse_size; element++) {
            output[element] = saw_sum_aliased_bins(&layout, &channel, spectrum, element);
        }
        return;
    }
    memset(output, 0, layout.inverse_size * sizeof *output);
    for (size_t first = 0; first < channel.bin_count; first += layout.inverse_size) {
        const saw_cf32 *bins = spectrum + channel.first_bin + first;
        const int32_t count = (int32_t)saw_min_size(channel.bin_count - first, layout.inverse_size);
        SAW_INDEPENDENT for (int32_t i = 0; i < count; i++) {
            const float gain = saw_get_bin_gain(&layout, &channel, (int32_t)first + i);
            saw_store_sample(&output[i], saw_add(saw_load_sample(&output[i]),
                                                 saw_scale(saw_load_sample(&bins[i]), gain)));
        }
    }
}

SAW_VECTORISED static void mix_to_baseband(saw_tuner_layout layout,
                                           const saw_tuner_channel *channels, size_t count,
                                           uint64_t position, saw_cf32 *scratch, saw_cf32 *output) {
    saw_cf32 *valid = scratch + layout.first_valid_frame;
    for (size_t i = 0; i < count; i++) {
        const saw_tuner_channel channel = channels[i];
        saw_cf32 *samples = valid + i * layout.inverse_size;
        SAW_INDEPENDENT for (size_t frame = 0; frame < layout.valid_frame_count; frame++) {
            saw_store_sample(&samples[frame],
                             saw_mul(saw_load_sample(&samples[frame]),
                                     saw_get_mixer_phasor(&layout, &channel, position, frame)));
        }
    }
    for (size_t frame = 0; frame < layout.valid_frame_count; frame++) {
        for (size_t i = 0; i < count; i++) {
            output[frame * layout.channel_count + i] = valid[i * layout.inverse_size + frame];
        }
    }
}

void saw_gather_bins(const saw_tuner_layout *layout, const saw_tuner_channel *channel,
                     const saw_cf32 *spectrum, saw_cf32 *output) {
    gather_bins(*layout, *channel, spectrum, output);
}

void saw_mix_to_baseband(const saw_tuner_layout *layout, const saw_tuner_channel *channels,
                         size_t count, uint64_t position, saw_cf32 *scratch, saw_cf32 *output) {
    mix_to_baseband(*layout, channels, count, position, scratch, output);
}
