#include "libsession/write/retention.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libsession/format/frame.h"
#include "libsession/write/segment.h"
#include "libutil/clock.h"
#include "libutil/io.h"

/* A replaced segment waits for this long at most, since a report may never end. */
#define READER_TIME (3600 * OP_SECOND)

struct file {
    char name[96];
    struct op_segment_name segment; /* that it is, or is derived from */
    bool is_derived;
    bool is_needed; /* its segment is one that reports read */
    uint64_t size, written;
    uint64_t changed; /* for a replaced segment, when its replacement was published */
};

struct listing {
    int folder;
    OP_ARRAY(struct file) files; /* oldest first, and each segment before its derived files */
    uint64_t bytes;
    bool is_synced;
    int deleted; /* segments */
};

static int compare_files(const void *left, const void *right)
{
    const struct file *a = left, *b = right;
    int order = op_compare_segment_names(&a->segment, &b->segment);
    return order ? order : a->is_derived - b->is_derived;
}

static void find_needed(struct listing *listing)
{
    const struct file *segment = NULL;
    for (size_t i = 0; i < listing->files.count; i++) {
        struct file *file = &listing->files.items[i];
        if (segment && op_segment_replaces(&segment->segment, &file->segment))
            file->changed = segment->changed;
        else if (!file->is_derived)
            segment = file;
        file->is_needed = segment && !strcmp(segment->segment.text, file->segment.text);
    }
}

/* A user's own file, such as a copy that is named 0000000001.opseg.old, is left alone. */
static bool has_derived_suffix(const char *name)
{
    const char *suffix = name + strcspn(name, ".");
    return !strncmp(suffix, ".op", 3) &&
           strncmp(suffix, OP_SEGMENT_SUFFIX, strlen(OP_SEGMENT_SUFFIX)) != 0;
}

static int list_files(struct listing *listing)
{
    DIR *entries = op_open_listing(listing->folder, ".");
    if (!entries)
        return -errno;
    int status = 0;
    for (const struct dirent *entry; !status && (entry = readdir(entries));) {
        struct file file = {0};
        struct stat facts;
        bool is_ours =
            op_segment_of_file(entry->d_name, &file.segment) &&
            snprintf(file.name, sizeof file.name, "%s", entry->d_name) < (int)sizeof file.name;
        if ((!is_ours && strcmp(entry->d_name, OP_DRAFT_NAME) != 0) ||
            fstatat(listing->folder, entry->d_name, &facts, AT_SYMLINK_NOFOLLOW))
            continue;
        file.is_derived = strcmp(file.name, file.segment.text) != 0;
        if (is_ours && file.is_derived && !has_derived_suffix(file.name))
            continue;
        listing->bytes += file.size = (uint64_t)facts.st_size;
        file.written = op_nanoseconds(facts.st_mtim);
        file.changed = op_nanoseconds(facts.st_ctim);
        if (is_ours)
            status = OP_ARRAY_APPEND(&listing->files, file);
    }
    closedir(entries);
    OP_ARRAY_SORT(&listing->files, compare_files);
    find_needed(listing);
    return status;
}

static int delete_file(struct listing *listing, const struct file *file)
{
    /* After a power failure, the replacement must not turn out to be missing. */
    if (!file->is_needed && !file->is_derived && !listing->is_synced) {
        if (fsync(listing->folder))
            return -errno;
        listing->is_synced = true;
    }
    listing->bytes -= file->size;
    if (unlinkat(listing->folder, file->name, 0))
        return errno == ENOENT ? 0 : -errno;
    listing->deleted += !file->is_derived;
    return 0;
}

/* Once a segment is too old, so are all earlier ones, even if the clock has been set back. */
static size_t count_too_old(const struct listing *listing, uint64_t max_age)
{
    uint64_t now = op_clock_read(CLOCK_REALTIME);
    size_t count = 0;
    for (size_t i = 0; max_age && i < listing->files.count; i++) {
        const struct file *file = &listing->files.items[i];
        if (file->is_needed && !file->is_derived && file->written < now &&
            now - file->written > max_age)
            count = i + 1;
    }
    return count;
}

static int delete_excess(struct listing *listing, uint64_t max_bytes, uint64_t max_age,
                         bool keep_newest)
{
    const struct file *files = listing->files.items;
    size_t too_old = count_too_old(listing, max_age), end = listing->files.count;
    if (!too_old && listing->bytes <= max_bytes)
        return 0;
    /* A replaced segment would be read again if it outlived its replacement. */
    int status = 0;
    for (size_t i = 0; !status && i < end; i++) {
        if (!files[i].is_needed)
            status = delete_file(listing, &files[i]);
    }
    while (keep_newest && end && (!files[--end].is_needed || files[end].is_derived))
        continue;
    for (size_t i = 0; !status && i < end; i++) {
        if (!files[i].is_needed)
            continue;
        if (!files[i].is_derived && i >= too_old && listing->bytes <= max_bytes)
            break;
        status = delete_file(listing, &files[i]);
    }
    return status;
}

static int prune(int folder, uint64_t max_bytes, uint64_t max_age, bool keep_newest,
                 struct op_error *error)
{
    struct listing listing = {.folder = folder};
    int status = list_files(&listing);
    if (!status)
        status = delete_excess(&listing, max_bytes ? max_bytes : UINT64_MAX, max_age, keep_newest);
    OP_ARRAY_FREE(&listing.files);
    return status ? op_fail(error, status, "cannot delete old segments: %m") : listing.deleted;
}

int op_segments_prune(int folder, uint64_t max_bytes, uint64_t max_age, struct op_error *error)
{
    return prune(folder, max_bytes, max_age, true, error);
}

bool op_segments_make_room(int folder, uint64_t max_bytes, int status)
{
    return (status == -ENOSPC || status == -EDQUOT) && prune(folder, max_bytes, 0, false, NULL) > 0;
}

int op_segments_tidy(int folder, struct op_error *error)
{
    struct listing listing = {.folder = folder};
    int status = list_files(&listing), left = 0;
    uint64_t now = op_clock_read(CLOCK_REALTIME);
    /* Whoever lists the folder after this question sees the replacements that were found above. */
    bool has_readers = op_segments_are_listed(folder);
    for (size_t i = 0; !status && i < listing.files.count; i++) {
        const struct file *file = &listing.files.items[i];
        if (file->is_needed)
            continue;
        if (has_readers && !file->is_derived && now < file->changed + READER_TIME)
            left++;
        else
            status = delete_file(&listing, file);
    }
    OP_ARRAY_FREE(&listing.files);
    return status ? op_fail(error, status, "cannot delete replaced segments: %m") : left;
}
