// Reads bytes from a file, a pipe or an archive member.
#ifndef BANDSAW_UTIL_FILE_INPUT_H
#define BANDSAW_UTIL_FILE_INPUT_H

#include <bandsaw/block.h>

typedef struct saw_file_input {
    saw_node *node;
    const char *name; // for messages
    const char *path; // NULL for standard input
    bool is_open;
    int descriptor;

    // A seekable input supports concurrent reads at any offset. Others are read sequentially.
    bool is_seekable;
    uint64_t base;           // byte offset of a seekable input within its file
    uint64_t size;           // SAW_UNKNOWN_LENGTH for a pipe
    uint64_t consumed_bytes; // by sequential reads
    struct archive *archive; // extracts the bytes, or NULL
} saw_file_input;

// Checks and registers `path`, or standard input for "-". A FIFO is not opened until the first
// read, so that planning does not affect its writer.
int saw_input_open(saw_node *node, const char *path, saw_file_input *input);
void saw_input_close(saw_file_input *input);

SAW_INLINE bool saw_input_is_pipe(const saw_file_input *input) {
    return input->size == SAW_UNKNOWN_LENGTH;
}

// Returns 1 when a read would not block, 0 after `timeout_ms` (unlimited if negative) or a stop,
// and -1 on error.
int saw_input_wait(saw_file_input *input, int timeout_ms);

// These return the number of bytes read, or -1 on error. The first reads what is available, and
// returns 0 at the end or after a stop. The second reads fewer than `bytes` only in those cases.
int64_t saw_input_read_some(saw_file_input *input, uint64_t offset, void *data, size_t bytes);
int64_t saw_input_read(saw_file_input *input, uint64_t offset, void *data, size_t bytes);

#endif
