// SigMF metadata, next to a dataset of 8,000 bytes.
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char samples[8000];
    fuzz_write_file("take.sigmf-data", samples, sizeof samples);
    fuzz_write_file("take.sigmf-meta", data, size);
    fuzz_read_recording("take.sigmf-meta", NULL);
    return 0;
}
