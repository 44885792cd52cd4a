/*
 * Any user can announce ranges without end, so each pays for them: memory from a share, and disk
 * and the steps of a late operation from allowances. Past the allowance for disk a range is stored
 * only for a sample, so that what a flood writes follows the CPU time that its author spends.
 *
 * Code and lines take a hundred times the room of names, and an ordinary service can have more of
 * them than fits. So they get only a part of the share and of the allowance, and names the rest.
 */
#include "daemon/model/ranges.h"

#include <inttypes.h>
#include <stdio.h>

#include "client/opprobe/opprobe.h"
#include "daemon/model/pickup.h"
#include "daemon/state.h"
#include "libutil/clock.h"

enum {
    SCOPE_RANGE_LIMIT = 1 << 22,
    GRAIN_BITS = 8,
    GRAINS_ASKED = 512,
    SAMPLED_LIMIT = 1 << 15,
    REPEATED_LIMIT = 1 << 20,
    UNSWEPT_LIMIT = 1 << 14,
    SWEEP_STEPS = 4, /* for each new range */
    PIECE_BYTES = 48,
    PATH_BYTES = 4096, /* what one change copies of a map that a fork has shared */
    /* For one user. */
    STORAGE_BURST = 64 << 20,
    STORAGE_PER_SECOND = 32 << 10,
    STEP_BURST = 1 << 19,
    STEPS_PER_SECOND = 1 << 16,
    /* What is left past those allowances. */
    FREE_STEPS = 8,
    SHORT_TEXT_LIMIT = 256,
    OPERATION_BYTES = 24, /* stored, apart from texts and details */
};
#define LIVE_BYTES_LIMIT ((size_t)1 << 30)
#define UNMAPPED_TIME (600 * OP_SECOND)

struct target {
    struct op_live_ranges *live; /* NULL for a process that ended a while ago */
    struct op_process *process;  /* NULL outside OP_SCOPE_PROCESS */
    enum op_range_scope scope;
    uint32_t author;
};

enum shortage {
    NO_MEMORY_FOR_DETAILS,
    NO_DISK_FOR_DETAILS,
    NO_DISK_FOR_NAMES
};

/* Once for each process, because it may go on for months. */
static void log_shortage(struct op_collector *collector, struct op_process *process,
                         enum shortage shortage)
{
    static const char *const texts[] = {
        [NO_MEMORY_FOR_DETAILS] = "some of its functions are kept without code or lines: its user "
                                  "has too much generated code",
        [NO_DISK_FOR_DETAILS] = "some of its functions are stored without code or lines: its "
                                "user's take too much disk",
        [NO_DISK_FOR_NAMES] = "its names are stored only for samples, and long ones are cut: its "
                              "user's take too much disk"};
    if (!process || process->logged_shortages & 1U << shortage)
        return;
    process->logged_shortages |= 1U << shortage;
    op_log(collector->options.log, "process %" PRIu32 ": %s", process->key.pid, texts[shortage]);
}

static void set_limits(struct op_collector *collector)
{
    struct op_ranges *ranges = &collector->ranges;
    uint64_t retained = collector->options.max_size ? collector->options.max_size : UINT64_MAX;
    ranges->memory.limit = LIVE_BYTES_LIMIT;
    ranges->storage.burst = OP_MIN((uint64_t)STORAGE_BURST, retained / 8);
    ranges->storage.per_second = STORAGE_PER_SECOND;
    ranges->steps.burst = STEP_BURST;
    ranges->steps.per_second = STEPS_PER_SECOND;
}

/* False, and nothing is spent, if the user's allowance is used up. */
static bool pay_for_storage(struct op_collector *collector, uint32_t user, uint64_t bytes)
{
    struct op_allowance *storage = &collector->ranges.storage;
    if (!op_allowance_is_left(storage, user, collector->now))
        return false;
    op_allowance_spend(storage, user, bytes, collector->now);
    return true;
}

static size_t detail_bytes(const struct op_live_range *range)
{
    const struct op_range_details *details = op_live_range_details(range);
    return details ? details->lines.size + details->code.size + details->unwind.size : 0;
}

/* As above, but leaves a quarter of the allowance for names. */
static bool pay_for_details(struct op_collector *collector, struct op_process *process,
                            uint32_t user, const struct op_live_range *range)
{
    const struct op_allowance *storage = &collector->ranges.storage;
    if (op_allowance_exceeds(storage, user, storage->burst / 4, collector->now))
        return pay_for_storage(collector, user, detail_bytes(range));
    log_shortage(collector, process, NO_DISK_FOR_DETAILS);
    return false;
}

