/* Turns one segment's ids into the profile's, naming each frame for its process and time. */
#ifndef LIBSESSION_READ_RESOLVER_H
#define LIBSESSION_READ_RESOLVER_H

#include "libsession/read/definitions.h"
#include "libsession/read/history.h"
#include "libutil/prefetch.h"

/* A stack's names in one process, which hold for the times in [from, until). */
struct op_resolver_window {
    uint32_t stack; /* the profile's; 0 if it is not known yet */
    uint32_t process;
    uint64_t from, until;
};

/*
 * Set the first four members and zero the rest, then start it for each segment. A lack of memory
 * shows in the profile's index.
 */
struct op_resolver {
    struct op_profile *profile;
    struct op_definitions *definitions;
    struct op_range_history *history; /* NULL if no range can name a sample */
    const struct op_profile_visitor *visitor;

    uint32_t run;
    OP_ARRAY(uint32_t) events; /* the profile's id plus one */
    /* The profile's id; 0 until it is needed; or OP_STACK_VARIES plus its first window. */
    OP_ARRAY(uint32_t) stacks;
    OP_ARRAY(struct op_resolver_window) windows;
    struct op_table other_windows; /* (a later process, stack) -> index plus one */
    OP_ARRAY(bool) coverable;      /* by mapping: some range touches it */
    OP_ARRAY(uint64_t) unknown_kernel_pages;
    OP_ARRAY(uint32_t) path;
};

#define OP_STACK_VARIES (UINT32_C(1) << 31)

int op_resolver_start(struct op_resolver *resolver);
void op_resolver_free(struct op_resolver *resolver);

uint32_t op_resolve_event(struct op_resolver *resolver, uint64_t event);
uint32_t op_resolve_thread(struct op_resolver *resolver, uint64_t id);
struct op_profile_mapping op_resolve_mapping(struct op_resolver *resolver, uint32_t process,
                                             uint64_t id);

/* When a sample was taken: at `start` if the two are equal, else somewhere between them. */
struct op_sample_time {
    uint64_t start, end;
};

/* Below, `stack` must be less than the count of the resolver's stacks. */

/* Whether its names depend on the process and the time. */
static inline bool op_stack_varies(const struct op_resolver *resolver, size_t stack)
{
    return resolver->stacks.items[stack] >= OP_STACK_VARIES;
}

/*
 * These prefetch what resolving a stack will read. Call the first well ahead, and the second half
 * as far ahead. They must be inlined, or GCC drops them as having no effect.
 */
__attribute__((always_inline)) static inline void
op_resolver_prefetch(const struct op_resolver *resolver, uint32_t stack)
{
    op_prefetch(&resolver->stacks.items[stack]);
    op_prefetch(&resolver->definitions->stacks.items[stack]);
}

__attribute__((always_inline)) static inline void
op_resolver_prefetch_soon(const struct op_resolver *resolver, uint32_t stack)
{
    uint32_t known = resolver->stacks.items[stack];
    if (known >= OP_STACK_VARIES)
        op_prefetch(&resolver->windows.items[known - OP_STACK_VARIES]);
    const struct op_definitions *definitions = resolver->definitions;
    const struct op_defined_stack *defined = &definitions->stacks.items[stack];
    op_prefetch(&definitions->locations.items[defined->location]);
    /* A caller that is new too was defined just before. */
    op_prefetch(&definitions->locations.items[defined[-(stack > 0)].location]);
    op_prefetch(&resolver->stacks.items[defined->caller]);
}

static inline bool op_window_holds(const struct op_resolver_window *window, uint32_t process,
                                   struct op_sample_time when)
{
    return window->process == process && when.start >= window->from && when.end < window->until;
}

uint32_t op_resolve_stack_slowly(struct op_resolver *resolver, uint32_t stack, uint32_t process,
                                 struct op_sample_time when);

static inline uint32_t op_resolve_stack(struct op_resolver *resolver, uint32_t stack,
                                        uint32_t process, struct op_sample_time when)
{
    uint32_t known = resolver->stacks.items[stack];
    if (known >= OP_STACK_VARIES) {
        const struct op_resolver_window *window = &resolver->windows.items[known - OP_STACK_VARIES];
        known = op_window_holds(window, process, when) ? window->stack : 0;
    }
    return known ? known : op_resolve_stack_slowly(resolver, stack, process, when);
}

#endif
