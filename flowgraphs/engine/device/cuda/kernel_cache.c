// Compiled kernels on disk. An entry is a digest of its key and its image, followed by the image,
// so a stale or damaged entry is a miss. Kernels are code, so a directory or file that another user
// could have written is not used.
#include "flowgraphs/engine/device/cuda/module.h"

#include <fcntl.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define SLOT_DIGITS 3 // hexadecimal; they limit the cache to 4,096 entries
#define DIGEST_BYTES 64
#define MAX_ENTRY_BYTES ((off_t)64 << 20)

static char *compute_digest(const char *key, saw_kernel_image image) {
    return g_compute_hmac_for_data(G_CHECKSUM_SHA256, (const guchar *)key, strlen(key),
                                   (const guchar *)image.bytes, image.size);
}

static bool is_private(int descriptor, struct stat *status) {
    return fstat(descriptor, status) == 0 && status->st_uid == geteuid() &&
           !(status->st_mode & (S_IWGRP | S_IWOTH));
}

// Returns a descriptor, or -1. The XDG specification says to ignore a relative path, which
// g_get_user_cache_dir does not.
static int open_cache_directory(void) {
    g_autofree char *path = g_path_is_absolute(g_get_user_cache_dir())
                                ? g_build_filename(g_get_user_cache_dir(), "bandsaw", NULL)
                                : g_build_filename(g_get_home_dir(), ".cache", "bandsaw", NULL);
    g_mkdir_with_parents(path, S_IRWXU);
    const int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (directory >= 0 && !is_private(directory, &status)) {
        close(directory);
        return -1;
    }
    return directory;
}

// The path goes through the descriptor, so that it names the directory that was checked.
static char *build_entry_path(int directory, const char *key) {
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, key, -1);
    return g_strdup_printf("/proc/self/fd/%d/%.*s.kernel", directory, SLOT_DIGITS, digest);
}

static bool read_entry(int file, const char *key, saw_kernel_image *image) {
    struct stat status;
    if (!is_private(file, &status) || status.st_size > MAX_ENTRY_BYTES ||
        status.st_size <= DIGEST_BYTES) {
        return false;
    }
    char stored_digest[DIGEST_BYTES + 1] = "";
    const size_t size = (size_t)status.st_size - DIGEST_BYTES;
    g_autofree char *bytes = g_malloc(size);
    const struct iovec parts[] = {{stored_digest, DIGEST_BYTES}, {bytes, size}};
    g_autofree char *digest = readv(file, parts, 2) == status.st_size
                                  ? compute_digest(key, (saw_kernel_image){bytes, size})
                                  : NULL;
    if (g_strcmp0(digest, stored_digest) != 0) {
        return false;
    }
    *image = (saw_kernel_image){g_steal_pointer(&bytes), size};
    return true;
}

bool saw_read_cached_kernel(const char *key, saw_kernel_image *image) {
    const int directory = open_cache_directory();
    if (directory < 0) {
        return false;
    }
    g_autofree char *path = build_entry_path(directory, key);
    const int file = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    close(directory);
    if (file < 0) {
        return false;
    }
    const bool is_found = read_entry(file, key, image);
    close(file);
    return is_found;
}

// GLib writes a temporary file and renames it, so a reader never sees a partial entry.
void saw_write_cached_kernel(const char *key, saw_kernel_image image) {
    const int directory = open_cache_directory();
    if (directory < 0) {
        return;
    }
    g_autofree char *path = build_entry_path(directory, key);
    g_autofree char *digest = compute_digest(key, image);
    g_autoptr(GString) entry =
        g_string_append_len(g_string_new(digest), image.bytes, (gssize)image.size);
    unlink(path); // some versions of GLib preserve the mode of the file that they replace
    g_file_set_contents_full(path, entry->str, (gssize)entry->len,
                             G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING,
                             S_IRUSR | S_IWUSR, NULL);
    close(directory);
}
