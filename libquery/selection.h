/* op_query_select() is the one call that reads samples. It passes over the sessions once, and sums
 * the samples and the weight of each group, for each event. */
#ifndef LIBQUERY_SELECTION_H
#define LIBQUERY_SELECTION_H

#include "libquery/groups.h"
#include "libquery/recorded.h"
#include "libquery/spec.h"
#include "libquery/times.h"
#include "libsession/format/heap.h"

/* Runs that sampled an event at different rates share one of these. */
struct op_selected_event {
    struct op_event_info info; /* of the first run met */
    bool mixed_rates;
    bool is_partial; /* some of the recorded time is that of runs without this event */
    uint64_t samples, weight;
    uint64_t period; /* the weight of every selected sample, or 0 if they differ */
    /*
     * The weight that a count of 1 stands for where a format has room for one number only. It is
     * a microsecond for waits; else the period if that is fixed, the shortest period of a clock,
     * and otherwise 1.
     */
    uint64_t count_weight;
    uint64_t time_enabled, time_running; /* nanoseconds; the second is less if it was multiplexed */
};

/* Converts a weight to the one number that folded stacks and XML have; see `count_weight`. */
static inline uint64_t op_event_count(const struct op_selected_event *event, uint64_t weight)
{
    return weight ? OP_MAX((weight + event->count_weight / 2) / event->count_weight, 1) : 0;
}

/* The live heap is an amount at one moment, so it has no rate, and no sum over time. */
static inline bool op_event_is_level(const struct op_selected_event *event)
{
    return op_event_is_live_heap(&event->info);
}

static inline bool op_event_is_clock(const struct op_selected_event *event)
{
    return strcmp(event->info.unit, "nanoseconds") == 0;
}

/* These clocks go on while a thread does not run. */
static inline bool op_event_has_waits(const struct op_selected_event *event)
{
    return strcmp(event->info.name, "off-cpu") == 0 || strcmp(event->info.name, "wall") == 0;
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

struct op_count {
    const struct op_group *group; /* lasts as long as the query */
    uint32_t column;
    uint32_t stack; /* the profile's; never 0 */
    uint64_t samples, weight;
};

/* Views keep a number for each column on the stack. A split with more columns is refused. */
enum {
    OP_COLUMN_LIMIT = 512,
    OP_TIMED_GROUP_LIMIT = 500000, /* with OP_BY_TIME, which multiplies them; more are refused */
};

struct op_selection {
    OP_ARRAY(struct op_selected_event) events; /* as they were given to the recorder */
    OP_ARRAY(struct op_column) columns;        /* those with samples, by event and then part */
    OP_ARRAY(struct op_count) counts;          /* in no order; two may have equal keys */
    uint64_t samples;
    uint32_t run;                        /* the first of the profile's runs that was selected */
    bool has_stacks;                     /* some selected run recorded them */
    uint64_t first_time, last_time;      /* of the selected slices, in nanoseconds since 1970 */
    uint64_t longest_slice;              /* nanoseconds */
    struct op_recorded recorded;         /* within the bounds, by the runs that could be selected */
    uint64_t counters[OP_COUNTER_COUNT]; /* of all processes, within the time bounds */
    char *session_dir;                   /* of the first folder read; NULL if it has none */
};

struct op_grouping {
    unsigned keys;                          /* of enum op_group_key */
    const char *labels[OP_LABEL_KEY_LIMIT]; /* for OP_BY_LABEL: the labels' keys, and then NULL */
    uint64_t slice;        /* nanoseconds, for OP_BY_TIME; 0 for the slices as they are stored */
    uint64_t slice_offset; /* of the time zone in which slices begin at multiples of their length */
    /* This optional callback is shown the selected samples of each stored slice, with their
     * functions known. `event` is a place in the selection's events, and `group` lacks the keys of
     * the leaf. A non-zero result ends the pass, and is returned as it is. */
    int (*visit)(void *context, const struct op_profile_group *samples,
                 const struct op_group *group, uint32_t event);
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
static inline uint64_t op_slice_start(const struct op_profile_group *samples, uint64_t length,
                                      uint64_t zone_offset)
{
    return length ? op_step_start(samples->time + samples->duration / 2, length, zone_offset)
                  : samples->time;
}

static inline double op_per_second(uint64_t weight, uint64_t nanoseconds)
{
    return nanoseconds ? 1e9 * (double)weight / (double)nanoseconds : 0;
}

/* Returns a weight for each recorded second or, if the event is a level, as it is. */
static inline double op_selection_rate(const struct op_selection *selection,
                                       const struct op_selected_event *event, uint64_t weight)
{
    return op_event_is_level(event) ? (double)weight
                                    : op_per_second(weight, selection->recorded.total);
}

static inline double op_percent(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

#endif
