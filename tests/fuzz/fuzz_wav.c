// A WAV file, on disk and through a pipe.
#include "tests/fuzz/support.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_write_file("take.wav", data, size);
    fuzz_read_recording("take.wav", NULL);

    int ends[2];
    REQUIRE(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], data, size) >= 0);
    close(ends[1]);
    REQUIRE(dup2(ends[0], STDIN_FILENO) == STDIN_FILENO);
    close(ends[0]);
    fuzz_read_recording("-", "wav");
    return 0;
}
