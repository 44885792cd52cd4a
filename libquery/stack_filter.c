#include "libquery/stack_filter.h"

#include "libquery/filter.h"

enum {
    TESTED = 1,
    INCLUDED = 2,
    EXCLUDED = 4,
};

/* Without memory for a result, here and below, the test merely runs again the next time. */
static unsigned mark_leaf(struct op_stack_filter *filter, const struct op_query *query,
                          const struct op_spec *spec, uint32_t stack)
{
    uint32_t id = op_query_leaf(query, stack);
    if (id < filter->functions.count && filter->functions.items[id])
        return filter->functions.items[id];
    const struct op_function *function = &query->functions.items[id];
    uint8_t marks = TESTED;
    if (op_filter_lists_function(spec, OP_SPEC_STACK, function->name, function->raw_name))
        marks |= INCLUDED;
    if (op_filter_lists_function(spec, OP_SPEC_STACK_EXCLUDE, function->name, function->raw_name))
        marks |= EXCLUDED;
    while (filter->functions.count <= id)
        if (!OP_ARRAY_PUSH(&filter->functions))
            return marks;
    filter->functions.items[id] = marks;
    return marks;
}

enum op_spec_key op_filter_stack(struct op_stack_filter *filter, const struct op_query *query,
                                 const struct op_spec *spec, uint32_t stack)
{
    const struct op_profile_stack *stacks = query->profile->stacks.items;
    /* A stack's id is above its caller's, so one sweep in order needs no walk. */
    for (uint32_t id = (uint32_t)filter->stacks.count; id <= stack; id++) {
        unsigned marks =
            id ? filter->stacks.items[stacks[id].caller] | mark_leaf(filter, query, spec, id) : 0;
        if (OP_ARRAY_APPEND(&filter->stacks, (uint8_t)marks))
            break;
    }
    unsigned marks = 0;
    for (; stack && stack >= filter->stacks.count; stack = stacks[stack].caller)
        marks |= mark_leaf(filter, query, spec, stack);
    marks |= stack ? filter->stacks.items[stack] : 0;
    if (op_spec_has(spec, OP_SPEC_STACK) && !(marks & INCLUDED))
        return OP_SPEC_STACK;
    return marks & EXCLUDED ? OP_SPEC_STACK_EXCLUDE : OP_PASSES;
}

void op_stack_filter_free(struct op_stack_filter *filter)
{
    OP_ARRAY_FREE(&filter->functions);
    OP_ARRAY_FREE(&filter->stacks);
}