static void store(struct op_collector *collector, const struct op_process *process,
                  const struct op_range_op *op, uint64_t serial, const struct op_live_range *range)
{
    if (collector->output.encoder)
        op_encoder_range(collector->output.encoder, op,
                         process ? process->key : (struct op_process_key){0}, serial,
                         range ? range->origin : 0, range ? range->size : 0);
}

static void store_piece(struct op_collector *collector, struct op_process *process,
                        const struct op_range_entry *piece, bool with_details)
{
    struct op_live_range *range = piece->value;
    struct op_range_op op = {.verb = OP_RANGE_ADD,
                             .scope = range->scope,
                             .repeated = range->is_on_record &&
                                         range->stored_segment != collector->output.segment,
                             .time = range->time,
                             .start = piece->start,
                             .end = piece->end,
                             .label = op_live_range_label(range)};
    size_t bytes = OPERATION_BYTES + strlen(op.label.name) + strlen(op.label.file);
    char name[SHORT_TEXT_LIMIT + 1];
    if (!pay_for_storage(collector, range->author, bytes)) {
        log_shortage(collector, process, NO_DISK_FOR_NAMES);
        snprintf(name, sizeof name, "%s", op.label.name);
        op.label.name = name;
        if (strlen(op.label.file) > SHORT_TEXT_LIMIT)
            op.label.file = "";
    } else if (with_details && pay_for_details(collector, process, range->author, range)) {
        op.details = *op_live_range_details(range);
    }
    if (with_details)
        range->details_segment = collector->output.segment;
    store(collector, process, &op, range->serial, range);
    range->is_on_record |= piece->end - piece->start == range->size &&
                           (range->scope != OP_SCOPE_PROCESS || !process->fork_depth);
}

/* Brings what the author pays for the map's entries up to date. False if it cannot be afforded. */
static bool pay_for_pieces(struct op_collector *collector, const struct target *target)
{
    if (target->author == OP_TRUSTED_USER || !target->process || !target->live)
        return true;
    struct op_piece_charge *charge = &target->process->pieces;
    if (!charge->bytes)
        *charge = (struct op_piece_charge){&collector->ranges.memory, target->author, 0};
    uint64_t due = OP_MIN((target->live->map.count + 2) * PIECE_BYTES, charge->bytes + PATH_BYTES);
    if (due < charge->bytes)
        op_quota_return(charge->shares, charge->user, charge->bytes - due);
    else if (!op_quota_take(charge->shares, charge->user, due - charge->bytes))
        return false;
    charge->bytes = due;
    return true;
}

/* An operation that arrives after newer ones takes only what they left. */
static void put_in_order(struct op_collector *collector, const struct target *target,
                         uint64_t start, uint64_t end, uint64_t time, struct op_live_range *range)
{
    struct op_live_ranges *live = target->live;
    struct op_allowance *allowance = &collector->ranges.steps;
    struct op_range_entry other;
    unsigned steps = 0;
    for (uint64_t below = end;
         time < live->latest && op_range_map_last_in(&live->map, start, below, &other);
         below = other.start) {
        if (++steps > FREE_STEPS) {
            if (!op_allowance_is_left(allowance, target->author, collector->now) ||
                !pay_for_pieces(collector, target))
                return;
            op_allowance_spend(allowance, target->author, 1, collector->now);
        }
        if (((struct op_live_range *)other.value)->time <= time)
            continue;
        op_range_map_put(&live->map, other.end, end, range);
        end = other.start;
    }
    op_range_map_put(&live->map, start, end, range);
    live->latest = OP_MAX(live->latest, time);
}

static void store_removal(struct op_collector *collector, const struct target *target,
                          uint64_t start, uint64_t end, uint64_t time)
{
    struct op_range_op op = {
        .verb = OP_RANGE_REMOVE, .scope = target->scope, .time = time, .start = start, .end = end};
    store(collector, target->process, &op, collector->ranges.next_serial++, NULL);
}

/* Whether samples came before a range did, so that no hit will ask for it or its details. */
static bool was_sampled(const struct op_process *process, uint64_t start, uint64_t end)
{
    if (!process)
        return false;
    uint64_t first = start >> GRAIN_BITS, last = (end - 1) >> GRAIN_BITS;
    if (process->retired || process->sampled.count >= SAMPLED_LIMIT || last - first > GRAINS_ASKED)
        return process->samples > 0;
    for (uint64_t grain = first; grain <= last; grain++) {
        if (op_table_get(&process->sampled, grain, 0))
            return true;
    }
    return false;
}

