/*
 * The one model of code that no ELF file describes. Pipe commands, perf maps, jitdumps, modules and
 * BPF programs all become timed operations on address ranges.
 */
#ifndef LIBUTIL_RANGE_OP_H
#define LIBUTIL_RANGE_OP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libutil/array.h"
#include "libutil/buffer.h"

#define OP_JIT_IMAGE "[jit]"
#define OP_RANGE_SIZE_LIMIT (UINT64_C(1) << 32)

/* These numbers are stored. */
enum op_range_verb {
    OP_RANGE_ADD = 0,
    OP_RANGE_REMOVE = 1,
    OP_RANGE_MOVE = 2
};

enum op_range_scope {
    OP_SCOPE_PROCESS = 0, /* one process and its later forks, until exec or exit */
    OP_SCOPE_GLOBAL = 1,  /* announced without a pid: every process, and the kernel */
    OP_SCOPE_KERNEL = 2,  /* what the kernel itself reports: modules and BPF */
};

enum op_range_flag {
    OP_RANGE_EXACT = 1,  /* its time is when the code appeared, so it names no earlier sample */
    OP_RANGE_MODULE = 2, /* a kernel module's code, not generated code */
};

/* From `offset` in the code up to the next row's offset, the source is this. */
struct op_range_line {
    uint32_t offset;
    uint32_t depth; /* rows of one offset run from the innermost function (0) outwards */
    uint32_t line;
    const char *file;     /* NULL if unknown */
    const char *function; /* an inlined function; NULL for the range's own */
};

/* Appends to an encoded line table. Rows go in by offset, then depth. */
void op_range_line_put(struct op_buffer *table, const struct op_range_line *row);
struct op_cursor;
/* False at the end of the table. The row's strings point into it. */
bool op_range_line_next(struct op_cursor *table, struct op_range_line *row);

struct op_bytes {
    const void *data;
    size_t size;
};

/* Bulky facts about a range's code, each of which may be empty. */
struct op_range_details {
    struct op_bytes lines;  /* from op_range_line_put(); stored if the range is hit */
    struct op_bytes code;   /* the machine code; stored if the range is hit */
    struct op_bytes unwind; /* a compiled unwind table, by offset in the code; never stored */
};

/* What a range is called. */
struct op_range_label {
    const char *name;  /* NULL: part of `image`, but in none of its functions */
    const char *image; /* NULL: the same as the name */
    const char *file;  /* NULL if unknown */
    uint32_t line;
    uint32_t flags;
};

struct op_range_op {
    enum op_range_verb verb;
    enum op_range_scope scope;
    uint32_t pid; /* for OP_SCOPE_PROCESS, as the collector sees it */
    /* Store it only once a sample hits it: for what was there before sampling began. */
    bool on_demand;
    /* An earlier segment holds this add, so that only readers of this one need it again. */
    bool repeated;
    uint64_t time;                   /* CLOCK_MONOTONIC; may lie in the past */
    uint64_t start, end;             /* a move takes the range that begins at `start` to `end` */
    struct op_range_label label;     /* for an add */
    struct op_range_details details; /* for an add */
};

/* Where a producer of operations sends them. */
struct op_range_sink {
    void *context;
    /* What the operation points to lasts only for the call. */
    void (*put)(void *context, const struct op_range_op *op);
    /* Parsers call it for input that they leave out. The reason never quotes that input. */
    void (*refuse)(void *context, const char *reason);
    /* Threads that follow a live source call it when the operations so far should take effect. */
    void (*flush)(void *context);
};

#endif
