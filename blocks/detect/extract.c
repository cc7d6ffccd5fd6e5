// Extracts each signal that `detect` reports. It processes the samples in its history, with a delay
// that guarantees that every signal in them has been announced.
#include "blocks/detect/extractor.h"
#include "blocks/ops/detections.h"
#include "blocks/util/segment_history.h"
#include "blocks/util/utc_time.h"

#include <bandsaw/metadata.h>
#include <bandsaw/packet.h>
#include <bandsaw/sink.h>
#include <internal/integer.h>
#include <stdlib.h>

enum {
    MAX_EXTRACTIONS = 1 << 14,
    // The inverse FFT sizes of all active extractions sum to at most this multiple of the forward
    // size, or to MIN_BIN_BUDGET if that is larger.
    BIN_BUDGET_FACTOR = 4,
    MIN_BIN_BUDGET = 1 << 18,
};
#define MAX_HISTORY_FRAMES 0x1p33
// Decoders such as rtl_433 time pulses in samples, and need a higher rate than the bandwidth does.
#define DECODER_RATE 100e3
#define DECODER_OVERSAMPLING 24

typedef enum extraction_state { PENDING, ACTIVE, OVER_BUDGET } extraction_state;

typedef struct extraction {
    saw_extract_arguments arguments; // `header` is that of the next packet
    extraction_state state;
    bool has_ended;
    saw_detection final_detection;
    uint64_t first, end; // positions in the input
    uint64_t tuning;     // see saw_segment_record
} extraction;

typedef struct extract {
    double lead, min_rate;

    bool has_min_rate;
    saw_stream input;
    double bin_hz, frames_per_spectrum; // of the detector's spectra
    uint64_t hop, delay;                // in input frames
    size_t bin_budget, active_bin_count;
    saw_extractor extractor;
    saw_segment_history history;
    extraction *extractions; // sorted by id
    size_t extraction_count;
    size_t output_bytes; // in this call of work()
} extract;

// Signals -----------------------------------------------------------------------------------------

static uint64_t convert_to_position(const extract *self, double seconds) {
    return (uint64_t)fmax(seconds * self->input.rate, 0);
}

static int compare_id(const void *id, const void *item) {
    const uint64_t item_id = ((const extraction *)item)->arguments.header.id;
    return (*(const uint64_t *)id > item_id) - (*(const uint64_t *)id < item_id);
}

static void handle_detection(extract *self, saw_node *node, const saw_packet *packet) {
    const saw_detection *signal = &packet->signal;
    if (!packet->last && self->extraction_count == MAX_EXTRACTIONS) {
        saw_increment_counter(node, "signals left out, as too many came at once", 1);
    } else if (!packet->last) {
        self->extractions[self->extraction_count++] = (extraction){
            .arguments.header = {.id = packet->id, .signal = *signal, .type = SAW_CF32},
            .first = convert_to_position(self, signal->start - self->lead),
            .end = UINT64_MAX};
        return;
    }
    extraction *item =
        bsearch(&packet->id, self->extractions, self->extraction_count, sizeof *item, compare_id);
    if (item) {
        // With a long hang time, the samples before `emitted_end` may already have been output.
        const double emitted_end =
            ((double)packet->start - SAW_CONFIRMATION_ROWS) * self->frames_per_spectrum;
        item->end =
            saw_max_size(convert_to_position(self, signal->start + signal->duration + self->lead),
                         (uint64_t)fmax(emitted_end, 0));
        item->has_ended = true;
        item->final_detection = *signal;
    }
}