static bool is_stored_at_once(struct op_collector *collector, const struct target *target,
                              uint64_t start, uint64_t end)
{
    struct op_process *process = target->process;
    if (!process ||
        op_allowance_is_left(&collector->ranges.storage, target->author, collector->now))
        return true;
    if (process->late_ranges >= process->samples || !was_sampled(process, start, end))
        return false;
    process->late_ranges++;
    return true;
}

static void remove_range(struct op_collector *collector, const struct target *target,
                         uint64_t start, uint64_t end, uint64_t time)
{
    if (is_stored_at_once(collector, target, start, end)) {
        pay_for_storage(collector, target->author, OPERATION_BYTES);
        store_removal(collector, target, start, end, time);
    } else if (target->live) {
        target->live->unstored_removal = OP_MAX(target->live->unstored_removal, time);
    }
    if (!target->live)
        return;
    struct op_range_entry last;
    if (pay_for_pieces(collector, target)) {
        put_in_order(collector, target, start, end, time, NULL);
    } else if (op_range_map_last_in(&target->live->map, start, end, &last)) {
        op_range_map_put(&target->live->map, start, OP_MAX(end, last.end), NULL); /* splits none */
        target->live->latest = OP_MAX(target->live->latest, time);
    }
}

static void refuse(struct op_collector *collector, const struct op_range_change *change,
                   const char *reason)
{
    collector->counters.mappings_refused++;
    op_log(collector->options.log, "ignored the range at 0x%" PRIx64 " (pid %" PRIu32 "): %s",
           change->start, change->pid, reason);
}

static bool pay_for_range(struct op_collector *collector, const struct target *target,
                          const struct op_live_range *range)
{
    struct op_quota *memory = &collector->ranges.memory;
    size_t count = target->live ? target->live->map.count : 0;
    /* Past half of the memory, only small scopes may grow: one process cannot starve the rest. */
    bool is_big = count >= SCOPE_RANGE_LIMIT / 64 || range->bytes > 4096;
    return count < SCOPE_RANGE_LIMIT &&
           !(is_big && op_quota_held(memory, target->author) >= LIVE_BYTES_LIMIT / 2) &&
           pay_for_pieces(collector, target) && op_quota_take(memory, target->author, range->bytes);
}

static void admit_range(struct op_collector *collector, const struct target *target,
                        const struct op_range_change *change, struct op_live_range *range)
{
    struct op_ranges *ranges = &collector->ranges;
    if (!pay_for_range(collector, target, range)) {
        refuse(collector, change, "too many ranges are live; remove some");
        remove_range(collector, target, change->start, change->end, change->time);
        return;
    }
    range->owner = ranges;
    range->author = target->author;
    range->serial = ranges->next_serial++;
    ranges->announced += range->scope != OP_SCOPE_KERNEL;
    if (!change->on_demand && is_stored_at_once(collector, target, change->start, change->end)) {
        store_piece(collector, target->process,
                    &(struct op_range_entry){change->start, change->end, range},
                    range->has_details && was_sampled(target->process, change->start, change->end));
        range->stored_segment = collector->output.segment;
        range->is_on_record = true;
    }
    if (target->live)
        put_in_order(collector, target, change->start, change->end, change->time, range);
    OP_PROBE(oprofiled, mapping_added, change->pid, change->start, change->end,
             op_live_range_label(range).name);
}

/* Details stop at two thirds of a user's share, and short of where root's large processes do. */
static bool has_memory_for_details(const struct op_quota *memory, uint32_t user, uint64_t bytes)
{
    uint64_t held = op_quota_held(memory, user);
    return held + bytes <= memory->limit * 3 / 8 && op_quota_admit(memory, user, held / 2 + bytes);
}

/*
 * Node's map also names bytecode, at ever new addresses of its heap, and never takes one back. What
 * has not become executable after a long while is let go, before it crowds out the names of code.
 */
static void sweep_unmapped(struct op_process *process, uint64_t now)
{
    struct op_range_map *ranges = &process->space.ranges.map;
    for (int step = 0; step < SWEEP_STEPS && ranges->count > UNSWEPT_LIMIT; step++) {
        struct op_range_entry piece, mapping;
        if (!op_range_map_last_in(ranges, 0, process->swept_down_to, &piece)) {
            process->swept_down_to = UINT64_MAX;
        } else if (op_range_map_last_in(&process->space.mappings, piece.start, piece.end,
                                        &mapping)) {
            process->swept_down_to = OP_MIN(piece.start, mapping.start);
        } else {
            process->swept_down_to = piece.start;
            if (((struct op_live_range *)piece.value)->time + UNMAPPED_TIME < now)
                op_range_map_put(ranges, piece.start, piece.end, NULL);
        }
    }
}

