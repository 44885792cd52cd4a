/*
 * A sample is unwound as it is read, straight from the ring. Only one that needs something which
 * is on its way, an unwind table or a runtime's description of new code, is copied and parked,
 * together with the address space of its moment.
 */
#include "daemon/sample/stacks.h"

#include <sys/queue.h>

#include "daemon/sample/frames.h"
#include "libproc/lines.h"
#include "libutil/clock.h"

/* The frames of one stack, by default and at most. The largest copy of a stack holds fewer than
 * the most. A deeper stack is truncated. */
#define DEFAULT_DEPTH 1024U
#define DEPTH_LIMIT 8192U
/* The kernel's default for perf_event_max_stack. */
#define DEFAULT_CHAIN_LIMIT 127
/* The memory and the time for samples that wait for an unwind table, and for those that wait for a
 * runtime to describe its code. The two are apart, because some code is never described. Past a
 * limit, a sample is counted with the frames that it has. */
#define TABLE_WAIT_BYTES ((size_t)32 << 20)
#define TABLE_PATIENCE (10 * OP_SECOND)
#define NAME_WAIT_BYTES ((size_t)4 << 20)
#define NAME_PATIENCE (200 * OP_MILLISECOND)
/* The same for samples that wait for the sandbox to read a runtime's memory. */
#define ANSWER_WAIT_BYTES ((size_t)32 << 20)
#define ANSWER_PATIENCE (2 * OP_SECOND)
/* How long a dump waits for tables, and then for answers. It is short, because the rings go on
 * filling. */
#define DUMP_PATIENCE (30 * OP_MILLISECOND)

struct parked {
    STAILQ_ENTRY(parked) link;
    size_t bytes;
    uint64_t deadline;
    const struct op_image *awaited; /* NULL unless it waits for a table */
    bool waits_for_name;
    uint64_t answer_deadline; /* 0 until it first waits for answers */
    uint64_t replies;         /* the runtime's count of them when it was last walked */
    struct op_space space;
    char command[OP_COMMAND_SIZE]; /* The thread may be renamed while the sample waits. */
    struct op_walked_sample leaf;
    struct op_sample_frame leaf_frame;
    struct op_sample sample;
    uint64_t words[]; /* the chain, the registers, the interpreter's frames and the stack */
};

/* The first sample has the earliest deadline, or one that is nearly so. */
struct wait_queue {
    STAILQ_HEAD(, parked) samples;
    size_t count, bytes;
};

struct op_stacks {
    struct op_stacks_options options;
    struct op_frame_finder finder;
    struct wait_queue for_tables, for_names, for_answers;
    struct op_source_function unknown;
    bool is_warm;                    /* a sample has been walked in this drain */
    struct op_sample_frame frames[]; /* the finder's three arrays */
};

static uint32_t read_chain_limit(int root)
{
    int64_t limit;
    bool is_known =
        root >= 0 && op_read_number(root, "proc/sys/kernel/perf_event_max_stack", &limit);
    return is_known && limit > 0 && limit <= UINT32_MAX ? (uint32_t)limit : DEFAULT_CHAIN_LIMIT;
}

