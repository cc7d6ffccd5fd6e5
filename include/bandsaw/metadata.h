// The standard metadata of streams. Each getter returns NULL or false if the entry is absent.
#ifndef BANDSAW_METADATA_H
#define BANDSAW_METADATA_H

#include <bandsaw/stream.h>

#define SAW_DEPENDS_ON_COLUMNS (SAW_DEPENDS_ON_SHAPE | SAW_DEPENDS_ON_FREQUENCIES)

// The frames are the spectra of overlapping rows of a time-domain stream.
typedef struct saw_stft {
    size_t hop, overlap;
    size_t consumed_overlap; // by filters that were applied to the spectra
    bool is_shifted;         // the bins ascend in frequency
    saw_type input_type;
} saw_stft;
static const saw_metadata_key saw_stft_key = {"stft", sizeof(saw_stft),
                                              SAW_DEPENDS_ON_RATE | SAW_DEPENDS_ON_COLUMNS};

SAW_INLINE const saw_stft *saw_get_stft(const saw_stream *stream) {
    return (const saw_stft *)saw_get_metadata(stream, &saw_stft_key);
}

// The columns are channels of a polyphase filter bank.
typedef struct saw_filterbank {
    saw_node *node; // the analysis block; lock its `taps` to rely on them (reconfigure.h)
    size_t channels, decimation;
    double spacing, origin; // channel k is centred on origin + k spacing, in Hz
    double input_frequency;
    bool real_input;
    const void *taps; // float, or saw_cf32 if `complex_taps`
    size_t tap_count;
    bool complex_taps;
} saw_filterbank;
static const saw_metadata_key saw_filterbank_key = {"filterbank", sizeof(saw_filterbank),
                                                    SAW_DEPENDS_ON_RATE | SAW_DEPENDS_ON_COLUMNS};

SAW_INLINE const saw_filterbank *saw_get_filterbank(const saw_stream *stream) {
    return (const saw_filterbank *)saw_get_metadata(stream, &saw_filterbank_key);
}

// The frames are power spectra. On a packet stream: the packets are detections in such spectra.
typedef struct saw_power_spectrum {
    double bin_hz;
    double noise_bins; // the window's noise bandwidth
    double looks;      // the number of independent transforms in two consecutive frames
    double lag;        // frame j represents the time from j / rate - lag on, in seconds
} saw_power_spectrum;
static const saw_metadata_key saw_power_spectrum_key = {
    "power_spectrum", sizeof(saw_power_spectrum), SAW_DEPENDS_ON_COLUMNS};

SAW_INLINE const saw_power_spectrum *saw_get_power_spectrum(const saw_stream *stream) {
    return (const saw_power_spectrum *)saw_get_metadata(stream, &saw_power_spectrum_key);
}

// An upstream block produces whichever channels its controller requests (reconfigure.h).
typedef struct saw_channel_allocator {
    saw_node *node;
    const char *param;                   // live; takes a list of frequencies, or "none"
    double min_frequency, max_frequency; // in Hz, before any retune
} saw_channel_allocator;
static const saw_metadata_key saw_channel_allocator_key = {
    "channel_allocator", sizeof(saw_channel_allocator), SAW_DEPENDS_ON_COLUMNS};

SAW_INLINE const saw_channel_allocator *saw_get_channel_allocator(const saw_stream *stream) {
    return (const saw_channel_allocator *)saw_get_metadata(stream, &saw_channel_allocator_key);
}

// The stream is part of a recording.
typedef struct saw_recording_extent {
    uint64_t lost_frames;    // of the stream's frames, so many lie in gaps
    uint64_t skipped_frames; // the recording stores so many before frame 0
} saw_recording_extent;
static const saw_metadata_key saw_recording_extent_key = {"recording", sizeof(saw_recording_extent),
                                                          SAW_DEPENDS_ON_RATE};

// Returns zeros if the entry is absent.
SAW_INLINE saw_recording_extent saw_get_recording_extent(const saw_stream *stream) {
    const saw_recording_extent none = {0, 0};
    const void *extent = saw_get_metadata(stream, &saw_recording_extent_key);
    return extent ? *(const saw_recording_extent *)extent : none;
}

// The samples are demodulated audio, and each column has the frequency of its station.
static const saw_metadata_key saw_audio_key = {"audio", 0, SAW_DEPENDS_ON_SHAPE};

SAW_INLINE bool saw_is_audio(const saw_stream *stream) {
    return saw_get_metadata(stream, &saw_audio_key);
}

// Exact zeros mean that a squelch is closed.
static const saw_metadata_key saw_squelched_key = {"squelched", 0, SAW_DEPENDS_ON_SHAPE};

SAW_INLINE bool saw_is_squelched(const saw_stream *stream) {
    return saw_get_metadata(stream, &saw_squelched_key);
}

// Some columns are inactive until a live change: their frequency is NaN, and their samples are
// undefined. Every later block must preserve the columns, and a sink must set
// `accepts_dynamic_channels` and follow the `frequencies` of its segments.
static const saw_metadata_key saw_dynamic_channels_key = {"dynamic_channels", 0,
                                                          SAW_DEPENDS_ON_COLUMNS};

SAW_INLINE bool saw_has_dynamic_channels(const saw_stream *stream) {
    return saw_get_metadata(stream, &saw_dynamic_channels_key);
}

#endif