static void add_range(struct op_collector *collector, const struct target *target,
                      const struct op_range_change *change)
{
    struct op_live_range *range = change->range, *bare = NULL;
    if (target->process && target->process->key.birth + UNMAPPED_TIME < collector->now)
        sweep_unmapped(target->process, collector->now);
    if (range->has_details &&
        !has_memory_for_details(&collector->ranges.memory, target->author, range->bytes)) {
        log_shortage(collector, target->process, NO_MEMORY_FOR_DETAILS);
        bare = op_live_range_create(&(struct op_range_op){.scope = target->scope,
                                                          .time = change->time,
                                                          .start = change->start,
                                                          .end = change->end,
                                                          .label = op_live_range_label(range)});
    }
    admit_range(collector, target, change, bare ? bare : range);
    op_shared_release(bare);
}

static void move_range(struct op_collector *collector, const struct target *target,
                       const struct op_range_change *change)
{
    struct op_range_entry piece;
    if (!target->live || !op_range_map_find(&target->live->map, change->start, &piece) ||
        piece.start != change->start) {
        refuse(collector, change, "no live range begins there, so none can be moved");
        return;
    }
    const struct op_live_range *old = piece.value;
    struct op_range_op op = {.verb = OP_RANGE_ADD,
                             .scope = target->scope,
                             .time = change->time,
                             .start = change->end,
                             .end = change->end + (piece.end - piece.start),
                             .label = op_live_range_label(old)};
    if (op.end < op.start) {
        refuse(collector, change, "the move would pass the end of the address space");
        return;
    }
    /* The copy is paid for, or a few bytes of input would cost us megabytes of work. */
    if (old->has_details && piece.start == old->origin &&
        pay_for_details(collector, target->process, target->author, old))
        op.details = *op_live_range_details(old);
    struct op_range_change add = {.pid = change->pid,
                                  .time = op.time,
                                  .start = op.start,
                                  .end = op.end,
                                  .range = op_live_range_create(&op)};
    remove_range(collector, target, piece.start, piece.end, change->time);
    if (add.range)
        add_range(collector, target, &add);
    op_shared_release(add.range);
}

/* A file stays open while its process changes hands: by a setuid program, or by a reused pid. */
static bool may_name(struct op_collector *collector, uint32_t author, struct op_process *process)
{
    if (author == OP_TRUSTED_USER || (process->user_is_checked && process->user == author))
        return true;
    op_process_check_user(collector, process);
    return process->user == author || !process->user_is_checked;
}

static void apply(struct op_collector *collector, const struct op_range_change *change,
                  uint32_t author)
{
    struct target target = {.scope = change->scope, .author = author};
    if (change->scope == OP_SCOPE_PROCESS) {
        target.process = op_processes_at(collector, change->pid, change->time);
        if (!target.process && !(target.process = op_pickup_process(collector, change->pid))) {
            refuse(collector, change, "there is no such process");
            return;
        }
        if (!may_name(collector, author, target.process)) {
            refuse(collector, change, "the process is now another user's");
            return;
        }
        target.live = target.process->retired ? NULL : &target.process->space.ranges;
    } else {
        target.live = change->scope == OP_SCOPE_GLOBAL ? &collector->ranges.global
                                                       : &collector->ranges.kernel;
    }
    if (change->verb == OP_RANGE_ADD)
        add_range(collector, &target, change);
    else if (change->verb == OP_RANGE_REMOVE)
        remove_range(collector, &target, change->start, change->end, change->time);
    else
        move_range(collector, &target, change);
}

void op_ranges_apply(struct op_collector *collector, const struct op_range_batch *batch)
{
    set_limits(collector);
    for (size_t i = 0; i < batch->changes.count; i++)
        apply(collector, &batch->changes.items[i], batch->author);
}

