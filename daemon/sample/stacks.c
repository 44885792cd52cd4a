/*
 * A sample is unwound as it is read, straight from the ring. Only one that needs something which
 * is on its way, a table or a runtime's word on new code, is copied and parked, together with the
 * address space of its moment. When its time or the room runs out it is counted as far as it got.
 */
#include "daemon/sample/stacks.h"

#include <fcntl.h>
#include <sys/queue.h>

#include "daemon/sample/frames.h"
#include "daemon/state.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/text.h"

enum {
    DEFAULT_DEPTH = 1024,
    DEPTH_LIMIT = 8192, /* more than the largest copy of a stack can hold */
    DEFAULT_CHAIN_LIMIT = 127,
};
#define PARKED_BYTES_LIMIT ((size_t)32 << 20)
/* Some code never gets a name, and must not take the room of samples that wait for a table. */
#define UNNAMED_BYTES_LIMIT ((size_t)4 << 20)
#define TABLE_PATIENCE (10 * OP_SECOND)
#define NAME_PATIENCE (200 * OP_MILLISECOND)
/* The rings go on filling while a dump waits. */
#define DUMP_PATIENCE (30 * OP_MILLISECOND)

struct parked {
    STAILQ_ENTRY(parked) link;
    size_t bytes;
    uint64_t deadline;
    const struct op_image *awaited; /* NULL while it waits for a name */
    struct op_space space;
    struct op_walked_sample leaf;
    struct op_sample sample;
    uint64_t words[]; /* the chain, the registers and the stack */
};

/* The first sample has the earliest deadline, or one that is nearly so. */
struct waiting_room {
    STAILQ_HEAD(, parked) samples;
    size_t count, bytes;
};

struct op_stacks {
    struct op_collector *collector;
    struct op_frame_finder finder;
    struct waiting_room for_tables, for_names;
    uint64_t frames[];
};

static uint32_t read_chain_limit(int root)
{
    struct op_buffer text = {0};
    uint64_t limit = 0;
    if (root >= 0 && !op_read_file(root, "proc/sys/kernel/perf_event_max_stack", 32, &text) &&
        text.size)
        op_parse_decimal((const char *)text.data, text.size - 1, &limit);
    op_buffer_free(&text);
    return limit && limit <= UINT32_MAX ? (uint32_t)limit : DEFAULT_CHAIN_LIMIT;
}

struct op_stacks *op_stacks_create(struct op_collector *collector)
{
    const struct op_collector_options *options = &collector->options;
    uint32_t depth = options->max_depth ? OP_MIN(options->max_depth, DEPTH_LIMIT) : DEFAULT_DEPTH;
    struct op_stacks *stacks = calloc(1, sizeof *stacks + depth * sizeof *stacks->frames);
    if (!stacks)
        return NULL;
    stacks->collector = collector;
    stacks->finder =
        (struct op_frame_finder){.collector = collector,
                                 .tables = op_unwind_tables_create(collector->loader, options->log),
                                 .chain_limit = read_chain_limit(options->root),
                                 .depth_limit = depth,
                                 .frames = stacks->frames};
    STAILQ_INIT(&stacks->for_tables.samples);
    STAILQ_INIT(&stacks->for_names.samples);
    if (!stacks->finder.tables) {
        free(stacks);
        return NULL;
    }
    return stacks;
}

static void *append(void **next, const void *bytes, size_t size)
{
    void *copy = *next;
    if (size)
        *next = mempcpy(copy, bytes, size);
    return copy;
}

/* NULL if it would take more than `room` bytes. */
static struct parked *copy_sample(const struct op_walked_sample *leaf,
                                  const struct op_sample *sample, size_t room)
{
    size_t chain = sample->chain_length * sizeof *sample->chain;
    size_t registers = __builtin_popcountll(sample->register_mask) * sizeof *sample->registers;
    size_t bytes = sizeof(struct parked) + chain + registers + sample->stack_size;
    struct parked *parked = room && bytes <= room ? malloc(bytes) : NULL;
    if (!parked)
        return NULL;
    *parked = (struct parked){
        .bytes = bytes, .space = op_space_copy(leaf->space), .leaf = *leaf, .sample = *sample};
    void *next = parked->words;
    parked->sample.chain = append(&next, sample->chain, chain);
    parked->sample.registers = append(&next, sample->registers, registers);
    parked->sample.stack = append(&next, sample->stack, sample->stack_size);
    parked->leaf.space = &parked->space;
    parked->leaf.frames = &parked->sample.ip;
    op_shared_retain(leaf->task);
    return parked;
}

static void destroy_parked(struct parked *parked)
{
    op_space_free(&parked->space);
    op_shared_release(parked->leaf.task);
    free(parked);
}

static void admit(struct waiting_room *room, struct parked *parked)
{
    STAILQ_INSERT_TAIL(&room->samples, parked, link);
    room->count++;
    room->bytes += parked->bytes;
}

static struct parked *take_first(struct waiting_room *room)
{
    struct parked *parked = STAILQ_FIRST(&room->samples);
    STAILQ_REMOVE_HEAD(&room->samples, link);
    room->count--;
    room->bytes -= parked->bytes;
    return parked;
}

