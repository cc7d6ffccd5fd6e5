// The description of a stream: sample type, shape, timing and typed metadata.
#ifndef BANDSAW_STREAM_H
#define BANDSAW_STREAM_H

#include <bandsaw/text.h>

SAW_BEGIN_DECLARATIONS

#define SAW_MAX_AXES 4
#define SAW_MAX_WIDTH ((size_t)1 << 24)
#define SAW_UNKNOWN_LENGTH UINT64_MAX

// One block in one graph: the handle for everything that the engine does for a block.
typedef struct saw_node saw_node;

typedef enum saw_axis_kind {
    SAW_AXIS_GENERIC,
    SAW_AXIS_INPUT, // antennas or polarisations
    SAW_AXIS_BEAM,
    SAW_AXIS_BASELINE,
    SAW_AXIS_COARSE_CHANNEL,
    SAW_AXIS_CHANNEL,
    SAW_AXIS_BIN, // of a transform of the stream
} saw_axis_kind;

typedef struct saw_axis {
    saw_axis_kind kind;
    size_t size;
} saw_axis;

typedef enum saw_pacing {
    SAW_PACING_LOSSLESS,    // the source accepts back pressure
    SAW_PACING_LIVE,        // a full ring causes a gap
    SAW_PACING_UNSPECIFIED, // a pipe that is not declared as either; it gets back pressure
    SAW_PACING_THROTTLED,   // lossless, and delivered at `rate`
} saw_pacing;

// A sequence of frames. Each frame is a dense row-major array of `width` samples, its columns.
typedef struct saw_stream {
    saw_type type;
    size_t width;              // the product of the axis sizes
    double rate;               // frames per second
    double centre;             // of the band that the stream was taken from, in Hz
    const double *frequencies; // Hz per column (NaN: inactive), or NULL if all are at `centre`
    bool has_frequency;        // otherwise frequencies are offsets from an unknown centre
    int64_t time_ns;           // UTC of frame 0, or SAW_NO_TIME
    uint64_t frames;           // or SAW_UNKNOWN_LENGTH
    const double *bandwidths;  // Hz per column, or NULL
    saw_pacing pacing;
    size_t tile_frames; // 1: [time][column]; otherwise [tile][column][tile_frames]
    // A block that changes only `width` gets one generic axis, or none for a width of 1.
    saw_axis axes[SAW_MAX_AXES];
    size_t axis_count;
    const struct saw_metadata *metadata; // immutable, and owned by the graph
} saw_stream;

SAW_INLINE size_t saw_get_frame_bytes(const saw_stream *stream) {
    return stream->width * saw_sample_bytes(stream->type);
}

SAW_INLINE double saw_get_column_frequency(const saw_stream *stream, size_t column) {
    return stream->frequencies ? stream->frequencies[column] : stream->centre;
}

// Sets the axes and the width. More than SAW_MAX_AXES axes make configure() fail.
SAW_API void saw_set_shape(saw_stream *stream, const saw_axis *axes, size_t axis_count);
// Likewise, for one axis.
SAW_API void saw_set_single_axis(saw_stream *stream, saw_axis_kind kind, size_t size);
// Returns NULL if the stream has no axis of `kind`.
SAW_API const saw_axis *saw_find_axis(const saw_stream *stream, saw_axis_kind kind);
SAW_API const char *saw_get_axis_name(saw_axis_kind kind); // "coarse_channel"

// For configure(): fails unless the node's first input has a width of 1.
SAW_API int saw_require_single_channel(saw_node *node);
// Returns the output of the source from which the node's first input derives.
SAW_API const saw_stream *saw_get_source_stream(const saw_node *node);

// After configure(), the engine removes each inherited entry whose dependency has changed. A block
// that preserves the entry's meaning sets it again.
enum { SAW_DEPENDS_ON_RATE = 1, SAW_DEPENDS_ON_SHAPE = 2, SAW_DEPENDS_ON_FREQUENCIES = 4 };
typedef struct saw_metadata_key {
    const char *name; // keys are compared by name and size, so a plugin can define its own
    size_t size;      // of the value; 0 for a flag
    unsigned dependencies;
} saw_metadata_key;

// Returns NULL if the stream has no such entry.
SAW_API const void *saw_get_metadata(const saw_stream *stream, const saw_metadata_key *key);
// Copies `value`. A NULL `value` removes the entry.
SAW_API int saw_set_metadata(saw_node *node, saw_stream *stream, const saw_metadata_key *key,
                             const void *value);

SAW_INLINE int saw_set_metadata_flag(saw_node *node, saw_stream *stream,
                                     const saw_metadata_key *key, bool is_set) {
    return saw_set_metadata(node, stream, key, is_set ? key : NULL);
}

SAW_END_DECLARATIONS

#endif
