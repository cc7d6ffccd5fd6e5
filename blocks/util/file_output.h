// Writes bytes to a file, a pipe or standard output. Every failure records an error message.
#ifndef BANDSAW_UTIL_FILE_OUTPUT_H
#define BANDSAW_UTIL_FILE_OUTPUT_H

#include <bandsaw/block.h>
#include <sys/uio.h>

// How a write avoids blocking.
typedef enum saw_write_method {
    SAW_WRITE_DIRECT,        // a file, or a descriptor with O_NONBLOCK
    SAW_WRITE_SOCKET,        // with MSG_DONTWAIT
    SAW_WRITE_BLOCKING_PIPE, // only as many bytes as are certain to fit
} saw_write_method;

typedef struct saw_file_output {
    saw_node *node;
    const char *name;
    bool is_stdout;
    bool is_seekable; // a regular file other than standard output; others are written sequentially
    bool is_open;
    int descriptor;
    saw_write_method write_method;
    uint64_t size;     // in bytes, including those of a failed write
    uint64_t reserved; // end of the reserved disk space, in bytes
} saw_file_output;

// Creates `directory` and its parents, if they are missing.
int saw_create_directories(saw_node *node, const char *directory);

// Creates or truncates the file. "-" is standard output. The other functions open it on demand.
int saw_output_create(saw_node *node, const char *path, saw_file_output *output);
// A regular file may be closed between writes, to save descriptors.
int saw_output_close(saw_file_output *output);

// Modifies `iovecs`. Waits for a pipe's reader, at most until the stop deadline.
int saw_output_append(saw_file_output *output, struct iovec *iovecs, int iovec_count);
// In a file that is not seekable, `offset` must be the end.
int saw_output_write(saw_file_output *output, uint64_t offset, const void *data, size_t bytes);
// Reserves disk space for at least the next `bytes`, up to a file size of `max_size`.
// saw_output_resize releases the unused part.
void saw_output_reserve(saw_file_output *output, uint64_t bytes, uint64_t max_size);
// Only for a seekable file. Added bytes read as zeros.
int saw_output_resize(saw_file_output *output, uint64_t size);
// Only for a seekable file. Atomically replaces it with its first `prefix_bytes` bytes, followed by
// the `bytes` bytes of `suffix`.
int saw_output_replace(saw_file_output *output, uint64_t prefix_bytes, const void *suffix,
                       size_t bytes);

#endif
