// Reads headerless samples. Metadata comes from parameters, the file name or a sidecar file.
#ifndef BANDSAW_FORMATS_RAW_READER_H
#define BANDSAW_FORMATS_RAW_READER_H

#include "blocks/formats/recording.h"

int saw_read_raw(saw_recording *recording);

#endif
