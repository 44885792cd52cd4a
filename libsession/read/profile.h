/*
 * Reads profiles, also while they are written. It gives every sample its final names, those of
 * generated code included, and interns what it meets: equal things get one id, across segments,
 * folders and hosts. Ids are dense and index the tables below; pointers to strings last until the
 * profile is destroyed. Tables grow, and so move, during a read.
 *
 * reader.c implements the reading, and catalog.c the tables.
 */
#ifndef LIBSESSION_READ_PROFILE_H
#define LIBSESSION_READ_PROFILE_H

#include "libsession/format/model.h"
#include "libutil/array.h"
#include "libutil/cursor.h"
#include "libutil/error.h"
#include "libutil/range_op.h"

enum op_code_kind {
    OP_CODE_USER,
    OP_CODE_KERNEL,
    OP_CODE_MODULE,
    OP_CODE_JIT,
    OP_CODE_INTERPRETED,
    OP_CODE_UNKNOWN
};

/* One version of a file, or code that has no file. Two images may have the same path. */
struct op_profile_image {
    enum op_image_type type;
    enum op_code_kind kind;
    const char *path;     /* or "anon (tgid:42 range:0x1000-0x1fff)", "[jit]", a module's name... */
    const char *build_id; /* hex, or NULL */
    uint64_t file_size, modified; /* 0 if unknown */
    /* For OP_IMAGE_ANON and OP_IMAGE_KERNEL_ANON: what an add_mapping would have to cover. */
    uint32_t pid;
    uint64_t start, end;
};

/* Each compilation of a generated function is a symbol of its own, with the same name. */
struct op_profile_symbol {
    uint32_t image;
    const char *name;            /* raw. Without a symbol: "FILE+0xSTART" or the image's path */
    bool named;                  /* false for those two substitutes */
    bool inlined;                /* made by a visitor's `add_inlined`; it has no address */
    uint64_t address, size;      /* as a frame's `address`; 0 if the symbol has none */
    const char *file;            /* only where a runtime or a command gave it; else NULL */
    uint32_t line;               /* the function's first */
    struct op_bytes lines, code; /* of generated code, by offset from `address` */
};

struct op_profile_mapping {
    uint32_t image;
    uint64_t start, end, offset;
};

struct op_profile_frame {
    uint32_t symbol;
    /* The rest is 0 unless the profile keeps addresses. */
    uint32_t mapping; /* 0 for a named range; only with OP_KEEP_MAPPINGS */
    uint64_t address; /* link-time in an ELF image, else run-time; a caller's is inside the call */
    uint64_t runtime_address; /* only with OP_KEEP_MAPPINGS */
    uint32_t line;            /* of a runtime's or an inlined function; 0 if unknown */
    bool inlined;             /* into its caller's frame */
};

/* Stack 0 is the empty one. A stack's id is always above its caller's. */
struct op_profile_stack {
    uint32_t frame; /* the leaf */
    uint32_t caller;
};

struct op_profile_thread {
    uint32_t run;
    uint32_t pid, tid;
    const char *app;       /* the program's path; the kernel's image for its own threads */
    const char *command;   /* the thread's name */
    const char *cgroup;    /* "" if unknown */
    const char *container; /* the name of its container, pod or systemd unit; "" if unknown */
};

struct op_profile_count {
    uint32_t stack;
    uint64_t samples, weight;
};

/*
 * Samples of one thread, CPU, event and state in one slice, or in several that are in one of the
 * visitor's steps. A stack may be listed twice.
 */
struct op_profile_group {
    uint64_t time, duration; /* nanoseconds; since 1970 */
    uint64_t longest_slice;  /* equal to the duration, unless the group spans several */
    uint32_t thread, cpu, event;
    enum op_sample_state state;            /* at most OP_STATE_ALLOCATED */
    const struct op_profile_count *counts; /* valid during the visit */
    size_t count;
};

/* Samples that the visitor's `bucket` put together. A pair may be listed more than once. */
struct op_profile_sum {
    uint32_t bucket, stack;
    uint64_t samples, weight;
};

/* More detail costs memory and time on long profiles. */
enum op_profile_detail {
    OP_KEEP_SYMBOLS,
    OP_KEEP_ADDRESSES,
    OP_KEEP_MAPPINGS
};

struct op_profile {
    OP_ARRAY(struct op_run_info) runs;
    OP_ARRAY(struct op_event_info) events;
    OP_ARRAY(struct op_profile_thread) threads;
    OP_ARRAY(struct op_profile_image) images;
    OP_ARRAY(struct op_profile_symbol) symbols;
    OP_ARRAY(struct op_profile_mapping) mappings; /* mapping 0 is none */
    OP_ARRAY(struct op_profile_frame) frames;
    OP_ARRAY(struct op_profile_stack) stacks;
    struct op_profile_index *index; /* private */
};

struct op_profile *op_profile_create(enum op_profile_detail detail);
void op_profile_destroy(struct op_profile *profile);

/* Which frames a stack has, where a runtime's walker has added the language's own. */
enum op_frame_choice {
    OP_FRAMES_ALL,    /* the language's frames in place of the interpreter's */
    OP_FRAMES_SOURCE, /* only the language's frames and generated code, in stacks that have any */
    OP_FRAMES_NATIVE, /* the interpreter's frames, and no interpreted ones */
};

