#include "daemon/feeds/probes.h"

#include <dirent.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libimage/sdt/pattern.h"
#include "libproc/launch.h"
#include "libproc/user_file.h"
#include "libutil/cursor.h"
#include "libutil/io.h"

#define CACHE_PATH "/etc/ld.so.cache"
#define CACHE_MAGIC "glibc-ld.so.cache1.1"
#define CACHE_LIMIT (16 << 20) /* a larger cache is not searched */
/* These folders are searched last, for the sake of systems without that cache. */
#define LIBRARY_FOLDERS "/usr/local/lib:/usr/lib64:/usr/lib:/lib64:/lib"

int op_probes_open_regular(const char *path)
{
    struct stat status;
    int handle = open(path, O_PATH | O_CLOEXEC), fd;
    if (handle < 0 || fstat(handle, &status))
        fd = -errno;
    else if (!S_ISREG(status.st_mode))
        fd = S_ISDIR(status.st_mode) ? -EISDIR : -ENOEXEC;
    else
        fd = op_reopen_for_reading(handle);
    op_close(&handle);
    return fd;
}

/* Returns the real path of a file that is ELF and, if it is a library, has our word size. */
static char *accept_candidate(const char *path, bool library)
{
    unsigned char start[EI_NIDENT];
    int fd = op_probes_open_regular(path);
    bool good =
        fd >= 0 && op_pread_all(fd, start, sizeof start, 0) == sizeof start &&
        !memcmp(start, ELFMAG, SELFMAG) &&
        (!library || start[EI_CLASS] == (__ELF_NATIVE_CLASS == 64 ? ELFCLASS64 : ELFCLASS32));
    op_close(&fd);
    return good ? realpath(path, NULL) : NULL;
}

static char *accept_in(const char *folder, const char *name, bool library)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? accept_candidate(path, library) : NULL;
}

static char *find_program_in(const char *folder, const char *name)
{
    return accept_in(folder, name, false);
}

static char *find_library_in(const char *folder, const char *name)
{
    char *found = accept_in(folder, name, true);
    DIR *listing = found ? NULL : opendir(folder);
    if (!listing)
        return found;
    for (struct dirent *entry; !found && (entry = readdir(listing));)
        if (strstr(entry->d_name, ".so") && op_sdt_names_file(name, entry->d_name))
            found = accept_in(folder, entry->d_name, true);
    closedir(listing);
    return found;
}

static const char *cache_string(struct op_cursor strings, uint32_t offset)
{
    op_cursor_bytes(&strings, offset);
    return op_cursor_string(&strings);
}

static char *find_in_cache(const char *name)
{
    struct op_buffer cache = {0};
    char *found = NULL;
    /* An older format may come first. */
    const uint8_t *start = op_read_file(AT_FDCWD, CACHE_PATH, CACHE_LIMIT, &cache) || !cache.size
                               ? NULL
                               : memmem(cache.data, cache.size, CACHE_MAGIC, strlen(CACHE_MAGIC));
    struct op_cursor all = op_cursor_over(start, start ? cache.size - (start - cache.data) : 0);
    struct op_cursor cursor = all;
    op_cursor_bytes(&cursor, strlen(CACHE_MAGIC));
    uint32_t count = op_cursor_u32(&cursor);
    op_cursor_bytes(&cursor, 24);
    for (uint32_t i = 0; i < count && !cursor.failed && !found; i++) {
        op_cursor_u32(&cursor); /* flags */
        const char *soname = cache_string(all, op_cursor_u32(&cursor));
        const char *path = cache_string(all, op_cursor_u32(&cursor));
        op_cursor_bytes(&cursor, 12); /* what it requires of the system */
        if (op_sdt_names_file(name, soname))
            found = accept_candidate(path, true);
    }
    op_buffer_free(&cache);
    return found;
}

static char *find_bare_name(const char *name)
{
    char *found = accept_candidate(name, false);
    if (!found)
        found = op_search_folders(getenv("PATH"), name, find_program_in);
    if (!found)
        found = op_search_folders(getenv("LD_LIBRARY_PATH"), name, find_library_in);
    if (!found)
        found = find_in_cache(name);
    return found ? found : op_search_folders(LIBRARY_FOLDERS, name, find_library_in);
}

