#include "tools/opimport/memory_map.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libimage/live/process_files.h"
#include "libproc/proc.h"
#include "libsession/control/client.h"
#include "libsession/read/profile.h"
#include "libutil/clock.h"
#include "libutil/line_reader.h"
#include "libutil/text.h"

static struct op_map_file *file_for(struct op_memory_map *map, const char *path, uint64_t inode,
                                    const char *build_id)
{
    char *plain = op_must(strndup(path, op_mapped_path_length(path)));
    for (size_t i = 0; i < map->files.count; i++) {
        struct op_map_file *file = map->files.items[i];
        if (!strcmp(file->path, plain) && file->inode == inode) {
            free(plain);
            return file;
        }
    }
    struct op_map_file *file = op_must(malloc(sizeof *file));
    *file = (struct op_map_file){
        .path = plain, .inode = inode, .build_id = build_id ? op_must(strdup(build_id)) : NULL};
    *(struct op_map_file **)op_must(OP_ARRAY_PUSH(&map->files)) = file;
    return file;
}

static void add_region(struct op_memory_map *map, const struct op_mmap *mapping,
                       const char *build_id)
{
    struct op_map_region *region = op_must(OP_ARRAY_PUSH(&map->regions));
    *region = (struct op_map_region){
        .start = mapping->start, .end = mapping->end, .offset = mapping->offset};
    if (mapping->path[0] == '/')
        region->file = file_for(map, mapping->path, mapping->inode, build_id);
}

static void visit_mapping(void *context, const struct op_mmap *mapping)
{
    add_region(context, mapping, NULL);
}

void op_memory_map_from_pid(struct op_memory_map *map, uint32_t pid)
{
    int root = open("/", O_PATH | O_CLOEXEC);
    int status = op_proc_maps(root, pid, visit_mapping, map);
    if (status || !map->regions.count)
        op_die("cannot read the memory map of process %" PRIu32
               ": %s; give --maps or --maps-from instead",
               pid, strerror(status && status != -ENOENT ? -status : ESRCH));
    struct op_buffer program = {0};
    if (!op_proc_exe(root, pid, &program))
        map->program = op_must(strdup(op_buffer_text(&program)));
    op_buffer_free(&program);
    close(root);
    map->pid = pid;
    map->is_live = true;
}

static void add_line(struct op_memory_map *map, const struct op_line *line, size_t number,
                     const char *origin)
{
    char *text = op_must(strndup(line->text, line->length)), *start = op_text_trim(text);
    struct op_mmap mapping = {.is_data = true};
    if (*start && *start != '#' && !op_parse_maps_line(start, &mapping))
        op_notice("%s: line %zu is not in the form of /proc/PID/maps, and is left out", origin,
                  number);
    else if (!mapping.is_data)
        add_region(map, &mapping, NULL);
    free(text);
}

void op_memory_map_from_text(struct op_memory_map *map, const void *text, size_t size,
                             const char *origin)
{
    struct op_line_reader reader = {.limit = 16384};
    struct op_line line;
    op_line_reader_feed(&reader, text, size);
    for (size_t number = 1;
         op_line_reader_next(&reader, &line) || op_line_reader_finish(&reader, &line); number++)
        add_line(map, &line, number, origin);
    op_line_reader_free(&reader);
    if (map->files.count)
        map->program = op_must(strdup(map->files.items[0]->path));
}

struct seen_mapping {
    uint32_t pid;
    struct op_profile_mapping mapping;
};

struct search {
    const struct op_vmprof_ids *addresses;
    OP_ARRAY(struct seen_mapping) seen;
    /* The key (pid, index of an address) says that the process has a file there, and (pid,
     * UINT64_MAX) counts those addresses. */
    struct op_table held;
    uint32_t best_pid;
    uint64_t best_count;
};

static void consider(void *context, uint32_t pid, const struct op_profile_mapping *mapping)
{
    struct search *search = context;
    *(struct seen_mapping *)op_must(OP_ARRAY_PUSH(&search->seen)) =
        (struct seen_mapping){pid, *mapping};
    for (size_t i = 0; i < search->addresses->count; i++) {
        uint64_t address = search->addresses->items[i];
        if (address < mapping->start || address >= mapping->end ||
            op_table_get(&search->held, pid, i))
            continue;
        if (op_table_put(&search->held, pid, i, 1) ||
            op_table_add(&search->held, pid, UINT64_MAX, 1))
            op_die("out of memory");
    }
    uint64_t count = op_table_get(&search->held, pid, UINT64_MAX);
    if (count && count >= search->best_count) {
        search->best_count = count;
        search->best_pid = pid;
    }
}

