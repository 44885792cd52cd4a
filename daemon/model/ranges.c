/*
 * Any user can announce ranges without end, so each user has a quota of the memory that they take,
 * and allowances for the two operations that cost more than their input: a late one, which steps
 * over every newer range, and a move, which copies the code.
 *
 * Code and lines take a hundred times the room of names, and an ordinary service can have more of
 * them than fits. They therefore get only a part of the quota, and the rest is kept for names.
 */
#include "daemon/model/ranges.h"

#include <inttypes.h>

#include "client/opprobe/opprobe.h"
#include "libutil/clock.h"

/* The memory of all live ranges, and the ranges of one scope. Past either, an add is refused. */
#define MEMORY_LIMIT ((size_t)1 << 30)
#define SCOPE_RANGE_LIMIT (1 << 22)
/* Once a user holds half of the memory, a scope or a range as large as this is refused too, so
 * that one process cannot starve the others. */
#define LARGE_SCOPE (SCOPE_RANGE_LIMIT / 64)
#define LARGE_RANGE_BYTES 4096
/* What an entry of a range map costs, and the most that one change copies of a map which a fork
 * has shared. */
#define ENTRY_BYTES 48
#define COPY_ON_WRITE_BYTES 4096
/* The steps that a late operation may take for free, and a user's allowance for further ones. Past
 * that, the operation is left out of the live map, but it is still stored. */
#define FREE_STEPS 8
#define STEP_BURST (1 << 19)
#define STEPS_PER_SECOND (1 << 16)
/* A user's allowance for the code and lines that moves copy. Past it, only the label moves. */
#define COPY_BURST (48 << 20)
#define COPY_PER_SECOND (32 << 10)
/* In a process with more ranges than this, each add looks at a few others, and drops those that
 * have lain outside executable memory for this long. */
#define SWEEP_THRESHOLD (1 << 14)
#define SWEEP_STEPS 4
#define UNMAPPED_TIME (600 * OP_SECOND)
/* The parts of the map that this many changes need are fetched together, except for a change that
 * lies within about this many bytes of the one before it. */
#define LOOK_AHEAD 16
#define NEARBY (1 << 16)

/* Where an operation applies, and on whose behalf. */
struct target {
    struct op_ranges *ranges;
    struct op_timed_map *live;  /* NULL for a retired process */
    struct op_process *process; /* NULL outside OP_SCOPE_PROCESS */
    enum op_range_scope scope;
    uint32_t author;
    uint64_t now;
};

void op_ranges_init(struct op_ranges *ranges, struct op_range_listener listener, struct op_log *log)
{
    /* Serials start at the time, so that those of a later run are higher. */
    *ranges =
        (struct op_ranges){.listener = listener,
                           .log = log,
                           .next_serial = op_now(),
                           .steps = {.burst = STEP_BURST, .per_second = STEPS_PER_SECOND},
                           .copied_bytes = {.burst = COPY_BURST, .per_second = COPY_PER_SECOND}};
    op_range_usage_init(&ranges->usage, MEMORY_LIMIT);
}

void op_ranges_free(struct op_ranges *ranges)
{
    op_range_map_free(&ranges->global.map);
    op_range_map_free(&ranges->kernel.map);
    op_quota_free(&ranges->usage.memory);
    op_allowance_free(&ranges->steps);
    op_allowance_free(&ranges->copied_bytes);
}

void op_ranges_refuse(struct op_ranges *ranges, const struct op_range_change *change,
                      const char *reason)
{
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a process may lack a live map
    ranges->refused++;
    op_log(ranges->log, "ignored the range at 0x%" PRIx64 " (pid %" PRIu32 "): %s", change->start,
           change->pid, reason);
}

/* Charges the author for the map's entries after one more change. Fails if the quota is used up. */
static bool charge_for_entries(const struct target *target)
{
    if (target->author == OP_TRUSTED_USER || !target->process || !target->live)
        return true;
    struct op_charge *charge = &target->process->range_entries;
    if (!charge->bytes)
        *charge = (struct op_charge){&target->ranges->usage.memory, target->author, 0};
    uint64_t due =
        OP_MIN((target->live->map.count + 2) * ENTRY_BYTES, charge->bytes + COPY_ON_WRITE_BYTES);
    if (due < charge->bytes)
        op_quota_return(charge->quota, charge->user, charge->bytes - due);
    else if (!op_quota_take(charge->quota, charge->user, due - charge->bytes))
        return false;
    charge->bytes = due;
    return true;
}

