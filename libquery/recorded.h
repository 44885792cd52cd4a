/* The time in which a recorder was sampling, busy or idle. A rate is a weight divided by it. */
#ifndef LIBQUERY_RECORDED_H
#define LIBQUERY_RECORDED_H

#include <stdbool.h>
#include <stdint.h>

#include "libutil/array.h"

/* Nanoseconds since 1970; the end is exclusive. */
struct op_stretch {
    uint64_t start, end;
};

/* All zeroes is no time. Time that several recorders cover counts once. */
struct op_recorded {
    OP_ARRAY(struct op_stretch) stretches; /* once finished: in order, and no two touch */
    uint64_t total;                        /* nanoseconds; once finished */
    bool lacks_idle_time;                  /* some recorder left out its idle seconds */
};

/* Adds a stretch, in any order. Returns 0 or -ENOMEM. */
int op_recorded_add(struct op_recorded *recorded, uint64_t start, uint64_t duration);
void op_recorded_finish(struct op_recorded *recorded);
/* Returns the nanoseconds of [from, to) that a finished list holds. */
uint64_t op_recorded_between(const struct op_recorded *recorded, uint64_t from, uint64_t to);
void op_recorded_free(struct op_recorded *recorded);

#endif
