#include "libimage/live/process_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libimage/elf/elf_private.h"
#include "libutil/io.h"
#include "libutil/sort.h"

enum {
    MAX_MAPS_SIZE = 256 << 20,
    MAX_VDSO_SIZE = 1 << 20,
    HEADERS_SIZE = 4096,
};

static int read_maps(struct op_process_files *files)
{
    char path[64];
    snprintf(path, sizeof path, "%s/maps", files->folder);
    return op_read_file(AT_FDCWD, path, MAX_MAPS_SIZE, &files->text);
}

/* Once its first thread has ended, a process shows its memory only under the others. */
static void ask_other_threads(struct op_process_files *files)
{
    char path[64];
    snprintf(path, sizeof path, "%s/task", files->folder);
    DIR *threads = opendir(path);
    if (!threads)
        return;
    for (const struct dirent *entry; !files->text.size && (entry = readdir(threads));) {
        snprintf(files->folder, sizeof files->folder, "/proc/%.10s", entry->d_name);
        if (read_maps(files))
            files->text.size = 0;
    }
    closedir(threads);
}

/* Undoes the kernel's marks, in place. Returns whether the file was deleted. */
static bool clean_path(char *path)
{
    static const char mark[] = " (deleted)";
    for (char *escape = path; (escape = strstr(escape, "\\012"));) {
        *escape++ = '\n';
        memmove(escape, escape + 3, strlen(escape + 3) + 1);
    }
    size_t length = strlen(path);
    if (length < sizeof mark || strcmp(path + length - strlen(mark), mark) != 0)
        return false;
    path[length - strlen(mark)] = 0;
    return true;
}

/* START-END PERMISSIONS OFFSET DEVICE INODE PATH */
static bool parse_line(char *line, struct op_live_mapping *mapping)
{
    mapping->start = strtoull(line, &line, 16);
    if (*line != '-')
        return false;
    mapping->end = strtoull(line + 1, &line, 16);
    if (strnlen(line, 6) < 6)
        return false;
    mapping->executable = line[3] == 'x';
    mapping->shared = line[4] == 's';
    mapping->offset = strtoull(line + 5, &line, 16);
    line += strspn(line, " ");
    mapping->inode = strtoull(line + strcspn(line, " "), &line, 10);
    line += strspn(line, " ");
    mapping->deleted = clean_path(line);
    mapping->path = line;
    return mapping->start < mapping->end;
}

static int parse_maps(struct op_process_files *files)
{
    op_buffer_u8(&files->text, 0);
    if (files->text.failed)
        return -ENOMEM;
    char *rest = (char *)files->text.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        struct op_live_mapping *mapping = OP_ARRAY_PUSH(&files->mappings);
        if (!mapping)
            return -ENOMEM;
        if (!parse_line(line, mapping))
            files->mappings.count--;
    }
    return 0;
}

int op_process_files_open(uint32_t pid, struct op_process_files *files, struct op_error *error)
{
    *files = (struct op_process_files){.folder = "/proc/self", .memory = -1};
    if (pid)
        snprintf(files->folder, sizeof files->folder, "/proc/%u", pid);
    int status = read_maps(files);
    if (pid && (status == -ENOENT || status == -ESRCH))
        return op_fail(error, -ESRCH, "there is no process %u", pid);
    if (status == -EACCES || status == -EPERM)
        return op_fail(error, status, "may not look at process %u: run as its user, or as root",
                       pid);
    if (status)
        return op_fail(error, status, "cannot read %s/maps: %m", files->folder);
    if (!files->text.size)
        ask_other_threads(files);
    if (!files->text.size)
        return op_fail(error, -ESRCH,
                       "process %u has no memory: it has ended, or is a kernel thread", pid);

    char path[64];
    snprintf(path, sizeof path, "%s/mem", files->folder);
    files->memory = open(path, O_RDONLY | O_CLOEXEC);
    return parse_maps(files) ? op_fail_memory(error) : 0;
}

void op_process_files_close(struct op_process_files *files)
{
    op_close(&files->memory);
    op_buffer_free(&files->text);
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
    char link[64], target[PATH_MAX + 16] = {0};
    snprintf(link, sizeof link, "%s/exe", files->folder);
    if (readlink(link, target, sizeof target - 1) < 0)
        return false;
    clean_path(target);
    return !strcmp(target, mapping->path);
}

/* Yama hides even a user's own processes, but the vdso is the same in all that have our ABI. */
static int open_own_vdso(const struct op_process_files *files, size_t size, struct op_elf **elf)
{
    char link[64];
    snprintf(link, sizeof link, "%s/exe", files->folder);
    struct op_elf *program;
    int status = op_elf_open_path(link, &program, NULL);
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

/* Devices are not compared: on overlayfs and btrfs, maps and stat() disagree about them. */
static bool is_mapped_file(const struct op_elf *elf, const struct op_live_mapping *mapping,
                           const char *build_id)
{
    struct stat status;
    bool same_inode = !fstat(elf->fd, &status) && status.st_ino == mapping->inode;
    if (!build_id)
        return same_inode;
    return elf->build_id && !strcmp(elf->build_id, build_id) && (same_inode || !mapping->deleted);
}

int op_process_open_file(const char *folder, const struct op_live_mapping *mapping,
                         const char *build_id, struct op_elf **elf)
{
    char by_address[96], program[64], inside[PATH_MAX + 64];
    snprintf(by_address, sizeof by_address, "%s/map_files/%" PRIx64 "-%" PRIx64, folder,
             mapping->start, mapping->end);
    snprintf(inside, sizeof inside, "%s/root%s", folder, mapping->path);
    snprintf(program, sizeof program, "%s/exe", folder);

    const char *paths[] = {by_address, inside, mapping->path, program};
    for (size_t i = 0; i < OP_COUNT_OF(paths); i++) {
        int status = op_elf_open_path(paths[i], elf, NULL);
        if (status == -ENOMEM || status == -EMFILE || status == -ENFILE)
            return status;
        if (!status && is_mapped_file(*elf, mapping, build_id))
            return 0;
        op_elf_close(*elf);
        *elf = NULL;
    }
    return -ENOENT;
}
