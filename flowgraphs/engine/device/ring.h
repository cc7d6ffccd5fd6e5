// The ring buffer of an edge. It is mapped twice, so that every span is contiguous with its
// history.
#ifndef BANDSAW_ENGINE_DEVICE_RING_H
#define BANDSAW_ENGINE_DEVICE_RING_H

#include "flowgraphs/engine/core/model.h"

int saw_get_ring_device(const saw_edge *edge);
// The ring's size must be a multiple of this many bytes.
size_t saw_get_ring_granularity(const saw_edge *edge);
int saw_map_ring(saw_edge *edge);
// Returns the address of the frame at `cursor`, with `history` frames before it.
void *saw_get_ring_address(const saw_edge *edge, uint64_t cursor, size_t history);
// These fill `frames` frames of the edge's type at `data`, on the edge's device.
int saw_fill_zeros(const saw_edge *edge, void *data, size_t frames, void *cuda_stream);
int saw_fill_poison(const saw_edge *edge, void *data, size_t frames, void *cuda_stream);

#endif
