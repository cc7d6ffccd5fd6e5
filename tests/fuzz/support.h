// Helpers of the fuzz targets. They touch no socket, and no file outside the working directory.
#ifndef BANDSAW_TESTS_FUZZ_SUPPORT_H
#define BANDSAW_TESTS_FUZZ_SUPPORT_H

#include <bandsaw/graph.h>

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

// Returns a NUL-terminated copy. The caller frees it.
char *fuzz_copy_text(const uint8_t *data, size_t size);
void fuzz_write_file(const char *name, const void *data, size_t size);

saw_graph *fuzz_new_graph(void);
// Also checks that an error is one line of text.
void fuzz_free_graph(saw_graph *graph);

// Reads a recording to its end, and checks that every frame is either delivered or reported lost.
// `format` may be NULL.
void fuzz_read_recording(const char *path, const char *format);

#endif
