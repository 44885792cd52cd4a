#include "tools/opprobe/catalog.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "daemon/feeds/probes.h"
#include "libproc/mapped_file.h"
#include "libutil/io.h"

/* Each file with probes is held open. One past this many is left out, with a warning. */
#define MAX_FILES 4096
/* Entries in each table of files that need no second look. A full table is emptied. */
#define MAX_REMEMBERED 65536

#define APPEND(array, item) (*(__typeof__((array)->items))op_must(OP_ARRAY_PUSH(array)) = (item))

struct catalog catalog_create(struct op_log *warnings)
{
    return (struct catalog){.root = open("/", O_PATH | O_CLOEXEC), .warnings = warnings};
}

void catalog_free(struct catalog *catalog)
{
    op_close(&catalog->root);
    for (size_t i = 0; i < catalog->selectors.count; i++)
        op_sdt_pattern_free(&catalog->selectors.items[i].pattern);
    for (size_t i = 0; i < catalog->sites.count; i++)
        free(catalog->sites.items[i]);
    for (size_t i = 0; i < catalog->probes.count; i++)
        free(catalog->probes.items[i]);
    for (size_t i = 0; i < catalog->files.count; i++) {
        struct probe_file *file = catalog->files.items[i];
        op_elf_close(file->notes.elf);
        op_sdt_free(&file->notes);
        op_close(&file->fd);
        free(file->selected);
        free(file->path);
        free(file);
    }
    OP_ARRAY_FREE(&catalog->selectors);
    OP_ARRAY_FREE(&catalog->sites);
    OP_ARRAY_FREE(&catalog->probes);
    OP_ARRAY_FREE(&catalog->files);
    op_table_free(&catalog->by_inode);
    op_table_free(&catalog->seen_mappings);
    op_table_free(&catalog->without_probes);
}

int catalog_add_pattern(struct catalog *catalog, const char *text, struct op_error *error)
{
    struct selector *selector = op_must(OP_ARRAY_PUSH(&catalog->selectors));
    return op_sdt_pattern_parse(text, &selector->pattern, error);
}

static struct probe *probe_of(struct catalog *catalog, const struct op_sdt_site *note)
{
    for (size_t i = catalog->probes.count; i--;) {
        struct probe *probe = catalog->probes.items[i];
        if (!strcmp(probe->name, note->name) && !strcmp(probe->provider, note->provider))
            return probe;
    }
    struct probe *probe = op_must(malloc(sizeof *probe));
    *probe = (struct probe){note->provider, note->name, catalog->probes.count, 0};
    APPEND(&catalog->probes, probe);
    return probe;
}

/* `file` is NULL for one without probes. */
static void select_sites(struct catalog *catalog, struct selector *selector,
                         struct probe_file *file)
{
    selector->met_file = true;
    for (size_t i = 0; file && i < file->notes.sites.count; i++) {
        const struct op_sdt_site *note = &file->notes.sites.items[i];
        if (!op_sdt_matches(&selector->pattern, note))
            continue;
        struct site *site = file->selected[i];
        if (!site) {
            site = file->selected[i] = op_must(calloc(1, sizeof *site));
            site->probe = probe_of(catalog, note);
            site->file = file;
            site->note = note;
            site->argument_count = op_sdt_arguments(&file->notes, note, site->arguments);
            APPEND(&catalog->sites, site);
        }
        site->opens_span |= selector - catalog->selectors.items == 0;
        site->closes_span |= selector - catalog->selectors.items == 1;
        selector->matched = true;
    }
    if (file && !selector->matched)
        op_sdt_consider(&selector->pattern, &file->notes);
}

static void remember(struct op_table *set, uint64_t a, uint64_t b)
{
    if (set->count == MAX_REMEMBERED)
        op_table_clear(set);
    op_table_put(set, a, b, 1);
}

/* Takes `fd` over. `*found` is NULL if the file has no probes. */
static int read_file(struct catalog *catalog, int fd, const char *path, struct probe_file **found,
                     struct op_error *error)
{
    struct stat status = {0};
    fstat(fd, &status);
    /* A file that is in the table is held open, so its inode is not used again. */
    *found = op_table_get_pointer(&catalog->by_inode, status.st_dev, status.st_ino);
    struct op_elf *elf = NULL;
    struct op_sdt_notes notes = {0};
    uint64_t version = op_hash_pair(status.st_ctim.tv_sec, status.st_ctim.tv_nsec, status.st_dev);
    bool known = *found || op_table_get(&catalog->without_probes, version, status.st_ino);
    int result = known ? 0 : op_elf_open(fd, &elf, error);
    if (elf && op_sdt_read(elf, path, catalog->warnings, &notes))
        op_die("out of memory");
    if (elf && !notes.sites.count)
        remember(&catalog->without_probes, version, status.st_ino);
    if (notes.sites.count && catalog->files.count == MAX_FILES)
        op_log(catalog->warnings, "leaving out %s: %d files have probes already", path, MAX_FILES);
    if (!notes.sites.count || catalog->files.count == MAX_FILES) {
        op_sdt_free(&notes);
        op_elf_close(elf);
        close(fd);
        return result;
    }
    *found = op_must(malloc(sizeof **found));
    **found = (struct probe_file){
        .path = op_must(strdup(path)),
        .fd = fd,
        .notes = notes,
        .selected = op_must(calloc(notes.sites.count, sizeof(struct site *))),
    };
    APPEND(&catalog->files, *found);
    if (op_table_put(&catalog->by_inode, status.st_dev, status.st_ino, (uintptr_t)*found))
        op_die("out of memory");
    return 0;
}