/* What a visitor of sums does not tell apart, and the reader may merge or give as 0 or "". */
enum op_omission {
    OP_WITHOUT_CPU = 1 << 0,
    OP_WITHOUT_TID = 1 << 1,
    OP_WITHOUT_PROCESS = 1 << 2,     /* a thread's pid and command */
    OP_WITHOUT_COMPILATION = 1 << 3, /* a generated function's address, size and machine code */
    OP_WITHOUT_CODE = 1 << 4,        /* every stack is one stand-in, a marker frame */
};

#define OP_ONE_STEP UINT64_MAX

/* What a read does with the folder's index and summaries, on which no result depends. */
enum op_derived_use {
    OP_DERIVED_READ,
    OP_DERIVED_UPDATE, /* also writes those that it misses, if the folder is this user's */
    OP_DERIVED_IGNORE,
};

/* How a read goes about its work. All zeroes is the usual way. */
struct op_read_method {
    enum op_derived_use derived;
    unsigned threads; /* that may decode at once; 0 for one on each CPU */
    bool is_eager;    /* it uses derived files and threads even on so little that they do not pay */
};

struct op_profile_visitor {
    /* Nanoseconds since 1970; 0 for no bound. A slice is in if its middle is in [since, until). */
    uint64_t since, until;
    bool leaves_only; /* deliver each stack as its leaf alone, which is faster */
    enum op_frame_choice frames;
    bool inlined_frames; /* keep the frames that are stored as inlined */
    /*
     * Deliver only the blocks of the heap that were still allocated at the end of the time bounds,
     * however old. Otherwise a block counts in the slice of its allocation, freed or not. With a
     * `step`, the heap is delivered for each one that has a slice, as it was at the end of that.
     */
    bool live_heap;
    /*
     * These let a visitor of sums be served from summaries and by several threads. Its groups may
     * then span all the slices whose middles, plus `step_offset`, are in one multiple of `step`.
     * The step is 0 to keep the slices apart, and OP_ONE_STEP if time does not matter.
     */
    unsigned omits; /* of enum op_omission */
    uint64_t step, step_offset;
    struct op_read_method method;
    void *context;
    /*
     * Optional: returns false to skip a segment with its counters and notices. It is not asked
     * about a segment that has no summary. See libsession/format/summary.h.
     */
    bool (*wants_segment)(void *context, struct op_cursor summary);
    /* Optional; sees the group before its counts are decoded, and returns false to skip it. */
    bool (*wants)(void *context, const struct op_profile_group *group);
    /*
     * Optional: answers as `wants` will, but on any thread and for a group of another profile. It
     * spares those threads the groups that are not wanted.
     */
    bool (*admits)(void *context, const struct op_profile *profile,
                   const struct op_profile_group *group);
    /* A non-zero result ends the read and is returned. */
    int (*group)(void *context, const struct op_profile_group *group);
    /*
     * A visitor that only adds up is served much faster by these two in place of `group`. The first
     * sees a group without its counts, and numbers its bucket from 1 up, or returns 0 for lack of
     * memory.
     */
    uint32_t (*bucket)(void *context, const struct op_profile_group *group);
    int (*sums)(void *context, const struct op_profile_sum *sums, size_t count);
    /*
     * Optional: returns a new stack with the functions added that are inlined at `address` in its
     * innermost frame. The address is as a frame's, and is given even if the profile keeps none.
     */
    uint32_t (*add_inlined)(void *context, uint32_t stack, uint64_t address);
    /*
     * Optional: a stretch of time within the bounds that was recorded, whether or not it has
     * samples. Stretches may overlap and come in any order. Slices that follow each other in one
     * step may come as one.
     */
    void (*recorded)(void *context, uint32_t run, uint64_t time, uint64_t duration);
    /* Optional: an amount that counts for one event alone. It is in the summary's total too. */
    void (*event_counter)(void *context, uint32_t event, enum op_counter counter, uint64_t amount);
    /* Optional: each distinct notice of the recorder. `pid` is its process, or 0 for all. */
    void (*notice)(void *context, uint32_t pid, const char *text);
    /* Optional: one line about a damaged or unreadable segment, which was not read in full. */
    void (*warning)(void *context, const char *text);
    /* Optional: the executable mappings of the sampled processes, oldest first. */
    void (*process_mapping)(void *context, uint32_t pid, const struct op_profile_mapping *mapping);
    /* Optional: how far the read has come. */
    void (*progress)(void *context, size_t segments_done, size_t segments);
};

static inline bool op_follows_heap_over_time(const struct op_profile_visitor *visitor)
{
    return visitor->live_heap && visitor->step && visitor->step != OP_ONE_STEP;
}

struct op_profile_summary {
    size_t segments;
    uint64_t first_time, last_time; /* what the folder covers, whatever the bounds; 0 if nothing */
    struct {
        uint64_t first, last;
    } thinned; /* what the thinned segments cover that overlap the bounds; 0 if there are none */
    uint64_t counters[OP_COUNTER_COUNT]; /* within the bounds */
};

/*
 * Reads one folder, such as DIR/samples/current, in the order of recording. It fails if the folder
 * has segments and none can be read. It may be called again, also for another folder.
 */
int op_profile_read(struct op_profile *profile, const char *folder,
                    const struct op_profile_visitor *visitor, struct op_profile_summary *summary,
                    struct op_error *error);

#endif
