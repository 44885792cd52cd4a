/* One process that may generate code: finding its files, and reading them. For one thread at a
 * time. */
#ifndef DAEMON_FEEDS_JIT_SUBJECT_H
#define DAEMON_FEEDS_JIT_SUBJECT_H

#include "daemon/feeds/jit/outlet.h"

/* What the collector has told of a process. */
struct op_jit_life {
    uint64_t birth; /* its start or its latest exec */
    uint64_t death; /* 0 while it runs */
    bool found;     /* it was running before we were */
    bool tidy;      /* delete its files */
};

/* The mapping by which a process announces a jitdump. */
struct op_jit_marker {
    uint64_t start, end, inode;
    struct op_jit_life life; /* when it was mapped */
    char *path;
};

enum {
    OP_JIT_MARKER_LIMIT = 8,
};

struct op_jit_errand {
    struct op_jit_life life;
    bool look;     /* for files that are not open yet */
    uint64_t sign; /* when a map was last created, or else when it first mapped code; or 0 */
    struct op_jit_marker *markers;
    size_t marker_count;
};

struct op_jit_findings {
    bool has_files;
    bool more;          /* the turn ended before the files did */
    bool postponed;     /* its user has had enough of our time for now */
    bool needs_polling; /* inotify is not to be had */
    int folder_id;      /* of the watch on its /tmp; negative if there is none */
    uint32_t inner_pid;
};

struct op_jit_subject;

/* NULL when memory runs out. */
struct op_jit_subject *op_jit_subject_create(struct op_jit_outlet *outlet, uint32_t pid);
/* Takes NULL. */
void op_jit_subject_destroy(struct op_jit_subject *subject);
/* Submits what is new. It can block for as long as a file system does. */
void op_jit_subject_visit(struct op_jit_subject *subject, const struct op_jit_errand *errand,
                          struct op_jit_findings *findings);

/* Whether a mapping's path is that of a jitdump. */
bool op_jit_is_marker(const char *path);
/* The process that a file in /tmp is for, as that process knows itself; 0 if it is none of ours. */
uint32_t op_jit_pid_in_name(const char *name);

#endif
