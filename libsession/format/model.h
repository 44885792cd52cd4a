/* The types that the writer and the reader of a session share. */
#ifndef LIBSESSION_FORMAT_MODEL_H
#define LIBSESSION_FORMAT_MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct op_event_info {
    const char *name; /* as the report shows it */
    const char *description;
    const char *unit;   /* of a weight: "nanoseconds", "cycles", "events" */
    uint64_t period;    /* the weight of every sample, or 0 where each has its own */
    uint64_t frequency; /* samples a second that were asked for, or 0 */
    uint64_t unit_mask;
};

struct op_label {
    const char *key, *value;
};

/* Where and how a recording was made. No string is NULL. */
struct op_run_info {
    const char *host, *boot_id, *kernel_release;
    const char *architecture; /* as uname gives it */
    const char *cpu_model;
    uint32_t cpu_mhz;
    bool has_stacks;
    bool lacks_idle_time; /* format 1 stored no slice for an idle second */
    const struct op_event_info *events;
    size_t event_count;
    const struct op_label *labels;
    size_t label_count;
};

/* What a recorder counts beside the samples, mostly losses. These numbers are stored. */
enum op_counter {
    OP_COUNTER_LOST_RING = 0,    /* samples that the kernel had no room for */
    OP_COUNTER_LOST_MEMORY = 1,  /* samples dropped at one of our limits, or for lack of memory */
    OP_COUNTER_LOST_WRITE = 2,   /* samples that could not be written */
    OP_COUNTER_LOST_RECORDS = 3, /* mmap, fork and exit records that the kernel had no room for */
    OP_COUNTER_THROTTLED = 4,    /* times that the kernel slowed the sampling */
    OP_COUNTER_FILTERED = 5,     /* samples outside --image or the chosen processes */
    /* Stacks that end in [truncated], by cause. */
    OP_COUNTER_CUT_STACK_COPY = 6,    /* the copy of the stack ran out */
    OP_COUNTER_CUT_NO_RULE = 7,       /* no unwind rule and no usable frame pointer */
    OP_COUNTER_CUT_BAD_FRAME = 8,     /* a rule led somewhere that cannot be a caller */
    OP_COUNTER_CUT_DEPTH = 9,         /* the depth limit */
    OP_COUNTER_CUT_NO_TABLE = 10,     /* an unwind table was not ready in time */
    OP_COUNTER_CUT_SIGNAL_STACK = 11, /* a handler ran on an alternate signal stack */
    /* Nanoseconds, which show how well the samples stand for the work. */
    OP_COUNTER_TIME_ENABLED = 12,     /* an event was switched on */
    OP_COUNTER_TIME_RUNNING = 13,     /* it also had a hardware counter; less if multiplexed */
    OP_COUNTER_CPU_TIME_USED = 14,    /* the profiled threads ran, by the kernel's account */
    OP_COUNTER_CPU_TIME_SAMPLED = 15, /* of that, the time that the samples stand for */
    OP_COUNTER_FILES_REFUSED = 16, /* mapped files that were left closed for lack of descriptors */
    OP_COUNTER_LOST_DELETED = 17,  /* samples whose segment was deleted or emptied under them */
    OP_COUNTER_COUNT
};

static inline uint64_t op_samples_lost(const uint64_t counters[OP_COUNTER_COUNT])
{
    return counters[OP_COUNTER_LOST_RING] + counters[OP_COUNTER_LOST_MEMORY] +
           counters[OP_COUNTER_LOST_WRITE] + counters[OP_COUNTER_LOST_DELETED];
}

/* In a busy minute that was thinned, this is the CPU of a thread that ran on several. */
#define OP_CPU_UNKNOWN UINT32_MAX

/* What a sample measures. These numbers are stored. */
enum op_sample_state {
    OP_STATE_RUNNING = 0,
    OP_STATE_SLEEP = 1,
    OP_STATE_DISK = 2,
    OP_STATE_RUNNABLE = 3,
    /*
     * A sampled block of the heap. The recorder remembers each block until it is freed, and stores
     * all three with the thread, stack, time, count and weight of the allocation.
     */
    OP_STATE_ALLOCATED = 4,
    OP_STATE_FREED = 5,
    OP_STATE_STILL_ALLOCATED = 6, /* in a segment's first slice: the block is from an earlier one */
    OP_STATE_COUNT
};

/* These numbers are stored, apart from the last. */
enum op_image_type {
    OP_IMAGE_FILE = 0,
    OP_IMAGE_KERNEL = 1, /* its core text */
    OP_IMAGE_VDSO = 2,
    OP_IMAGE_ANON = 3,        /* a process's memory that is no file's code */
    OP_IMAGE_KERNEL_ANON = 4, /* the kernel outside its core text */
    OP_IMAGE_TRUNCATED = 5,   /* stands for the callers that a walk did not reach */
    OP_IMAGE_IMPORTED = 6,    /* functions of a vmprof profile, with a symbol for each line */
    /* Functions that a runtime's walker names, at the addresses of op_function_address(). */
    OP_IMAGE_RUNTIME_INTERPRETED = 7, /* "[python]", "[java]"... */
    OP_IMAGE_RUNTIME_COMPILED = 8,    /* "[jit]" */
    OP_IMAGE_MARKER = 9,              /* a frame that is only the image's name, such as "[gc]" */
    OP_IMAGE_RANGE,                   /* made by the reader, for a named range */
};

/* The low bits of a runtime function's address hold its frame's line. A higher line is unknown. */
#define OP_LINE_LIMIT (UINT64_C(1) << 24)

/*
 * A runtime's function has no address, so it gets one from a number below 2^40 that the recorder
 * chooses, and that must mean one function in an image of a segment. `line` is 0 if unknown.
 */
static inline uint64_t op_function_address(uint64_t function, uint32_t line)
{
    return function * OP_LINE_LIMIT + (line < OP_LINE_LIMIT ? line : 0);
}

/* Facts about one frame of a stack. They are stored in the bits above its mapping's id. */
enum op_frame_mark {
    OP_MARK_INLINED = 1 << 22,     /* the function was inlined into the frame that calls it */
    OP_MARK_INTERPRETER = 1 << 23, /* a native frame that interpreted frames stand in for */
};

/* One program run by one process: an exec begins another. Unique within a boot. */
struct op_process_key {
    uint32_t pid;
    uint64_t birth; /* the time of its fork or exec */
};

enum {
    OP_ANCESTOR_LIMIT = 4
};

struct op_process_def {
    struct op_process_key key;
    const char *app; /* the program's path; "" if a later definition with this key has it */
    /* Its parent, grandparent... as far as it descends from them by fork without exec. */
    struct op_process_key ancestors[OP_ANCESTOR_LIMIT];
    uint32_t ancestor_count;
};

struct op_image_segment {
    uint64_t offset, size, address;
};

struct op_image_facts {
    const char *build_id;                    /* hex, or NULL */
    uint64_t file_size, modified;            /* nanoseconds since 1970 */
    const struct op_image_segment *segments; /* from offsets to link-time addresses */
    size_t segment_count;
};

struct op_symbol_def {
    uint64_t offset, size;
    uint64_t entry;   /* the offset where the function begins, at or before `offset` */
    const char *name; /* raw; NULL where only the function's bounds are known */
    const char *file; /* NULL for machine code, whose debug information has it */
    uint32_t line;
};

#endif
