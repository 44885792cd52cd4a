#include "daemon/model/pickup.h"

#include <unistd.h>

#include "daemon/state.h"
#include "libproc/proc.h"
#include "libutil/clock.h"

#define CGROUP_INTERVAL (3 * OP_SECOND)
/* /proc counts in ticks, and a fork's record is stamped only when the copying is done. */
#define START_TOLERANCE (500 * OP_MILLISECOND)

/* Rounded to ticks, so that every run of the daemon gives a process the same key. */
static uint64_t start_time(const struct op_proc_stat *stat)
{
    uint64_t tick = OP_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    uint64_t awake = op_now();
    uint64_t asleep = (op_clock_read(CLOCK_BOOTTIME) - awake + tick / 2) / tick;
    return (stat->start_ticks - OP_MIN(stat->start_ticks, asleep)) * tick;
}

struct visit {
    struct op_collector *collector;
    struct op_process *process;
};

static void visit_mapping(void *context, const struct op_mmap *mmap)
{
    struct visit *visit = context;
    struct op_range_entry entry;
    if (op_range_map_find(&visit->process->space.mappings, mmap->start, &entry) &&
        entry.end >= mmap->end) {
        const struct op_mapping *known = entry.value;
        const struct op_file *file = known->image->file;
        if (file ? file->seen.inode == mmap->inode &&
                       known->start - known->offset == mmap->start - mmap->offset
                 : !mmap->inode)
            return;
    }
    op_process_map(visit->collector, visit->process, 0, mmap);
}

static void read_mappings(struct op_collector *collector, struct op_process *process)
{
    process->last_maps_read = collector->now;
    op_proc_maps(collector->options.root, process->key.pid, visit_mapping,
                 &(struct visit){collector, process});
}

/* Reads the program's path into the scratch buffer; NULL if it has none. */
static const char *read_program(struct op_collector *collector, uint32_t pid)
{
    struct op_buffer *path = &collector->processes.scratch;
    return op_proc_exe(collector->options.root, pid, path) ? NULL : op_buffer_text(path);
}

static bool runs(const struct op_process *process, const char *program)
{
    size_t length = op_mapped_path_length(program);
    return process->app && !strncmp(process->app->text, program, length) &&
           !process->app->text[length];
}

void op_pickup_mappings(struct op_collector *collector, struct op_process *process)
{
    if (collector->options.root < 0 || process->end ||
        collector->now < process->last_maps_read + OP_SECOND)
        return;
    process->last_maps_read = collector->now;
    /* /proc is ahead of the records, and may already show the next program. */
    const char *program = read_program(collector, process->key.pid);
    if (program && runs(process, program))
        read_mappings(collector, process);
}

void op_pickup_cgroup(struct op_collector *collector, struct op_process *process)
{
    struct op_buffer *path = &collector->processes.scratch;
    if (collector->options.root < 0 || process->end ||
        (process->last_cgroup_read && collector->now < process->last_cgroup_read + CGROUP_INTERVAL))
        return;
    process->last_cgroup_read = collector->now;
    if (!op_proc_cgroup(collector->options.root, process->key.pid, path))
        op_process_set_cgroup(process, op_buffer_text(path));
}

static void read_tasks(struct op_collector *collector, struct op_process *process,
                       const struct op_proc_stat *leader)
{
    uint32_t pid = process->key.pid;
    struct op_id_list tids = {0};
    op_proc_tids(collector->options.root, pid, &tids);
    for (size_t i = 0; i < tids.count; i++) {
        struct op_proc_stat stat = *leader;
        if ((tids.items[i] == pid ||
             !op_proc_stat(collector->options.root, pid, tids.items[i], &stat)) &&
            stat.state != 'Z' && stat.state != 'X')
            op_process_add_task(collector, process, tids.items[i], stat.command);
    }
    OP_ARRAY_FREE(&tids);
    if (!process->live_tasks)
        op_process_end(collector, process, collector->now);
}

/* The parent, if the process still runs the program that it had from it. */
static struct op_process *forked_from(struct op_collector *collector,
                                      const struct op_proc_stat *stat)
{
    struct op_process *parent =
        op_table_get_pointer(&collector->processes.by_pid, stat->parent_pid, 0);
    struct op_proc_stat its;
    if (!parent || parent->end || stat->kernel_thread ||
        op_proc_stat(collector->options.root, stat->parent_pid, 0, &its))
        return NULL;
    return its.layout == stat->layout ? parent : NULL;
}

struct op_process *op_pickup_process(struct op_collector *collector, uint32_t pid)
{
    struct op_proc_stat stat;
    if (collector->options.root < 0 || op_proc_stat(collector->options.root, pid, 0, &stat))
        return NULL;
    uint64_t started = start_time(&stat), birth = started;
    const char *program = stat.kernel_thread ? collector->images.kernel_text->image->path
                                             : read_program(collector, pid);
    struct op_process *process = op_table_get_pointer(&collector->processes.by_pid, pid, 0);
    if (process && (process->end || started > process->started + START_TOLERANCE)) {
        process = NULL;
    } else if (process && program && process->app && !runs(process, program)) {
        /* An exec whose record was lost. The names that have come since are the new program's. */
        birth = OP_MAX(collector->lost_since ?: collector->now, process->key.birth + 1);
        process = NULL;
    }
    if (!process) {
        struct op_process *parent = forked_from(collector, &stat);
        if (!(process =
                  op_process_begin(collector, pid, birth,
                                   parent && program && runs(parent, program) ? parent : NULL)))
            return NULL;
        op_space_free(&process->space); /* what the parent has now, it may not have had then */
        process->started = started;
        if (program)
            op_process_set_app(collector, process, program);
        if (!stat.kernel_thread)
            op_process_announce(collector,
                                &(struct op_process_news){OP_PROCESS_FOUND, pid, 0, birth});
    }
    if (!stat.kernel_thread)
        read_mappings(collector, process);
    op_pickup_cgroup(collector, process);
    read_tasks(collector, process, &stat);
    return process;
}

static void end_vanished_tasks(struct op_collector *collector)
{
    size_t position = 0;
    for (struct op_table_entry *entry;
         (entry = op_table_next(&collector->processes.by_tid, &position));) {
        struct op_task *task = (struct op_task *)(uintptr_t)entry->value;
        uint32_t pid = task->process->key.pid;
        struct op_proc_stat stat;
        if (pid && !task->end &&
            (op_proc_stat(collector->options.root, pid, task->tid, &stat) || stat.state == 'Z'))
            op_task_end(collector, task, collector->now);
    }
}

int op_pickup_all(struct op_collector *collector)
{
    const struct op_collector_options *options = &collector->options;
    if (options->root < 0)
        return 0;
    bool is_first = !collector->processes.by_tid.count;
    struct op_id_list pids = {0};
    int status = op_proc_pids(options->root, &pids);
    for (size_t i = 0; i < options->pid_count; i++)
        op_pickup_process(collector, options->pids[i]);
    for (size_t i = 0; i < pids.count; i++) {
        if (!options->pid_count ||
            (!is_first && op_table_get(&collector->processes.by_pid, pids.items[i], 0)))
            op_pickup_process(collector, pids.items[i]);
    }
    OP_ARRAY_FREE(&pids);
    if (!is_first)
        end_vanished_tasks(collector);
    return status;
}
