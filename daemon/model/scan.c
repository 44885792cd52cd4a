/*
 * Another thread does the reading, and the records go on meanwhile. An answer may therefore be
 * older than the model, and would then bring back a thread that has exited or undo an exec. So an
 * answer is dropped if a record of its process was handled after the question, and the question is
 * asked once more while the collector waits. The collector also waits when the record in hand
 * needs the answer, which is rare.
 */
#include "daemon/model/scan.h"

#include "daemon/model/scope.h"
#include "libutil/clock.h"

/* How long the collector waits for /proc. After that it goes on without the answer, and does not
 * wait again until one has come. */
#define WAIT_LIMIT (100 * OP_MILLISECOND)
/* The reads that a scan keeps in flight. A read that the collector waits for queues behind them. */
#define SCAN_WINDOW 16
/* Scans after losses take at most one part in this many of the time, and are a second apart. */
#define SCAN_DUTY 5
/* /proc counts in ticks, and a fork's record is stamped only when the copying is done. */
#define START_TOLERANCE (500 * OP_MILLISECOND)
/* With --cgroup, a process that had no sample in one such interval may have been moved out, and is
 * checked. It is therefore let go within two intervals of a move. */
#define SCOPE_CHECK_INTERVAL (2 * OP_SECOND)
/* A process that keeps mapping over its libraries has its mappings read at most this often. */
#define MOVED_TEXT_INTERVAL (100 * OP_MILLISECOND)

#define WHOLE_PROCESS (OP_READ_MAPS | OP_READ_THREADS)

struct op_scan_read {
    struct op_proc_query query;
    TAILQ_ENTRY(op_scan_read) link;
    uint64_t birth; /* of the process that had the pid when the question was asked */
    bool is_answered;
    bool is_stale;    /* a record of the process was handled after the question */
    bool was_awaited; /* so it is not asked again */
};

static bool has_mapping(const struct op_process *process, const struct op_mmap *mmap)
{
    struct op_range_entry entry;
    if (!op_range_map_find(&process->space.mappings, mmap->start, &entry) || entry.end < mmap->end)
        return false;
    const struct op_mapping *known = entry.value;
    const struct op_file *file = known->image->file;
    if (!file)
        return !mmap->inode;
    return file->seen.inode == mmap->inode &&
           known->start - known->offset == mmap->start - mmap->offset;
}

static void add_mappings(struct op_processes *processes, struct op_process *process,
                         const struct op_proc_query *query)
{
    process->next_maps_read = processes->now + OP_SECOND;
    for (size_t i = 0; i < query->mappings.count; i++) {
        if (!has_mapping(process, &query->mappings.items[i]))
            op_process_map(processes, process, 0, &query->mappings.items[i]);
    }
}

static struct op_process *add_process(struct op_processes *processes,
                                      const struct op_proc_query *query, const char *program,
                                      uint64_t birth)
{
    const struct op_process *parent = op_processes_running(processes, query->stat.parent_pid);
    bool is_fork = parent && parent->scope == OP_INSIDE && query->has_parents_layout && program &&
                   op_process_runs(parent, program);
    struct op_process *process =
        op_process_begin(processes, query->pid, birth, is_fork ? parent : NULL);
    if (!process)
        return NULL;
    op_space_free(&process->space); /* what the parent has now, it may not have had at the fork */
    process->started = query->started;
    if (program)
        op_process_set_app(processes, process, program);
    if (!query->stat.kernel_thread)
        op_notify_process(processes->observers,
                          (struct op_process_news){OP_PROCESS_FOUND, query->pid, 0, birth});
    return process;
}