struct op_stacks *op_stacks_create(const struct op_stacks_options *options)
{
    uint32_t depth = options->max_depth ? OP_MIN(options->max_depth, DEPTH_LIMIT) : DEFAULT_DEPTH;
    size_t room = depth + 1;
    struct op_stacks *stacks =
        calloc(1, sizeof *stacks + room * (2 * sizeof *stacks->frames + sizeof(uint64_t)));
    if (!stacks)
        return NULL;
    stacks->options = *options;
    stacks->finder =
        (struct op_frame_finder){.ranges = options->ranges,
                                 .tables = op_unwind_tables_create(options->loader, options->log),
                                 .truncated = options->truncated,
                                 .live = options->live,
                                 .chain_limit = read_chain_limit(options->root),
                                 .depth_limit = depth,
                                 .runtimes = options->runtimes,
                                 .unknown = &stacks->unknown,
                                 .leaf_only = options->leaf_only,
                                 .frames = stacks->frames,
                                 .merged = stacks->frames + room,
                                 .stack_pointers = (uint64_t *)(stacks->frames + 2 * room)};
    stacks->unknown = (struct op_source_function){.name = "[unknown]", .file = ""};
    STAILQ_INIT(&stacks->for_answers.samples);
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

/* Returns NULL if the copy would take more than `room` bytes. */
static struct parked *copy_sample(const struct op_walked_sample *leaf,
                                  const struct op_sample *sample, size_t room)
{
    size_t chain = sample->chain_length * sizeof *sample->chain;
    size_t registers = __builtin_popcountll(sample->register_mask) * sizeof *sample->registers;
    size_t bytes =
        sizeof(struct parked) + chain + registers + sample->interpreted_size + sample->stack_size;
    struct parked *parked = room && bytes <= room ? malloc(bytes) : NULL;
    if (!parked)
        return NULL;
    *parked = (struct parked){
        .bytes = bytes, .space = op_space_copy(leaf->space), .leaf = *leaf, .sample = *sample};
    void *next = parked->words;
    parked->sample.chain = append(&next, sample->chain, chain);
    parked->sample.registers = append(&next, sample->registers, registers);
    parked->sample.interpreted = append(&next, sample->interpreted, sample->interpreted_size);
    parked->sample.stack = append(&next, sample->stack, sample->stack_size);
    parked->leaf.space = &parked->space;
    parked->leaf_frame = leaf->frames[0];
    parked->leaf.command = memcpy(parked->command, leaf->task->command, sizeof parked->command);
    parked->leaf.frames = &parked->leaf_frame;
    op_shared_retain(leaf->cgroup);
    op_shared_retain(leaf->task);
    leaf->task->process->parked_samples++;
    return parked;
}

static void destroy_parked(struct parked *parked)
{
    parked->leaf.task->process->parked_samples--;
    op_space_free(&parked->space);
    op_shared_release(parked->leaf.cgroup);
    op_shared_release(parked->leaf.task);
    free(parked);
}

static void enqueue(struct wait_queue *queue, struct parked *parked)
{
    STAILQ_INSERT_TAIL(&queue->samples, parked, link);
    queue->count++;
    queue->bytes += parked->bytes;
}

static struct parked *take_first(struct wait_queue *queue)
{
    struct parked *parked = STAILQ_FIRST(&queue->samples);
    STAILQ_REMOVE_HEAD(&queue->samples, link);
    queue->count--;
    queue->bytes -= parked->bytes;
    return parked;
}

static bool is_due(const struct wait_queue *queue, uint64_t now)
{
    return queue->count && STAILQ_FIRST(&queue->samples)->deadline <= now;
}

static size_t room_left(const struct wait_queue *queue, size_t limit)
{
    return limit - OP_MIN(limit, queue->bytes);
}

static bool may_gain_from_a_name(const struct op_found_frames *found)
{
    enum op_counter cause = found->sample.cause;
    return found->met_unnamed_code && found->sample.truncated && cause != OP_COUNTER_CUT_DEPTH &&
           cause != OP_COUNTER_CUT_NO_TABLE;
}

static void wait_for_name(struct op_stacks *stacks, struct parked *parked, uint64_t since)
{
    op_range_map_free(&parked->space.files); /* This wait is too long to block an unmount for. */
    parked->awaited = NULL;
    parked->waits_for_name = true;
    parked->deadline = since + NAME_PATIENCE;
    enqueue(&stacks->for_names, parked);
}

static void wait_for_table(struct op_stacks *stacks, struct parked *parked,
                           const struct op_image *image)
{
    if (image != parked->awaited)
        parked->deadline = stacks->finder.now + TABLE_PATIENCE;
    parked->awaited = image;
    parked->waits_for_name = false;
    enqueue(&stacks->for_tables, parked);
}

static void wait_for_answers(struct op_stacks *stacks, struct parked *parked)
{
    if (!parked->answer_deadline)
        parked->answer_deadline = stacks->finder.now + ANSWER_PATIENCE;
    parked->awaited = NULL;
    parked->replies = op_followed_in(parked->leaf.task->process)->replies;
    enqueue(&stacks->for_answers, parked);
}

/* Counts the sample, or has it wait on. `now` is UINT64_MAX if nothing may wait any longer. */
static void try_again(struct op_stacks *stacks, struct parked *parked, uint64_t now)
{
    bool may_wait = now != UINT64_MAX;
    bool may_await_answers = now < (parked->answer_deadline ?: UINT64_MAX) &&
                             parked->bytes <= room_left(&stacks->for_answers, ANSWER_WAIT_BYTES);
    struct op_found_frames found;
    op_find_frames(&stacks->finder, &parked->leaf, &parked->sample, may_await_answers, &found);
    if (may_wait && found.awaited && (found.awaited != parked->awaited || now < parked->deadline)) {
        wait_for_table(stacks, parked, found.awaited);
    } else if (found.awaits_answers) {
        wait_for_answers(stacks, parked);
    } else if (may_wait && !parked->waits_for_name && may_gain_from_a_name(&found) &&
               parked->bytes <= room_left(&stacks->for_names, NAME_WAIT_BYTES)) {
        wait_for_name(stacks, parked, stacks->finder.now);
    } else {
        stacks->options.count(stacks->options.context, &found.sample);
        destroy_parked(parked);
    }
}

static void try_all_again(struct op_stacks *stacks, struct wait_queue *queue, uint64_t now)
{
    for (size_t left = queue->count; left; left--)
        try_again(stacks, take_first(queue), now);
}

/* The stack of a wait that goes on is counted in every slice until a better one replaces it. So it
 * is handed over as it is, and also waits on. */
static void count_all_now(struct op_stacks *stacks, struct wait_queue *queue, bool at_end)
{
    for (size_t left = queue->count; left; left--) {
        struct parked *parked = take_first(queue);
        if (at_end || !parked->leaf.wait.start || parked->leaf.wait.end) {
            try_again(stacks, parked, UINT64_MAX);
            continue;
        }
        struct op_found_frames found;
        op_find_frames(&stacks->finder, &parked->leaf, &parked->sample, false, &found);
        stacks->options.count(stacks->options.context, &found.sample);
        enqueue(queue, parked);
    }
}

static void try_those_with_replies(struct op_stacks *stacks, uint64_t now)
{
    for (size_t left = stacks->for_answers.count; left; left--) {
        struct parked *parked = take_first(&stacks->for_answers);
        const struct op_followed *followed = op_followed_in(parked->leaf.task->process);
        if (followed && followed->replies == parked->replies && now < parked->answer_deadline)
            enqueue(&stacks->for_answers, parked);
        else
            try_again(stacks, parked, now);
    }
}

static bool park(struct op_stacks *stacks, const struct op_walked_sample *leaf,
                 const struct op_sample *sample, const struct op_found_frames *found)
{
    struct parked *parked = NULL;
    if (found->awaited) {
        parked = copy_sample(leaf, sample, room_left(&stacks->for_tables, TABLE_WAIT_BYTES));
        if (parked)
            wait_for_table(stacks, parked, found->awaited);
    } else if (found->awaits_answers) {
        parked = copy_sample(leaf, sample, room_left(&stacks->for_answers, ANSWER_WAIT_BYTES));
        if (parked)
            wait_for_answers(stacks, parked);
    } else if (may_gain_from_a_name(found)) {
        parked = copy_sample(leaf, sample, room_left(&stacks->for_names, NAME_WAIT_BYTES));
        if (parked)
            wait_for_name(stacks, parked, leaf->time);
    }
    return parked;
}

void op_stacks_add(struct op_stacks *stacks, const struct op_walked_sample *leaf,
                   const struct op_sample *sample, uint64_t now)
{
    if (!stacks->is_warm)
        op_unwind_tables_warm(stacks->finder.tables);
    stacks->is_warm = true;
    stacks->finder.now = now;
    struct op_found_frames found;
    op_find_frames(&stacks->finder, leaf, sample, true, &found);
    if (stacks->options.live) {
        if (park(stacks, leaf, sample, &found))
            return;
        if (found.awaits_answers)
            op_find_frames(&stacks->finder, leaf, sample, false, &found);
    } else {
        /* A recording loses nothing while we wait. */
        while (found.awaited &&
               op_unwind_tables_await(stacks->finder.tables, op_now() + TABLE_PATIENCE)) {
            op_unwind_tables_poll(stacks->finder.tables, now);
            op_find_frames(&stacks->finder, leaf, sample, false, &found);
        }
    }
    stacks->options.count(stacks->options.context, &found.sample);
}

void op_stacks_poll(struct op_stacks *stacks, uint64_t now)
{
    stacks->finder.now = now;
    stacks->is_warm = false;
    if (op_unwind_tables_poll(stacks->finder.tables, now) || is_due(&stacks->for_tables, now))
        try_all_again(stacks, &stacks->for_tables, now);
    try_those_with_replies(stacks, now);
    while (is_due(&stacks->for_names, now))
        try_again(stacks, take_first(&stacks->for_names), now);
}

int op_stacks_fd(const struct op_stacks *stacks)
{
    return op_unwind_tables_fd(stacks->finder.tables);
}

void op_stacks_flush(struct op_stacks *stacks, uint64_t now, bool at_end)
{
    stacks->finder.now = now;
    struct op_runtimes *runtimes = stacks->options.runtimes;
    uint64_t deadline = op_now() + (at_end ? TABLE_PATIENCE : DUMP_PATIENCE);
    try_all_again(stacks, &stacks->for_names, now);
    if (runtimes)
        op_runtimes_send(runtimes);
    /* A sample that waits for a table may need answers too, and an answer may lead to a table. */
    while ((stacks->for_tables.count && op_unwind_tables_await(stacks->finder.tables, deadline)) ||
           (runtimes && stacks->for_tables.count + stacks->for_answers.count &&
            op_runtimes_await(runtimes, deadline + DUMP_PATIENCE)))
        op_stacks_poll(stacks, now);
    count_all_now(stacks, &stacks->for_answers, at_end);
    count_all_now(stacks, &stacks->for_tables, at_end);
    try_all_again(stacks, &stacks->for_names, UINT64_MAX);
}

void op_stacks_release(struct op_stacks *stacks)
{
    while (stacks && stacks->for_tables.count)
        destroy_parked(take_first(&stacks->for_tables));
    while (stacks && stacks->for_answers.count)
        destroy_parked(take_first(&stacks->for_answers));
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
