#include "libsession/format/range_rule.h"

#include <errno.h>

bool op_global_range_applies(const struct op_range_site *site, uint64_t time)
{
    bool had_ended = site->process_end && site->process_end <= time;
    return !site->in_file || (site->process_birth <= time && !had_ended);
}

const struct op_range_order *op_range_winner(const struct op_range_site *site,
                                             const struct op_range_order *own,
                                             const struct op_range_order *global,
                                             const struct op_range_order *kernel)
{
    if (own)
        return own;
    if (!global || !op_global_range_applies(site, global->time))
        return kernel;
    return kernel && op_range_order_compare(kernel, global) > 0 ? kernel : global;
}

static const struct op_range_order *order_of(const struct op_range_entry *piece)
{
    return &((const struct op_timed_value *)piece->value)->order;
}

int op_timed_map_put(struct op_timed_map *ranges, uint64_t start, uint64_t end, uint64_t time,
                     void *value, bool (*may_step)(void *context, unsigned step), void *context)
{
    bool is_late = time < ranges->latest;
    ranges->latest = OP_MAX(ranges->latest, time);
    /* A late operation works down from its end, and fills the gaps between the newer ranges. */
    struct op_range_entry other = {.start = end};
    for (unsigned step = 1;
         is_late && op_range_map_last_in(&ranges->map, start, other.start, &other); step++) {
        if (may_step && !may_step(context, step))
            return -ECANCELED;
        if (order_of(&other)->time <= time)
            continue;
        if (op_range_map_put(&ranges->map, other.end, end, value))
            return -ENOMEM;
        end = other.start;
    }
    return op_range_map_put(&ranges->map, start, end, value);
}

static const struct op_range_order *find(const struct op_timed_map *ranges, uint64_t address,
                                         struct op_range_entry *piece)
{
    bool found = ranges->map.count && op_range_map_find(&ranges->map, address, piece);
    return found ? order_of(piece) : NULL;
}

bool op_timed_maps_find(const struct op_range_site *site, const struct op_timed_map *own,
                        const struct op_timed_map *global, const struct op_timed_map *kernel,
                        struct op_range_entry *piece)
{
    if (find(own, site->address, piece))
        return true;
    /* This runs for each frame of each sample, and the kernel has no range in a process's file. */
    struct op_range_entry kernel_piece;
    const struct op_range_order *in_kernel =
        site->in_file ? NULL : find(kernel, site->address, &kernel_piece);
    const struct op_range_order *winner =
        op_range_winner(site, NULL, find(global, site->address, piece), in_kernel);
    if (winner && winner == in_kernel)
        *piece = kernel_piece;
    return winner;
}
