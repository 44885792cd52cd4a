/*
 * The file that optrace and every traced process share. optrace creates it and reads it; the
 * processes write to it without locks, in an order that leaves it readable wherever they die.
 * * Each thread owns an area with its calls in progress and its blocks of counters, so no counter
 * has two writers. Once a thread has ended, another takes over its area and adds to the same
 * counts. So the file grows with the number of threads alive at once, not with all that have ever
 * run.
 *
 * The file is sparse. Everything before `areas` is allocated when it is created.
 */
#ifndef CLIENT_OPTRACE_TABLE_H
#define CLIENT_OPTRACE_TABLE_H

#define OP_TRACE_BLOCK_SHIFT 7

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>

#define OP_TRACE_MAGIC "optrace"
#define OP_TRACE_TABLE_VARIABLE "OPTRACE_TABLE"

enum {
    OP_TRACE_VERSION = 1,
    OP_TRACE_PAGE = 4096,
    OP_TRACE_BLOCK_COUNTERS = 1 << OP_TRACE_BLOCK_SHIFT,
    /* Block 0 is never used, so that a hook without an id misses on the fast path for free. */
    OP_TRACE_FIRST_FUNCTION =
        OP_TRACE_BLOCK_COUNTERS, /* These fix the file's size. What does not fit is counted as an
                                    enum op_trace_loss. */
    OP_TRACE_FUNCTIONS = 1 << 16,
    OP_TRACE_NAME_BYTES = 4 << 20,
    OP_TRACE_THREADS = 1024, /* alive at once */
    OP_TRACE_BLOCKS = 16384,
    OP_TRACE_DEPTH = 1536,     /* nested calls of one thread */
    OP_TRACE_EVENTS = 1 << 15, /* queued lines of --trace; past it, the program waits for optrace */
    OP_TRACE_GLOB_BYTES = 8192, /* a longer --only or --skip is refused */
};

enum op_trace_mode {
    OP_TRACE_TIME,
    OP_TRACE_COUNT,
    OP_TRACE_PRINT,
};

/* Why timing a function, which replaces its return address, could harm it. It is only counted. */
enum op_trace_hazard {
    OP_TRACE_SAFE,
    OP_TRACE_RETURNS_TWICE,
    OP_TRACE_NEVER_RETURNS,
    OP_TRACE_READS_CALLER,
    OP_TRACE_HAZARDS,
};

/* What did not fit or did not work. */
enum op_trace_loss {
    OP_TRACE_LOST_NAME,   /* calls that are in no row */
    OP_TRACE_LOST_AREA,   /* calls counted in `shared_calls` */
    OP_TRACE_LOST_DEPTH,  /* calls too deep to time */
    OP_TRACE_LOST_SITE,   /* calls that found no free return thunk */
    OP_TRACE_LOST_EVENT,  /* lines of --trace */
    OP_TRACE_LOST_MODULE, /* libraries whose calls could not be redirected */
    OP_TRACE_LOST_LOADER, /* processes in which dlopen goes unnoticed */
    OP_TRACE_LOSSES,
};

struct op_trace_header {
    char magic[8];
    uint32_t version;
    uint32_t mode;
    uint32_t uses_tsc;
    int32_t reader; /* the process that drains `events`, or 0 */
    uint64_t ticks_per_second;

    uint32_t programs;  /* the number of execs in which the tracer has started */
    uint32_t epochs;    /* each process draws a number from here, after a fork too */
    uint32_t functions; /* this and the next three may run past their limits */
    uint32_t name_bytes;
    uint32_t areas;
    uint32_t blocks;
    uint32_t area_cursor; /* where the next search for an ended thread's area begins */
    uint64_t losses[OP_TRACE_LOSSES];

    char only[OP_TRACE_GLOB_BYTES]; /* globs, each NUL-ended, up to an empty one */
    char skip[OP_TRACE_GLOB_BYTES];

    _Alignas(64) uint64_t event_head;
    _Alignas(64) uint64_t event_tail;
};

/* Two records may have the same names; a reader adds them up. */
struct op_trace_function {
    uint32_t name; /* in `names`, followed by the library's; 0 while the record is incomplete */
    uint32_t hazard;
};

struct op_trace_counter {
    uint64_t calls;
    uint64_t timed_calls;
    uint64_t total; /* ticks */
    uint64_t self;
};

/* A call in progress. Only its time depends on this record, never its return. */
struct op_trace_frame {
    uintptr_t return_slot;
    uint64_t start;
    uint64_t total_before;     /* the counter's, so that recursion is not added twice */
    uint64_t accounted_before; /* the area's */
    uint32_t counter;          /* offset in the file */
    uint32_t function;
};

struct op_trace_area {
    /* File offsets, by function >> OP_TRACE_BLOCK_SHIFT; 0 for none. */
    _Alignas(OP_TRACE_PAGE) uint32_t blocks[OP_TRACE_FUNCTIONS / OP_TRACE_BLOCK_COUNTERS];
    uint64_t accounted; /* the sum of all self times */
    uint32_t depth;
    uint32_t usable_depth; /* frames that the file system has found room for */
    struct op_trace_frame frames[OP_TRACE_DEPTH];
};

enum op_trace_event_kind {
    OP_TRACE_CALL,
    OP_TRACE_RETURN,
    OP_TRACE_UNTIMED_CALL,
    OP_TRACE_ABANDONED, /* left by longjmp, an exception or a switch of stacks */
};

/* A line of --trace. One instruction writes it, so it is never seen in part. */
struct op_trace_event {
    _Alignas(16) uint64_t ticks;
    uint64_t function : 16;
    uint64_t kind : 2;
    uint64_t depth : 12;
    uint64_t thread : 22;
    uint64_t lap : 12; /* the pass through the ring, from 1; tells a new event from an old one */
};

struct op_trace_table {
    struct op_trace_header header;
    struct op_trace_function functions[OP_TRACE_FUNCTIONS];
    uint16_t function_by_hash[2 * OP_TRACE_FUNCTIONS];
    char names[OP_TRACE_NAME_BYTES];
    uint64_t shared_calls[OP_TRACE_FUNCTIONS]; /* added atomically by threads without a counter */
    uint64_t area_owners[OP_TRACE_THREADS];    /* PID namespace << 32 | thread; 0 if unusable */
    struct op_trace_event events[OP_TRACE_EVENTS];
    struct op_trace_area areas[OP_TRACE_THREADS];
    struct op_trace_counter blocks[OP_TRACE_BLOCKS][OP_TRACE_BLOCK_COUNTERS];
};

_Static_assert(sizeof(struct op_trace_event) == 16, "an event is one compare-and-swap");
_Static_assert(sizeof(struct op_trace_counter) * OP_TRACE_BLOCK_COUNTERS == OP_TRACE_PAGE,
               "a block is a page");

#endif
#endif
