/*
 * What a closed segment holds, in few enough bytes that a report can decide to skip it. A summary
 * is a list of entries, in no order. It may list too much, or a thing twice, but never too little.
 */
#ifndef LIBSESSION_FORMAT_SUMMARY_H
#define LIBSESSION_FORMAT_SUMMARY_H

#include "libutil/buffer.h"
#include "libutil/cursor.h"

/* These numbers are stored. A reader skips the kinds that it does not know. */
enum op_summary_kind {
    OP_SUMMARY_EVENT = 0,   /* `text` names an event that has samples */
    OP_SUMMARY_PROCESS = 1, /* `pid` is a process, or an ancestor whose ranges it inherits */
    OP_SUMMARY_CGROUP = 2,  /* `text` is the cgroup of some thread */
    /* Range operations of `pid`, or for 0 of any process, may rename samples from `time` on. */
    OP_SUMMARY_RANGES = 3,
};

struct op_summary_entry {
    uint64_t kind, pid;
    uint64_t time; /* CLOCK_MONOTONIC */
    const char *text;
};

static inline void op_summary_put(struct op_buffer *summary, struct op_summary_entry entry)
{
    op_buffer_uleb(summary, entry.kind);
    op_buffer_uleb(summary, entry.pid);
    op_buffer_uleb(summary, entry.time);
    op_buffer_string(summary, entry.text);
}

/* Returns false at the end. The entry's text points into the summary. */
static inline bool op_summary_next(struct op_cursor *summary, struct op_summary_entry *entry)
{
    entry->kind = op_cursor_uleb(summary);
    entry->pid = op_cursor_uleb(summary);
    entry->time = op_cursor_uleb(summary);
    entry->text = op_cursor_string(summary);
    return !summary->failed;
}

#endif
