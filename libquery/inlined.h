/*
 * This private part of libquery gives inlined functions frames of their own. It does so while the
 * reader builds each stack, so every view sees them as it sees any other frame, and the profile
 * need not keep addresses, which would multiply its stacks.
 */
#ifndef LIBQUERY_INLINED_H
#define LIBQUERY_INLINED_H

#include "libquery/store.h"

/*
 * Returns the stack, extended by the functions that are inlined at `address` in its innermost
 * frame. A lack of memory fails the profile's read.
 */
uint32_t op_inlined_extend(struct op_query *query, uint32_t stack, uint64_t address);

#endif