void op_ranges_handle_ksymbol(struct op_collector *collector, const struct op_record *record)
{
    struct op_range_op op = {
        .verb = record->ksymbol.unload ? OP_RANGE_REMOVE : OP_RANGE_ADD,
        .scope = OP_SCOPE_KERNEL,
        .time = record->time,
        .start = record->ksymbol.start,
        .end = record->ksymbol.end,
        .label = {.name = record->ksymbol.name,
                  .image = record->ksymbol.bpf ? "[bpf]" : "[kernel-generated]",
                  .flags = OP_RANGE_EXACT}};
    struct op_range_entry known;
    /* One that was found in kallsyms has no size there, and may have been given too much. */
    if (record->ksymbol.unload &&
        op_range_map_find(&collector->ranges.kernel.map, op.start, &known) &&
        known.start == op.start)
        op.end = OP_MAX(op.end, known.end);
    struct op_range_batch *batch = op_range_batch_create();
    if (batch && !op_range_batch_add(batch, &op))
        op_ranges_apply(collector, batch);
    op_range_batch_destroy(batch);
}

void op_ranges_unmapped(struct op_collector *collector, struct op_process *process, uint64_t start,
                        uint64_t end, uint64_t time)
{
    struct op_range_entry covered;
    if (op_range_map_last_in(&process->space.ranges.map, start, end, &covered))
        remove_range(
            collector,
            &(struct target){&process->space.ranges, process, OP_SCOPE_PROCESS, process->user},
            start, end, time);
}

void op_ranges_free(struct op_ranges *ranges)
{
    op_range_map_free(&ranges->global.map);
    op_range_map_free(&ranges->kernel.map);
    op_table_free(&ranges->repeated);
    op_quota_free(&ranges->memory);
    op_allowance_free(&ranges->storage);
    op_allowance_free(&ranges->steps);
}

static uint64_t time_of(const struct op_range_entry *piece)
{
    return ((const struct op_live_range *)piece->value)->time;
}

bool op_ranges_find(const struct op_ranges *ranges, const struct op_process *process,
                    const struct op_space *space, uint64_t address, bool in_file,
                    struct op_range_entry *piece)
{
    if (space->ranges.map.count && op_range_map_find(&space->ranges.map, address, piece))
        return true;
    bool found = ranges->global.map.count && op_range_map_find(&ranges->global.map, address, piece);
    if (in_file)
        return found && process->key.birth <= time_of(piece);
    struct op_range_entry own;
    if (!op_range_map_find(&ranges->kernel.map, address, &own))
        return found;
    if (!found || time_of(&own) > time_of(piece))
        *piece = own;
    return true;
}

/* True the first time that the current segment is asked for this pair. */
static bool is_first_in_segment(struct op_collector *collector, uint64_t what, uint64_t where)
{
    struct op_ranges *ranges = &collector->ranges;
    if (ranges->repeated_segment != collector->output.segment ||
        ranges->repeated.count >= REPEATED_LIMIT)
        op_table_free(&ranges->repeated);
    ranges->repeated_segment = collector->output.segment;
    if (op_table_get(&ranges->repeated, what, where))
        return false;
    op_table_put(&ranges->repeated, what, where, 1);
    return true;
}

static uint64_t place_in(const struct op_process *process, uint64_t address)
{
    return op_hash_pair(address, process->key.birth, process->key.pid);
}

void op_ranges_hit(struct op_collector *collector, struct op_process *process, uint64_t address,
                   const struct op_range_entry *piece)
{
    struct op_live_range *range = piece ? piece->value : NULL;
    if ((!range || range->scope == OP_SCOPE_PROCESS) && process->sampled.count < SAMPLED_LIMIT &&
        !process->retired)
        op_table_add(&process->sampled, address >> GRAIN_BITS, 0, 1);
    /* The reader may know of a range here that has since ended. Any later time than that could
     * end one whose name is still on its way. The complement is no range's serial. */
    uint64_t removed = process->space.ranges.unstored_removal;
    if (!range && removed && is_first_in_segment(collector, ~removed, place_in(process, address)))
        store_removal(collector, &(struct target){.process = process, .scope = OP_SCOPE_PROCESS},
                      address, address + 1, removed);
    if (!range)
        return;
    uint32_t segment = collector->output.segment;
    bool needs_details = range->has_details && range->details_segment != segment;
    bool is_own = range->scope == OP_SCOPE_PROCESS;
    /* The reader follows forks only so far. */
    if (range->stored_segment == segment && !needs_details &&
        !(is_own && process->fork_depth > OP_ANCESTOR_LIMIT))
        return;
    if (is_first_in_segment(collector, range->serial,
                            is_own ? place_in(process, piece->start) : piece->start))
        store_piece(collector, process, piece, needs_details);
}
