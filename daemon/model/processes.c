#include "daemon/model/processes.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libproc/moved_text.h"
#include "libutil/clock.h"

/* The executable mappings of one process. Code in further ones goes unnamed, which is logged. */
#define MAPPING_LIMIT (1 << 17)
/* A thread is sampled for a moment after its exit record, so an ended process keeps its address
 * space for this long. When more than this many linger, the oldest retires early. */
#define LINGER_TIME (2 * OP_SECOND)
#define LINGERING_LIMIT 4096
/* A retired process still takes names for this long. When there are more than this many, the
 * oldest is forgotten early, and names for it are refused. */
#define RETIRED_TIME (600 * OP_SECOND)
#define RETIRED_LIMIT 16384

struct op_space op_space_copy(const struct op_space *space)
{
    struct op_space copy = *space;
    copy.mappings = op_range_map_copy(&space->mappings);
    copy.files = op_range_map_copy(&space->files);
    copy.ranges.map = op_range_map_copy(&space->ranges.map);
    return copy;
}

void op_space_free(struct op_space *space)
{
    op_range_map_free(&space->mappings);
    op_range_map_free(&space->files);
    op_range_map_free(&space->ranges.map);
}

static bool has_text(const struct op_shared_text *shared, const char *text, size_t length)
{
    return shared && !strncmp(shared->text, text, length) && !shared->text[length];
}

void op_shared_text_set(struct op_shared_text **place, const char *text, size_t length)
{
    if (has_text(*place, text, length))
        return;
    struct op_shared_text *copy = op_shared_create(sizeof *copy + length + 1, NULL);
    if (!copy)
        return;
    memcpy(copy->text, text, length);
    op_shared_release(*place);
    *place = copy;
}

static void report(const struct op_processes *processes, struct op_process *process,
                   enum op_process_change change)
{
    processes->listener.changed(processes->listener.context, process, change);
}

bool op_process_runs(const struct op_process *process, const char *path)
{
    return has_text(process->app, path, op_mapped_path_length(path));
}

void op_process_set_app(struct op_processes *processes, struct op_process *process,
                        const char *path)
{
    op_shared_text_set(&process->app, path, op_mapped_path_length(path));
    process->chosen = process->app && op_images_chosen(processes->images, process->app->text);
    report(processes, process, OP_CHANGE_PROGRAM);
}

/*
 * This is the one look at /proc that the collector's thread makes itself. It opens no file, takes
 * no lock of the process, and gives the effective user even if the process is not dumpable. It
 * cannot be left to another thread: until the answer came, a program that root has started for some
 * user would map files on root's quota, and decide which files name root's code.
 */
void op_process_check_user(const struct op_processes *processes, struct op_process *process)
{
    if (processes->root < 0 || process->end)
        return;
    char path[32];
    struct stat folder;
    snprintf(path, sizeof path, "proc/%" PRIu32, process->key.pid);
    if (fstatat(processes->root, path, &folder, 0)) {
        process->is_gone = errno == ENOENT;
        return;
    }
    process->user = op_user_of(folder.st_uid);
    process->user_is_checked = true;
}

static void release_space(struct op_process *process)
{
    op_space_free(&process->space);
    op_shared_release(process->deferred);
    process->deferred = NULL;
    struct op_charge *charge = &process->range_entries;
    op_quota_return(charge->quota, charge->user, charge->bytes);
    charge->bytes = 0;
}

static void destroy_process(struct op_shared *shared)
{
    struct op_process *process = (struct op_process *)shared;
    release_space(process);
    op_shared_release(process->app);
    op_shared_release(process->cgroup);
    op_shared_release(process->store_data);
    free(process);
}

static void destroy_task(struct op_shared *shared)
{
    struct op_task *task = (struct op_task *)shared;
    op_shared_release(task->process);
    op_shared_release(task->cgroup);
    op_shared_release(task->store_data);
    free(task);
}

static void append(struct op_ended_list *list, struct op_process *process)
{
    STAILQ_INSERT_TAIL(&list->items, process, ended);
    list->count++;
}

/* Takes the oldest process, if it ended more than `age` ago or the list is over its limit. */
static struct op_process *take_due(struct op_ended_list *list, uint64_t now, uint64_t age,
                                   size_t limit)
{
    struct op_process *process = STAILQ_FIRST(&list->items);
    if (!process || (process->end >= now - OP_MIN(now, age) && list->count <= limit))
        return NULL;
    STAILQ_REMOVE_HEAD(&list->items, ended);
    list->count--;
    return process;
}

