/* Adds event:heap, which takes a read of its own, to the other events of a selection. */
#ifndef LIBQUERY_LIVE_HEAP_H
#define LIBQUERY_LIVE_HEAP_H

#include "libquery/spec.h"
#include "libquery/store.h"

/*
 * Works like op_profile_read(). After the stored samples it delivers the live heap, if the
 * specification selects that and the folder has one.
 */
int op_read_with_live_heap(struct op_query *query, const struct op_spec *spec, const char *folder,
                           const struct op_profile_visitor *visitor,
                           struct op_profile_summary *summary, struct op_error *error);

/* Returns whether the specification names one of the heap's two events, and no other event. */
bool op_spec_selects_bytes(const struct op_spec *spec);

/* Returns false for a notice about the live heap, unless the specification selects that. */
bool op_notice_is_selected(const struct op_spec *spec, const char *text);

/*
 * Call it if no filter but that on events is to blame for an empty selection. If one of the heap's
 * events was asked for, it says why that has nothing and returns true.
 */
bool op_explain_empty_heap(const struct op_query *query, const struct op_spec *spec,
                           struct op_error *error);

#endif
