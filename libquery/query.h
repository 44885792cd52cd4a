/*
 * The one layer between sessions and views. A query owns a profile and the names of its functions;
 * it answers a specification either with a selection, which sums samples over time, or by a scan,
 * which hands them over slice by slice. Selections of one query share its stacks and functions, so
 * they can be compared. On a selection stand rows.h (flat tables), graph.h (callers and callees)
 * and tree.h (call trees); binaries.h adds files and source lines.
 */
#ifndef LIBQUERY_QUERY_H
#define LIBQUERY_QUERY_H

#include "libimage/elf/demangle.h"
#include "libquery/spec.h"
#include "libsession/read/profile.h"

/* Which symbols count as one function. The compilations of a generated function always do. */
enum op_identity {
    OP_SAME_PATH,    /* one name in every version of a file; its static namesakes stay apart */
    OP_SAME_ADDRESS, /* one address in one version of a file */
    OP_SAME_NAME,    /* one readable name in files of one base name: this survives a rebuild */
};

enum op_split {
    OP_SPLIT_NONE,
    OP_SPLIT_CPU,
    OP_SPLIT_TGID,
    OP_SPLIT_TID
};

struct op_query_options {
    enum op_profile_detail detail;
    enum op_demangling demangling;
    enum op_identity identity;
    enum op_split split;   /* a column for each of these, as well as for each event */
    bool stacks;           /* otherwise every stack is only its leaf */
    bool merge_unit_masks; /* events that differ only in that are one */
    bool stored_names;     /* do not look for better ones in debug files */
    bool no_flush;         /* do not ask a running daemon for its latest samples */
    void *context;
    void (*warning)(void *context, const char *text);                       /* optional; one line */
    void (*progress)(void *context, size_t segments_done, size_t segments); /* optional */
};

/* Its strings last as long as the query. */
struct op_function {
    const char *name;  /* readable, but anyone's text: escape it */
    const char *image; /* a path, or a stand-in such as "[jit]" */
    enum op_code_kind kind;
    bool named;             /* false for "FILE+0xSTART" and for an image's path */
    uint32_t symbol;        /* the profile's, of the first version or compilation met */
    uint64_t address, size; /* likewise; 0 if unknown */
    const char *raw_name;
};

struct op_query {
    struct op_query_options options;
    struct op_profile *profile;
    OP_ARRAY(struct op_function) functions;
    OP_ARRAY(uint32_t) frame_functions; /* by the profile's frame */
    struct op_naming *naming;           /* private */
    struct op_binaries *binaries;       /* private */
};

struct op_query *op_query_create(const struct op_query_options *options);
void op_query_destroy(struct op_query *query);

/* The function at the top of a stack, which must not be 0. */
static inline uint32_t op_query_leaf(const struct op_query *query, uint32_t stack)
{
    return query->frame_functions.items[query->profile->stacks.items[stack].frame];
}

/* "user", "kernel", "module", "jit" or "unknown". */
const char *op_code_kind_name(enum op_code_kind kind);
/* "cpu", "tgid", "tid", or NULL. */
const char *op_split_name(enum op_split split);

/* One event, which runs that sampled it at different rates share. */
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
};

/* A weight as the one number of folded stacks and XML; see `count_weight`. */
static inline uint64_t op_event_count(const struct op_selected_event *event, uint64_t weight)
{
    return weight ? OP_MAX((weight + event->count_weight / 2) / event->count_weight, 1) : 0;
}

/*
 * A number of samples, and the sum of their periods. The kernel varies the period, so shares,
 * order and thresholds always go by the weight.
 */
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
    const char *app; /* within one query, equal names have equal pointers */
    uint32_t column;
    uint32_t stack; /* the profile's; never 0 */
    uint64_t samples, weight;
};

enum {
    OP_COLUMN_LIMIT = 512
};

struct op_selection {
    OP_ARRAY(struct op_selected_event) events; /* as they were given to the recorder */
    OP_ARRAY(struct op_column) columns;        /* those with samples, by event and then part */
    OP_ARRAY(struct op_count) counts;          /* in no order */
    uint64_t samples;
    uint32_t run;                        /* the first of the profile's runs that was selected */
    bool has_stacks;                     /* some selected run recorded them */
    uint64_t first_time, last_time;      /* of the selected slices, in nanoseconds since 1970 */
    uint64_t counters[OP_COUNTER_COUNT]; /* of all processes, within the time bounds */
    char *session_dir;                   /* of the first folder read; NULL if it has none */
};

/*
 * Fills a zeroed selection, which is to be freed whatever the result. If nothing is selected it
 * returns -ENODATA, and the error says which filter is to blame and what times the session covers.
 */
int op_query_select(struct op_query *query, const struct op_spec *spec,
                    struct op_selection *selection, struct op_error *error);
void op_selection_free(struct op_selection *selection);
/* The column of that event name and part, or -1. */
int op_selection_find_column(const struct op_selection *selection, const char *event,
                             uint32_t part);

/*
 * Sees only counts that the specification selects, and the functions of their stacks are known.
 * A non-zero result ends the scan and is returned, with the error untouched.
 */
typedef int op_scan_visitor(void *context, const struct op_profile_group *group);
/* Visits each folder's slices, oldest first. It asks for no flush, and finding nothing is fine. */
int op_query_scan(struct op_query *query, const struct op_spec *spec, op_scan_visitor *visit,
                  void *context, struct op_error *error);

static inline double op_percent(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

#endif
