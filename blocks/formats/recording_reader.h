// Opens a recording of any format.
#ifndef BANDSAW_FORMATS_RECORDING_READER_H
#define BANDSAW_FORMATS_RECORDING_READER_H

#include "blocks/formats/recording.h"

// On success, the type, channel count and rate are known. Close `data` also after a failure.
int saw_recording_open(saw_recording *recording, const char *path);

#endif