static bool is_due(const struct waiting_room *room, uint64_t now)
{
    return room->count && STAILQ_FIRST(&room->samples)->deadline <= now;
}

static size_t room_left(const struct waiting_room *room, size_t limit)
{
    return limit - OP_MIN(limit, room->bytes);
}

static bool may_gain_from_a_name(const struct op_found_frames *found)
{
    enum op_counter cause = found->sample.cause;
    return found->met_unnamed_code && found->sample.truncated && cause != OP_COUNTER_CUT_DEPTH &&
           cause != OP_COUNTER_CUT_NO_TABLE;
}

static void wait_for_name(struct op_stacks *stacks, struct parked *parked)
{
    parked->awaited = NULL;
    parked->deadline = stacks->collector->now + NAME_PATIENCE;
    admit(&stacks->for_names, parked);
}

static void wait_for_table(struct op_stacks *stacks, struct parked *parked,
                           const struct op_image *image)
{
    if (image != parked->awaited)
        parked->deadline = stacks->collector->now + TABLE_PATIENCE;
    parked->awaited = image;
    admit(&stacks->for_tables, parked);
}

/* Counts the sample, or has it wait on. `now` is UINT64_MAX if nothing may wait any longer. */
static void try_again(struct op_stacks *stacks, struct parked *parked, uint64_t now)
{
    struct op_found_frames found = op_find_frames(&stacks->finder, &parked->leaf, &parked->sample);
    bool may_wait = now != UINT64_MAX;
    if (may_wait && found.awaited && (found.awaited != parked->awaited || now < parked->deadline)) {
        wait_for_table(stacks, parked, found.awaited);
    } else if (may_wait && parked->awaited && may_gain_from_a_name(&found) &&
               parked->bytes <= room_left(&stacks->for_names, UNNAMED_BYTES_LIMIT)) {
        wait_for_name(stacks, parked);
    } else {
        op_count_sample(stacks->collector, &found.sample);
        destroy_parked(parked);
    }
}

static void try_all_again(struct op_stacks *stacks, struct waiting_room *room, uint64_t now)
{
    for (size_t left = room->count; left; left--)
        try_again(stacks, take_first(room), now);
}

static bool park(struct op_stacks *stacks, const struct op_walked_sample *leaf,
                 const struct op_sample *sample, const struct op_found_frames *found)
{
    struct parked *parked = NULL;
    if (found->awaited) {
        parked = copy_sample(leaf, sample, room_left(&stacks->for_tables, PARKED_BYTES_LIMIT));
        if (parked)
            wait_for_table(stacks, parked, found->awaited);
    } else if (may_gain_from_a_name(found)) {
        parked = copy_sample(leaf, sample, room_left(&stacks->for_names, UNNAMED_BYTES_LIMIT));
        if (parked)
            wait_for_name(stacks, parked);
    }
    return parked;
}

void op_stacks_count(struct op_stacks *stacks, const struct op_walked_sample *leaf,
                     const struct op_sample *sample)
{
    struct op_collector *collector = stacks->collector;
    struct op_found_frames found = op_find_frames(&stacks->finder, leaf, sample);
    if (collector->options.source->live) {
        if (park(stacks, leaf, sample, &found))
            return;
    } else {
        /* A recording loses nothing while we wait. */
        while (found.awaited &&
               op_unwind_tables_await(stacks->finder.tables, op_now() + TABLE_PATIENCE)) {
            op_unwind_tables_tend(stacks->finder.tables, collector->now);
            found = op_find_frames(&stacks->finder, leaf, sample);
        }
    }
    op_count_sample(collector, &found.sample);
}

void op_stacks_tend(struct op_stacks *stacks, uint64_t now)
{
    if (op_unwind_tables_tend(stacks->finder.tables, now) || is_due(&stacks->for_tables, now))
        try_all_again(stacks, &stacks->for_tables, now);
    while (is_due(&stacks->for_names, now))
        try_again(stacks, take_first(&stacks->for_names), now);
}

void op_stacks_settle(struct op_stacks *stacks)
{
    const struct op_collector *collector = stacks->collector;
    bool is_last = collector->quitting || collector->source_has_ended;
    uint64_t deadline = op_now() + (is_last ? TABLE_PATIENCE : DUMP_PATIENCE);
    try_all_again(stacks, &stacks->for_names, collector->now);
    while (stacks->for_tables.count && op_unwind_tables_await(stacks->finder.tables, deadline))
        op_stacks_tend(stacks, collector->now);
    try_all_again(stacks, &stacks->for_tables, UINT64_MAX);
    try_all_again(stacks, &stacks->for_names, UINT64_MAX);
}

void op_stacks_release(struct op_stacks *stacks)
{
    while (stacks && stacks->for_tables.count)
        destroy_parked(take_first(&stacks->for_tables));
    while (stacks && stacks->for_names.count)
        destroy_parked(take_first(&stacks->for_names));
}

void op_stacks_destroy(struct op_stacks *stacks)
{
    if (!stacks)
        return;
    op_stacks_release(stacks);
    op_unwind_tables_destroy(stacks->finder.tables);
    free(stacks);
}