static bool may_step(void *context, unsigned step)
{
    const struct target *target = context;
    return step <= FREE_STEPS ||
           (op_allowance_take(&target->ranges->steps, target->author, 1, target->now) &&
            charge_for_entries(target));
}

/* Gives an accepted operation its serial, and tells the listener. `range` is NULL for a remove. */
static void report(const struct target *target, const struct op_range_change *change,
                   struct op_live_range *range)
{
    struct op_ranges *ranges = target->ranges;
    struct op_range_news news = {.process = target->process,
                                 .scope = target->scope,
                                 .author = target->author,
                                 .order = {change->time, ranges->next_serial++},
                                 .start = change->start,
                                 .end = change->end,
                                 .range = range,
                                 .on_demand = change->on_demand};
    if (range)
        range->timed.order = news.order;
    ranges->listener.changed(ranges->listener.context, &news);
}

static void remove_range(struct target *target, const struct op_range_change *change)
{
    report(target, change, NULL);
    if (!target->live)
        return;
    struct op_range_entry last;
    if (charge_for_entries(target)) {
        op_timed_map_put(target->live, change->start, change->end, change->time, NULL, may_step,
                         target);
    } else if (op_range_map_last_in(&target->live->map, change->start, change->end, &last)) {
        /* The author cannot afford to split a range in two, so its upper part goes as well. */
        op_range_map_put(&target->live->map, change->start, OP_MAX(change->end, last.end), NULL);
        target->live->latest = OP_MAX(target->live->latest, change->time);
    }
}

static bool admit_range(const struct target *target, const struct op_range_draft *draft)
{
    size_t count = target->live ? target->live->map.count : 0;
    bool holds_half =
        op_quota_held(&target->ranges->usage.memory, target->author) >= MEMORY_LIMIT / 2;
    if (count >= SCOPE_RANGE_LIMIT ||
        (holds_half && (count >= LARGE_SCOPE || op_range_draft_bytes(draft) > LARGE_RANGE_BYTES)))
        return false;
    return charge_for_entries(target);
}

static void insert_range(struct target *target, const struct op_range_change *change,
                         const struct op_range_draft *draft)
{
    struct op_live_range *range =
        admit_range(target, draft) ? op_live_range_create(&target->ranges->usage, draft) : NULL;
    if (!range) {
        op_ranges_refuse(target->ranges, change, "too many ranges are live; remove some");
        remove_range(target, change); /* the old name there would now be wrong */
        return;
    }
    report(target, change, range);
    if (target->live)
        op_timed_map_put(target->live, change->start, change->end, change->time, range, may_step,
                         target);
    /* A tracer may read the name after the batch is gone, so it gets the range's own copy. */
    OP_PROBE(oprofiled, mapping_added, change->pid, change->start, change->end,
             op_live_range_label(range).name);
    op_shared_release(range);
}

/* Details may fill two thirds of a user's quota, and 3/8 of the memory for the trusted user. */
static bool has_memory_for_details(const struct op_quota *memory, uint32_t user, uint64_t bytes)
{
    uint64_t held = op_quota_held(memory, user);
    return held + bytes <= memory->limit * 3 / 8 && op_quota_admit(memory, user, held / 2 + bytes);
}

/*
 * Node's perf map also names bytecode, at ever new addresses of its heap, and never takes a name
 * back. Such names must be dropped before they crowd out those of real code.
 */
static void sweep_unmapped(struct op_process *process, uint64_t now)
{
    struct op_range_map *ranges = &process->space.ranges.map;
    for (int step = 0; step < SWEEP_STEPS && ranges->count > SWEEP_THRESHOLD; step++) {
        struct op_range_entry piece, mapping;
        if (!op_range_map_last_in(ranges, 0, process->swept_down_to, &piece)) {
            process->swept_down_to = UINT64_MAX;
        } else if (op_range_map_last_in(&process->space.mappings, piece.start, piece.end,
                                        &mapping)) {
            process->swept_down_to = OP_MIN(piece.start, mapping.start);
        } else {
            process->swept_down_to = piece.start;
            if (((struct op_live_range *)piece.value)->timed.order.time + UNMAPPED_TIME < now)
                op_range_map_put(ranges, piece.start, piece.end, NULL);
        }
    }
}

