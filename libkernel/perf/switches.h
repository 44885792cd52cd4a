/*
 * Times waits without BPF. The kernel writes a sample each time that a thread leaves its CPU, and a
 * record at both ends of the wait. The sample is held until the wait has ended, and is passed on
 * only if the thread's meter chooses it. So the stacks that are walked are as few as with BPF, but
 * the kernel copies one at every switch.
 */
#ifndef LIBKERNEL_PERF_SWITCHES_H
#define LIBKERNEL_PERF_SWITCHES_H

#include "libkernel/perf/record.h"
#include "libproc/id_list.h"
#include "libutil/table.h"

struct op_kernel_span {
    uint64_t start, end;
};

/* Set the period, and zero the rest. */
struct op_switches {
    uint64_t period; /* see libkernel/bpf/wait_meter.h */
    /* The scheduler's code, which stacks leave out, and its functions that wait for a disk. */
    struct op_kernel_span scheduler, disk_waits[2];
    struct op_table threads;
    size_t bytes; /* that the threads' samples take */
};

/* Finds the spans in /proc/kallsyms. Returns false if that hides them. */
bool op_switches_read_kernel(struct op_switches *switches, int root);
/* Forgets every wait, as is needed after a loss. The structure can then be used again. */
void op_switches_clear(struct op_switches *switches);

/*
 * Takes a sample, a switch or an exit. Returns true if it has turned `record` into that of a wait,
 * which lasts until the next call.
 */
bool op_switches_take(struct op_switches *switches, struct op_record *record);
/* Takes a wait that a sweep has found, unless a record has told of that thread. */
void op_switches_adopt(struct op_switches *switches, const struct op_record *record);
/* Delivers OP_WAIT_GOES_ON, without a time, for each wait that began before that time and that has
 * not been delivered lately. */
void op_switches_find_blocked(struct op_switches *switches, uint64_t began_before,
                              op_record_handler *handle, void *context);
/* Appends the processes of the known threads that the list lacks. */
void op_switches_add_pids(const struct op_switches *switches, struct op_id_list *pids);

#endif
