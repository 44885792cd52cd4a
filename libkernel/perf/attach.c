/*
 * A thread or child that starts during the attach may inherit all of the events, some or none. So
 * they are listed until no new one shows, each gets its own, and the sampler drops the duplicates.
 */
#include "libkernel/perf/attach.h"

/* The most times that threads and children are listed. A task that starts later still has a parent
 * with events, and inherits them. */
#define THREAD_LISTINGS 16
#define CHILD_LISTINGS 4

static int attach_thread(struct op_streams *streams, uint32_t pid, uint32_t tid,
                         struct op_error *error)
{
    int status = op_streams_open_on_thread(streams, pid, tid, error);
    return !status && op_id_list_add(&streams->threads, tid) ? op_fail_memory(error) : status;
}

int op_attach_late(struct op_streams *streams, uint32_t tid, struct op_error *error)
{
    if (op_id_list_has(&streams->threads, tid))
        return 0;
    streams->may_have_duplicates = true;
    return attach_thread(streams, tid, tid, error);
}

/* A thread that is inside fork() is in state R or D, never asleep as an idle one is. */
static int note_if_busy(struct op_streams *streams, int root, uint32_t pid, uint32_t tid,
                        struct op_error *error)
{
    struct op_proc_stat stat;
    if (!op_proc_stat(root, pid, tid, &stat) && stat.state != 'R' && stat.state != 'D')
        return 0;
    return op_table_put(&streams->busy_threads, tid, 0, 1) ? op_fail_memory(error) : 0;
}

static int attach_process(struct op_streams *streams, int root, uint32_t pid, bool waits_to_exec,
                          struct op_error *error)
{
    struct op_id_list tids = {0};
    int status = 0;
    for (int listing = 0; !status && listing < THREAD_LISTINGS; listing++) {
        size_t known = streams->threads.count;
        status = op_proc_tids(root, pid, &tids);
        if (status == -ENOMEM)
            status = op_fail_memory(error);
        else if (status)
            status = listing ? 0 : op_fail(error, -ESRCH, "there is no process %u", pid);
        for (size_t i = 0; !status && i < tids.count; i++) {
            if (op_id_list_has(&streams->threads, tids.items[i]))
                continue;
            status = attach_thread(streams, pid, tids.items[i], error);
            if (!status && !waits_to_exec)
                status = note_if_busy(streams, root, pid, tids.items[i], error);
        }
        if (streams->threads.count == known)
            break;
        streams->may_have_duplicates |= listing > 0;
    }
    OP_ARRAY_FREE(&tids);
    return status;
}

static int attach_descendants(struct op_streams *streams, int root, struct op_log *notices,
                              struct op_error *error)
{
    struct op_id_list *pids = &streams->processes;
    for (int listing = 0; listing < CHILD_LISTINGS; listing++) {
        size_t known = pids->count;
        int status = op_proc_add_descendants(root, pids);
        if (status)
            return op_fail(error, status, "cannot list the processes in /proc: %m");
        if (pids->count == known)
            break;
        streams->may_have_duplicates = true;
        for (size_t i = known; i < pids->count; i++) {
            struct op_error cause;
            status = attach_process(streams, root, pids->items[i], false, &cause);
            if (status == -EACCES || status == -EPERM)
                op_log(notices, "a child is left out: %s", cause.text);
            else if (status && status != -ESRCH)
                return op_fail(error, status, "%s", cause.text);
        }
    }
    return 0;
}

int op_attach_processes(struct op_streams *streams, int root,
                        const struct op_sampler_options *options, struct op_error *error)
{
    for (size_t i = 0; i < options->pid_count; i++) {
        if (op_id_list_add(&streams->processes, options->pids[i]))
            return op_fail_memory(error);
        int status = attach_process(streams, root, options->pids[i], options->from_exec, error);
        if (status)
            return status;
    }
    if (!options->pid_count || options->from_exec)
        return 0;
    return attach_descendants(streams, root, options->notices, error);
}
