#include "daemon/helper/examination.h"

#include "daemon/helper/identity.h"
#include "daemon/helper/unmapped_files.h"
#include "libproc/mapped_file.h"
#include "libproc/user_file.h"
#include "libutil/io.h"

/* Up to this size, a file that would block an unmount is copied and closed at once. */
#define SMALL_FILE_BYTES (1 << 20)

static bool is_old(const struct op_file_identity *identity)
{
    return identity->changed + OP_FILE_NEW_TIME < op_clock_read(CLOCK_REALTIME);
}

static bool is_at_path(const char *path, const struct stat *status)
{
    struct stat by_path;
    return !stat(path, &by_path) && op_same_file(&by_path, status);
}

/* A file that is found by its path may have been rewritten since its process unmapped it. */
static bool may_be_newer(const struct op_file_search *search, uint64_t mapped)
{
    uint64_t wall_time = mapped + op_clock_read(CLOCK_REALTIME) - op_now();
    return search->route >= OP_ROUTE_ITS_ROOT && mapped &&
           op_nanoseconds(search->status.st_ctim) > wall_time + OP_MILLISECOND &&
           !op_is_still_mapped(search->root, search->pid, search->mapping);
}

/* An open file can block the unmount of a file system that is mounted here, other than "/". The
 * mounts of another namespace go away even if they are busy. */
static bool blocks_unmount(const struct op_examiner *examiner, const char *path,
                           const struct stat *status)
{
    return status->st_dev != examiner->root_device && is_at_path(path, status);
}

static void examine_closed_file(const struct op_examiner *examiner, struct op_examination *job)
{
    struct op_file_search search = op_file_search(examiner->root, job->pid, &job->mapping);
    search.any_inode = job->mapping.build_id_size; /* The loader compares the build id. */
    const struct op_file_identity *known = &job->known;
    /* For a mere check, one stat() of the path usually suffices. */
    if (!job->must_open && !stat(job->mapping.path, &search.status) &&
        op_identity_is_current(known, &search.status))
        return;
    while ((job->fd = op_file_search_open(&search)) >= 0) {
        if (!job->must_open && op_identity_is_current(known, &search.status))
            return;
        if ((known->size || !may_be_newer(&search, job->first_mapped)) &&
            op_identify_file(job->fd, &search.status, &job->identity)) {
            job->blocks_unmount = job->first_mapped && job->identity.size <= SMALL_FILE_BYTES &&
                                  blocks_unmount(examiner, job->mapping.path, &search.status);
            return;
        }
        op_close(&job->fd);
    }
}

static void open_unmapped_file(const struct op_examiner *examiner, struct op_examination *job)
{
    if (!job->must_open)
        return;
    int root = examiner->root;
    job->fd = job->kind == OP_FILE_VDSO
                  ? op_copy_vdso(root, job->pid, &job->mapping)
                  : op_open_debug_file(root, job->pid, job->user, job->mapping.path);
    struct stat status;
    if (job->fd >= 0 && !fstat(job->fd, &status))
        op_identify_file(job->fd, &status, &job->identity);
}

static void examine_open_file(struct op_examination *job)
{
    struct stat status;
    if (!fstat(job->open_fd, &status) && !op_identity_is_current(&job->known, &status))
        op_identify_file(job->open_fd, &status, &job->identity);
}

static void watch_if_old(const struct op_examiner *examiner, struct op_examination *job)
{
    int fd = job->open_fd >= 0 ? job->open_fd : job->fd;
    const struct op_file_identity *identity = job->identity.size ? &job->identity : &job->known;
    if (fd < 0 || !is_old(identity) || !(job->watch = op_file_watch_begin(examiner->watcher, fd)))
        return;
    struct stat status;
    if (!fstat(fd, &status) && op_identity_is_current(identity, &status)) {
        job->is_at_its_path = is_at_path(job->mapping.path, &status);
        return;
    }
    op_file_watch_end(job->watch);
    job->watch = NULL;
}

void op_examine(const struct op_examiner *examiner, struct op_examination *job)
{
    if (job->open_fd >= 0)
        examine_open_file(job);
    else if (job->kind == OP_FILE_MAPPED)
        examine_closed_file(examiner, job);
    else
        open_unmapped_file(examiner, job);
    job->is_installed = is_old(&job->identity) && job->identity.device == examiner->root_device;
    if (job->wants_watch)
        watch_if_old(examiner, job);
}
