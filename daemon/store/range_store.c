/*
 * An operation is normally stored when it happens, without its code and lines. Those follow when a
 * sample hits the range, and the range is repeated in each later segment in which it is hit.
 *
 * Any user can announce ranges without end, so each has an allowance of disk space. Past it, an
 * operation is stored only for a sample that needs it. What a flood writes then follows the CPU
 * time that its author spends.
 */
#include "daemon/store/range_store.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/store/ids.h"

/* A user's allowance. The burst is also at most an eighth of --max-size. Code and lines may not use
 * its last quarter, which is kept for names. */
#define DISK_BURST (UINT64_C(64) << 20)
#define DISK_PER_SECOND (32 << 10)
/* Past the allowance, a longer name is cut and a longer file name is left out. */
#define SHORT_TEXT_LIMIT 256
/* What an operation takes on disk, apart from its texts and details. */
#define OPERATION_BYTES 24
/* Samples are remembered by blocks of 256 bytes. If a process has more sampled blocks than this, or
 * a range spans more than this, any sample of the process counts as one in the range. */
#define BLOCK_BITS 8
#define SAMPLED_BLOCK_LIMIT (1 << 15)
#define RANGE_BLOCK_LIMIT 512
/* The entries of the table `written`. When it is full it is emptied, and some are written twice. */
#define WRITTEN_LIMIT (1 << 20)

/* This lies in a live range's `store_data`. That of its details is the segment in which they were
 * last offered, or 0. */
struct __attribute__((may_alias)) stored_range {
    uint32_t segment : 31;         /* where it was stored when it was added; or 0 */
    uint32_t is_whole_on_disk : 1; /* some segment holds all of it, under its owner */
};

static struct stored_range *stored_range(struct op_live_range *range)
{
    _Static_assert(sizeof(struct stored_range) <= sizeof range->store_data, "it must fit");
    return (struct stored_range *)&range->store_data;
}

static bool take_disk(struct op_range_store *ranges, uint32_t user, uint64_t bytes)
{
    return op_allowance_take(&ranges->disk, user, bytes, ranges->store->slice_start);
}

/* Each kind of shortage is logged once for a process, because it may go on for months. */
static void log_shortage(const struct op_range_store *ranges, struct op_process *process,
                         bool of_names)
{
    struct op_stored_process *stored = process ? op_stored_process(process) : NULL;
    if (!stored)
        return;
    bool *was_logged = of_names ? &stored->has_lost_names : &stored->has_lost_details;
    if (!*was_logged)
        op_log(ranges->store->options.writing->log,
               "process %" PRIu32
               ": %s, because its user's generated code takes too much disk space",
               process->key.pid,
               of_names ? "its names are stored only for samples, and long ones are cut"
                        : "some of its functions are stored without code or lines");
    *was_logged = true;
}

static void encode(const struct op_range_store *ranges, const struct op_process *process,
                   const struct op_range_op *op, uint64_t serial, struct op_range_extent extent)
{
    if (ranges->store->encoder)
        op_encoder_range(ranges->store->encoder, op,
                         process ? process->key : (struct op_process_key){0}, serial, extent.origin,
                         extent.size);
}

static void store_removal(const struct op_range_store *ranges, const struct op_range_news *removal)
{
    struct op_range_op op = {.verb = OP_RANGE_REMOVE,
                             .scope = removal->scope,
                             .time = removal->order.time,
                             .start = removal->start,
                             .end = removal->end};
    encode(ranges, removal->process, &op, removal->order.serial, (struct op_range_extent){0});
}

