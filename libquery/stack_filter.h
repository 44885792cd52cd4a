/* This private part of libquery applies stack: and stack-exclude:, which look at whole stacks. */
#ifndef LIBQUERY_STACK_FILTER_H
#define LIBQUERY_STACK_FILTER_H

#include "libquery/spec.h"
#include "libquery/store.h"

/* Each function and each stack is tested once. All zeroes is a filter that has tested nothing. */
struct op_stack_filter {
    OP_ARRAY(uint8_t) functions, stacks;
};

/* Returns the key that refuses a stack, or OP_PASSES. The query's functions must be up to date. */
enum op_spec_key op_filter_stack(struct op_stack_filter *filter, const struct op_query *query,
                                 const struct op_spec *spec, uint32_t stack);
void op_stack_filter_free(struct op_stack_filter *filter);

#endif
