#include "daemon/model/processes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "daemon/model/pickup.h"
#include "daemon/state.h"
#include "libutil/clock.h"

enum {
    MAPPING_LIMIT = 1 << 17,
    LINGERING_LIMIT = 4096,
    RETIRED_LIMIT = 16384
};
/* A task is sampled for a moment after its exit record, and its last names come later still. */
#define LINGER_TIME (2 * OP_SECOND)
#define RETIRED_TIME (600 * OP_SECOND)

struct op_space op_space_copy(const struct op_space *space)
{
    struct op_space copy = *space;
    copy.mappings = op_range_map_copy(&space->mappings);
    copy.ranges.map = op_range_map_copy(&space->ranges.map);
    return copy;
}

void op_space_free(struct op_space *space)
{
    op_range_map_free(&space->mappings);
    op_range_map_free(&space->ranges.map);
}

static void destroy_text(struct op_shared *shared)
{
    free(shared);
}

static bool has_text(const struct op_shared_text *shared, const char *text, size_t length)
{
    return shared && !strncmp(shared->text, text, length) && !shared->text[length];
}

static void set_text(struct op_shared_text **place, const char *text, size_t length)
{
    if (has_text(*place, text, length))
        return;
    struct op_shared_text *copy = calloc(1, sizeof *copy + length + 1);
    if (!copy)
        return;
    copy->shared = (struct op_shared){1, destroy_text};
    memcpy(copy->text, text, length);
    op_shared_release(*place);
    *place = copy;
}

void op_process_set_app(struct op_collector *collector, struct op_process *process,
                        const char *path)
{
    set_text(&process->app, path, op_mapped_path_length(path));
    process->chosen = process->app && op_images_chosen(&collector->images, process->app->text);
    if (process->stored.segment == collector->output.segment) {
        process->stored.segment = 0;
        op_output_process(&collector->output, process);
    }
}

void op_process_check_user(struct op_collector *collector, struct op_process *process)
{
    if (collector->options.root < 0 || process->end)
        return;
    /* The folder has the effective user even if the process is not dumpable, and takes no lock. */
    char path[32];
    struct stat folder;
    snprintf(path, sizeof path, "proc/%" PRIu32, process->key.pid);
    if (fstatat(collector->options.root, path, &folder, 0))
        return;
    process->user = op_user_of(folder.st_uid);
    process->user_is_checked = true;
}

void op_process_set_cgroup(struct op_process *process, const char *path)
{
    set_text(&process->cgroup, path, strlen(path));
}

void op_process_announce(struct op_collector *collector, const struct op_process_news *news)
{
    op_notify_process(&collector->observers, *news);
}

static void retire(struct op_process *process)
{
    op_space_free(&process->space);
    op_table_free(&process->sampled);
    op_quota_return(process->pieces.shares, process->pieces.user, process->pieces.bytes);
    process->pieces.bytes = 0;
    process->retired = true;
}

static void destroy_process(struct op_shared *shared)
{
    struct op_process *process = (struct op_process *)shared;
    retire(process);
    op_shared_release(process->app);
    op_shared_release(process->cgroup);
    free(process);
}

static void destroy_task(struct op_shared *shared)
{
    struct op_task *task = (struct op_task *)shared;
    op_shared_release(task->process);
    op_shared_release(task->stored_cgroup);
    free(task);
}

static void append(struct op_ended_list *list, struct op_process *process)
{
    process->next_ended = NULL;
    *(list->count++ ? &list->last->next_ended : &list->first) = process;
    list->last = process;
}

/* Takes the oldest, if it ended before `time` or the list is over its limit. */
static struct op_process *take_due(struct op_ended_list *list, uint64_t time, size_t limit)
{
    struct op_process *process = list->count ? list->first : NULL;
    if (!process || (process->end >= time && list->count <= limit))
        return NULL;
    list->first = process->next_ended;
    list->count--;
    return process;
}

