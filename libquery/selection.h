/* op_query_select() is the one call that reads samples. It passes over the sessions once, and sums
 * the samples and the weight of each group, for each event. */
#ifndef LIBQUERY_SELECTION_H
#define LIBQUERY_SELECTION_H

#include "libquery/spec.h"
#include "libquery/store.h"

/* Runs that sampled an event at different rates share one of these. */
struct op_selected_event {
    struct op_event_info info; /* of the first run met */
    bool mixed_rates;
    uint64_t samples, weight;
    uint64_t period; /* the weight of every selected sample, or 0 if they differ */
    /*
     * The weight that a count of 1 stands for where a format has room for one number only. It is
     * the period if that is fixed, the shortest period of a clock, and otherwise 1.
     */
    uint64_t count_weight;
    uint64_t time_enabled, time_running; /* nanoseconds; the second is less if it was multiplexed */
};

/* Converts a weight to the one number that folded stacks and XML have; see `count_weight`. */
static inline uint64_t op_event_count(const struct op_selected_event *event, uint64_t weight)
{
    return weight ? OP_MAX((weight + event->count_weight / 2) / event->count_weight, 1) : 0;
}

/* The weight is the sum of the samples' periods. The kernel varies the period, so shares, order and
 * thresholds always go by the weight. */
struct op_amount {
    uint64_t samples, weight;
};

static inline void op_amount_add(struct op_amount *sum, uint64_t samples, uint64_t weight)
{
    sum->samples += samples;
    sum->weight += weight;
}

struct op_column {
    uint32_t event; /* in the selection's events */
    uint32_t part;  /* the CPU, process or thread of a split; else 0 */
    uint64_t samples, weight;
};

enum op_group_key {
    OP_BY_APP = 1 << 0,
    OP_BY_COMM = 1 << 1,
    OP_BY_TGID = 1 << 2,
    OP_BY_TID = 1 << 3,
    OP_BY_CPU = 1 << 4,
    OP_BY_CGROUP = 1 << 5,
    OP_BY_HOST = 1 << 6,
    OP_BY_LABEL = 1 << 7,
    OP_BY_THREAD = 1 << 8, /* the profile's thread, which implies all of the above but the CPU */
    OP_BY_TIME = 1 << 9,
    /* These two shape a count's stack. Without either, it is any one of its group's stacks. */
    OP_BY_LEAF = 1 << 10, /* rows.h sums the leaves by image, symbol or address */
    OP_BY_STACK = 1 << 11,
};

/* A group holds each key's value, or "" or 0 if it was not asked for. Equal groups are one object.
 */
struct op_group {
    const char *app, *comm, *cgroup, *host, *label;
    uint64_t time; /* where its slice begins, in nanoseconds since 1970 */
    uint32_t tgid, tid, cpu, thread;
};

struct op_count {
    const struct op_group *group; /* lasts as long as the query */
    uint32_t column;
    uint32_t stack; /* the profile's; never 0 */
    uint64_t samples, weight;
};

/* Views keep a number for each column on the stack. A split with more columns is refused. */
enum {
    OP_COLUMN_LIMIT = 512
};

struct op_selection {
    OP_ARRAY(struct op_selected_event) events; /* as they were given to the recorder */
    OP_ARRAY(struct op_column) columns;        /* those with samples, by event and then part */
    OP_ARRAY(struct op_count) counts;          /* in no order; two may have equal keys */
    uint64_t samples;
    uint32_t run;                        /* the first of the profile's runs that was selected */
    bool has_stacks;                     /* some selected run recorded them */
    uint64_t first_time, last_time;      /* of the selected slices, in nanoseconds since 1970 */
    uint64_t counters[OP_COUNTER_COUNT]; /* of all processes, within the time bounds */
    char *session_dir;                   /* of the first folder read; NULL if it has none */
};

struct op_grouping {
    unsigned keys;     /* of enum op_group_key */
    const char *label; /* the label's key, for OP_BY_LABEL */
    uint64_t slice;    /* nanoseconds, for OP_BY_TIME; 0 for the slices as they are stored */
    /* This optional callback is shown the selected samples of each stored slice, with their
     * functions known. `event` is a place in the selection's events. A non-zero result ends the
     * pass, and is returned as it is. */
    int (*visit)(void *context, const struct op_profile_group *samples, uint32_t event);
    void *context;
};

/*
 * Fills a zeroed selection, which is to be freed whatever the result. A NULL grouping means by
 * application and leaf. If nothing is selected it returns -ENODATA, and the error says which filter
 * is to blame and what times the session covers.
 */
int op_query_select(struct op_query *query, const struct op_spec *spec,
                    const struct op_grouping *grouping, struct op_selection *selection,
                    struct op_error *error);
void op_selection_free(struct op_selection *selection);
/* Returns the column of that event name and part, or -1. */
int op_selection_find_column(const struct op_selection *selection, const char *event,
                             uint32_t part);

static inline const struct op_selected_event *op_column_event(const struct op_selection *selection,
                                                              size_t column)
{
    return &selection->events.items[selection->columns.items[column].event];
}

/* Weights of different events do not compare. This scales one to its event's number of samples. */
static inline double op_as_samples(const struct op_selected_event *event, struct op_amount amount)
{
    if (event->period || !event->weight)
        return (double)amount.samples;
    return (double)amount.weight / (double)event->weight * (double)event->samples;
}

/* Returns a count's share of the whole selection, in percent. */
static inline double op_count_percent(const struct op_selection *selection,
                                      const struct op_count *count)
{
    struct op_amount amount = {count->samples, count->weight};
    return 100 * op_as_samples(op_column_event(selection, count->column), amount) /
           (double)selection->samples;
}

/* Returns the start of the samples' slice of `length` nanoseconds, or for 0 of their stored one. */
static inline uint64_t op_slice_start(const struct op_profile_group *samples, uint64_t length)
{
    return length ? (samples->time + samples->duration / 2) / length * length : samples->time;
}

static inline double op_percent(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

#endif
