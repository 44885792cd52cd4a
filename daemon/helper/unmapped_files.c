#include "daemon/helper/unmapped_files.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libproc/user_file.h"
#include "libutil/io.h"
#include "libutil/quota.h"

#define DEBUG_FOLDER "/usr/lib/debug"
/* A larger mapping is no vdso, and stacks end in it. */
#define VDSO_SIZE_LIMIT (32 << 10)
#define NO_GROUP 65534

int op_copy_vdso(int root, uint32_t pid, const struct op_mmap *mapping)
{
    uint8_t bytes[VDSO_SIZE_LIMIT];
    uint64_t size = mapping->end - mapping->start;
    int memory = size <= sizeof bytes ? op_proc_open(root, pid, "mem", O_RDONLY) : -EFBIG;
    if (memory < 0)
        return memory;
    bool is_read = op_pread_all(memory, bytes, size, mapping->start) == (ssize_t)size;
    op_close(&memory);
    if (!is_read || size < SELFMAG || memcmp(bytes, ELFMAG, SELFMAG) != 0)
        return -ENOENT;
    int fd = memfd_create("vdso", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    /* With a fixed time, a second copy counts as the same file. */
    if (!op_write_all(fd, bytes, size) && !futimens(fd, (struct timespec[2]){0}))
        return fd;
    op_close(&fd);
    return -ENOMEM;
}

/* Takes the descriptor `root`, which may be a negative errno. */
static int open_below(int root, const struct op_proc_owner *owner, const char *path)
{
    int found = root < 0 ? -ENOENT : op_user_find(owner, root, path, 0);
    struct stat status;
    const char *reason;
    int fd = -ENOENT;
    if (found >= 0 && !fstat(found, &status)) {
        /* Root's program may have been built by anyone. */
        struct op_proc_owner reader = *owner;
        reader.uid = owner->uid ?: status.st_uid;
        fd = op_user_open(&reader, found, &status, &reason);
    }
    op_close(&found);
    op_close(&root);
    return fd;
}

int op_open_debug_file(int root, uint32_t pid, uint32_t user, const char *path)
{
    struct op_proc_owner owner = {.uid = geteuid(), .gid = getegid()};
    if (user != OP_TRUSTED_USER) {
        owner = (struct op_proc_owner){.uid = user, .gid = NO_GROUP};
        op_user_drop_groups();
    }
    int fd = root < 0 ? -ENOENT : open_below(op_proc_open(root, pid, "root", O_PATH), &owner, path);
    return fd >= 0 ? fd : open_below(open("/", O_PATH | O_CLOEXEC), &owner, path);
}

bool op_debug_file_path(unsigned place, const char *image, const char *build_id, const char *link,
                        char path[PATH_MAX])
{
    const char *slash = strrchr(image, '/');
    int length = PATH_MAX;
    if (place == 0 && strlen(build_id) > 2 && !build_id[strspn(build_id, "0123456789abcdef")])
        length = snprintf(path, PATH_MAX, DEBUG_FOLDER "/.build-id/%.2s/%s.debug", build_id,
                          build_id + 2);
    else if (place > 0 && slash && *link && !strchr(link, '/'))
        length = snprintf(path, PATH_MAX, "%s%.*s/%s%s", place == 3 ? DEBUG_FOLDER : "",
                          (int)(slash - image), image, place == 2 ? ".debug/" : "", link);
    return length < PATH_MAX;
}
