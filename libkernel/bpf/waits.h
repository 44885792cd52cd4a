/* Loads and drives the BPF programs that time waits: waits.bpf.c and blocked.bpf.c. */
#ifndef LIBKERNEL_BPF_WAITS_H
#define LIBKERNEL_BPF_WAITS_H

#include "libkernel/bpf/frames.h"
#include "libkernel/bpf/wait_records.h"
#include "libproc/id_list.h"

struct op_bpf_waits;

/*
 * Loads the programs, and starts none yet. With `frames`, which may be NULL, they record the frames
 * of the interpreters that it follows. The error is a reason that can follow "because ".
 */
int op_bpf_waits_open(struct op_bpf_frames *frames, struct op_bpf_settings settings,
                      struct op_bpf_waits **result, struct op_error *error);
/* Takes NULL. */
void op_bpf_waits_close(struct op_bpf_waits *waits);

/* Whether the programs run only while some task has a perf event; see op_resume_early(). */
bool op_bpf_waits_need_task_event(const struct op_bpf_waits *waits);

/* These two are for op_bpf_set_output(). The first gets the event whose samples are the waits, and
 * the second the one that writes deep stacks and interpreted frames ahead of them. */
struct op_bpf_program op_bpf_waits_samples(const struct op_bpf_waits *waits);
struct op_bpf_program op_bpf_waits_frames(const struct op_bpf_waits *waits);

/* From now on the threads of these processes, or of all if there are none, can be timed, and so can
 * all that they start. */
int op_bpf_waits_choose(struct op_bpf_waits *waits, const struct op_id_list *pids);
/* Starts or stops the timing. Waits that are under way count from the start. */
int op_bpf_waits_switch(struct op_bpf_waits *waits, bool on);

/* The thread lasts for the call. Anything but 0 ends the search. */
typedef int op_blocked_visitor(void *context, const struct op_blocked_thread *thread);
/*
 * Visits the threads that are in a wait which began before that time, unless an earlier call with
 * the same `epoch` has reported it lately, and those whose reported wait is over. It reads their
 * memory, and so may block for any time. One thread at a time may call it, while another uses the
 * other functions.
 */
int op_bpf_waits_find_blocked(struct op_bpf_waits *waits, uint64_t began_before, uint64_t epoch,
                              op_blocked_visitor *visit, void *context);

#endif
