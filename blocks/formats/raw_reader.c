#include "blocks/formats/raw_reader.h"

#include <string.h>
#include <unistd.h>

// Returns the positive number after `key`, or `fallback`.
static double parse_setting(const char *text, const char *key, double fallback) {
    const char *match = strstr(text, key);
    double value = 0;
    return match && saw_scan_number(match + strlen(key), &value) && value > 0 ? value : fallback;
}

// PortaPack writes NAME.TXT next to NAME.C16 and NAME.C8.
static int read_sidecar_file(saw_recording *recording, const char *extension) {
    const char *name = recording->data.name;
    const int stem_length = (int)(strlen(name) - strlen(saw_get_extension(name)));
    const char *path = saw_format_string(recording->node, "%.*s%s", stem_length, name, extension);
    if (!path || access(path, F_OK)) {
        return path ? 0 : -1;
    }
    char text[4096] = "";
    saw_file_input input;
    const bool has_failed =
        saw_input_open(recording->node, path, &input) ||
        (input.is_seekable && saw_input_read(&input, 0, text, sizeof text - 1) < 0);
    saw_input_close(&input);
    if (recording->rate == 0) {
        recording->rate = parse_setting(text, "sample_rate=", 0);
    }
    if (isnan(recording->frequency)) {
        recording->frequency = parse_setting(text, "center_frequency=", NAN);
    }
    return has_failed ? -1 : 0;
}

int saw_read_raw(saw_recording *recording) {
    const char *name = recording->data.name;
    const saw_filename_metadata metadata = saw_parse_filename(name);
    recording->container = "raw";
    recording->channels = recording->channels ? recording->channels : 1;
    recording->type = recording->type ? recording->type : saw_infer_sample_type(name);
    if (!recording->type) {
        return SAW_REJECT(recording,
                          "the sample format is unknown; set `format` to cu8 (rtl_sdr), cs8 "
                          "(hackrf_transfer), cs16%s%s",
                          saw_input_is_pipe(&recording->data) ? ", cf32 or wav" : " or cf32",
                          recording->rate == 0 && isnan(metadata.rate.value) ? ", and set `rate`"
                                                                             : "");
    }
    if (saw_is_one_of(saw_get_extension(name), "c8|c16") &&
        (read_sidecar_file(recording, "TXT") || read_sidecar_file(recording, "txt"))) {
        return -1;
    }
    if (recording->rate == 0 &&
        saw_apply_filename_value(recording, metadata.rate, "rate", &recording->rate)) {
        return -1;
    }
    if (isnan(recording->frequency) &&
        saw_apply_filename_value(recording, metadata.frequency, "freq", &recording->frequency)) {
        return -1;
    }
    return saw_set_single_capture(recording, 0, recording->data.size, metadata.time_ns);
}
