// Writes one recording as raw samples, WAV or SigMF. Its files are valid during and after every
// call, so all that was written stays readable if the process is killed.
//
// Set the public fields of saw_writer, then open, write and close. The caller registers the paths.
#ifndef BANDSAW_FORMATS_RECORDING_WRITER_H
#define BANDSAW_FORMATS_RECORDING_WRITER_H

#include "blocks/formats/sigmf/writer.h"
#include "blocks/formats/wav/writer.h"

int saw_writer_open(saw_writer *writer);
// Appends a segment, whose frames are in `iovecs` unless it is lost. Modifies `iovecs`.
int saw_writer_write(saw_writer *writer, const saw_segment *segment, struct iovec *iovecs,
                     int iovec_count);
int saw_writer_close(saw_writer *writer);

#endif