static void forget(struct op_processes *processes, struct op_process *process)
{
    uint32_t pid = process->key.pid;
    struct op_process *later = op_processes_get(processes, pid);
    if (later != process) {
        while (later->previous != process)
            later = later->previous;
        later->previous = process->previous;
    } else if (process->previous) {
        op_table_put(&processes->by_pid, pid, 0, (uintptr_t)process->previous);
    } else {
        op_table_remove(&processes->by_pid, pid, 0);
    }
    op_shared_release(process);
}

void op_processes_sweep(struct op_processes *processes)
{
    uint64_t now = processes->now;
    struct op_process *process;
    while ((process = take_due(&processes->lingering, now, LINGER_TIME, LINGERING_LIMIT))) {
        release_space(process);
        process->retired = true;
        report(processes, process, OP_CHANGE_RETIRED);
        if (process->samples)
            append(&processes->retired, process);
        else
            forget(processes, process);
    }
    while ((process = take_due(&processes->retired, now, RETIRED_TIME, RETIRED_LIMIT)))
        forget(processes, process);

    if (now < processes->next_sweep)
        return;
    processes->next_sweep = now + LINGER_TIME;
    size_t position = 0;
    for (struct op_task *task; (task = op_table_next_pointer(&processes->by_tid, &position));) {
        if (task->process->retired || (task->end && task->end + LINGER_TIME < now)) {
            op_table_remove_current(&processes->by_tid, &position);
            op_shared_release(task);
        }
    }
}

void op_process_end(struct op_processes *processes, struct op_process *process, uint64_t time)
{
    if (process->end)
        return;
    process->end = OP_MAX(time, UINT64_C(1));
    op_range_map_free(&process->space.files);
    report(processes, process, OP_CHANGE_ENDED);
    processes->running -= process->scope == OP_INSIDE;
    append(&processes->lingering, process);
}

void op_process_notify_exit(const struct op_processes *processes, const struct op_process *process,
                            uint64_t time)
{
    if (process->scope == OP_INSIDE)
        op_notify_process(processes->observers,
                          (struct op_process_news){OP_PROCESS_EXIT, process->key.pid, 0, time});
}

void op_task_end(struct op_processes *processes, struct op_task *task, uint64_t time)
{
    struct op_process *process = task->process;
    if (task->end)
        return;
    task->end = OP_MAX(time, UINT64_C(1));
    if (--process->live_tasks || process->end)
        return;
    op_process_end(processes, process, time);
    op_process_notify_exit(processes, process, time);
}

static void inherit(struct op_process *child, const struct op_process *parent)
{
    child->space = op_space_copy(&parent->space);
    child->app = op_shared_retain(parent->app);
    child->cgroup = op_shared_retain(parent->cgroup);
    child->chosen = parent->chosen;
    child->user = parent->user;
    child->scope = parent->scope;
    child->deferred = op_shared_retain(parent->deferred);
    child->lacks_mappings = parent->lacks_mappings;
    child->may_have_moved_text = parent->may_have_moved_text;
    child->fork_depth = parent->fork_depth + 1;
    child->ancestors[0] = parent->key;
    memcpy(child->ancestors + 1, parent->ancestors,
           sizeof child->ancestors - sizeof *child->ancestors);
}

struct op_process *op_process_begin(struct op_processes *processes, uint32_t pid, uint64_t birth,
                                    const struct op_process *forked_from)
{
    struct op_process *previous = op_processes_get(processes, pid);
    if (previous)
        op_process_end(processes, previous, birth);
    struct op_process *process = malloc(sizeof *process);
    if (!process || op_table_put(&processes->by_pid, pid, 0, (uintptr_t)process)) {
        free(process);
        return NULL;
    }
    *process = (struct op_process){.shared = {1, destroy_process},
                                   .key = {pid, birth},
                                   .started = birth,
                                   .previous = previous};
    if (forked_from) {
        inherit(process, forked_from);
        processes->listener.forked(processes->listener.context, process, forked_from);
    }
    processes->running += process->scope == OP_INSIDE;
    return process;
}

struct op_task *op_process_add_task(struct op_processes *processes, struct op_process *process,
                                    uint32_t tid, const char *command)
{
    struct op_task *old = op_processes_task(processes, process->key.pid, tid);
    struct op_task *task = old;
    if (!old || old->process != process || old->end) {
        if (!(task = malloc(sizeof *task)) ||
            op_table_put(&processes->by_tid, tid, process->key.pid, (uintptr_t)task)) {
            free(task);
            return NULL;
        }
        *task = (struct op_task){
            .shared = {1, destroy_task}, .process = op_shared_retain(process), .tid = tid};
        process->live_tasks++;
    }
    task->scan = processes->scan;
    /* `command` may be that of the old task, which is therefore released last. */
    if (strncmp(command, task->command, sizeof task->command - 1) != 0)
        snprintf(task->command, sizeof task->command, "%s", command);
    if (old != task)
        op_shared_release(old);
    return task;
}

