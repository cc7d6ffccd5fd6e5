// Reads SigMF metadata.
#ifndef BANDSAW_FORMATS_SIGMF_READER_H
#define BANDSAW_FORMATS_SIGMF_READER_H

#include "blocks/formats/recording.h"

#include <jansson.h>

// Reads a metadata file, and opens its dataset.
int saw_read_sigmf(saw_recording *recording);

// The steps of saw_read_sigmf. `data` is the metadata in the first two, the dataset in the last.
json_t *saw_load_sigmf(saw_recording *recording);
// Returns the base name of the dataset that belongs to `meta_name`, or NULL on failure.
const char *saw_read_sigmf_global(saw_recording *recording, json_t *meta, const char *meta_name);
int saw_read_sigmf_captures(saw_recording *recording, json_t *meta, const char *meta_name);

#endif
