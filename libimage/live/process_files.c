#include "libimage/live/process_files.h"

#include <fcntl.h>
#include <sys/auxv.h>

#include "libimage/elf/elf_private.h"
#include "libutil/io.h"
#include "libutil/sort.h"

enum {
    MAX_VDSO_SIZE = 1 << 20, /* the rest of a larger one is not read */
    HEADERS_SIZE = 4096,     /* a build id further into a file is taken from the file itself */
};

static void add_mapping(void *context, const struct op_mmap *mmap)
{
    struct op_process_files *files = context;
    size_t length = op_mapped_path_length(mmap->path);
    char *path = strndup(mmap->path, length);
    struct op_live_mapping mapping = {.start = mmap->start,
                                      .end = mmap->end,
                                      .offset = mmap->offset,
                                      .inode = mmap->inode,
                                      .path = path,
                                      .executable = !mmap->is_data,
                                      .shared = mmap->is_shared,
                                      .deleted = mmap->path[length]};
    if (!path || OP_ARRAY_APPEND(&files->mappings, mapping)) {
        files->out_of_memory = true;
        free(path);
    }
}

int op_process_files_open(uint32_t pid, struct op_process_files *files, struct op_error *error)
{
    *files = (struct op_process_files){
        .root = open("/", O_PATH | O_CLOEXEC), .pid = pid ?: OP_PROC_SELF, .memory = -1};
    int status =
        files->root < 0 ? -errno : op_proc_all_maps(files->root, &files->pid, add_mapping, files);
    if (pid && (status == -ENOENT || status == -ESRCH))
        return op_fail(error, -ESRCH, "there is no process %u", pid);
    if (status == -EACCES || status == -EPERM)
        return op_fail(error, status, "may not look at process %u: run as its user, or as root",
                       pid);
    if (status || files->out_of_memory)
        return op_fail(error, status ?: -ENOMEM, "cannot read the mappings of process %u: %m", pid);
    if (!files->mappings.count)
        return op_fail(error, -ESRCH,
                       "process %u has no memory: it has ended, or is a kernel thread", pid);
    files->memory = op_proc_open(files->root, files->pid, "mem", O_RDONLY);
    if (op_proc_exe(files->root, files->pid, &files->program) == -ENOMEM)
        return op_fail_memory(error);
    files->program.size = op_mapped_path_length(op_buffer_text(&files->program));
    return 0;
}

void op_process_files_close(struct op_process_files *files)
{
    op_close(&files->root);
    op_close(&files->memory);
    op_buffer_free(&files->program);
    for (size_t i = 0; i < files->mappings.count; i++)
        free((char *)files->mappings.items[i].path);
    OP_ARRAY_FREE(&files->mappings);
}

const struct op_live_mapping *op_process_mapping_at(const struct op_process_files *files,
                                                    uint64_t address)
{
    size_t count = OP_COUNT_UP_TO(&files->mappings, address);
    const struct op_live_mapping *mapping = count ? &files->mappings.items[count - 1] : NULL;
    return mapping && address < mapping->end ? mapping : NULL;
}

bool op_process_is_program(const struct op_process_files *files,
                           const struct op_live_mapping *mapping)
{
    return strlen(mapping->path) == files->program.size &&
           !memcmp(mapping->path, files->program.data, files->program.size);
}

/* Yama may forbid reading even a user's own process, but all that have our ABI share our vdso. */
static int open_own_vdso(const struct op_process_files *files, size_t size, struct op_elf **elf)
{
    struct op_elf *program;
    int fd = op_proc_open(files->root, files->pid, "exe", O_RDONLY);
    int status = fd < 0 ? fd : op_elf_open(fd, &program, NULL);
    op_close(&fd);
    if (status)
        return status;
    bool is_like_us = op_elf_word_size(program) == sizeof(long);
    op_elf_close(program);

    struct op_process_files own;
    status = op_process_files_open(0, &own, NULL);
    const struct op_live_mapping *vdso = op_process_mapping_at(&own, getauxval(AT_SYSINFO_EHDR));
    if (!status && is_like_us && vdso && vdso->end - vdso->start == size)
        status = op_elf_open_memory((const void *)(uintptr_t)vdso->start, size, elf, NULL);
    else if (!status)
        status = -ENOENT;
    op_process_files_close(&own);
    return status;
}

int op_process_open_memory(const struct op_process_files *files,
                           const struct op_live_mapping *mapping, struct op_elf **elf)
{
    bool is_vdso = !strcmp(mapping->path, "[vdso]");
    size_t size = OP_MIN(mapping->end - mapping->start, is_vdso ? MAX_VDSO_SIZE : HEADERS_SIZE);
    *elf = NULL;
    if (files->memory < 0)
        return is_vdso ? open_own_vdso(files, size, elf) : -ENOENT;
    uint8_t *bytes = malloc(size);
    if (!bytes)
        return -ENOMEM;
    int status = op_pread_all(files->memory, bytes, size, mapping->start) == (ssize_t)size
                     ? op_elf_open_memory(bytes, size, elf, NULL)
                     : -ENOENT;
    free(bytes);
    return status;
}

static bool has_build_id(const struct op_elf *elf, const char *build_id)
{
    return !build_id || (elf->build_id && !strcmp(elf->build_id, build_id));
}

int op_process_open_file(uint32_t pid, const struct op_live_mapping *mapping, const char *build_id,
                         struct op_elf **elf)
{
    struct op_mmap mmap = {.start = mapping->start,
                           .end = mapping->end,
                           .inode = mapping->inode,
                           .path = mapping->path};
    struct op_file_search search = op_file_search(open("/", O_PATH | O_CLOEXEC), pid, &mmap);
    search.any_inode = build_id && !mapping->deleted;
    int status;
    for (int fd; (status = fd = op_file_search_open(&search)) >= 0; op_elf_close(*elf)) {
        status = op_elf_open(fd, elf, NULL);
        op_close(&fd);
        if (op_lacks_resources(status) || (!status && has_build_id(*elf, build_id)))
            break;
    }
    op_close(&search.root);
    if (status)
        *elf = NULL;
    return status;
}
