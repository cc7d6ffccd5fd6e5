// Renders power over frequency and time as a PNG image, with axes and a colour bar.
#ifndef BANDSAW_IO_SPECTROGRAM_IMAGE_H
#define BANDSAW_IO_SPECTROGRAM_IMAGE_H

#include "blocks/util/file_output.h"

#include <bandsaw/packet.h>

typedef struct saw_range {
    double low, high;
} saw_range;

typedef struct saw_spectrogram {
    const float *powers; // [line][column]; 0 where there is no data
    int column_count, line_count;
    int column_pixels, line_pixels;
    saw_range hertz, seconds; // of the outer edges
    bool shows_offsets;       // `hertz` is relative to the centre frequency
    double range_db;          // or 0 to derive it from the powers
    const saw_detection *detections;
    size_t detection_count;
} saw_spectrogram;

int saw_write_spectrogram(const saw_spectrogram *plot, saw_file_output *output);

#endif