static struct op_process *update_process(struct op_scan *scan, const struct op_proc_query *query)
{
    struct op_processes *processes = scan->processes;
    const char *program =
        query->stat.kernel_thread ? processes->images->kernel_text->image->path : query->program;
    struct op_process *process = op_processes_running(processes, query->pid);
    if (process && query->started <= process->started + START_TOLERANCE)
        op_scope_enter(processes, process);
    if (!process || query->started > process->started + START_TOLERANCE) {
        process = add_process(processes, query, program, query->started);
    } else if (program && process->app && !op_process_runs(process, program)) {
        /* The record of an exec was lost. The names that have come since are the new program's. */
        uint64_t lost = scan->repaired_loss ?: scan->unrepaired_loss ?: processes->now;
        process = add_process(processes, query, program, OP_MAX(lost, process->key.birth + 1));
    }
    if (!process)
        return NULL;
    if (program && !process->app)
        op_process_set_app(processes, process, program);
    add_mappings(processes, process, query);
    process->lacks_mappings = false;
    for (size_t i = 0; i < query->threads.count; i++) {
        const struct op_proc_thread *thread = &query->threads.items[i];
        op_process_add_task(processes, process, thread->tid, thread->stat.command);
    }
    if (!process->live_tasks)
        op_process_end(processes, process, processes->now);
    return process;
}

/* Returns the process that the answer is about, or NULL. */
static struct op_process *apply(struct op_scan *scan, struct op_scan_read *read)
{
    struct op_proc_query *query = &read->query;
    if (query->parts == OP_READ_PIDS) {
        scan->status = query->status;
        scan->has_gaps |= query->status != 0;
        scan->to_read = query->pids;
        query->pids = (struct op_id_list){0};
        return NULL;
    }
    if (query->status)
        return NULL;
    if (query->parts & OP_READ_THREADS && !query->is_outside)
        return update_process(scan, query);
    struct op_process *process = op_processes_running(scan->processes, query->pid);
    if (!process || process->key.birth != read->birth)
        return NULL;
    if (query->is_outside) {
        /* /proc shows the first thread's cgroup, but a sample proves that some thread is inside. */
        if (process->samples == process->samples_at_check)
            op_scope_leave(scan->processes, process);
        return NULL;
    }
    if (query->parts == OP_READ_SCOPE)
        op_scope_enter(scan->processes, process);
    if (query->cgroup)
        op_shared_text_set(&process->cgroup, query->cgroup, strlen(query->cgroup));
    /* /proc is ahead of the records, and may already show the next program. */
    if (query->program && op_process_runs(process, query->program))
        add_mappings(scan->processes, process, query);
    return process;
}

/* Returns NULL if too many reads are in flight, or memory runs out. */
static struct op_scan_read *ask(struct op_scan *scan, uint32_t pid, unsigned parts)
{
    bool has_room = scan->reader && scan->read_count < OP_PROC_QUERY_LIMIT;
    struct op_scan_read *read = has_room ? malloc(sizeof *read) : NULL;
    if (!read) {
        scan->has_gaps = true;
        return NULL;
    }
    const struct op_process *process = op_processes_running(scan->processes, pid);
    *read = (struct op_scan_read){.query = {.pid = pid, .parts = parts},
                                  .birth = process ? process->key.birth : 0};
    TAILQ_INSERT_TAIL(&scan->reads, read, link);
    scan->read_count++;
    op_proc_reader_ask(scan->reader, &read->query);
    return read;
}

static void discard(struct op_scan *scan, struct op_scan_read *read)
{
    TAILQ_REMOVE(&scan->reads, read, link);
    scan->read_count--;
    op_proc_query_free(&read->query);
    free(read);
}

static uint64_t wait_deadline(const struct op_scan *scan)
{
    if (!scan->live)
        return UINT64_MAX;
    return scan->reader_is_slow ? 0 : op_now() + WAIT_LIMIT;
}

/* Returns whether the read is answered by the deadline. Earlier reads are only marked. */
static bool await(struct op_scan *scan, const struct op_scan_read *read, uint64_t deadline)
{
    while (!read->is_answered) {
        struct op_proc_query *answered = op_proc_reader_take(scan->reader, deadline);
        if (!answered) {
            scan->reader_is_slow |= deadline != 0;
            return false;
        }
        ((struct op_scan_read *)answered)->is_answered = true;
        scan->reader_is_slow = false;
    }
    return true;
}

