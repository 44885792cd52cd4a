#include "tools/optrace/table_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libutil/io.h"

int op_add_globs(char globs[OP_TRACE_GLOB_BYTES], const char *list, struct op_error *error)
{
    size_t used = 0;
    while (globs[used])
        used += strlen(globs + used) + 1;
    size_t used_before = used;
    while (*list) {
        list += strspn(list, ", \t\r\n");
        size_t length = strcspn(list, ", \t\r\n");
        if (!length)
            break;
        if (used + length + 2 > OP_TRACE_GLOB_BYTES)
            return op_fail(error, -E2BIG, "the list is longer than %d bytes: use wildcards",
                           OP_TRACE_GLOB_BYTES);
        memcpy(globs + used, list, length);
        used += length + 1;
        list += length;
    }
    if (used == used_before)
        return op_fail(error, -EINVAL, "the list is empty: give names such as 'malloc,str*,libm'");
    return 0;
}

static int check_replaceable(const char *path, struct op_error *error)
{
    struct stat status;
    if (lstat(path, &status))
        return 0;
    char magic[sizeof OP_TRACE_MAGIC] = "";
    int fd = S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bool is_ours = fd >= 0 && (!status.st_size || (op_pread_all(fd, magic, sizeof magic, 0) > 0 &&
                                                   !memcmp(magic, OP_TRACE_MAGIC, sizeof magic)));
    op_close(&fd);
    if (is_ours)
        return 0;
    return op_fail(error, -EEXIST, "%s exists and is not a table: give --table another name", path);
}

/* Makes a table in a new file whose name is `start` and `end` and six random letters. */
static int create_unique(struct op_table_file *file, const char *start, const char *end,
                         const struct op_trace_header *settings)
{
    *file = (struct op_table_file){.fd = -1};
    char *name;
    if (asprintf(&name, "%s%sXXXXXX", start, end) < 0)
        return -ENOMEM;
    file->fd = mkostemp(name, O_CLOEXEC);
    file->path = file->fd < 0 ? NULL : realpath(name, NULL);
    int result = file->path ? 0 : -errno;
    if (file->fd >= 0 && !file->path)
        unlink(name);
    free(name);
    file->is_temporary = true;

    if (!result && ftruncate(file->fd, sizeof *file->table))
        result = -errno;
    if (!result)
        result = -posix_fallocate(file->fd, 0, offsetof(struct op_trace_table, areas));
    void *table =
        result ? MAP_FAILED
               : mmap(NULL, sizeof *file->table, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
    if (table == MAP_FAILED) {
        result = result ? result : -errno;
        op_table_file_close(file);
        return result ? result : -EIO;
    }

    file->table = table;
    struct op_trace_header *header = &file->table->header;
    *header = *settings;
    memcpy(header->magic, OP_TRACE_MAGIC, sizeof header->magic);
    header->version = OP_TRACE_VERSION;
    header->functions = OP_TRACE_FIRST_FUNCTION;
    header->name_bytes = 1;
    return 0;
}

static int create_temporary(struct op_table_file *file, const struct op_trace_header *settings,
                            struct op_error *error)
{
    /* /dev/shm is tried first, as each write-back to a disk would make the counters fault again. */
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/tmp";
    if (!create_unique(file, "/dev/shm", "/optrace.", settings))
        return 0;
    int result = create_unique(file, folder, "/optrace.", settings);
    if (result)
        return op_fail(error, result, "cannot create a table in %s: %m; %s", folder,
                       result == -ENOMEM ? "raise ulimit -v" : "use --table FILE");
    return 0;
}

int op_table_file_create(struct op_table_file *file, const char *path,
                         const struct op_trace_header *settings, struct op_error *error)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < sizeof *file->table)
        return op_fail(error, -EFBIG, "the table is a sparse file of %zu MB: raise ulimit -f",
                       (sizeof *file->table >> 20) + 1);
    if (!path)
        return create_temporary(file, settings, error);

    /* The file is renamed into place, so --dump sees it whole and an earlier run keeps its own. */
    int result = check_replaceable(path, error);
    if (result)
        return result;
    result = create_unique(file, path, ".", settings);
    if (result)
        return op_fail(error, result, "cannot create the table %s: %m", path);
    char *final_path = rename(file->path, path) ? NULL : realpath(path, NULL);
    if (!final_path) {
        result = op_fail(error, -errno, "cannot create the table %s: %m", path);
        op_table_file_close(file);
        return result;
    }
    free(file->path);
    file->path = final_path;
    file->is_temporary = false;
    return 0;
}

void op_table_file_close(struct op_table_file *file)
{
    if (file->table)
        munmap(file->table, sizeof *file->table);
    if (file->path && file->is_temporary)
        unlink(file->path);
    free(file->path);
    op_close(&file->fd);
    *file = (struct op_table_file){.fd = -1};
}
