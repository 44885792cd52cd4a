/*
 * A name is looked for anew in each segment, so a renamed container is followed, and the one that
 * was found before serves meanwhile and after the container's files are gone. Nothing is stored for
 * a unit or a nameless container, since the reader gets those from the cgroup's path.
 */
#include "daemon/store/containers.h"

#include <xxhash.h>

#include "libsession/write/names.h"
#include "libutil/array.h"
#include "libutil/clock.h"

/* The cgroups of one group in two segments. Further containers are shown by their ids. */
#define CGROUP_LIMIT 8192
/* The searches for one name in a segment. The time between them doubles, from a second. */
#define SEARCH_LIMIT 6

struct cgroup {
    bool is_in_segment, is_written, is_asked;
    unsigned searches;
    uint64_t next_search;
    char *name; /* or NULL */
    char path[];
};

static void free_cgroup(struct cgroup *cgroup)
{
    free(cgroup->name);
    free(cgroup);
}

static void free_group(struct op_container_group *group)
{
    op_container_finder_stop(group->finder);
    size_t position = 0;
    for (struct cgroup *cgroup; (cgroup = op_table_next_pointer(&group->cgroups, &position));)
        free_cgroup(cgroup);
    op_table_free(&group->cgroups);
    *group = (struct op_container_group){0};
}

void op_containers_free(struct op_containers *containers)
{
    free_group(&containers->system);
    free_group(&containers->users);
}

static void search_if_due(struct op_container_group *group, struct cgroup *cgroup, uint64_t high,
                          uint64_t low)
{
    uint64_t now = op_now();
    if (cgroup->is_asked || cgroup->searches == SEARCH_LIMIT || now < cgroup->next_search)
        return;
    struct op_container_query query = {.key = {high, low}};
    op_container_parse(cgroup->path, &query.container);
    cgroup->is_asked = op_container_finder_ask(group->finder, &query);
    if (cgroup->is_asked)
        cgroup->next_search = now + (OP_SECOND << cgroup->searches++);
}

static struct cgroup *add_cgroup(struct op_container_group *group, const char *path,
                                 XXH128_hash_t key)
{
    size_t size = strlen(path) + 1;
    struct cgroup *cgroup =
        group->cgroups.count < CGROUP_LIMIT ? calloc(1, sizeof *cgroup + size) : NULL;
    if (!cgroup || op_table_put(&group->cgroups, key.high64, key.low64, (uintptr_t)cgroup)) {
        free(cgroup);
        return NULL;
    }
    memcpy(cgroup->path, path, size);
    return cgroup;
}

void op_containers_note(struct op_containers *containers, const char *path)
{
    size_t length = strlen(path);
    if (containers->root < 0 || length < OP_CONTAINER_ID_LENGTH)
        return;
    struct op_container container;
    op_container_parse(path, &container);
    struct op_container_group *group = container.user ? &containers->users : &containers->system;
    if (!*container.id ||
        (!group->finder && !(group->finder = op_container_finder_start(containers->root))))
        return;
    XXH128_hash_t key = XXH3_128bits(path, length);
    struct cgroup *cgroup = op_table_get_pointer(&group->cgroups, key.high64, key.low64);
    if ((!cgroup && !(cgroup = add_cgroup(group, path, key))) || cgroup->is_in_segment)
        return;
    cgroup->is_in_segment = group->has_work = true;
    search_if_due(group, cgroup, key.high64, key.low64); /* a short container's files soon go */
}

static void take_answer(struct op_container_group *group, const struct op_container_query *answer)
{
    struct cgroup *cgroup = op_table_get_pointer(&group->cgroups, answer->key[0], answer->key[1]);
    if (!cgroup)
        return;
    cgroup->is_asked = false;
    if (answer->is_final)
        cgroup->searches = SEARCH_LIMIT;
    if (!*answer->name ||
        (cgroup->name && (!answer->is_final || !strcmp(cgroup->name, answer->name))))
        return;
    free(cgroup->name);
    cgroup->name = strdup(answer->name);
    cgroup->is_written = false;
}

static void write_group(struct op_container_group *group, uint64_t patience,
                        struct op_buffer *names)
{
    if (!group->has_work)
        return;
    for (struct op_container_query *answer;
         (answer = op_container_finder_take(group->finder, patience)); free(answer))
        take_answer(group, answer);
    group->has_work = false;
    size_t position = 0;
    for (const struct op_table_entry *entry; (entry = op_table_next(&group->cgroups, &position));) {
        struct cgroup *cgroup = (struct cgroup *)(uintptr_t)entry->value;
        if (!cgroup->is_in_segment)
            continue;
        if (cgroup->name && !cgroup->is_written)
            op_names_container(names, cgroup->path, cgroup->name);
        cgroup->is_written = true;
        search_if_due(group, cgroup, entry->a, entry->b);
        group->has_work |= cgroup->is_asked || cgroup->searches < SEARCH_LIMIT;
    }
}

void op_containers_write(struct op_containers *containers, uint64_t patience,
                         struct op_buffer *names)
{
    write_group(&containers->system, patience, names);
    write_group(&containers->users, patience, names);
}

static void begin_segment(struct op_container_group *group)
{
    size_t position = 0;
    for (struct cgroup *cgroup; (cgroup = op_table_next_pointer(&group->cgroups, &position));) {
        if (!cgroup->is_in_segment) {
            op_table_remove_current(&group->cgroups, &position);
            free_cgroup(cgroup);
        }
    }
    /* This is a second pass because a removal may make the first one meet an entry twice. */
    position = 0;
    for (struct cgroup *cgroup; (cgroup = op_table_next_pointer(&group->cgroups, &position));) {
        cgroup->is_in_segment = cgroup->is_written = false;
        cgroup->searches = 0;
        cgroup->next_search = 0;
    }
}

void op_containers_begin_segment(struct op_containers *containers)
{
    begin_segment(&containers->system);
    begin_segment(&containers->users);
}
