/*
 * What the BPF program and the daemon exchange: what the program knows of a process, and the record
 * of an interpreter's frames that it writes ahead of a sample. BPF code includes this header too.
 */
#ifndef LIBRUNTIME_INSPECT_WALK_RECORD_H
#define LIBRUNTIME_INSPECT_WALK_RECORD_H

#include <stdint.h>

enum op_language {
    OP_LANGUAGE_PYTHON,
    OP_LANGUAGE_JAVA,
    OP_LANGUAGE_JS,
    OP_LANGUAGE_PHP,
    OP_LANGUAGE_RUBY,
    OP_LANGUAGE_COUNT
};

/* Addresses and offsets in one process, which each runtime casts to a struct of its own. */
struct op_layout {
    uint64_t words[32];
};

/* The BPF program walks the processes for which it finds one of these, by pid. */
struct op_walk_target {
    /* The daemon's number for one program run by one process. A record with another generation
     * than the daemon expects was made after an exec or a reuse of the pid, and is dropped. */
    uint64_t generation;
    uint64_t language;
    struct op_layout layout;
};

enum op_walk_entry_type {
    /* One frame: its function's `address` and `cookie`, and the `position` in it. */
    OP_WALK_FRAME,
    /* The same, for a runtime in which the `position` is the line itself. */
    OP_WALK_FRAME_AT_LINE,
    /* The frames since the last such entry ran in one call of the interpreter's loop. `address`
     * lies within that call's native frame, or is 0 if the runtime offers no such address. */
    OP_WALK_LOOP,
    /* A copy of `position` bytes at `address`, which follow. They name the preceding frame. */
    OP_WALK_MEMORY,
};

struct op_walk_entry {
    uint64_t address, cookie;
    uint32_t position;
    uint32_t type;
};

enum {
    /* The bytes of entries in one record, which is over 1,100 frames. A walk stops when they are
     * used up, and the stack is marked as truncated. */
    OP_WALK_RECORD_LIMIT = 27 * 1024,
    /* One copy of memory. What is larger is not copied, and is read from the process later. */
    OP_WALK_COPY_LIMIT = 4096,
};

/* The record's first four bytes, ahead of its header. They tell it from a sample in the same ring.
 */
#define OP_WALK_MARK 0xf7a3e5c1U

/* Entries follow this header, from the innermost frame outwards. */
struct op_walk_header {
    uint64_t generation;
    uint32_t size;      /* of the entries */
    uint32_t truncated; /* the walk ended before the outermost frame */
};

static inline uint64_t op_walk_padded(uint64_t size)
{
    return (size + 7) & ~(uint64_t)7;
}

#endif