static void forget(struct op_processes *processes, struct op_process *process)
{
    uint32_t pid = process->key.pid;
    struct op_process *later = op_table_get_pointer(&processes->by_pid, pid, 0);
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

static void retire_due(struct op_processes *processes, uint64_t now)
{
    struct op_process *process;
    while ((process =
                take_due(&processes->lingering, now - OP_MIN(now, LINGER_TIME), LINGERING_LIMIT))) {
        retire(process);
        if (process->samples)
            append(&processes->retired, process);
        else
            forget(processes, process);
    }
    while (
        (process = take_due(&processes->retired, now - OP_MIN(now, RETIRED_TIME), RETIRED_LIMIT)))
        forget(processes, process);
}

void op_process_end(struct op_collector *collector, struct op_process *process, uint64_t time)
{
    if (process->end)
        return;
    process->end = OP_MAX(time, UINT64_C(1));
    op_output_process_end(&collector->output, process);
    collector->processes.running--;
    append(&collector->processes.lingering, process);
}

void op_task_end(struct op_collector *collector, struct op_task *task, uint64_t time)
{
    struct op_process *process = task->process;
    if (task->end)
        return;
    task->end = OP_MAX(time, UINT64_C(1));
    if (--process->live_tasks || process->end)
        return;
    op_process_end(collector, process, time);
    op_process_announce(collector,
                        &(struct op_process_news){OP_PROCESS_EXIT, process->key.pid, 0, time});
}

static void inherit(struct op_process *child, const struct op_process *parent)
{
    child->space = op_space_copy(&parent->space);
    child->app = op_shared_retain(parent->app);
    child->cgroup = op_shared_retain(parent->cgroup);
    child->chosen = parent->chosen;
    child->user = parent->user;
    child->fork_depth = parent->fork_depth + 1;
    child->ancestors[0] = parent->key;
    memcpy(child->ancestors + 1, parent->ancestors,
           sizeof child->ancestors - sizeof *child->ancestors);
}

struct op_process *op_process_begin(struct op_collector *collector, uint32_t pid, uint64_t birth,
                                    const struct op_process *forked_from)
{
    struct op_processes *processes = &collector->processes;
    struct op_process *previous = op_table_get_pointer(&processes->by_pid, pid, 0);
    if (previous)
        op_process_end(collector, previous, birth);
    struct op_process *process = malloc(sizeof *process);
    if (!process || op_table_put(&processes->by_pid, pid, 0, (uintptr_t)process)) {
        free(process);
        return NULL;
    }
    *process = (struct op_process){.shared = {1, destroy_process},
                                   .key = {pid, birth},
                                   .started = birth,
                                   .previous = previous};
    if (forked_from)
        inherit(process, forked_from);
    processes->running++;
    return process;
}

struct op_task *op_process_add_task(struct op_collector *collector, struct op_process *process,
                                    uint32_t tid, const char *command)
{
    struct op_table *by_tid = &collector->processes.by_tid;
    struct op_task *old = op_table_get_pointer(by_tid, tid, process->key.pid);
    struct op_task *task = old;
    if (!old || old->process != process || old->end) {
        if (!(task = malloc(sizeof *task)) ||
            op_table_put(by_tid, tid, process->key.pid, (uintptr_t)task)) {
            free(task);
            return NULL;
        }
        *task = (struct op_task){
            .shared = {1, destroy_task}, .process = op_shared_retain(process), .tid = tid};
        process->live_tasks++;
    }
    char name[sizeof task->command] = "";
    snprintf(name, sizeof name, "%s", command);
    if (strcmp(name, task->command) != 0)
        task->stored = (struct op_segment_id){0};
    memcpy(task->command, name, sizeof name);
    if (old != task)
        op_shared_release(old);
    return task;
}

static struct op_mapping *create_mapping(struct op_collector *collector, struct op_process *process,
                                         uint64_t time, const struct op_mmap *mmap)
{
    /* A server that gives up root does so without an exec, and then generates its code. */
    if (!process->user_is_checked || (time && !strcmp(mmap->path, "//anon")))
        op_process_check_user(collector, process);
    size_t length = op_mapped_path_length(mmap->path);
    struct op_mapper mapper = {.pid = process->key.pid,
                               .user = process->user,
                               .is_program =
                                   !process->app || has_text(process->app, mmap->path, length)};
    struct op_mapping *mapping = process->space.mappings.count < MAPPING_LIMIT
                                     ? op_images_map_for(&collector->images, mapper, time, mmap)
                                     : NULL;
    if (!mapping)
        op_log(collector->options.log,
               "process %" PRIu32 ": its code at 0x%" PRIx64
               " goes unnamed: it or its user has too many mappings",
               process->key.pid, mmap->start);
    return mapping;
}

void op_process_map(struct op_collector *collector, struct op_process *process, uint64_t time,
                    const struct op_mmap *mmap)
{
    if (mmap->start >= mmap->end || process->retired)
        return;
    struct op_mapping *mapping = create_mapping(collector, process, time, mmap);
    /* Without a new mapping, the old one still has to go, and must not become two. */
    struct op_range_entry old = {.end = mmap->end};
    bool ends_inside = !mapping && op_range_map_find(&process->space.mappings, mmap->end - 1, &old);
    op_range_map_put(&process->space.mappings, mmap->start, ends_inside ? old.end : mmap->end,
                     mapping);
    if (mapping && mapping->image->type == OP_IMAGE_FILE) {
        process->has_unlisted_mappings = true;
        if (!process->app) /* exec maps the program before its interpreter */
            op_process_set_app(collector, process, mmap->path);
        if (time)
            op_ranges_unmapped(collector, process, mmap->start, mmap->end, time);
    }
    op_shared_release(mapping);
    op_notify_mapping(&collector->observers, process->key.pid, time ? time : collector->now, mmap);
}

static struct op_process *find_running(struct op_collector *collector, uint32_t pid)
{
    struct op_process *process = op_table_get_pointer(&collector->processes.by_pid, pid, 0);
    return process && !process->end ? process : NULL;
}

/* For a record that proves that the process runs, whether we knew it or not. */
static struct op_process *find_or_make(struct op_collector *collector, uint32_t pid, uint64_t time)
{
    struct op_process *process = find_running(collector, pid);
    if (!process && (!(process = op_pickup_process(collector, pid)) || process->end))
        process = op_process_begin(collector, pid, time, NULL);
    return process;
}

static void handle_fork(struct op_collector *collector, const struct op_record *record)
{
    const struct op_task *creator = op_table_get_pointer(
        &collector->processes.by_tid, record->fork.parent_tid, record->fork.parent_pid);
    bool is_thread = record->pid == record->fork.parent_pid;
    struct op_process *process =
        is_thread ? find_or_make(collector, record->pid, record->time)
                  : op_process_begin(collector, record->pid, record->time,
                                     find_running(collector, record->fork.parent_pid));
    if (!process)
        return;
    /* Picking a process up may have replaced its tasks. */
    if (is_thread)
        creator = op_table_get_pointer(&collector->processes.by_tid, record->fork.parent_tid,
                                       record->pid);
    op_process_add_task(collector, process, record->tid, creator ? creator->command : "");
    if (!is_thread)
        op_process_announce(collector,
                            &(struct op_process_news){OP_PROCESS_FORK, record->pid,
                                                      record->fork.parent_pid, record->time});
}

static void handle_comm(struct op_collector *collector, const struct op_record *record)
{
    struct op_process *process;
    if (record->comm.exec) {
        const struct op_process *before = find_running(collector, record->pid);
        if ((process = op_process_begin(collector, record->pid, record->time, NULL)) && before) {
            process->started = before->started;
            process->user = before->user;
            process->cgroup = op_shared_retain(before->cgroup);
        }
        op_process_announce(
            collector, &(struct op_process_news){OP_PROCESS_EXEC, record->pid, 0, record->time});
    } else {
        process = find_or_make(collector, record->pid, record->time);
    }
    if (process)
        op_process_add_task(collector, process, record->tid, record->comm.name);
}

void op_processes_handle(struct op_collector *collector, const struct op_record *record)
{
    /* The kernel reports a process outside our PID namespace as 0, which is also the idle task. */
    if (!record->pid || record->pid == UINT32_MAX)
        return;
    if (record->type == OP_RECORD_FORK) {
        handle_fork(collector, record);
    } else if (record->type == OP_RECORD_COMM) {
        handle_comm(collector, record);
    } else if (record->type == OP_RECORD_MMAP) {
        struct op_process *process = find_or_make(collector, record->pid, record->time);
        if (process)
            op_process_map(collector, process, record->time, &record->mmap);
    } else {
        struct op_task *task =
            op_table_get_pointer(&collector->processes.by_tid, record->tid, record->pid);
        if (task)
            op_task_end(collector, task, record->time);
        retire_due(&collector->processes, record->time);
    }
}

static struct op_task *make_up_task(struct op_collector *collector, uint32_t pid, uint32_t tid,
                                    uint64_t time)
{
    struct op_process *process = op_table_get_pointer(&collector->processes.by_pid, pid, 0);
    bool is_kernel = !pid || pid == UINT32_MAX;
    if (!process || process->retired) {
        process = is_kernel ? NULL : op_pickup_process(collector, pid);
        if (!process && (process = op_process_begin(collector, pid, time, NULL))) {
            if (is_kernel)
                op_process_set_app(collector, process, collector->images.kernel_text->image->path);
            else if (collector->options.root >= 0) /* it is gone, and no exit record will come */
                op_process_end(collector, process, time);
        }
    }
    if (!process)
        return NULL;
    struct op_task *task = op_table_get_pointer(&collector->processes.by_tid, tid, pid);
    if (task && task->process == process)
        return task;
    const struct op_task *leader = op_table_get_pointer(&collector->processes.by_tid, pid, pid);
    const char *command = leader && leader->process == process ? leader->command
                          : pid                                ? "[unknown]"
                                                               : "swapper";
    task = op_process_add_task(collector, process, tid, command);
    /* A thread that is already unlinked has the id -1, and no exit record either. */
    if (task && tid == UINT32_MAX) {
        task->end = time;
        process->live_tasks--;
    }
    return task;
}

struct op_task *op_processes_task(struct op_collector *collector, uint32_t pid, uint32_t tid,
                                  uint64_t time)
{
    struct op_task *task = op_table_get_pointer(&collector->processes.by_tid, tid, pid);
    if (task && (!task->process->end ||
                 (!task->process->retired &&
                  task->process == op_table_get_pointer(&collector->processes.by_pid, pid, 0))))
        return task;
    return make_up_task(collector, pid, tid, time);
}

struct op_process *op_processes_at(struct op_collector *collector, uint32_t pid, uint64_t time)
{
    struct op_process *process = op_table_get_pointer(&collector->processes.by_pid, pid, 0);
    while (process && time < process->key.birth && process->previous &&
           time < process->previous->end)
        process = process->previous;
    return process;
}

void op_processes_sweep(struct op_collector *collector, uint64_t now)
{
    struct op_processes *processes = &collector->processes;
    retire_due(processes, now);
    if (now < processes->next_sweep)
        return;
    processes->next_sweep = now + LINGER_TIME;
    /* A removal moves later entries back, so the same place is looked at again. */
    size_t position = 0;
    for (struct op_table_entry *entry; (entry = op_table_next(&processes->by_tid, &position));) {
        struct op_task *task = (struct op_task *)(uintptr_t)entry->value;
        if (task->process->retired || (task->end && task->end + LINGER_TIME < now)) {
            op_table_remove(&processes->by_tid, entry->a, entry->b);
            op_shared_release(task);
            position--;
        }
    }
}

void op_processes_free(struct op_processes *processes)
{
    size_t position = 0;
    for (struct op_table_entry *entry; (entry = op_table_next(&processes->by_tid, &position));)
        op_shared_release((void *)(uintptr_t)entry->value);
    position = 0;
    for (struct op_table_entry *entry; (entry = op_table_next(&processes->by_pid, &position));) {
        for (struct op_process *process = (void *)(uintptr_t)entry->value, *previous; process;
             process = previous) {
            previous = process->previous;
            op_shared_release(process);
        }
    }
    op_table_free(&processes->by_tid);
    op_table_free(&processes->by_pid);
    op_buffer_free(&processes->scratch);
}
