// An open recording of any format: its metadata and the location of its samples. The reader of each
// format fills it in, starting with `data` as the file that the user specified.
#ifndef BANDSAW_FORMATS_RECORDING_H
#define BANDSAW_FORMATS_RECORDING_H

#include "blocks/formats/filename_metadata.h"
#include "blocks/util/file_input.h"

// Positions and sizes stay below this, so that the sum of a few cannot overflow.
#define SAW_MAX_POSITION ((uint64_t)1 << 62)

// Frames that are contiguous both in the file and in the stream.
typedef struct saw_capture {
    uint64_t position;     // in the stream, including lost frames
    uint64_t frames;       // SAW_MAX_POSITION if the end of a pipe determines it
    uint64_t offset;       // of the first frame in `data`, in bytes
    double frequency;      // or NAN
    int64_t time_ns;       // or SAW_NO_TIME
    bool is_gap_estimated; // the length of the preceding gap comes from a clock
} saw_capture;

typedef struct saw_recording {
    // The caller sets these from the user's parameters, which override the file's metadata.
    saw_node *node;
    saw_type type;    // or SAW_NO_TYPE
    size_t channels;  // or 0
    double rate;      // or 0
    double frequency; // of the first capture, or NAN
    bool is_wav;      // for a pipe

    saw_file_input data;
    const char *container;   // for messages, such as "SigMF"
    bool is_packed;          // components occupy 3 bytes in the file, and 4 in `type`
    const double *offsets;   // of each channel from the capture's frequency, in Hz, or NULL
    uint64_t declared_bytes; // a pipe that ends earlier is truncated
    saw_capture *captures;   // at least one
    size_t capture_count;
} saw_recording;

// Records "FILE: MESSAGE" as the error of the parameter `path`, and returns -1.
#define SAW_REJECT(recording, format, ...)                                                         \
    saw_fail_param((recording)->node, "path", "%s: " format, (recording)->data.name, ##__VA_ARGS__)

SAW_INLINE size_t saw_get_stored_frame_bytes(const saw_recording *recording) {
    const size_t bytes = recording->channels * saw_sample_bytes(recording->type);
    return recording->is_packed ? bytes / 4 * 3 : bytes;
}

// Returns the number of complete frames in `bytes`, and warns of a remainder.
uint64_t saw_count_complete_frames(const saw_recording *recording, uint64_t bytes);
// For formats with one capture. `bytes` may be SAW_UNKNOWN_LENGTH.
int saw_set_single_capture(saw_recording *recording, uint64_t offset, uint64_t bytes,
                           int64_t time_ns);
// Stores a number from the file name in `value`. If it is ambiguous, fails and requests `param`.
int saw_apply_filename_value(saw_recording *recording, saw_filename_value number, const char *param,
                             double *value);

#endif
