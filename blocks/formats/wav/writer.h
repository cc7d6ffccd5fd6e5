// Writes WAV headers.
#ifndef BANDSAW_FORMATS_WAV_WRITER_H
#define BANDSAW_FORMATS_WAV_WRITER_H

#include "blocks/formats/writer_state.h"

// Fails if WAV cannot represent the writer's sample type, channel count or rate.
int saw_check_wav(const saw_writer *writer);
// `frames` may be SAW_UNKNOWN_LENGTH.
int saw_write_wav_header(saw_writer *writer, uint64_t frames);

#endif
