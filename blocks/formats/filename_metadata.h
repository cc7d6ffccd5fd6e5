// Infers the format and metadata of a recording from its file name.
#ifndef BANDSAW_FORMATS_FILENAME_METADATA_H
#define BANDSAW_FORMATS_FILENAME_METADATA_H

#include <bandsaw/block.h>

typedef enum saw_file_kind {
    SAW_FILE_RAW,
    SAW_FILE_WAV,
    SAW_FILE_SIGMF,   // either file of the pair
    SAW_FILE_ARCHIVE, // or any compressed file
    SAW_FILE_COLLECTION,
} saw_file_kind;

const char *saw_get_base_name(const char *path);
// Returns the text after the last dot of the base name, or "".
const char *saw_get_extension(const char *path);
// Returns true if `token` equals one of `alternatives`, such as "a|b|c", ignoring case.
bool saw_is_one_of(const char *token, const char *alternatives);

saw_file_kind saw_infer_file_kind(const char *path);
// Returns the sample type that a raw file's name implies, or SAW_NO_TYPE.
saw_type saw_infer_sample_type(const char *path);
// Returns the path of the "meta" or "data" file of the SigMF pair that `path` belongs to.
char *saw_build_sigmf_path(saw_node *node, const char *path, const char *suffix);

typedef struct saw_filename_value {
    double value;      // NAN if the name has none
    bool is_ambiguous; // the name has several, or one such as 433,92M
} saw_filename_value;

typedef struct saw_filename_metadata {
    saw_filename_value rate, frequency;
    int64_t time_ns;        // from programs that are known to use UTC, else SAW_NO_TIME
    bool has_known_pattern; // the name has the pattern of a known program
    bool is_audio;          // that program marks it as demodulated audio
} saw_filename_metadata;

saw_filename_metadata saw_parse_filename(const char *path);

#endif
