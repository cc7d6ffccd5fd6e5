#include "blocks/util/file_output.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PIPE_BYTES = 1 << 20,
    RETRY_MS = 20,
    MIN_RESERVE_BYTES = 256 << 10,
    MAX_RESERVE_BYTES = 64 << 20
};

static int report_io_error(const saw_file_output *output, const char *operation) {
    return saw_fail(output->node, "cannot %s %s: %s%s", operation, output->name, strerror(errno),
                    errno == EPIPE ? " (the reader has closed it)" : "");
}

int saw_create_directories(saw_node *node, const char *directory) {
    if (g_mkdir_with_parents(directory, 0777)) {
        return saw_fail_param(node, "path", "cannot create the directory %s: %s", directory,
                              strerror(errno));
    }
    return 0;
}

int saw_output_create(saw_node *node, const char *path, saw_file_output *output) {
    const bool is_stdout = !strcmp(path, "-");
    *output = (saw_file_output){node, is_stdout ? "standard output" : path, is_stdout};
    struct stat status;
    if (is_stdout || (!stat(path, &status) && !S_ISREG(status.st_mode))) {
        return 0;
    }
    output->is_seekable = true;
    // Close immediately: when the descriptor that truncated a file is closed, ext4 flushes all that
    // was written through it.
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return descriptor < 0 || close(descriptor) ? report_io_error(output, "create") : 0;
}

// Waits until a pipe is writable, or for RETRY_MS if it is not open yet. Before a stop, the stop
// descriptor ends the wait; afterwards, the stop deadline is polled.
static int wait_for_reader(const saw_file_output *output) {
    if (saw_is_stop_deadline_expired(output->node)) {
        return saw_fail(output->node, "stopped with samples undelivered: nothing is reading %s",
                        output->name);
    }
    const bool is_stopping = saw_is_stopping(output->node);
    struct pollfd events[] = {{output->is_open ? output->descriptor : -1, POLLOUT},
                              {is_stopping ? -1 : saw_get_stop_descriptor(output->node), POLLIN}};
    const int ready = poll(events, 2, is_stopping || !output->is_open ? RETRY_MS : -1);
    return ready < 0 && errno != EINTR ? report_io_error(output, "wait for") : 0;
}