// The centre bin is a multiple of SAW_EXTRACT_GUARD_DIVISOR, so that the phase is continuous
// between rows. A band that does not fit into the input is passed unfiltered.
static void choose_band(const extract *self, saw_extract_arguments *arguments,
                        double input_frequency) {
    const saw_detection *signal = &arguments->header.signal;
    const uint32_t size = self->extractor.forward_size;
    const double fft_bin_hz = self->input.rate / size;
    const double signal_bin = (signal->frequency - input_frequency) / fft_bin_hz;
    double centre_bin = SAW_EXTRACT_GUARD_DIVISOR * round(signal_bin / SAW_EXTRACT_GUARD_DIVISOR);
    double cutoff_bins =
        saw_get_extraction_passband(signal->bandwidth, self->bin_hz) / 2 / fft_bin_hz +
        fabs(signal_bin - centre_bin) + SAW_EXTRACT_TRANSITION_BINS;
    const double filter_bins = 2 * (cutoff_bins + SAW_EXTRACT_TRANSITION_BINS);
    const double min_rate = self->has_min_rate
                                ? self->min_rate
                                : fmin(DECODER_RATE, DECODER_OVERSAMPLING * signal->bandwidth);
    const double min_size = fmax(filter_bins, min_rate / fft_bin_hz);
    arguments->inverse_size = SAW_EXTRACT_MIN_FFT_SIZE;
    while (arguments->inverse_size < min_size && arguments->inverse_size < size) {
        arguments->inverse_size *= 2;
    }
    if (filter_bins > size) {
        centre_bin = 0;
        cutoff_bins = size;
    }
    arguments->centre_bin = (uint32_t)(int64_t)centre_bin & (size - 1);
    arguments->cutoff_bins = (float)cutoff_bins;
    arguments->header.frequency = input_frequency + centre_bin * fft_bin_hz;
}

static void activate_extraction(extract *self, saw_node *node, extraction *item) {
    saw_extract_arguments *arguments = &item->arguments;
    // One spectrum after the measured start, the position is certain to be in the signal's tuning.
    const uint64_t position = convert_to_position(self, arguments->header.signal.start) +
                              (uint64_t)self->frames_per_spectrum;
    const saw_segment_record *record = saw_find_segment_record(&self->history, position);
    item->tuning = record->retune_count;
    choose_band(self, arguments,
                saw_get_column_frequency(&self->input, 0) + record->segment.frequency_offset);
    if (self->active_bin_count + arguments->inverse_size > self->bin_budget) {
        item->state = OVER_BUDGET;
        saw_increment_counter(node, "signals not cut out, as too many came at once", 1);
        return;
    }
    item->state = ACTIVE;
    self->active_bin_count += arguments->inverse_size;
    arguments->header.rate =
        self->input.rate * arguments->inverse_size / self->extractor.forward_size;
}

static int emit_packet(extract *self, const saw_io *io, saw_extract_arguments *arguments) {
    saw_packet *header = &arguments->header;
    arguments->output = (saw_cf32 *)((char *)io->outputs[0].data + self->output_bytes);
    self->output_bytes += saw_get_packet_bytes(header);
    if (saw_write_extracted_packet(&self->extractor, io, *arguments)) {
        return -1;
    }
    header->start += header->samples;
    header->time_ns = saw_advance_time(header->time_ns, header->samples, header->rate);
    header->samples = 0;
    return 0;
}

// Emits the last packet of each extraction that ends by `position`, and removes the extraction.
static int complete_extractions(extract *self, const saw_io *io, uint64_t position) {
    size_t remaining_count = 0;
    for (size_t i = 0; i < self->extraction_count; i++) {
        extraction *item = &self->extractions[i];
        if (!item->has_ended || item->end > position) {
            self->extractions[remaining_count++] = *item;
            continue;
        }
        self->active_bin_count -= item->state == ACTIVE ? item->arguments.inverse_size : 0;
        item->arguments.header.signal = item->final_detection;
        item->arguments.header.last = true;
        if (emit_packet(self, io, &item->arguments)) {
            return -1;
        }
    }
    self->extraction_count = remaining_count;
    return 0;
}

// Samples -----------------------------------------------------------------------------------------

// A range of the input with one tuning, in at most the extractor's `max_row_count` rows.
typedef struct input_chunk {
    uint64_t first, end;
    uint64_t tuning;
    bool is_gap;
} input_chunk;

// A gap shorter than one hop is processed as zeros, which bounds the number of packets.
static bool is_long_gap(const extract *self, const saw_segment_record *record) {
    return record->segment.is_lost && record->segment.frames >= self->hop;
}

