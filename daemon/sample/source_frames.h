/*
 * Puts the functions of a language into a sample's native stack. An interpreter's frames come with
 * the sample, from the BPF program, and are merged in after the native walk. A runtime that keeps
 * its frames on the C stack takes part in that walk, one frame at a time.
 */
#ifndef DAEMON_SAMPLE_SOURCE_FRAMES_H
#define DAEMON_SAMPLE_SOURCE_FRAMES_H

#include "daemon/runtimes/runtimes.h"
#include "daemon/sample/sample.h"

enum {
    /* The functions of one frame of compiled code. Of a longer chain of inlined functions, the
     * outermost ones are kept. */
    OP_INLINE_LIMIT = 64
};

/* The search for one sample's source frames. */
struct op_source_search {
    struct op_step step;
    struct op_runtimes *runtimes;
    struct op_followed *followed;
    struct op_lookup lookup;

    /* What the runtime said of the frame that it was last asked about, innermost first. */
    struct op_sample_frame names[OP_INLINE_LIMIT];
    size_t name_count;
};

void op_source_search_begin(struct op_source_search *search, struct op_runtimes *runtimes,
                            struct op_followed *followed, struct op_lookup lookup);
/*
 * Lets a runtime with a stepper name the frame at `walk`. Returns true, with the outcome, if it has
 * also taken the step out of that frame.
 */
bool op_source_step(struct op_source_search *search, struct op_unwind_walk *walk, bool name_only,
                    bool in_file, enum op_unwind_outcome *outcome);

struct op_native_stack {
    const struct op_sample_frame *frames; /* leaf first, without a marker */
    const uint64_t *stack_pointers;       /* of each frame; 0 where it is unknown */
    size_t count;
    bool is_complete;
};

struct op_merged_stack {
    struct op_sample_frame *frames;
    size_t count, limit;
    bool is_cut;                        /* by the limit, or by that of the BPF program's record */
    struct op_source_function *unknown; /* stands for a function whose name could not be read */
};

/*
 * Merges the record that the BPF program made for the sample into its native frames. Returns false,
 * and leaves `merged` empty, if the record is not of this process.
 */
bool op_source_merge(struct op_source_search *search, const struct op_sample *sample,
                     const struct op_native_stack *native, struct op_merged_stack *merged);

#endif