// Standard output shares its file status flags with other processes, and after 2>&1 with standard
// error, so O_NONBLOCK must not be set on it. Reopening a pipe or a terminal yields private flags.
static int open_stdout(saw_file_output *output) {
    struct stat status;
    if (fstat(STDOUT_FILENO, &status)) {
        return report_io_error(output, "write to");
    }
    const bool is_writable = (fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) != O_RDONLY;
    const bool may_block = is_writable && (S_ISFIFO(status.st_mode) || isatty(STDOUT_FILENO));
    // Reopening the master of a pseudoterminal would create another one.
    const bool can_reopen = may_block && ioctl(STDOUT_FILENO, TIOCGPTN, &(unsigned){0}) != 0;
    output->descriptor =
        can_reopen ? open("/proc/self/fd/1", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    if (output->descriptor < 0) { // also without /proc, or if another user owns the pipe
        output->descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
        output->write_method = S_ISSOCK(status.st_mode) ? SAW_WRITE_SOCKET
                               : may_block              ? SAW_WRITE_BLOCKING_PIPE
                                                        : SAW_WRITE_DIRECT;
    }
    output->is_open = output->descriptor >= 0;
    return output->is_open ? 0 : report_io_error(output, "write to");
}

static bool is_fifo(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISFIFO(status.st_mode);
}

static int open_path(saw_file_output *output) {
    while ((output->descriptor = open(output->name, O_WRONLY | O_NONBLOCK | O_CLOEXEC)) < 0) {
        if (errno != ENXIO || !is_fifo(output->name)) {
            return report_io_error(output, "open");
        }
        if (wait_for_reader(output)) {
            return -1;
        }
    }
    output->is_open = true;
    return 0;
}

static int ensure_open(saw_file_output *output) {
    if (output->is_open) {
        return 0;
    }
    if (output->is_stdout ? open_stdout(output) : open_path(output)) {
        return -1;
    }
    if (!output->is_seekable) { // best effort: a larger pipe blocks less often
        (void)fcntl(output->descriptor, F_SETPIPE_SZ, PIPE_BYTES);
    }
    return 0;
}

int saw_output_close(saw_file_output *output) {
    if (!output->is_open) {
        return 0;
    }
    output->is_open = false;

    return close(output->descriptor) ? report_io_error(output, "finish") : 0;
}

// If poll() reports a pipe as writable, it accepts PIPE_BUF bytes without blocking. An empty pipe
// accepts its capacity.
static ssize_t write_blocking_pipe(int descriptor, const struct iovec *iovec) {
    if (poll(&(struct pollfd){descriptor, POLLOUT}, 1, 0) <= 0) {
        errno = EAGAIN;
        return -1;
    }
    int queued_bytes = 0;
    const bool is_empty = !ioctl(descriptor, FIONREAD, &queued_bytes) && !queued_bytes;
    const int capacity = is_empty ? fcntl(descriptor, F_GETPIPE_SZ) : 0;
    return write(descriptor, iovec->iov_base, MIN(iovec->iov_len, (size_t)MAX(capacity, PIPE_BUF)));
}

// Like writev(), but never waits for a reader.
static ssize_t write_some(const saw_file_output *output, uint64_t offset, struct iovec *iovecs,
                          int iovec_count) {
    switch (output->write_method) {
    case SAW_WRITE_SOCKET:
        return sendmsg(output->descriptor,
                       &(struct msghdr){.msg_iov = iovecs, .msg_iovlen = (size_t)iovec_count},
                       MSG_DONTWAIT);
    case SAW_WRITE_BLOCKING_PIPE:
        return write_blocking_pipe(output->descriptor, iovecs);
    default:
        return output->is_seekable ? pwritev(output->descriptor, iovecs, iovec_count, (off_t)offset)
                                   : writev(output->descriptor, iovecs, iovec_count);
    }
}

static int write_iovecs(saw_file_output *output, uint64_t offset, struct iovec *iovecs,
                        int iovec_count) {
    if (ensure_open(output)) {
        return -1;
    }
    while (iovec_count) {
        const ssize_t written_bytes = write_some(output, offset, iovecs, iovec_count);
        if (written_bytes < 0 && errno != EAGAIN && errno != EINTR) {
            return report_io_error(output, "write to");
        }
        size_t remaining_bytes = written_bytes < 0 ? 0 : (size_t)written_bytes;
        offset += remaining_bytes;
        output->size = MAX(offset, output->size);
        for (; iovec_count && remaining_bytes >= iovecs->iov_len; iovecs++, iovec_count--) {
            remaining_bytes -= iovecs->iov_len;
        }
        if (iovec_count) {
            *iovecs = (struct iovec){(char *)iovecs->iov_base + remaining_bytes,
                                     iovecs->iov_len - remaining_bytes};
        }
        if (iovec_count && !output->is_seekable && wait_for_reader(output)) {
            return -1;
        }
    }
    return 0;
}

int saw_output_append(saw_file_output *output, struct iovec *iovecs, int iovec_count) {
    return write_iovecs(output, output->size, iovecs, iovec_count);
}

int saw_output_write(saw_file_output *output, uint64_t offset, const void *data, size_t bytes) {
    return write_iovecs(output, offset, &(struct iovec){(void *)data, bytes}, 1);
}

// Best effort: ext4 writes 50% faster into reserved space. The file size does not change.
void saw_output_reserve(saw_file_output *output, uint64_t bytes, uint64_t max_size) {
    const uint64_t required_size = output->size + bytes;
    if (!output->is_seekable || required_size <= output->reserved || required_size > max_size ||
        max_size < MIN_RESERVE_BYTES || ensure_open(output)) {
        return;
    }
    const uint64_t end =
        required_size +
        (required_size < MAX_RESERVE_BYTES ? required_size + MIN_RESERVE_BYTES : MAX_RESERVE_BYTES);
    output->reserved = MIN(end, max_size);
    (void)fallocate(output->descriptor, FALLOC_FL_KEEP_SIZE, (off_t)output->size,
                    (off_t)(output->reserved - output->size));
}

int saw_output_resize(saw_file_output *output, uint64_t size) {
    if (ensure_open(output)) {
        return -1;
    }
    if (ftruncate(output->descriptor, (off_t)size)) {
        return report_io_error(output, "write to");
    }
    output->size = size;
    return 0;
}

static int copy_prefix(saw_file_output *copy, int original, uint64_t bytes) {
    struct stat status;
    if (original < 0 || fstat(original, &status)) {
        return report_io_error(copy, "read");
    }
    (void)fchmod(copy->descriptor, status.st_mode); // best effort: FAT has no modes
    while (copy->size < bytes) {
        errno = ENODATA; // if another process has truncated the original
        const ssize_t copied_bytes = sendfile(copy->descriptor, original, NULL, bytes - copy->size);
        if (copied_bytes <= 0) {
            return report_io_error(copy, "write to");
        }
        copy->size += (uint64_t)copied_bytes;
    }
    return 0;
}

int saw_output_replace(saw_file_output *output, uint64_t prefix_bytes, const void *suffix,
                       size_t bytes) {
    char path[PATH_MAX], temporary_path[PATH_MAX + sizeof "/.XXXXXX"];
    if (saw_output_close(output) || !realpath(output->name, path)) {
        return report_io_error(output, "resolve");
    }
    (void)snprintf(temporary_path, sizeof temporary_path, "%.*s/.XXXXXX",
                   (int)(strrchr(path, '/') - path), path);
    saw_file_output copy = {output->node, output->name, .is_seekable = true, .is_open = true,
                            .descriptor = mkostemp(temporary_path, O_CLOEXEC)};
    if (copy.descriptor < 0) {
        return report_io_error(output, "create a copy of");
    }
    const int original = open(path, O_RDONLY | O_CLOEXEC);
    const bool failed = copy_prefix(&copy, original, prefix_bytes) ||
                        saw_output_write(&copy, prefix_bytes, suffix, bytes);
    (void)close(original);
    if (saw_output_close(&copy) || failed ||
        (rename(temporary_path, path) && report_io_error(output, "replace"))) {
        (void)unlink(temporary_path);
        return -1;
    }
    *output = copy;
    return 0;
}