static void add_range(struct target *target, const struct op_range_change *change,
                      struct op_range_draft *draft)
{
    struct op_process *process = target->process;
    if (process && process->key.birth + UNMAPPED_TIME < target->now)
        sweep_unmapped(process, target->now);
    if (draft->details && !has_memory_for_details(&target->ranges->usage.memory, target->author,
                                                  op_range_draft_bytes(draft))) {
        if (process && !process->has_lost_details) {
            process->has_lost_details = true;
            op_log(target->ranges->log,
                   "process %" PRIu32 ": some of its functions are kept without code or lines, "
                   "because its user's generated code takes too much memory",
                   process->key.pid);
        }
        draft->details = NULL;
    }
    insert_range(target, change, draft);
}

static void move_range(struct target *target, const struct op_range_change *change)
{
    struct op_range_entry piece;
    if (!target->live || !op_range_map_find(&target->live->map, change->start, &piece) ||
        piece.start != change->start) {
        op_ranges_refuse(target->ranges, change,
                         "no live range begins there, so none can be moved");
        return;
    }
    uint64_t size = piece.end - piece.start;
    struct op_range_change add = {
        .pid = change->pid, .time = change->time, .start = change->end, .end = change->end + size};
    if (add.end < add.start) {
        op_ranges_refuse(target->ranges, change,
                         "the move would pass the end of the address space");
        return;
    }
    const struct op_live_range *old = piece.value;
    struct op_range_op op = {.scope = target->scope,
                             .start = add.start,
                             .end = add.end,
                             .label = op_live_range_label(old)};
    const struct op_kept_details *kept = op_live_range_details(old);
    if (kept && piece.start == op_live_range_extent(old, piece.start).origin &&
        op_allowance_take(&target->ranges->copied_bytes, target->author,
                          op_details_size(&kept->details), target->now))
        op.details = kept->details;
    /* The old range is copied, so that it can give its share of the quota back first. */
    struct op_range_batch *copy = op_range_batch_create();
    bool is_copied = copy && !op_range_batch_add(copy, &op);
    remove_range(target, &(struct op_range_change){
                             .time = change->time, .start = piece.start, .end = piece.end});
    if (is_copied) {
        copy->author = target->author;
        struct op_range_draft draft = op_range_batch_draft(copy, copy->changes.items);
        add_range(target, &add, &draft);
    }
    op_range_batch_destroy(copy);
}

static struct target target_of(struct op_ranges *ranges, struct op_process *process,
                               enum op_range_scope scope, uint32_t author, uint64_t now)
{
    struct target target = {ranges, NULL, process, scope, author, now};
    if (!process)
        target.live = scope == OP_SCOPE_GLOBAL ? &ranges->global : &ranges->kernel;
    else if (!process->retired)
        target.live = &process->space.ranges;
    return target;
}

void op_ranges_remove(struct op_ranges *ranges, struct op_process *process,
                      const struct op_range_change *removal, uint32_t author, uint64_t now)
{
    struct target target = target_of(ranges, process, removal->scope, author, now);
    remove_range(&target, removal);
}

/* Scattered changes of a large map each wait for memory. This lets those waits overlap. */
static void look_ahead(const struct target *target, const struct op_range_batch *batch,
                       const struct op_range_change *change)
{
    size_t index = (size_t)(change - batch->changes.items);
    if (!target->live || index % LOOK_AHEAD)
        return;
    for (size_t i = 1; i < OP_MIN(LOOK_AHEAD, batch->changes.count - index); i++) {
        if (change[i].pid == change->pid && (change[i].start ^ change[i - 1].start) >= NEARBY)
            op_range_map_expect(&target->live->map, change[i].start);
    }
}

void op_ranges_apply(struct op_ranges *ranges, struct op_process *process,
                     const struct op_range_batch *batch, const struct op_range_change *change,
                     uint64_t now)
{
    struct target target = target_of(ranges, process, change->scope, batch->author, now);
    look_ahead(&target, batch, change);
    if (change->verb == OP_RANGE_ADD) {
        struct op_range_draft draft = op_range_batch_draft(batch, change);
        add_range(&target, change, &draft);
    } else if (change->verb == OP_RANGE_REMOVE) {
        remove_range(&target, change);
    } else {
        move_range(&target, change);
    }
}