static struct op_process *read_now(struct op_scan *scan, uint32_t pid, unsigned parts)
{
    struct op_scan_read *read = ask(scan, pid, parts);
    if (!read)
        return NULL;
    read->was_awaited = true;
    if (!await(scan, read, wait_deadline(scan)))
        return NULL;
    struct op_process *process = apply(scan, read);
    discard(scan, read);
    return process;
}

static void begin_scan(struct op_scan *scan, bool is_first)
{
    struct op_processes *processes = scan->processes;
    processes->scan++;
    scan->is_running = true;
    scan->has_gaps = false;
    scan->began = op_now();
    scan->repaired_loss = scan->unrepaired_loss;
    scan->unrepaired_loss = 0;
    if (!scan->pid_count) {
        ask(scan, 0, OP_READ_PIDS);
    } else if (is_first) {
        for (size_t i = 0; i < scan->pid_count; i++)
            scan->has_gaps |= op_id_list_add(&scan->to_read, scan->pids[i]) != 0;
    } else {
        /* A pid from the command line may be an outsider's by now, so only known ones are read. */
        size_t position = 0;
        for (struct op_process *process;
             (process = op_table_next_pointer(&processes->by_pid, &position));) {
            if (!process->end)
                scan->has_gaps |= op_id_list_add(&scan->to_read, process->key.pid) != 0;
        }
    }
}

/* Ends the threads that the scan did not find, because their exit records were lost. */
static void end_scan(struct op_scan *scan)
{
    struct op_processes *processes = scan->processes;
    size_t position = 0;
    for (struct op_task *task; (task = op_table_next_pointer(&processes->by_tid, &position));) {
        if (!scan->has_gaps && task->process->key.pid && task->scan != processes->scan)
            op_task_end(processes, task, processes->now);
    }
    uint64_t pause = scan->live && scan->repaired_loss ? SCAN_DUTY * (op_now() - scan->began) : 0;
    scan->next_scan = scan->repaired_loss ? processes->now + OP_MAX(pause, OP_SECOND) : 0;
    scan->is_running = false;
    scan->repaired_loss = 0;
}

static void begin_scope_check(struct op_scan *scan)
{
    struct op_processes *processes = scan->processes;
    scan->next_scope_check = processes->now + SCOPE_CHECK_INTERVAL;
    size_t position = 0;
    for (struct op_process *process;
         (process = op_table_next_pointer(&processes->by_pid, &position));) {
        if (!process->end && process->scope != OP_OUTSIDE &&
            process->samples == process->samples_at_check)
            op_id_list_add(&scan->to_read, process->key.pid);
        process->samples_at_check = process->samples;
    }
}

static void work_until(struct op_scan *scan, uint64_t deadline)
{
    unsigned parts = OP_READ_SCOPE | (scan->is_running ? WHOLE_PROCESS : 0);
    for (;;) {
        while (scan->next_to_read < scan->to_read.count && scan->read_count < SCAN_WINDOW)
            ask(scan, scan->to_read.items[scan->next_to_read++], parts);
        struct op_scan_read *read = TAILQ_FIRST(&scan->reads);
        if (!read)
            break;
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): discard() takes a read off the list first
        if (!await(scan, read, deadline))
            return;
        if (!read->is_stale)
            apply(scan, read);
        else if (!read->was_awaited)
            read_now(scan, read->query.pid, read->query.parts);
        else
            scan->has_gaps = true;
        discard(scan, read);
    }
    OP_ARRAY_FREE(&scan->to_read);
    scan->next_to_read = 0;
    if (scan->is_running)
        end_scan(scan);
}