static void store_piece(struct op_range_store *ranges, struct op_process *process,
                        const struct op_range_entry *piece, bool with_details)
{
    const struct op_store *store = ranges->store;
    struct op_live_range *range = piece->value;
    struct stored_range *stored = stored_range(range);
    struct op_range_extent extent = op_live_range_extent(range, piece->start);
    uint32_t author = op_live_range_author(range);
    struct op_range_op op = {.verb = OP_RANGE_ADD,
                             .scope = op_live_range_scope(range),
                             .repeated =
                                 stored->is_whole_on_disk && stored->segment != store->segment,
                             .time = range->timed.order.time,
                             .start = piece->start,
                             .end = piece->end,
                             .label = op_live_range_label(range)};
    char name[SHORT_TEXT_LIMIT + 1];
    if (!take_disk(ranges, author,
                   OPERATION_BYTES + strlen(op.label.name) + strlen(op.label.file))) {
        log_shortage(ranges, process, true);
        snprintf(name, sizeof name, "%s", op.label.name);
        op.label.name = name;
        if (strlen(op.label.file) > SHORT_TEXT_LIMIT)
            op.label.file = "";
    } else if (with_details && op_allowance_exceeds(&ranges->disk, author, ranges->disk.burst / 4,
                                                    store->slice_start)) {
        op.details = op_live_range_details(range)->details;
        take_disk(ranges, author, op_details_size(&op.details));
    } else if (with_details) {
        log_shortage(ranges, process, false);
    }
    encode(ranges, process, &op, range->timed.order.serial, extent);
    if (with_details)
        op_live_range_details(range)->store_data = store->segment;
    /* A forked process may have inherited the range, and then is not its owner. */
    if (piece->end - piece->start == extent.size &&
        (op.scope != OP_SCOPE_PROCESS || !process->fork_depth))
        stored->is_whole_on_disk = true;
}

/* Returns whether samples came before the operation did, so that no later hit may ask for it. */
static bool was_sampled(const struct op_range_news *news)
{
    const struct op_process *process = news->process;
    if (!process || !process->store_data)
        return false;
    const struct op_table *sampled =
        &((const struct op_stored_process *)process->store_data)->sampled;
    uint64_t first = news->start >> BLOCK_BITS, last = (news->end - 1) >> BLOCK_BITS;
    if (process->retired || sampled->count >= SAMPLED_BLOCK_LIMIT ||
        last - first > RANGE_BLOCK_LIMIT)
        return process->samples > 0;
    for (uint64_t block = first; block <= last; block++) {
        if (op_table_get(sampled, block, 0))
            return true;
    }
    return false;
}

/* Past the allowance, each sample of a process pays for one operation that comes after it. */
static bool may_store_now(const struct op_range_store *ranges, const struct op_range_news *news)
{
    if (!news->process ||
        op_allowance_is_left(&ranges->disk, news->author, ranges->store->slice_start))
        return true;
    struct op_stored_process *stored = (struct op_stored_process *)news->process->store_data;
    if (!stored || stored->late_ranges >= news->process->samples || !was_sampled(news))
        return false;
    stored->late_ranges++;
    return true;
}

static void on_add(struct op_range_store *ranges, const struct op_range_news *news)
{
    if (news->on_demand || !may_store_now(ranges, news))
        return;
    store_piece(ranges, news->process,
                &(struct op_range_entry){news->start, news->end, news->range},
                op_live_range_details(news->range) && was_sampled(news));
    stored_range(news->range)->segment = ranges->store->segment;
    stored_range(news->range)->is_whole_on_disk = true;
}

static void keep_newer(struct op_range_order *kept, struct op_range_order order)
{
    if (op_range_order_compare(&order, kept) > 0)
        *kept = order;
}

/*
 * A segment may repeat a parent's range that its child removed in an earlier segment. Once that one
 * is deleted, the reader would let the child inherit the range, so the removal counts as missing.
 */
static void age_removals(struct op_removals *removals, uint32_t segment)
{
    if (removals->newest_segment != segment)
        keep_newer(&removals->missing, removals->newest);
    removals->newest_segment = segment;
}

