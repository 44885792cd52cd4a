/*
 * The BPF program that records an interpreter's frames ahead of each sample (frames.bpf.c). It is
 * loaded once for each sampled event, because each writes into that event's rings. All of the
 * copies share the table of the processes to walk.
 */
#ifndef LIBKERNEL_BPF_FRAMES_H
#define LIBKERNEL_BPF_FRAMES_H

#include <stdbool.h>
#include <sys/utsname.h>

#include "libkernel/bpf/settings.h"
#include "libruntime/inspect/walk_record.h"
#include "libutil/error.h"

struct bpf_object;
struct op_bpf_frames;

/* What a copy is put on. */
enum op_bpf_hook {
    OP_BPF_ON_OVERFLOW,
    OP_BPF_ON_TRACEPOINT,
    OP_BPF_ON_PROBE
};

/* One loaded copy. Both descriptors belong to the op_bpf_frames. */
struct op_bpf_program {
    int fd;      /* for PERF_EVENT_IOC_SET_BPF */
    int outputs; /* for op_bpf_set_output() */
};

/*
 * Loads nothing yet. `languages` has a bit for each enum op_language. If `stack_copy` is not 0,
 * every sample must copy at least that much of its stack, and the program copies the rest of deeper
 * ones. Returns NULL if memory runs out.
 */
struct op_bpf_frames *op_bpf_frames_create(unsigned languages, uint32_t stack_copy);
/* Takes NULL. */
void op_bpf_frames_destroy(struct op_bpf_frames *frames);

/* Loads another copy. On failure, op_bpf_frames_problem() says why from then on. Only a copy for
 * overflows copies deep stacks, since the others run for every process's hits. */
int op_bpf_frames_load(struct op_bpf_frames *frames, enum op_bpf_hook hook,
                       struct op_bpf_program *program);
/* Whether any of its languages has a walker. */
bool op_bpf_frames_has_walkers(const struct op_bpf_frames *frames);
/* Puts a copy on the event of a tracepoint, or of a probe on that CPU. Returns a descriptor that
 * keeps it there and the event open, or a negative errno. */
int op_bpf_attach(const struct op_bpf_program *program, int event, uint32_t cpu);
/* Loads an object of other programs that walk the same processes, in a build with BPF. It fills in
 * the settings that concern runtimes and deep stacks. The caller keeps the object. */
int op_bpf_frames_load_other(struct op_bpf_frames *frames, struct bpf_object *object,
                             struct op_bpf_settings settings);
/* Has the program write to `event`, a PERF_COUNT_SW_BPF_OUTPUT event, on that CPU. */
int op_bpf_set_output(const struct op_bpf_program *program, uint32_t cpu, int event);
/* Notes that a loaded program could not be put on an event. `status` is a negative errno. */
void op_bpf_frames_note_failure(struct op_bpf_frames *frames, int status);
/* Returns NULL if the program runs, or else a reason that can follow "is not followed: ". */
const char *op_bpf_frames_problem(const struct op_bpf_frames *frames);

/* Starts to walk a process, in place of any earlier one with its pid. -E2BIG if there are too many.
 */
int op_bpf_frames_follow(struct op_bpf_frames *frames, uint32_t pid,
                         const struct op_walk_target *target);
void op_bpf_frames_forget(struct op_bpf_frames *frames, uint32_t pid);

/* Fails unless the kernel is known to run the program safely. */
int op_bpf_check_kernel(const struct utsname *system, struct op_error *error);

#endif
