/* Arranges samples as --timeline shows them: a point for each step of time, event and group. */
#ifndef LIBQUERY_SERIES_H
#define LIBQUERY_SERIES_H

#include "libquery/query.h"

enum {
    OP_STEP_LIMIT = 100000,
    OP_RISE_LIMIT = 3,
};

struct op_point {
    const struct op_group *group; /* without a time; NULL for a step in which the event was idle */
    uint32_t column;
    uint64_t time;                   /* where the step begins */
    uint64_t recorded;               /* nanoseconds of the step; never 0 */
    struct op_amount amount;         /* of a level: what it was at the end of the step */
    uint64_t group_weight;           /* over all steps; of a level, the highest */
    uint64_t peak_time, peak_weight; /* of the step's heaviest grain */
};

/* A stretch in which a group was far busier than it usually is. Rates are weight a second. */
struct op_rise {
    const struct op_group *group;
    struct op_stretch when;
    double rate, usual_rate;
    double excess; /* private */
};

struct op_series {
    uint64_t step;        /* nanoseconds */
    uint64_t zone_offset; /* see op_step_start() */
    uint64_t grain;       /* what peaks and rises are measured in; it divides the step */
    OP_ARRAY(struct op_point) points; /* by time, then column, then the heaviest first */
    /* What was not recorded, in order and in whole seconds, if it is a sixtieth of a step or more.
     */
    OP_ARRAY(struct op_stretch) gaps;
    struct op_rise rises[OP_RISE_LIMIT]; /* of the first point's column, the largest first */
    size_t rise_count;
};

/*
 * Does what op_query_select() does, with time as a further key, and fills a zeroed series, which is
 * to be freed whatever the result. The step is the grouping's slice, or for 0 one that suits the
 * range. It grows where the stored slices are longer. Steps begin at round local times. The
 * selection's total of a level is that of its highest step.
 */
int op_series_select(struct op_series *series, struct op_query *query, const struct op_spec *spec,
                     const struct op_grouping *grouping, struct op_selection *selection,
                     struct op_error *error);
/* Returns a point's weight a second or, for a level, its weight. */
double op_point_rate(const struct op_selection *selection, const struct op_point *point);
/* Returns the rate of a point's heaviest grain, or that of its whole step if this is higher. */
double op_point_peak_rate(const struct op_series *series, const struct op_selection *selection,
                          const struct op_point *point);
void op_series_free(struct op_series *series);

#endif