static void on_remove(struct op_range_store *ranges, const struct op_range_news *news)
{
    bool is_stored = may_store_now(ranges, news);
    if (is_stored) {
        take_disk(ranges, news->author, OPERATION_BYTES);
        store_removal(ranges, news);
    }
    bool matters_later = news->process && (!is_stored || news->process->fork_depth);
    struct op_stored_process *stored = matters_later ? op_stored_process(news->process) : NULL;
    if (!stored)
        return;
    age_removals(&stored->removals, ranges->store->segment);
    keep_newer(is_stored ? &stored->removals.newest : &stored->removals.missing, news->order);
}

static void on_change(void *ranges, const struct op_range_news *news)
{
    if (news->range)
        on_add(ranges, news);
    else
        on_remove(ranges, news);
}

struct op_range_listener op_range_store_init(struct op_range_store *ranges, struct op_store *store)
{
    uint64_t max_size = store->options.writing->max_size;
    uint64_t burst = max_size ? OP_MIN(DISK_BURST, max_size / 8) : DISK_BURST;
    *ranges = (struct op_range_store){.store = store,
                                      .disk = {.burst = burst, .per_second = DISK_PER_SECOND}};
    return (struct op_range_listener){ranges, on_change};
}

void op_range_store_free(struct op_range_store *ranges)
{
    op_table_free(&ranges->written);
    op_allowance_free(&ranges->disk);
}

/* Returns true the first time in a segment that it is asked about an operation at this address in
 * this process, which may be NULL. */
static bool is_first_in_segment(struct op_range_store *ranges, uint64_t serial,
                                const struct op_process *process, uint64_t address)
{
    if (ranges->written_segment != ranges->store->segment || ranges->written.count >= WRITTEN_LIMIT)
        op_table_free(&ranges->written);
    ranges->written_segment = ranges->store->segment;
    uint64_t place =
        process ? op_hash_pair(address, process->key.birth, process->key.pid) : address;
    if (op_table_get(&ranges->written, serial, place))
        return false;
    op_table_put(&ranges->written, serial, place, 1);
    return true;
}

/*
 * The process has no range at the address, but if a removal is missing, the reader may still find
 * one there. A removal of this one byte prevents that wrong name. It gets the time of the missing
 * removal, because with the sample's time it could end a range whose name is still on its way.
 */
static void hide_removed_range(struct op_range_store *ranges, struct op_process *process,
                               uint64_t address)
{
    struct op_stored_process *stored = (struct op_stored_process *)process->store_data;
    if (!stored || process->retired)
        return;
    age_removals(&stored->removals, ranges->store->segment);
    struct op_range_order removal = stored->removals.missing;
    if (removal.time && is_first_in_segment(ranges, removal.serial, process, address))
        store_removal(ranges, &(struct op_range_news){.process = process,
                                                      .scope = OP_SCOPE_PROCESS,
                                                      .order = removal,
                                                      .start = address,
                                                      .end = address + 1});
}

void op_range_store_hit(struct op_range_store *ranges, struct op_process *process, uint64_t address,
                        const struct op_range_entry *piece)
{
    struct op_live_range *range = piece ? piece->value : NULL;
    bool is_own = !range || op_live_range_scope(range) == OP_SCOPE_PROCESS;
    struct op_stored_process *own = is_own && !process->retired ? op_stored_process(process) : NULL;
    if (own && own->sampled.count < SAMPLED_BLOCK_LIMIT)
        op_table_add(&own->sampled, address >> BLOCK_BITS, 0, 1);
    if (!range || !is_own)
        hide_removed_range(ranges, process, address);
    if (!range)
        return;
    const struct stored_range *stored = stored_range(range);
    uint32_t segment = ranges->store->segment;
    const struct op_kept_details *details = op_live_range_details(range);
    bool needs_details = details && details->store_data != segment;
    /* The reader looks for an inherited range only in a process's nearest ancestors. */
    bool reader_finds_it =
        stored->segment == segment && !(is_own && process->fork_depth > OP_ANCESTOR_LIMIT);
    if ((needs_details || !reader_finds_it) &&
        is_first_in_segment(ranges, range->timed.order.serial, is_own ? process : NULL,
                            piece->start))
        store_piece(ranges, process, piece, needs_details);
}
