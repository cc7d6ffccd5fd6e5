#include "blocks/formats/recording_reader.h"

#include "blocks/formats/raw_reader.h"
#include "blocks/formats/sigmf/archive.h"
#include "blocks/formats/sigmf/reader.h"
#include "blocks/formats/wav/reader.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

// How long to wait for a WAV header on a pipe of unknown format.
enum { HEADER_TIMEOUT_MS = 500 };

// The content determines the format, if it can be probed.
static int read_raw_or_wav(saw_recording *recording, bool has_wav_extension) {
    saw_file_input *data = &recording->data;
    const bool must_be_wav = recording->is_wav || (has_wav_extension && !recording->type);
    int probe_status = data->is_seekable || must_be_wav;
    if (!probe_status && !recording->type && !saw_infer_sample_type(data->name)) {
        probe_status = saw_input_wait(data, HEADER_TIMEOUT_MS);
    }
    uint8_t magic[SAW_WAV_MAGIC_BYTES] = {0};
    if (probe_status < 0 || (probe_status && saw_input_read(data, 0, magic, sizeof magic) < 0)) {
        return -1;
    }
    if (saw_is_wav(magic)) {
        return saw_read_wav(recording, magic);
    }
    if (must_be_wav) {
        return SAW_REJECT(recording,
                          "the WAV header is missing; for raw samples, set `format` and `rate`");
    }
    return saw_read_raw(recording);
}

// Splits ARCHIVE/NAME, and returns NAME or NULL.
static const char *split_member(char *path) {
    if (!access(path, F_OK) || errno != ENOTDIR) {
        return NULL;
    }
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char next = slash[1];
        slash[1] = '\0';
        const bool is_directory = !access(path, F_OK);
        slash[1] = next;
        *slash = '\0';
        if (!is_directory && saw_infer_file_kind(path) == SAW_FILE_ARCHIVE) {
            return slash + 1;
        }
        *slash = '/';
    }
    return NULL;
}

// Returns the metadata path if `path` is the data file or the stem of a SigMF pair, else `path`.
static char *resolve_metadata_path(saw_node *node, const char *path) {
    char *meta =
        saw_infer_file_kind(path) == SAW_FILE_SIGMF ? saw_build_sigmf_path(node, path, "meta")
        : strcmp(path, "-") && access(path, F_OK)   ? saw_format_string(node, "%s.sigmf-meta", path)
                                                    : NULL;
    return meta && !access(meta, F_OK) ? meta : saw_format_string(node, "%s", path);
}

static int read_by_kind(saw_recording *recording, const char *path, const char *member) {
    switch (saw_infer_file_kind(path)) {
    case SAW_FILE_SIGMF:
        if (saw_is_one_of(saw_get_extension(path), "sigmf-meta")) {
            return saw_read_sigmf(recording);
        }
        if (!recording->type) {
            return SAW_REJECT(recording, "the .sigmf-meta file is missing; put it in the same "
                                         "directory, or set `format` and `rate`");
        }
        return saw_read_raw(recording);
    case SAW_FILE_ARCHIVE:
        return saw_read_sigmf_archive(recording, member);
    case SAW_FILE_COLLECTION:
        return SAW_REJECT(recording,
                          "a collection contains no samples; specify one of its .sigmf-meta files");
    default:
        return read_raw_or_wav(recording, saw_infer_file_kind(path) == SAW_FILE_WAV);
    }
}

int saw_recording_open(saw_recording *recording, const char *path) {
    char *file = resolve_metadata_path(recording->node, path);
    if (!file) {
        return -1;
    }
    const char *member = split_member(file);
    if (saw_input_open(recording->node, file, &recording->data) ||
        read_by_kind(recording, file, member)) {
        return -1;
    }
    if (recording->rate <= 0) {
        return SAW_REJECT(recording, "the sample rate is unknown; set `rate`, for example to 2.4M");
    }
    return 0;
}
