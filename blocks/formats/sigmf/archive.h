// Reads SigMF archives.
#ifndef BANDSAW_FORMATS_SIGMF_ARCHIVE_H
#define BANDSAW_FORMATS_SIGMF_ARCHIVE_H

#include "blocks/formats/recording.h"

// `member` selects one of several recordings, or is NULL.
int saw_read_sigmf_archive(saw_recording *recording, const char *member);

#endif