static bool wants_no_samples(void *context, const struct op_profile_group *group)
{
    (void)context, (void)group;
    return false;
}

void op_memory_map_from_session(struct op_memory_map *map, const char *session,
                                const struct op_vmprof_ids *addresses)
{
    struct op_buffer current = {0};
    op_buffer_printf(&current, "%s/" OP_SAMPLES_NAME "/" OP_CURRENT_PROFILE, session);
    const char *folder =
        access(op_buffer_text(&current), F_OK) ? session : op_buffer_text(&current);
    op_daemon_flush(session, 10 * OP_SECOND, NULL);

    struct search search = {.addresses = addresses};
    struct op_profile *profile = op_must(op_profile_create(OP_KEEP_SYMBOLS));
    struct op_profile_visitor visitor = {
        .context = &search, .wants = wants_no_samples, .process_mapping = consider};
    struct op_error error;
    if (op_profile_read(profile, folder, &visitor, NULL, &error))
        op_die("%s", error.text);
    if (addresses->count && !search.best_count)
        op_die("no process in %s had files at this profile's native addresses: give the session "
               "that recorded the same run",
               session);
    map->pid = search.best_pid;
    for (size_t i = 0; i < search.seen.count; i++) {
        const struct op_profile_mapping *mapping = &search.seen.items[i].mapping;
        const struct op_profile_image *image = &profile->images.items[mapping->image];
        if (search.seen.items[i].pid == map->pid)
            add_region(map,
                       &(struct op_mmap){.start = mapping->start,
                                         .end = mapping->end,
                                         .offset = mapping->offset,
                                         .path = image->path},
                       image->build_id);
    }
    for (size_t i = profile->threads.count; i-- && !map->program;) {
        if (profile->threads.items[i].pid == map->pid)
            map->program = op_must(strdup(profile->threads.items[i].app));
    }
    OP_ARRAY_FREE(&search.seen);
    op_table_free(&search.held);
    op_profile_destroy(profile);
    op_buffer_free(&current);
}

void op_memory_map_free(struct op_memory_map *map)
{
    for (size_t i = 0; i < map->files.count; i++) {
        struct op_map_file *file = map->files.items[i];
        op_source_close(file->source);
        op_elf_close(file->elf);
        free(file->path);
        free(file->build_id);
        free(file);
    }
    OP_ARRAY_FREE(&map->files);
    OP_ARRAY_FREE(&map->regions);
    free(map->program);
}

static struct op_elf *open_by_path(const struct op_map_file *file)
{
    struct stat status;
    struct op_elf *elf;
    if (stat(file->path, &status) || (file->inode && status.st_ino != file->inode) ||
        op_elf_open_path(file->path, &elf, NULL))
        return NULL;
    const char *build_id = op_elf_build_id(elf);
    if (!file->build_id || (build_id && !strcmp(build_id, file->build_id)))
        return elf;
    op_elf_close(elf);
    return NULL;
}

static void open_file(const struct op_memory_map *map, const struct op_map_region *region)
{
    struct op_map_file *file = region->file;
    struct op_live_mapping mapping = {.start = region->start,
                                      .end = region->end,
                                      .offset = region->offset,
                                      .inode = file->inode,
                                      .path = file->path,
                                      .executable = true};
    file->tried = true;
    if (!map->is_live || op_process_open_file(map->pid, &mapping, NULL, &file->elf))
        file->elf = open_by_path(file);
    struct op_error error;
    if (!file->elf)
        op_notice("%s is gone, or no longer the file that was mapped, so its functions go unnamed",
                  file->path);
    else if (op_source_open(file->elf, file->path, NULL, &file->source, &error))
        op_die("%s", error.text);
}

struct op_map_region *op_memory_map_find(struct op_memory_map *map, uint64_t address)
{
    for (size_t i = map->regions.count; i--;) {
        struct op_map_region *region = &map->regions.items[i];
        if (address < region->start || address >= region->end)
            continue;
        if (region->file && !region->file->tried)
            open_file(map, region);
        return region;
    }
    return NULL;
}

bool op_map_region_link_address(const struct op_map_region *region, uint64_t address,
                                uint64_t *link)
{
    return region && region->file && region->file->elf &&
           op_elf_address_of(region->file->elf, address - region->start + region->offset, link);
}
