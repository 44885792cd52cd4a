/*
 * An event's filter can be set only once, names threads rather than processes, and does not exist
 * for uprobes. So it covers only the thread that drains the rings, which is the one that reacts to
 * every sample. The hits of the other threads and of the sandboxes are dropped when they are read.
 */
#include "libkernel/perf/own_hits.h"

#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libkernel/bpf/settings.h"

/* The bits of a trace record's common_flags for a hard and a soft interrupt. */
#define IN_INTERRUPT 0x18

void op_own_hits_init(struct op_own_hits *own)
{
    /* A filter compares the ids of the first namespace, and in any other we do not know ours. */
    struct stat namespace;
    bool knows_tid =
        stat("/proc/self/ns/pid", &namespace) || namespace.st_ino == OP_BPF_INITIAL_PID_NAMESPACE;
    *own = (struct op_own_hits){.pid = (uint32_t)getpid(),
                                .filtered_tid = knows_tid ? (uint32_t)gettid() : 0};
}

void op_own_hits_free(struct op_own_hits *own)
{
    op_table_free(&own->children);
}

void op_own_hits_filter(struct op_own_hits *own, int event)
{
    /* An interrupt that happens to land on our thread is not our doing, so its hits are kept. */
    char filter[64];
    snprintf(filter, sizeof filter, "common_pid != %u || common_flags & %d", own->filtered_tid,
             IN_INTERRUPT);
    if (own->filtered_tid && ioctl(event, PERF_EVENT_IOC_SET_FILTER, filter))
        own->filtered_tid = 0;
}

void op_own_hits_note_change(struct op_own_hits *own, const struct op_record *record)
{
    if (record->pid != record->tid)
        return;
    if (record->type == OP_RECORD_FORK && record->fork.parent_pid == own->pid)
        op_table_put(&own->children, record->pid, 0, 1);
    else if (record->type == OP_RECORD_FORK || record->type == OP_RECORD_EXIT)
        op_table_remove(&own->children, record->pid, 0);
}

bool op_is_own_hit(const struct op_own_hits *own, const struct op_record *sample,
                   bool is_tracepoint)
{
    if (sample->pid == own->pid)
        return !is_tracepoint || sample->tid != own->filtered_tid;
    return op_table_get(&own->children, sample->pid, 0);
}