static bool applies_to(const struct selector *selector, const char *path)
{
    const char *file = selector->pattern.file;
    if (!file)
        return true;
    return strchr(file, '/') ? !fnmatch(file, path, 0) : op_sdt_names_file(file, path);
}

static void add_program_file(struct catalog *catalog, int fd, const char *path)
{
    struct probe_file *file;
    if (read_file(catalog, fd, path, &file, NULL))
        return;
    for (size_t i = 0; i < catalog->selectors.count; i++)
        if (applies_to(&catalog->selectors.items[i], path))
            select_sites(catalog, &catalog->selectors.items[i], file);
}

void catalog_add_path(struct catalog *catalog, const char *path)
{
    int fd = op_probes_open_regular(path);
    if (fd >= 0)
        add_program_file(catalog, fd, path);
}

void catalog_add_mapping(struct catalog *catalog, uint32_t pid, const struct op_mmap *mapping)
{
    uint64_t device = (uint64_t)mapping->major << 20 | mapping->minor;
    uint64_t key = device ^ mapping->generation << 32;
    if (!mapping->inode || mapping->path[0] != '/' ||
        op_table_get(&catalog->seen_mappings, key, mapping->inode))
        return;
    struct op_file_search search = op_file_search(catalog->root, pid, mapping);
    int fd = op_file_search_open(&search);
    if (fd < 0)
        return;
    remember(&catalog->seen_mappings, key, mapping->inode);

    char *path = op_must(strndup(mapping->path, op_mapped_path_length(mapping->path)));
    add_program_file(catalog, fd, path);
    free(path);
}

struct process_visit {
    struct catalog *catalog;
    uint32_t pid;
};

static void visit_mapping(void *context, const struct op_mmap *mapping)
{
    struct process_visit *visit = context;
    catalog_add_mapping(visit->catalog, visit->pid, mapping);
}

int catalog_add_process(struct catalog *catalog, uint32_t pid, struct op_error *error)
{
    int status =
        op_proc_maps(catalog->root, pid, visit_mapping, &(struct process_visit){catalog, pid});

    if (status == -ENOENT || status == -ESRCH)
        return op_fail(error, status, "there is no process %u", pid);
    if (status == -EACCES || status == -EPERM)
        return op_fail(error, status,
                       "no permission to look into process %u: run as root, or with CAP_SYS_PTRACE",
                       pid);
    return status ? op_fail(error, status, "cannot read the mappings of process %u: %m", pid) : 0;
}

int catalog_add_named(struct catalog *catalog, const char *name, struct selector *selector,
                      struct op_error *error)
{
    char *path;
    int fd = op_probes_open_file(name, &path, error);
    if (fd < 0)
        return fd;
    struct probe_file *file;
    struct op_error cause;
    int status = read_file(catalog, fd, path, &file, &cause);
    if (status)
        status = op_fail(error, status, "cannot read the probes of %s: %s", path, cause.text);
    else if (selector)
        select_sites(catalog, selector, file);
    free(path);
    return status;
}

static int open_pattern_file(struct catalog *catalog, struct selector *selector,
                             struct op_error *error)
{
    const char *name = selector->pattern.file;
    int status = catalog_add_named(catalog, name, selector, error);
    glob_t matches;
    if (status != -ENOENT || glob(name, 0, NULL, &matches))
        return status;
    for (size_t i = 0; i < matches.gl_pathc; i++)
        if (!catalog_add_named(catalog, matches.gl_pathv[i], selector, NULL))
            status = 0;
    globfree(&matches);
    return status;
}

int catalog_open_pattern_files(struct catalog *catalog, bool may_come_later, struct op_error *error)
{
    for (size_t i = 0; i < catalog->selectors.count; i++) {
        struct selector *selector = &catalog->selectors.items[i];
        if (!selector->pattern.file || selector->matched)
            continue;
        int status = selector->met_file ? 0 : open_pattern_file(catalog, selector, error);
        if (status &&
            !(status == -ENOENT && may_come_later && !strchr(selector->pattern.file, '/')))
            return status;
    }
    return 0;
}
