#include "blocks/formats/recording.h"

#include <inttypes.h>

uint64_t saw_count_complete_frames(const saw_recording *recording, uint64_t bytes) {
    const size_t frame_bytes = saw_get_stored_frame_bytes(recording);
    const uint64_t trailing_bytes = bytes % frame_bytes;
    if (trailing_bytes) {
        saw_log(recording->node, SAW_LOG_WARNING,
                "%s ends with %" PRIu64
                " trailing byte%s of an incomplete %zu-byte sample; it is truncated or is not %s",
                recording->data.name, trailing_bytes, trailing_bytes == 1 ? "" : "s", frame_bytes,
                saw_format_type(recording->type).text);
    }
    return bytes / frame_bytes;
}

int saw_set_single_capture(saw_recording *recording, uint64_t offset, uint64_t bytes,
                           int64_t time_ns) {
    recording->captures = saw_alloc(recording->node, 1, sizeof *recording->captures);
    if (!recording->captures) {
        return -1;
    }
    recording->capture_count = 1;
    recording->captures[0] = (saw_capture){
        .frames = bytes == SAW_UNKNOWN_LENGTH ? SAW_MAX_POSITION
                                              : saw_count_complete_frames(recording, bytes),
        .offset = offset,
        .frequency = recording->frequency,
        .time_ns = time_ns};
    return 0;
}

int saw_apply_filename_value(saw_recording *recording, saw_filename_value number, const char *param,
                             double *value) {
    if (number.is_ambiguous) {
        return SAW_REJECT(recording, "the file name is ambiguous; set `%s`", param);
    }
    if (!isnan(number.value)) {
        *value = number.value;
    }
    return 0;
}
