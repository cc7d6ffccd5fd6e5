// Supports tar, optionally compressed, and zip. Nothing is extracted to disk, so member names are
// never used as paths.
#include "blocks/formats/sigmf/archive.h"

#include "blocks/formats/sigmf/reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { BLOCK_BYTES = 1 << 16, MAX_MEMBERS = 100000 };

typedef struct archive_iterator {
    saw_recording *recording;
    saw_file_input file; // the archive itself
    int member_count;
    struct archive_entry *entry;
    const char *name; // of the entry, without a leading "./"

    // libarchive ignores gzip's checksum, so zlib decompresses the first pass, which reads every
    // byte.
    gzFile gzip;
    char block[BLOCK_BYTES];
} archive_iterator;

static int report_archive_error(const archive_iterator *iterator) {
    const char *message = archive_error_string(iterator->recording->data.archive);
    return saw_fail_param(iterator->file.node, "path",
                          iterator->member_count
                              ? "%s: the archive is damaged or truncated (%s)"
                              : "%s: damaged, or not a SigMF archive (%s); decompress a compressed "
                                "recording first, or pipe it in",
                          iterator->file.name, message ? message : "decompression failed");
}

static la_ssize_t read_gzip(struct archive *archive, void *context, const void **block) {
    archive_iterator *iterator = context;
    const int read_bytes = gzread(iterator->gzip, iterator->block, sizeof iterator->block);
    int status = Z_OK;
    (void)gzerror(iterator->gzip, &status);
    if (status != Z_OK) {
        archive_set_error(archive, EILSEQ, "gzip integrity check failed");
    }
    *block = iterator->block;
    return status == Z_OK ? read_bytes : -1;
}

static int open_gzip(archive_iterator *iterator) {
    const int descriptor = fcntl(iterator->file.descriptor, F_DUPFD_CLOEXEC, 0);
    iterator->gzip = descriptor < 0 ? NULL : gzdopen(descriptor, "r");
    if (!iterator->gzip) {
        SAW_REJECT(iterator->recording, "%s", strerror(errno));
        (void)close(descriptor);
        return -1;
    }
    return archive_read_open(iterator->recording->data.archive, iterator, NULL, read_gzip, NULL)
               ? report_archive_error(iterator)
               : 0;
}

// The checksum follows the padding of the tar.
static int finish_gzip(archive_iterator *iterator) {
    const void *block = NULL;
    la_ssize_t read_bytes = iterator->gzip != NULL;
    while (read_bytes > 0) {
        read_bytes = read_gzip(iterator->recording->data.archive, iterator, &block);
    }
    return read_bytes ? report_archive_error(iterator) : 0;
}

static int rewind_archive(archive_iterator *iterator, bool uses_zlib) {
    saw_file_input *data = &iterator->recording->data;
    if (data->archive) {
        (void)archive_read_free(data->archive);
    }
    *data = iterator->file;
    data->archive = archive_read_new();
    iterator->member_count = 0;
    if (!data->archive || lseek(data->descriptor, 0, SEEK_SET) < 0) {
        return SAW_REJECT(iterator->recording, "%s", strerror(errno));
    }
    // Enable filters individually: libarchive runs external programs for the others.
    (void)archive_read_support_filter_gzip(data->archive);
    (void)archive_read_support_filter_xz(data->archive);
    (void)archive_read_support_filter_bzip2(data->archive);
    (void)archive_read_support_filter_zstd(data->archive);
    (void)archive_read_support_format_tar(data->archive);
    (void)archive_read_support_format_zip_seekable(data->archive);
    if (uses_zlib) {
        return open_gzip(iterator);
    }
    return archive_read_open_fd(data->archive, data->descriptor, BLOCK_BYTES)
               ? report_archive_error(iterator)
               : 0;
}

// Advances to the next regular file. Returns 1, 0 at the end, or -1 on error.
static int read_next_member(archive_iterator *iterator) {
    for (;;) {
        const int status =
            archive_read_next_header(iterator->recording->data.archive, &iterator->entry);
        if (status == ARCHIVE_EOF) {
            return 0;
        }
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN) {
            return report_archive_error(iterator);
        }
        if (++iterator->member_count > MAX_MEMBERS) {
            return saw_fail_param(iterator->file.node, "path",
                                  "%s: the archive has more than %d members; extract it first",
                                  iterator->file.name, MAX_MEMBERS);
        }
        iterator->name = archive_entry_pathname(iterator->entry);
        if (iterator->name && archive_entry_filetype(iterator->entry) == AE_IFREG &&
            !archive_entry_hardlink(iterator->entry)) {
            iterator->name += strncmp(iterator->name, "./", 2) ? 0 : 2;
            return 1;
        }
    }
}