static struct op_mapping *create_mapping(struct op_processes *processes, struct op_process *process,
                                         uint64_t time, const struct op_mmap *mmap)
{
    /* A server that gives up root does so without an exec, and then generates its code. */
    if ((!process->user_is_checked && !process->is_gone) || (time && !strcmp(mmap->path, "//anon")))
        op_process_check_user(processes, process);
    struct op_mapper mapper = {.pid = process->key.pid,
                               .user = process->user,
                               .is_program = !process->app || op_process_runs(process, mmap->path)};
    struct op_mapping *mapping = process->space.mappings.count < MAPPING_LIMIT
                                     ? op_images_map_for(processes->images, mapper, time, mmap)
                                     : NULL;
    if (!mapping)
        op_log(processes->log,
               "process %" PRIu32 ": its code at 0x%" PRIx64
               " goes unnamed: it or its user has too many mappings",
               process->key.pid, mmap->start);
    return mapping;
}

static bool put_mapping(struct op_processes *processes, struct op_process *process, uint64_t time,
                        const struct op_mmap *mmap)
{
    if (mmap->start >= mmap->end)
        return false;
    struct op_mapping *mapping = create_mapping(processes, process, time, mmap);
    /* If the new mapping was refused, the old one must still go. Its upper part goes too, because
     * splitting it would add an entry to a map that is already too large. */
    struct op_range_entry old;
    bool ends_inside = !mapping && op_range_map_find(&process->space.mappings, mmap->end - 1, &old);
    op_range_map_put(&process->space.mappings, mmap->start, ends_inside ? old.end : mmap->end,
                     mapping);
    op_images_use(&process->space.files, mmap->start, mmap->end, mapping, time);
    if (process->end) /* The mapping was read from /proc just before the exit. */
        op_range_map_free(&process->space.files);
    bool is_file = mapping && mapping->image->type == OP_IMAGE_FILE;
    process->files_mapped += is_file;
    if (is_file && !process->app) { /* exec maps the program before its interpreter */
        op_process_set_app(processes, process, mmap->path);
        mapping->is_from_exec = true;
    }
    op_shared_release(mapping);
    op_notify_mapping(processes->observers, process->key.pid, time ? time : processes->now, mmap);
    return is_file;
}

bool op_process_map(struct op_processes *processes, struct op_process *process, uint64_t time,
                    const struct op_mmap *mmap)
{
    if (mmap->start >= mmap->end || process->retired)
        return false;
    if (!op_may_be_moved_text(mmap))
        return put_mapping(processes, process, time, mmap);

    /* It may also be a library whose code begins with its headers, which /proc shows likewise. */
    process->may_have_moved_text |= time && process->app && op_is_memfd(mmap) && !mmap->is_shared;
    struct op_mmap rest = *mmap;
    struct op_range_entry old = {.start = mmap->end};
    while (old.start > mmap->start &&
           op_range_map_last_in(&process->space.mappings, mmap->start, old.start, &old)) {
        const struct op_mapping *covered = old.value;
        if (!covered->is_from_exec) {
            process->may_have_moved_text |= time && covered->image->file;
            continue;
        }
        struct op_mmap above = rest;
        above.start = old.end;
        above.offset += old.end - rest.start;
        put_mapping(processes, process, time, &above);
        rest.end = old.start;
    }
    return put_mapping(processes, process, time, &rest);
}

struct op_process *op_processes_running(const struct op_processes *processes, uint32_t pid)
{
    struct op_process *process = op_processes_get(processes, pid);
    return process && !process->end ? process : NULL;
}

struct op_process *op_processes_at(const struct op_processes *processes, uint32_t pid,
                                   uint64_t time)
{
    struct op_process *process = op_processes_get(processes, pid);
    while (process && time < process->key.birth && process->previous &&
           time < process->previous->end)
        process = process->previous;
    return process;
}

void op_processes_init(struct op_processes *processes)
{
    STAILQ_INIT(&processes->lingering.items);
    STAILQ_INIT(&processes->retired.items);
}

void op_processes_free(struct op_processes *processes)
{
    size_t position = 0;
    for (struct op_task *task; (task = op_table_next_pointer(&processes->by_tid, &position));)
        op_shared_release(task);
    position = 0;
    for (struct op_process *next; (next = op_table_next_pointer(&processes->by_pid, &position));) {
        while (next) {
            struct op_process *process = next;
            next = process->previous;
            op_shared_release(process);
        }
    }
    op_table_free(&processes->by_tid);
    op_table_free(&processes->by_pid);
}