static input_chunk get_next_chunk(const extract *self, uint64_t first, uint64_t end) {
    const saw_segment_record *record = saw_find_segment_record(&self->history, first);
    const uint64_t max_end = (first / self->hop + self->extractor.max_row_count) * self->hop;
    input_chunk chunk = {first, saw_min_size(end, max_end), record->retune_count,
                         is_long_gap(self, record)};
    while (++record < self->history.items + self->history.count &&
           record->segment.position < chunk.end) {
        if (record->retune_count != chunk.tuning || is_long_gap(self, record) != chunk.is_gap) {
            chunk.end = record->segment.position;
        }
    }
    return chunk;
}

static bool overlaps_chunk(const extraction *item, input_chunk chunk) {
    return item->state == ACTIVE && item->tuning == chunk.tuning && !chunk.is_gap &&
           item->first < chunk.end && item->end > chunk.first;
}

// `origin` is the input position of the extractor's row 0.
static int emit_samples(extract *self, const saw_io *io, extraction *item, input_chunk chunk,
                        uint64_t origin) {
    saw_extract_arguments *arguments = &item->arguments;
    const uint64_t decimation = self->extractor.forward_size / arguments->inverse_size;
    const uint64_t first = saw_divide_round_up(saw_max_size(item->first, chunk.first), decimation);
    const uint64_t end = saw_divide_round_up(saw_min_size(item->end, chunk.end), decimation);
    if (first >= end) {
        return 0;
    }
    const saw_segment *segment =
        &saw_find_segment_record(&self->history, first * decimation)->segment;
    arguments->header.start = first;
    arguments->header.samples = (uint32_t)(end - first);
    arguments->header.time_ns = saw_advance_time(
        segment->time_ns, (int64_t)(first * decimation - segment->position), self->input.rate);
    arguments->sample_offset = (uint32_t)(first - origin / decimation);
    return emit_packet(self, io, arguments);
}

// Transforms only the part of `chunk` that some extraction overlaps.
static int process_chunk(extract *self, const saw_io *io, input_chunk chunk) {
    uint64_t first = chunk.end;
    uint64_t end = 0;
    for (size_t i = 0; i < self->extraction_count; i++) {
        extraction *item = &self->extractions[i];
        if (item->state == PENDING && item->first < chunk.end) {
            activate_extraction(self, io->node, item);
        }
        if (overlaps_chunk(item, chunk)) {
            first = saw_min_size(first, saw_max_size(item->first, chunk.first));
            end = saw_max_size(end, saw_min_size(item->end, chunk.end));
        }
    }
    if (first >= end) {
        return 0;
    }
    const uint64_t origin = first / self->hop * self->hop;
    const int64_t offset = (int64_t)(origin - io->inputs[0].position);
    const char *samples =
        (const char *)io->inputs[0].data + offset * (int64_t)saw_sample_bytes(self->input.type);
    const size_t row_count = saw_divide_round_up(end - origin, self->hop);
    if (saw_compute_extractor_spectra(&self->extractor, io, samples, row_count)) {
        return -1;
    }
    for (size_t i = 0; i < self->extraction_count; i++) {
        extraction *item = &self->extractions[i];
        if (overlaps_chunk(item, chunk) && emit_samples(self, io, item, chunk, origin)) {
            return -1;
        }
    }
    return 0;
}

// Block callbacks ---------------------------------------------------------------------------------

static int work(void *state, saw_io *io) {
    extract *self = state;
    self->output_bytes = 0;
    saw_record_segments(&self->history, io);
    SAW_FOR_EACH_PACKET(packet, io->inputs[1]) {
        handle_detection(self, io->node, packet);
    }
    const saw_span *span = &io->inputs[0];
    const uint64_t delayed_end =
        saw_max_size(span->position + span->frames, self->delay) - self->delay;
    const uint64_t end = saw_min_size(delayed_end, self->history.end);
    for (uint64_t first = saw_max_size(span->position, self->delay) - self->delay; first < end;) {
        const input_chunk chunk = get_next_chunk(self, first, end);
        if (process_chunk(self, io, chunk) || complete_extractions(self, io, chunk.end)) {
            return -1;
        }
        first = chunk.end;
    }
    if (io->end_of_stream && complete_extractions(self, io, UINT64_MAX)) {
        return -1;
    }
    saw_discard_segment_records(&self->history, end);
    *saw_get_packet_byte_counter(io) = self->output_bytes;
    return 0;
}