void op_scan_poll(struct op_scan *scan, bool wait)
{
    uint64_t now = scan->processes->now;
    bool is_idle = scan->reader && !scan->is_running && !scan->to_read.count;
    if (is_idle && scan->unrepaired_loss && now >= scan->next_scan)
        begin_scan(scan, false);
    else if (is_idle && scan->cgroup && now >= scan->next_scope_check)
        begin_scope_check(scan);
    if (scan->read_count || scan->is_running || scan->to_read.count)
        work_until(scan, wait || !scan->live ? wait_deadline(scan) : 0);
}

int op_scan_fd(const struct op_scan *scan)
{
    return scan->read_count ? op_proc_reader_fd(scan->reader) : -1;
}

void op_scan_note_record(struct op_scan *scan, uint32_t pid)
{
    for (struct op_scan_read *read = TAILQ_FIRST(&scan->reads); read; read = TAILQ_NEXT(read, link))
        read->is_stale |= read->query.pid == pid && read->query.parts & WHOLE_PROCESS;
}

void op_scan_note_loss(struct op_scan *scan, uint64_t time)
{
    if (!scan->unrepaired_loss)
        scan->unrepaired_loss = OP_MAX(time, UINT64_C(1));
}

struct op_process *op_scan_process(struct op_scan *scan, uint32_t pid)
{
    return read_now(scan, pid, WHOLE_PROCESS);
}

struct op_process *op_scan_process_in_scope(struct op_scan *scan, uint32_t pid)
{
    /* With --pid, every process in scope has records, so one that is unknown is an outsider. */
    return scan->pid_count ? NULL : read_now(scan, pid, OP_READ_SCOPE | WHOLE_PROCESS);
}

void op_scan_scope(struct op_scan *scan, const struct op_process *process)
{
    if (scan->live)
        ask(scan, process->key.pid, OP_READ_SCOPE);
    else
        read_now(scan, process->key.pid, OP_READ_SCOPE);
}

void op_scan_mappings(struct op_scan *scan, struct op_process *process)
{
    if (process->end || scan->processes->now < process->next_maps_read)
        return;
    process->next_maps_read = scan->processes->now + OP_SECOND;
    read_now(scan, process->key.pid, OP_READ_MAPS);
}

void op_scan_moved_text(struct op_scan *scan, struct op_process *process)
{
    if (scan->processes->now < process->next_moved_text_read)
        return;
    process->next_moved_text_read = scan->processes->now + MOVED_TEXT_INTERVAL;
    process->may_have_moved_text = false;
    read_now(scan, process->key.pid, OP_READ_MAPS);
}

void op_scan_cgroup(struct op_scan *scan, struct op_process *process)
{
    if (process->end || scan->processes->now < process->next_cgroup_read)
        return;
    /* The first answer is waited for, because a short process would be gone before the next. */
    bool wait = !process->next_cgroup_read || !scan->live;
    process->next_cgroup_read = scan->processes->now + OP_SECOND;
    if (wait)
        read_now(scan, process->key.pid, OP_READ_CGROUP);
    else
        ask(scan, process->key.pid, OP_READ_CGROUP);
}

int op_scan_start(struct op_scan *scan)
{
    TAILQ_INIT(&scan->reads);
    int root = scan->processes->root;
    return root < 0 ? 0 : op_proc_reader_start(root, scan->cgroup, &scan->reader);
}

int op_scan_all(struct op_scan *scan)
{
    if (!scan->reader)
        return 0;
    begin_scan(scan, true);
    work_until(scan, UINT64_MAX);
    return scan->status;
}

void op_scan_stop(struct op_scan *scan)
{
    bool has_stopped = op_proc_reader_stop(scan->reader);
    while (has_stopped && scan->read_count)
        discard(scan, TAILQ_FIRST(&scan->reads)); // NOLINT(clang-analyzer-unix.Malloc): as above
    OP_ARRAY_FREE(&scan->to_read);
    *scan = (struct op_scan){0};
}
