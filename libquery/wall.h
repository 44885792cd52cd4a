/* A recording of "wall" stores cpu-clock and off-cpu. A query adds the two up again. */
#ifndef LIBQUERY_WALL_H
#define LIBQUERY_WALL_H

#include "libquery/spec.h"
#include "libsession/format/model.h"

/* Fails if the specification asks for the sum and for a part, as no sample can count twice. */
int op_wall_check(const struct op_spec *spec, struct op_error *error);
/*
 * Returns the event that one of a run's events counts as. For the two parts of "wall" that is their
 * sum, unless event: asks for a part. Any other event counts as itself.
 */
struct op_event_info op_reported_event(const struct op_spec *spec, const struct op_run_info *run,
                                       const struct op_event_info *event);

#endif
