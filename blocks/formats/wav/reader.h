// Reads the headers of WAV, RIFX and RF64.
#ifndef BANDSAW_FORMATS_WAV_READER_H
#define BANDSAW_FORMATS_WAV_READER_H

#include "blocks/formats/recording.h"
#include "blocks/formats/wav/wav.h"

bool saw_is_wav(const uint8_t magic[SAW_WAV_MAGIC_BYTES]);
int saw_read_wav(saw_recording *recording, const uint8_t magic[SAW_WAV_MAGIC_BYTES]);

#endif
