/* The grammar of --events. What the names stand for is decided in event_plan.c. */
#ifndef LIBKERNEL_PERF_EVENT_LIST_H
#define LIBKERNEL_PERF_EVENT_LIST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libutil/error.h"

/* The events of one recording. A longer list is refused. */
#define OP_EVENT_LIMIT 32

#define OP_UPROBE_PREFIX "uprobe:"

struct op_event_spec {
    const char *name;      /* for a probe or a tracepoint, all that precedes the COUNT */
    const char *probe;     /* what follows "sdt:", or NULL */
    const char *function;  /* the end of a name that is "uprobe:FILE:FUNCTION", or NULL */
    const char *mask_name; /* a unit mask given by name, or NULL */
    uint64_t count;        /* the period, or 0 to sample by frequency */
    uint64_t clock_period; /* the COUNT of "wall", in the off-cpu that is made of it */
    uint64_t mask;
    uint64_t code; /* the old daemon's event number */
    bool has_code;
    bool is_tracepoint; /* the name is "SUBSYSTEM:NAME", and may be a glob */
    bool kernel, user;
};

struct op_event_list {
    struct op_event_spec items[OP_EVENT_LIMIT];
    size_t count;
    char *text; /* a copy of the list, which the items point into */
};

/* NULL or a text without events gives the one event "default". Free the list even on failure. */
int op_event_list_parse(const char *text, struct op_event_list *list, struct op_error *error);
void op_event_list_free(struct op_event_list *list);

#endif
