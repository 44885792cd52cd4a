/* Decides, for an event list, what will really be opened on this machine. */
#ifndef LIBKERNEL_PERF_EVENT_PLAN_H
#define LIBKERNEL_PERF_EVENT_PLAN_H

#include "libkernel/perf/event_list.h"
#include "libkernel/perf/native_events.h"
#include "libkernel/perf/options.h"
#include "libkernel/perf/support.h"
#include "libutil/intern.h"

#define OP_DEFAULT_FREQUENCY 997

/* The kinds of core that a raw or native event is sampled on. A notice names any CPU left out. */
#define OP_CORE_KIND_LIMIT 4

/* How much of a wait's stack the kernel copies. BPF adds the rest, so that a sample takes only as
 * much room as its stack is deep. */
#define OP_WAIT_STACK_COPY 1024

struct op_planned_event {
    /* What to count, how often and in which modes; nothing about records or rings. */
    struct perf_event_attr attr;
    /* On a hybrid CPU, a raw or native event has a code for each kind of core that has it. */
    struct op_event_code codes[OP_CORE_KIND_LIMIT];
    size_t code_count;
    struct op_uprobe_site *sites; /* of a probe, each of which is opened */
    size_t site_count;
    /* Only off-cpu has these. With BPF, wait_source.c sets the programs that write its rings. */
    uint64_t wait_period;
    struct op_bpf_program wait_samples, wait_frames;
    bool counts_hits; /* it is a tracepoint or a function */
    unsigned traits;  /* of a tracepoint: see tracepoints.h */
};

/* All zeroes is an empty plan. It owns all that it points to. */
struct op_event_plan {
    size_t count;
    struct op_planned_event events[OP_EVENT_LIMIT];
    struct op_sampler_event shown[OP_EVENT_LIMIT]; /* no two have one name */
    struct op_intern strings;
};

/* Uses the options' events, frequency, probe finder and notices. Free the plan even on failure. */
int op_event_plan_make(int root, const struct op_perf_support *support,
                       const struct op_sampler_options *options, struct op_event_plan *plan,
                       struct op_error *error);
void op_event_plan_free(struct op_event_plan *plan);

/* Gives `attr` the type and configs that the event has on `cpu`. False if it has none there. */
bool op_planned_event_fit(const struct op_planned_event *event,
                          const struct op_perf_support *support, uint32_t cpu,
                          struct perf_event_attr *attr);

/* The name of the event that is sampled when none is given. */
const char *op_default_event_name(void);

#endif
