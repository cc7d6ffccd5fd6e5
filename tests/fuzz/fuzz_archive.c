// A SigMF archive, whole and by the name of a member.
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_write_file("take.sigmf", data, size);
    fuzz_read_recording(size % 2 ? "take.sigmf/take" : "take.sigmf", NULL);
    return 0;
}
