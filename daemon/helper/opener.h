/*
 * Gets hold of mapped files before they vanish. Opening takes the collector's privileges and may
 * hang with a file system, so it has threads of its own, and never waits behind the parsing of a
 * big file.
 */
#ifndef DAEMON_HELPER_OPENER_H
#define DAEMON_HELPER_OPENER_H

#include <stdatomic.h>

#include "libkernel/perf/record.h"
#include "sandbox/protocol.h"

struct op_opener;

/* A file that some process maps. References may be taken and dropped on any thread. */
struct op_file {
    _Atomic unsigned references;
    _Atomic unsigned version; /* rises when the open file is found rewritten in place */
    _Atomic bool is_open;
    _Atomic bool over_share; /* it was left closed, as its user has too many open */
    /* For the thread that asks the loader. */
    bool unusable, asked;
    /* The rest is private, or constant. */
    struct op_opener *opener;
    uint32_t user; /* who pays for it; see libutil/quota.h */
    bool attempting, overdue;
    int fd;
    struct op_file_identity identity;
    uint64_t modified;
    struct op_mmap seen; /* its path is this file's own, without " (deleted)" */
};

/* `root` is borrowed, or -1 to open by path alone. Returns 0 or a negative errno. */
int op_opener_start(int root, struct op_opener **result);
/* It is freed with its last file, or never if a thread is stuck. */
void op_opener_stop(struct op_opener *opener);

struct op_file *op_file_create(struct op_opener *opener, uint32_t user,
                               const struct op_mmap *mapping);
struct op_file *op_file_retain(struct op_file *file);
void op_file_release(struct op_file *file);

/*
 * Has the file opened through a process that had it at [start, end) at `time` (0 if unknown); or,
 * if it is open, checked for a change. Never waits; does nothing if too much is queued.
 */
void op_file_open_soon(struct op_file *file, uint32_t pid, uint64_t start, uint64_t end,
                       uint64_t time);

struct op_open_file {
    int fd; /* lasts as long as the file */
    struct op_file_identity identity;
    uint64_t modified;
    unsigned version;
};

/* Waits briefly for a pending attempt. False if the file could not be opened. */
bool op_file_await(struct op_file *file, struct op_open_file *open);

#endif