int op_probes_open_file(const char *name, char **path, struct op_error *error)
{
    bool bare = !strchr(name, '/');
    *path = bare ? find_bare_name(name) : NULL;
    int fd = op_probes_open_regular(*path ? *path : name);
    if (fd >= 0) {
        /* realpath() would be wrong, because the links in /proc/PID lead elsewhere than they
         * say. */
        char *folder = *path || name[0] == '/' ? NULL : getcwd(NULL, 0);
        if (!*path && asprintf(path, "%s%s%s", folder ? folder : "", folder ? "/" : "",
                               name + (strncmp(name, "./", 2) ? 0 : 2)) < 0) {
            *path = NULL;
            op_close(&fd);
            fd = op_fail_memory(error);
        }
        free(folder);
        return fd;
    }
    free(*path);
    *path = NULL;
    if (fd == -ENOENT && bare)
        return op_fail(error, fd, "no program or library is called %s; give its path", name);
    if (fd == -ENOEXEC || fd == -EISDIR)
        return op_fail(error, fd, "%s is not a regular file; name a program or library", name);
    return op_fail(error, fd, "cannot open %s: %m", name);
}

void *op_probes_keep(struct op_probes *probes, void *memory)
{
    if (memory && !OP_ARRAY_APPEND(&probes->owned, memory))
        return memory;
    free(memory);
    return NULL;
}

static int select_sites(struct op_probes *probes, struct op_sdt_pattern *pattern, const char *path,
                        const struct op_sdt_notes *notes, const struct op_uprobe_site **sites,
                        size_t *count, struct op_error *error)
{
    struct op_uprobe_site *found =
        op_probes_keep(probes, calloc(notes->sites.count + 1, sizeof *found));
    const char *kept_path = op_probes_keep(probes, strdup(path));
    if (!found || !kept_path)
        return op_fail_memory(error);
    *sites = found;
    *count = 0;
    for (size_t i = 0; i < notes->sites.count; i++) {
        const struct op_sdt_site *site = &notes->sites.items[i];
        if (op_sdt_matches(pattern, site))
            found[(*count)++] = (struct op_uprobe_site){
                .path = kept_path,
                .offset = site->offset,
                .semaphore_offset = site->semaphore_offset,
            };
    }
    if (*count)
        return 0;
    op_sdt_consider(pattern, notes);
    return op_sdt_fail_unknown(pattern, path, error);
}

static int find_in_file(struct op_probes *probes, struct op_sdt_pattern *pattern,
                        const struct op_uprobe_site **sites, size_t *count, struct op_error *error)
{
    char *path;
    int fd = op_probes_open_file(pattern->file, &path, error);
    if (fd < 0)
        return fd;
    struct op_elf *elf = NULL;
    struct op_sdt_notes notes = {0};
    struct op_error cause = {""};
    int status = op_elf_open(fd, &elf, &cause);
    if (status)
        status = op_fail(error, status, "cannot read the probes of %s: %s", path, cause.text);
    else if (op_sdt_read(elf, path, probes->warnings, &notes))
        status = op_fail_memory(error);
    else
        status = select_sites(probes, pattern, path, &notes, sites, count, error);
    op_sdt_free(&notes);
    op_elf_close(elf);
    op_close(&fd);
    free(path);
    return status;
}

int op_probes_find(void *context, const char *probe, const struct op_uprobe_site **sites,
                   size_t *count, struct op_error *error)
{
    struct op_sdt_pattern pattern;
    int status = op_sdt_pattern_parse(probe, &pattern, error);
    if (status == -EINVAL || (!status && !pattern.file))
        status = op_fail(error, -EINVAL,
                         "'sdt:%s' is not a probe event: write sdt:FILE:PROVIDER:NAME", probe);
    if (!status)
        status = find_in_file(context, &pattern, sites, count, error);
    op_sdt_pattern_free(&pattern);
    return status;
}

void op_probes_free(struct op_probes *probes)
{
    for (size_t i = 0; i < probes->owned.count; i++)
        free(probes->owned.items[i]);
    OP_ARRAY_FREE(&probes->owned);
}
