// Decides whether two tracks come from one transmitter. Overlap in time alone is never sufficient.
#ifndef BANDSAW_DETECT_TRACK_ASSOCIATION_H
#define BANDSAW_DETECT_TRACK_ASSOCIATION_H

#include "blocks/detect/track_table.h"

// Returns true if `a` and `b` are the two tones of an FSK signal, whose powers are anticorrelated.
bool saw_is_fsk_pair(const saw_track_table *table, const saw_track *a, const saw_track *b);
// Returns a track that may be either the second FSK tone of `track` or an adjacent signal, or NULL.
saw_track *saw_find_paired_track(const saw_track_table *table, const saw_track *track);
// Returns true if `track` is a sidelobe, an image, a harmonic or a splatter fragment of `parent`.
bool saw_is_spur(const saw_track *track, const saw_track *parent, float threshold);

#endif