// Points the recording's `data` at the current member. An uncompressed tar is read in place.
static int open_member(const archive_iterator *iterator) {
    saw_file_input *data = &iterator->recording->data;
    struct archive *archive = data->archive;
    data->name = saw_format_string(data->node, "%s/%.300s", iterator->file.name, iterator->name);
    data->size = (uint64_t)archive_entry_size(iterator->entry);
    data->consumed_bytes = 0;
    data->base = (uint64_t)archive_filter_bytes(archive, 0);
    data->is_seekable =
        !iterator->gzip && archive_filter_code(archive, 0) == ARCHIVE_FILTER_NONE &&
        (archive_format(archive) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR &&
        !archive_entry_sparse_count(iterator->entry);
    if (data->name && data->size >= SAW_MAX_POSITION) {
        return SAW_REJECT(iterator->recording,
                          "the archive specifies a member size of 2^62 bytes or more");
    }
    return data->name ? 0 : -1;
}

// `requested` is the path or base name of the metadata, with or without the extension.
static bool is_requested_metadata(const char *name, const char *requested) {
    const char *base = saw_get_base_name(name);
    if (!saw_is_one_of(saw_get_extension(name), "sigmf-meta") ||
        !strncmp(base, "._", 2)) { // AppleDouble file from macOS
        return false;
    }
    if (!requested) {
        return true;
    }
    const char *candidate = strchr(requested, '/') ? name : base;
    const size_t length = strlen(requested);
    return !strncmp(candidate, requested, length) &&
           (!candidate[length] || saw_is_one_of(candidate + length, ".sigmf-meta"));
}

// Loads the only matching metadata file into `meta`, and sets `name` to its name.
static int find_metadata(archive_iterator *iterator, const char *requested, json_t **meta,
                         const char **name) {
    int status = 0;
    while ((status = read_next_member(iterator)) > 0) {
        if (!is_requested_metadata(iterator->name, requested)) {
            continue;
        }
        if (*meta) {
            return saw_fail_param(
                iterator->file.node, "path",
                "%s contains several recordings; select one, such as %s/%.200s or %s/%.200s",
                iterator->file.name, iterator->file.name, *name, iterator->file.name,
                iterator->name);
        }
        *name = saw_format_string(iterator->file.node, "%s", iterator->name);
        if (!*name || open_member(iterator) || !(*meta = saw_load_sigmf(iterator->recording))) {
            return -1;
        }
    }
    if (!status && !*meta) {
        return saw_fail_param(iterator->file.node, "path",
                              "%s contains no SigMF recording%s%s; extract it to see its members",
                              iterator->file.name, requested ? " named " : "",
                              requested ? requested : "");
    }
    return status;
}

static int find_dataset(archive_iterator *iterator, const char *meta_name, const char *dataset) {
    const size_t directory_length = (size_t)(saw_get_base_name(meta_name) - meta_name);
    int status = rewind_archive(iterator, false) ? -1 : 1;
    while (status > 0 && (status = read_next_member(iterator)) > 0) {
        if (!strncmp(iterator->name, meta_name, directory_length) &&
            !strcmp(iterator->name + directory_length, dataset)) {
            return open_member(iterator);
        }
    }
    return status ? -1
                  : SAW_REJECT(iterator->recording,
                               "the dataset of %.200s is missing: there is no member %.200s",
                               meta_name, dataset);
}

static int read_recording(archive_iterator *iterator, json_t *meta, const char *meta_name) {
    saw_recording *recording = iterator->recording;
    const char *meta_path =
        saw_format_string(iterator->file.node, "%s/%s", iterator->file.name, meta_name);
    const char *dataset = meta_path ? saw_read_sigmf_global(recording, meta, meta_path) : NULL;
    if (!dataset || find_dataset(iterator, meta_name, dataset)) {
        return -1;
    }
    return saw_read_sigmf_captures(recording, meta, meta_path);
}

int saw_read_sigmf_archive(saw_recording *recording, const char *member) {
    recording->container = "SigMF archive";
    if (!recording->data.is_seekable) {
        return SAW_REJECT(recording, "an archive must be a regular file");
    }
    archive_iterator iterator = {recording, recording->data};
    json_t *meta = NULL;
    const char *meta_name = "";
    char magic[2] = {0};
    const bool has_failed = saw_input_read(&iterator.file, 0, magic, sizeof magic) < 0 ||
                            rewind_archive(&iterator, !memcmp(magic, "\x1f\x8b", sizeof magic)) ||
                            find_metadata(&iterator, member, &meta, &meta_name) ||
                            finish_gzip(&iterator) || read_recording(&iterator, meta, meta_name);
    (void)gzclose(iterator.gzip);
    json_decref(meta);
    return has_failed ? -1 : 0;
}
