/*
 * A report costs microseconds, so a site's windows double as its reports heat it. A hot loop then
 * stays cheap without making a quiet leak beside it less exact. What must be exact is the size of
 * the blocks that stay, so the budget depends on what becomes of a site's blocks:
 *
 * - A site with more live than ever loses its heat, so that a leak is measured however rare it is.
 * - A site that keeps megabytes heats slowly.
 * - A site that frees nearly all heats fast. A real program has hundreds of those, each only warm,
 *   so they also heat each other.
 *
 * A window keeps the length that it began with. If a report could cut it short, the bytes after its
 * point would get a second chance, and the sums would be too high.
 */
#include "client/opheap/sites.h"

#include "libutil/array.h"

#define DOUBLING_LIMIT 20U
#define HOT_DOUBLINGS 3U /* from here on a site is hot; the shared heat goes no further */

/* These are in live windows. */
#define KEEPER_LEAST 16
#define GROWTH_LIMIT 512
#define CHURN_LIMIT 32
/* A site churns if it has had this many frees for each live window. */
#define FREES_OF_CHURN 4

struct budget {
    uint32_t heat_of_report, reports_per_tick; /* the second holds in the long run */
};

static const struct budget of_keeper = {1, 512}, of_warm_site = {16, 32}, of_hot_site = {64, 32},
                           of_all_churn = {16, 128};

/* Returns whether a new tick has begun. Another thread's may be a little ahead of ours. */
static bool cool(struct op_heap_heat *heat, struct budget budget, uint32_t tick)
{
    uint32_t last_tick = OP_LOAD(heat->tick), level = OP_LOAD(heat->level);
    if (last_tick >= tick)
        return false;
    uint64_t cooling =
        (uint64_t)(tick - last_tick) * budget.heat_of_report * budget.reports_per_tick;
    OP_STORE(heat->level, cooling < level ? level - (uint32_t)cooling : 0);
    OP_STORE(heat->tick, tick);
    return true;
}

static void warm(struct op_heap_heat *heat, struct budget budget, uint32_t doubling_limit)
{
    uint32_t level = OP_LOAD(heat->level) + budget.heat_of_report;
    OP_STORE(heat->level, OP_MIN(level, (doubling_limit + 1) * OP_HEAP_HEAT_PER_DOUBLING - 1));
}

/* Moves a line past a block, and returns what that stands for. New windows get `doublings`. */
static uint64_t advance(struct op_heap_line *line, uint64_t size, uint32_t doublings, uint64_t salt)
{
    uint64_t weight = 0;
    while (size) {
        if (!line->offset)
            *line = (struct op_heap_line){0, doublings, line->serial + 1U};
        uint64_t window = OP_HEAP_WINDOW << line->doublings, offset = line->offset;
        uint64_t taken = OP_MIN(size, window - offset);
        if (op_heap_below(window, op_hash_pair(line->serial, 0, salt)) - offset < taken)
            weight += window;
        size -= taken;
        line->offset = offset + taken < window ? offset + taken : 0;
    }
    return weight;
}

/* A long window ends with its tick, or a site that has cooled down would stay in it. */
static uint64_t weigh_on_line(struct op_heap_line *line, uint64_t size, uint32_t doublings,
                              bool is_new_tick, uint64_t salt)
{
    struct op_heap_line before, after;
    uint64_t weight;
    __atomic_load(line, &before, __ATOMIC_RELAXED);
    do {
        after = before;
        if (is_new_tick && after.doublings > HOT_DOUBLINGS)
            after.offset = 0;
        weight = advance(&after, size, doublings, salt);
    } while (!__atomic_compare_exchange(line, &before, &after, true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED));
    return weight;
}

uint64_t op_heap_weigh(struct op_heap_sites *sites, struct op_heap_call_site *site, uint64_t caller,
                       uint64_t size, uint32_t tick)
{
    uint32_t live = OP_LOAD(site->live_windows);
    if (live > OP_LOAD(site->most_live_windows) && live <= GROWTH_LIMIT) {
        OP_STORE(site->most_live_windows, live);
        OP_STORE(site->heat.level, 0);
    }
    struct budget budget = live >= KEEPER_LEAST                              ? of_keeper
                           : op_heap_doublings(&site->heat) >= HOT_DOUBLINGS ? of_hot_site
                                                                             : of_warm_site;
    bool is_new_tick = cool(&site->heat, budget, tick);
    uint32_t doublings = op_heap_doublings(&site->heat);

    /* Recursion makes many sites of one call, and a new one is judged by the others. */
    uint16_t caller_index = (uint16_t)(op_hash_pair(caller, 0, 0) >> (64 - OP_HEAP_SITE_BITS));
    uint32_t frees = OP_LOAD(site->frees);
    bool churns = OP_LOAD(sites->has_freed[caller_index]) && frees / FREES_OF_CHURN >= live;
    if (churns) {
        cool(&sites->churn_heat, of_all_churn, tick);
        uint32_t shared_doublings = op_heap_doublings(&sites->churn_heat);
        doublings = OP_MAX(doublings, shared_doublings);
    }

    uint64_t weight = size;
    uint64_t salt = op_hash_pair((uint64_t)(site - sites->items), 0, OP_LOAD(sites->seed));
    if (size < OP_HEAP_WINDOW << doublings)
        weight = weigh_on_line(&site->line, size, doublings, is_new_tick, salt);
    if (!weight)
        return 0;
    OP_STORE(site->caller, caller_index);
    warm(&site->heat, budget, DOUBLING_LIMIT);
    if (churns)
        warm(&sites->churn_heat, of_all_churn, HOT_DOUBLINGS);
    return weight;
}

uint32_t op_heap_note_live(struct op_heap_call_site *site, uint64_t weight)
{
    uint32_t logarithm = 63U - (uint32_t)__builtin_clzll(weight / OP_HEAP_WINDOW);
    uint32_t scale = OP_MIN(logarithm, (1U << OP_HEAP_SCALE_BITS) - 1);
    OP_ADD(site->live_windows, 1U << scale);
    return scale;
}

void op_heap_note_free(struct op_heap_sites *sites, struct op_heap_call_site *site, uint32_t scale)
{
    OP_ADD(site->live_windows, -(1U << scale));
    uint16_t frees = OP_LOAD(site->frees);
    OP_STORE(site->frees, (uint16_t)(frees + (frees < FREES_OF_CHURN * CHURN_LIMIT)));
    OP_STORE(sites->has_freed[OP_LOAD(site->caller)], true);
}