static int configure(void *state, saw_setup *setup) {
    extract *self = state;
    saw_node *node = setup->node;
    const saw_stream *signals = &setup->inputs[1];
    if (saw_check_signal_inputs(setup) || saw_require_single_channel(node)) {
        return -1;
    }
    self->input = setup->inputs[0];
    const double rate = self->input.rate;
    self->has_min_rate = saw_is_param_set(node, "min_rate");
    self->bin_hz = saw_get_power_spectrum(signals)->bin_hz;
    self->frames_per_spectrum = rate / signals->rate;
    uint32_t size = 4 * SAW_EXTRACT_MIN_FFT_SIZE;
    while (size < SAW_EXTRACT_GUARD_DIVISOR * rate / self->bin_hz - 0.5 &&
           size < SAW_EXTRACT_MAX_FFT_SIZE) {
        size *= 2;
    }
    self->extractor = (saw_extractor){.input_type = self->input.type, .forward_size = size};
    self->hop = saw_get_extract_hop(size);
    const double latency_frames = SAW_MAX_ANNOUNCEMENT_ROWS * self->frames_per_spectrum;
    if (latency_frames + self->lead * rate > MAX_HISTORY_FRAMES) {
        return saw_fail_param(
            node, "lead", "`lead` is %g s, but at %g samples/s the history holds at most %.3g s",
            self->lead, rate, fmax(MAX_HISTORY_FRAMES - latency_frames, 0) / rate);
    }
    self->delay = ((uint64_t)(latency_frames + self->lead * rate) / self->hop + 1) * self->hop;
    self->bin_budget = saw_max_size(BIN_BUDGET_FACTOR * (uint64_t)size, MIN_BIN_BUDGET);

    setup->outputs[0].type = SAW_PACKETS;
    setup->consume = self->hop;
    setup->history = self->delay + size / SAW_EXTRACT_GUARD_DIVISOR;
    const size_t sample_bytes = saw_get_extract_hop((uint32_t)self->bin_budget) * sizeof(saw_cf32);
    const size_t header_bytes =
        self->bin_budget / SAW_EXTRACT_MIN_FFT_SIZE * (sizeof(saw_packet) + 16);
    // A gap may split a step's samples into two packets.
    saw_set_packet_limits(node, sample_bytes + 2 * header_bytes,
                          MAX_EXTRACTIONS * (2 * sizeof(saw_packet) + 16));
    saw_log(node, SAW_LOG_PLAN, "FFT size %u, latency %.3g s", size, (double)self->delay / rate);
    return 0;
}

static int start(void *state, const saw_setup *setup) {
    extract *self = state;
    self->extractions = saw_alloc(setup->node, MAX_EXTRACTIONS, sizeof *self->extractions);
    return self->extractions ? saw_start_extractor(&self->extractor, setup) : -1;
}

static void destroy(void *state) {
    g_free(((extract *)state)->history.items);
}

static const saw_param params[] = {
    {"lead", SAW_PARAM_SECONDS, offsetof(extract, lead),
     "Seconds to include before and after each signal", "0.02", 0, 3600},
    {"min_rate", SAW_PARAM_NUMBER, offsetof(extract, min_rate),
     "Minimum sample rate of a signal; by default 100k, or 24 times its bandwidth if that is less",
     NULL, 0, 1e15},
    {0},
};

static const saw_block block = {
    .type = "extract",
    .help = "Extracts each signal that detect reports, at a sample rate that fits its bandwidth",
    .inputs = {"in", "signals"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(extract),
    .runs_on_gpu = true,
    .accepts_packets = true,
    .configure = configure,
    .start = start,
    .work = work,
    .destroy = destroy,
};
SAW_EXPORT_BLOCKS(&block);
