/*
 * The one rule that says which timed range names an address. The daemon applies it to the ranges
 * that are live, and the reader to the stored history, so the two cannot disagree.
 *
 * 1. Within a scope, operations take effect in the order of (time, serial), whatever the order of
 *    their arrival. Each one replaces only the addresses that it overlaps.
 * 2. A process's own range wins over the other scopes. Between a range without a pid and one of the
 *    kernel's, the newer wins.
 * 3. A range without a pid covers an ELF file's code only in a process that was running at the
 *    range's time. A later process has other code at that address.
 */
#ifndef LIBSESSION_FORMAT_RANGE_RULE_H
#define LIBSESSION_FORMAT_RANGE_RULE_H

#include "libutil/array.h"
#include "libutil/pool.h"
#include "libutil/range_map.h"

/* When an operation takes effect. The serial orders operations that have the same time. */
struct op_range_order {
    uint64_t time, serial;
};

static inline int op_range_order_compare(const struct op_range_order *a,
                                         const struct op_range_order *b)
{
    return a->time != b->time ? OP_COMPARE(a->time, b->time) : OP_COMPARE(a->serial, b->serial);
}

/* What the rule needs to know of a sampled address and its process. */
struct op_range_site {
    uint64_t address;
    bool in_file;           /* the address is in an ELF file's own code */
    uint64_t process_birth; /* the time of the process's fork or exec */
    uint64_t process_end;   /* the time of its next exec or its exit; 0 if it has none yet */
};

/* Rule 3: whether a range that was announced without a pid at `time` applies to the site. */
bool op_global_range_applies(const struct op_range_site *site, uint64_t time);

/*
 * Rules 2 and 3. Each argument is the range that its scope has at the site, or NULL. Returns the
 * one that names the site, or NULL.
 */
const struct op_range_order *op_range_winner(const struct op_range_site *site,
                                             const struct op_range_order *own,
                                             const struct op_range_order *global,
                                             const struct op_range_order *kernel);

/* The first member of each value in an op_timed_map. */
struct op_timed_value {
    struct op_pooled pooled;
    struct op_range_order order;
};

/* The ranges of one scope that are in force now. All zeroes is empty; free or copy `map`. */
struct op_timed_map {
    struct op_range_map map;
    uint64_t latest; /* the time of the newest operation */
};

/*
 * Rule 1. Gives [start, end) to `value`, or to nobody if that is NULL, except where a range newer
 * than `time` lies. Of two operations with the same time, the later call wins. A NULL value leaves
 * no trace, so an older add that arrives after it takes the place; to prevent that, put a value
 * that stands for a removal.
 *
 * An operation that is out of order takes one step for each range that it overlaps. `may_step`, if
 * not NULL, is asked before each step, counted from 1, and false leaves the rest unchanged.
 * Returns 0, -ECANCELED after such a refusal, or -ENOMEM.
 */
int op_timed_map_put(struct op_timed_map *ranges, uint64_t start, uint64_t end, uint64_t time,
                     void *value, bool (*may_step)(void *context, unsigned step), void *context);

/* Finds the piece of a range that names the site, in the maps of the three scopes. */
bool op_timed_maps_find(const struct op_range_site *site, const struct op_timed_map *own,
                        const struct op_timed_map *global, const struct op_timed_map *kernel,
                        struct op_range_entry *piece);

#endif
