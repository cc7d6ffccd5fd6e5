#include "blocks/util/file_input.h"

#include <archive.h>
#include <bandsaw/source.h>
#include <errno.h>
#include <fcntl.h>
#include <internal/integer.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIPE_BYTES = 1 << 20 };

static int report_read_error(const saw_file_input *input) {
    if (errno == ENOENT && (strstr(input->name, "://") || !strncmp(input->name, "soapy:", 6))) {
        return saw_fail_param(input->node, "path",
                              "%s is an address, not a file; use the type soapy_source, "
                              "rtl_tcp_source, vita49_source or zmq_source",
                              input->name);
    }
    return saw_fail_param(input->node, "path", "cannot read %s: %s", input->name, strerror(errno));
}

static int ensure_open(saw_file_input *input) {
    if (input->is_open) {
        return 0;
    }
    input->descriptor = input->path ? open(input->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
                                    : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    if (input->descriptor < 0) {
        return report_read_error(input);
    }
    input->is_open = true;
    if (!input->is_seekable) { // best effort: a larger pipe tolerates longer stalls
        (void)fcntl(input->descriptor, F_SETPIPE_SZ, PIPE_BYTES);
    }
    return 0;
}

int saw_input_open(saw_node *node, const char *path, saw_file_input *input) {
    const bool is_stdin = !strcmp(path, "-");
    *input = (saw_file_input){.node = node,
                              .name = is_stdin ? "standard input" : path,
                              .path = is_stdin ? NULL : path,
                              .size = SAW_UNKNOWN_LENGTH};
    struct stat status;
    if (is_stdin ? fstat(STDIN_FILENO, &status) : stat(path, &status)) {
        return report_read_error(input);
    }
    if (S_ISDIR(status.st_mode)) {
        return saw_fail_param(node, "path", "%s is a directory; specify a recording in it",
                              input->name);
    }
    if (is_stdin && isatty(STDIN_FILENO)) {
        return saw_fail_param(node, "path", "standard input is a terminal; pipe samples into it");
    }
    if (!S_ISREG(status.st_mode)) {
        return is_stdin || !access(path, R_OK) ? 0 : report_read_error(input);
    }
    input->is_seekable = true;
    if (ensure_open(input)) {
        return -1;
    }
    const off_t base = lseek(input->descriptor, 0, SEEK_CUR);
    if (base < 0) {
        return report_read_error(input);
    }
    input->base = (uint64_t)base;
    input->size = status.st_size > base ? (uint64_t)(status.st_size - base) : 0;
    return saw_register_input_path(node, is_stdin ? "/dev/stdin" : path);
}

void saw_input_close(saw_file_input *input) {
    if (input->archive) {
        (void)archive_read_free(input->archive);
    }
    if (input->is_open) {
        (void)close(input->descriptor);
    }
    input->archive = NULL;
    input->is_open = false;
}

int saw_input_wait(saw_file_input *input, int timeout_ms) {
    if (ensure_open(input)) {
        return -1;
    }
    struct pollfd events[] = {{input->descriptor, POLLIN},
                              {saw_get_stop_descriptor(input->node), POLLIN}};
    if (TEMP_FAILURE_RETRY(poll(events, 2, timeout_ms)) < 0) {
        return report_read_error(input);
    }
    return events[0].revents && !events[1].revents;
}

static int64_t read_pipe(saw_file_input *input, void *data, size_t bytes) {
    for (;;) {
        const int ready = saw_input_wait(input, -1);
        if (ready <= 0) {
            return ready;
        }
        const ssize_t read_bytes = read(input->descriptor, data, bytes);
        if (read_bytes >= 0) {
            return read_bytes;
        }
        if (errno != EAGAIN && errno != EINTR) {
            return report_read_error(input);
        }
    }
}

static int64_t read_archive(saw_file_input *input, void *data, size_t bytes) {
    if (saw_is_stopping(input->node)) {
        return 0;
    }
    const la_ssize_t read_bytes = archive_read_data(input->archive, data, bytes);
    if (read_bytes < 0) {
        const char *message = archive_error_string(input->archive);
        return saw_fail_param(input->node, "path", "%s is damaged: %s", input->name,
                              message ? message : "decompression failed");
    }
    return read_bytes;
}

static int64_t read_next(saw_file_input *input, void *data, size_t bytes) {
    const int64_t read_bytes = (input->archive ? read_archive : read_pipe)(input, data, bytes);
    input->consumed_bytes += read_bytes > 0 ? (uint64_t)read_bytes : 0;
    return read_bytes;
}

int64_t saw_input_read_some(saw_file_input *input, uint64_t offset, void *data, size_t bytes) {
    if (offset >= input->size) {
        return 0;
    }
    bytes = saw_min_size(bytes, input->size - offset);
    if (input->is_seekable) {
        const ssize_t read_bytes = TEMP_FAILURE_RETRY(
            pread(input->descriptor, data, bytes, (off_t)(input->base + offset)));
        return read_bytes < 0 ? report_read_error(input) : read_bytes;
    }
    while (input->consumed_bytes < offset) {
        char discarded[1 << 16];
        const uint64_t remaining_bytes = offset - input->consumed_bytes;
        const int64_t read_bytes =
            read_next(input, discarded, saw_min_size(remaining_bytes, sizeof discarded));
        if (read_bytes <= 0) {
            return read_bytes;
        }
    }
    return read_next(input, data, bytes);
}

int64_t saw_input_read(saw_file_input *input, uint64_t offset, void *data, size_t bytes) {
    size_t total_bytes = 0;
    while (total_bytes < bytes) {
        const int64_t read_bytes = saw_input_read_some(
            input, offset + total_bytes, (char *)data + total_bytes, bytes - total_bytes);
        if (read_bytes < 0) {
            return -1;
        }
        if (read_bytes == 0) {
            break;
        }
        total_bytes += (size_t)read_bytes;
    }
    return (int64_t)total_bytes;
}
