// Constants that the WAV reader and writer share.
#ifndef BANDSAW_FORMATS_WAV_WAV_H
#define BANDSAW_FORMATS_WAV_WAV_H

// Private chunk with the channel count, which distinguishes I/Q pairs from real channels.
#define SAW_WAV_CHANNELS_ID "bsaw"

enum {
    SAW_WAV_PCM = 1,
    SAW_WAV_FLOAT = 3,
    SAW_WAV_EXTENSIBLE = 0xfffe,

    SAW_WAV_MAGIC_BYTES = 12,
    SAW_WAV_CHUNK_HEADER_BYTES = 8,
    SAW_WAV_DS64_BYTES = 28,
    SAW_WAV_AUXI_BYTES = 164,
    SAW_WAV_AUXI_FREQUENCY_OFFSET = 32,
};

#endif
