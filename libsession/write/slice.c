/*
 * A sample is counted by appending its stack id to an array, and the array is radix-sorted once a
 * second. That is cheaper than a hash table: the collector wakes with cold caches, an append misses
 * none, and the encoding wants the ids sorted anyway. A group that had samples keeps its memory for
 * the next slice, so a busy thread allocates nothing.
 */
#include "libsession/write/slice.h"

#include <errno.h>

#include "libsession/format/frame.h"
#include "libutil/sort.h"

enum {
    /* A single sample of a smaller weight shares one word with its stack. Others go in `large`. */
    WEIGHT_BITS = 40,
    DIGIT_BITS_LIMIT = (64 - WEIGHT_BITS) / 2,
    INSERTION_SORT_LIMIT = 32, /* samples, up to which a radix sort is not worth its tables */
    TALLY_SAMPLES = 1024,      /* from which an array by stack may be worth clearing */
    SPARE_BYTES = 256 /* what a group may keep for the next slice, however little it used */
};
#define WEIGHT_MASK ((UINT64_C(1) << WEIGHT_BITS) - 1)

struct stack_count {
    uint64_t stack, samples, weight;
};

struct op_slice_group {
    uint32_t thread, cpu, event;
    enum op_sample_state state;
    bool has_weights;
    OP_ARRAY(uint64_t) packed; /* single samples, each with its stack above its weight */
    OP_ARRAY(struct stack_count) large;
    struct op_buffer timed; /* already encoded */
    uint64_t last_time, last_gap;
};

static bool is_used(const struct op_slice_group *group)
{
    return group->packed.count || group->large.count || group->timed.size;
}

static uint64_t pair(uint32_t high, uint32_t low)
{
    return (uint64_t)high << 32 | low;
}

static struct op_slice_group *find_group(struct op_slice *slice,
                                         const struct op_encoder_sample *sample, bool has_weight)
{
    uint64_t who = pair(sample->state << 1 | has_weight, sample->thread),
             where = pair(sample->cpu, sample->event);
    struct op_slice_group *group = op_table_get_pointer(&slice->group_by_key, who, where);
    if (group)
        return group;
    if (OP_ARRAY_RESERVE(&slice->groups, slice->groups.count + 1) ||
        !(group = malloc(sizeof *group)))
        return NULL;
    *group = (struct op_slice_group){sample->thread, sample->cpu, sample->event, sample->state,
                                     .has_weights = has_weight};
    slice->groups.items[slice->groups.count++] = group;
    return op_table_put(&slice->group_by_key, who, where, (uintptr_t)group) ? NULL : group;
}

static int add_timed(struct op_slice_group *group, const struct op_encoder_sample *sample)
{
    /* No stack has the id 0, so a 0 can announce a count. */
    if (sample->count > 1 || !sample->stack) {
        op_buffer_uleb(&group->timed, 0);
        op_buffer_uleb(&group->timed, OP_MAX(sample->count, 1));
    }
    op_buffer_uleb(&group->timed, sample->stack);
    /* Samples come at a steady rate, so the change of the gap is a small number. */
    uint64_t gap = sample->time - group->last_time;
    op_buffer_zigzag(&group->timed, (int64_t)(gap - group->last_gap));
    if (group->has_weights)
        op_buffer_uleb(&group->timed, sample->weight);
    group->last_gap = group->last_time ? gap : 0;
    group->last_time = sample->time;
    return group->timed.failed ? -ENOMEM : 0;
}

static inline struct op_slice_group *
use_group(struct op_slice *slice, const struct op_encoder_sample *sample, bool has_weight)
{
    struct op_slice_group **recent = &slice->recent[sample->cpu % OP_COUNT_OF(slice->recent)];
    struct op_slice_group *group = *recent;
    if (group && group->thread == sample->thread && group->cpu == sample->cpu &&
        group->event == sample->event && group->state == sample->state &&
        group->has_weights == has_weight)
        return group;
    if ((group = *recent = find_group(slice, sample, has_weight)) && !is_used(group))
        slice->bytes += 2 * sizeof *group;
    return group;
}

static int add_large(struct op_slice *slice, struct op_slice_group *group, struct stack_count large)
{
    slice->bytes += sizeof large;
    return OP_ARRAY_APPEND(&group->large, large);
}

int op_slice_add(struct op_slice *slice, const struct op_encoder_sample *sample, bool has_weight)
{
    struct op_slice_group *group = use_group(slice, sample, has_weight);
    if (!group)
        return -ENOMEM;
    slice->bytes += sizeof(uint64_t);
    if (sample->time)
        return add_timed(group, sample);

    uint64_t weight = has_weight ? sample->weight : 0;
    if (sample->count > 1 || weight > WEIGHT_MASK)
        return add_large(slice, group,
                         (struct stack_count){sample->stack, OP_MAX(sample->count, 1), weight});
    return OP_ARRAY_APPEND(&group->packed, (uint64_t)sample->stack << WEIGHT_BITS | weight);
}

int op_slice_add_many(struct op_slice *slice, const struct op_encoder_sample *like,
                      const uint32_t *stacks, const uint64_t *weights, size_t count)
{
    size_t large = 0;
    for (size_t i = 0; weights && i < count; i++)
        large += weights[i] > WEIGHT_MASK;
    struct op_slice_group *group = use_group(slice, like, weights);
    if (!group || OP_ARRAY_RESERVE(&group->packed, group->packed.count + count) ||
        (large && OP_ARRAY_RESERVE(&group->large, group->large.count + large)))
        return -ENOMEM;
    slice->bytes += count * sizeof(uint64_t);
    uint64_t *next = group->packed.items + group->packed.count;
    for (size_t i = 0; i < count; i++) {
        uint64_t weight = weights ? weights[i] : 0;
        if (weight > WEIGHT_MASK)
            add_large(slice, group, (struct stack_count){stacks[i], 1, weight});
        else
            *next++ = (uint64_t)stacks[i] << WEIGHT_BITS | weight;
    }
    group->packed.count += count - large;
    return 0;
}

bool op_slice_is_empty(const struct op_slice *slice)
{
    static const uint64_t none[OP_COUNTER_COUNT];
    return !slice->bytes && !slice->event_counters.size && !slice->event_counters.failed &&
           !memcmp(slice->counters, none, sizeof none);
}

/* Sorts by stack, and returns whichever of the two arrays holds the result. */
static const uint64_t *sort_by_stack(uint64_t *items, uint64_t *spare, size_t count)
{
    if (count <= INSERTION_SORT_LIMIT) {
        for (size_t i = 0; i < count; i++) {
            size_t at = i;
            for (; at && spare[at - 1] > items[i]; at--)
                spare[at] = spare[at - 1];
            spare[at] = items[i];
        }
        return spare;
    }
    uint64_t used_bits = 0;
    for (size_t i = 0; i < count; i++)
        used_bits |= items[i];
    /* Many samples are worth the larger tables that sort any ids in two passes. */
    unsigned bits = 64 - (unsigned)__builtin_clzll(used_bits >> WEIGHT_BITS | 1);
    unsigned passes = bits > 16 && count < 1 << DIGIT_BITS_LIMIT ? 3 : 2;
    unsigned digit_bits = (bits + passes - 1) / passes, mask = (1U << digit_bits) - 1;
    for (unsigned shift = WEIGHT_BITS; shift < WEIGHT_BITS + bits; shift += digit_bits) {
        uint32_t places[(1 << DIGIT_BITS_LIMIT) + 1];
        memset(places, 0, (mask + 2) * sizeof *places);
        for (size_t i = 0; i < count; i++)
            places[(items[i] >> shift & mask) + 1]++;
        for (size_t digit = 1; digit <= mask; digit++)
            places[digit] += places[digit - 1];
        for (size_t i = 0; i < count; i++)
            spare[places[items[i] >> shift & mask]++] = items[i];
        uint64_t *sorted = spare;
        spare = items;
        items = sorted;
    }
    return items;
}

static inline void put_count(struct op_buffer *out, uint64_t stack_increase, uint64_t samples)
{
    op_buffer_uleb(out, stack_increase << 1 | (samples > 1));
    if (samples > 1)
        op_buffer_uleb(out, samples);
}

/*
 * Many samples without weights are quicker to count in an array by stack than to sort, if that is
 * not mostly empty. Returns false if it would be, or if memory runs out.
 */
static bool encode_by_tally(const struct op_slice_group *group, struct op_buffer *out)
{
    const uint64_t *items = group->packed.items;
    size_t count = group->packed.count;
    if (group->has_weights || group->large.count || count < TALLY_SAMPLES || count > UINT16_MAX)
        return false;
    uint64_t used_bits = 0;
    for (size_t i = 0; i < count; i++)
        used_bits |= items[i];
    size_t words = (used_bits >> WEIGHT_BITS) / 64 + 1;
    uint64_t *is_hit = words <= count / 2 ? calloc(words, 8 + 64 * sizeof(uint16_t)) : NULL;
    if (!is_hit)
        return false;
    uint16_t *tally = (uint16_t *)(is_hit + words);
    for (size_t i = 0; i < count; i++) {
        uint64_t stack = items[i] >> WEIGHT_BITS;
        tally[stack]++;
        is_hit[stack / 64] |= UINT64_C(1) << stack % 64;
    }
    uint64_t previous = 0;
    for (size_t i = 0; i < words; i++) {
        for (uint64_t left = is_hit[i]; left; left &= left - 1) {
            uint64_t stack = 64 * i + (uint64_t)__builtin_ctzll(left);
            put_count(out, stack - previous, tally[stack]);
            previous = stack;
        }
    }
    free(is_hit);
    return true;
}

/* Merges the two sorted lists, with one entry for each stack unless its sums would overflow. */
static void encode_counts(struct op_slice_group *group, uint64_t *spare, struct op_buffer *out)
{
    const uint64_t *packed = sort_by_stack(group->packed.items, spare, group->packed.count);
    out->failed |= group->large.count && OP_SORT_BY_ADDRESS(&group->large);
    const struct stack_count *large = group->large.items;
    size_t packed_count = group->packed.count, large_count = group->large.count;
    uint64_t previous = 0;
    for (size_t i = 0, j = 0; i < packed_count || j < large_count;) {
        struct stack_count sum = {.stack =
                                      i < packed_count ? packed[i] >> WEIGHT_BITS : UINT64_MAX};
        if (j < large_count)
            sum.stack = OP_MIN(sum.stack, large[j].stack);
        for (; i < packed_count && packed[i] >> WEIGHT_BITS == sum.stack; i++, sum.samples++)
            sum.weight += packed[i] & WEIGHT_MASK;
        for (; j < large_count && large[j].stack == sum.stack &&
               large[j].weight <= UINT64_MAX - sum.weight &&
               large[j].samples <= UINT64_MAX - sum.samples;
             j++) {
            sum.samples += large[j].samples;
            sum.weight += large[j].weight;
        }
        put_count(out, sum.stack - previous, sum.samples);
        if (group->has_weights)
            op_buffer_uleb(out, sum.weight);
        previous = sum.stack;
    }
}

void op_slice_encode(struct op_slice *slice, uint64_t start, uint64_t end,
                     struct op_buffer *payload)
{
    op_buffer_uleb(payload, end - start);
    op_buffer_uleb(payload, start);
    size_t counters = OP_COUNTER_COUNT;
    while (counters && !slice->counters[counters - 1])
        counters--;
    op_buffer_uleb(payload, counters);
    for (size_t i = 0; i < counters; i++)
        op_buffer_uleb(payload, slice->counters[i]);
    op_frame_put_block(payload, &slice->event_counters);

    OP_ARRAY(uint64_t) spare = {0};
    struct op_buffer block = {0};
    for (size_t i = 0; i < slice->groups.count; i++) {
        struct op_slice_group *group = slice->groups.items[i];
        if (!is_used(group))
            continue;
        if (OP_ARRAY_RESERVE(&spare, group->packed.count + 1)) {
            payload->failed = true;
            break;
        }
        op_buffer_uleb(payload, group->thread);
        op_buffer_uleb(payload, group->cpu);
        op_buffer_uleb(payload, (uint64_t)group->event << 1 | group->has_weights);
        op_buffer_clear(&block);
        if (!encode_by_tally(group, &block))
            encode_counts(group, spare.items, &block);
        op_frame_put_block(payload, &block);
        op_frame_put_block(payload, &group->timed);
        op_buffer_clear(&block);
        if (group->state)
            op_buffer_uleb(&block, group->state);
        op_frame_put_block(payload, &block);
    }
    op_buffer_free(&block);
    OP_ARRAY_FREE(&spare);
}

static void free_group(struct op_slice_group *group)
{
    OP_ARRAY_FREE(&group->packed);
    OP_ARRAY_FREE(&group->large);
    op_buffer_free(&group->timed);
    free(group);
}

/* A group keeps its memory only if the last slice used a fair part of it. */
static bool is_worth_keeping(const struct op_slice_group *group)
{
    size_t used = group->packed.count * sizeof(uint64_t) + group->timed.size;
    size_t held = group->packed.capacity * sizeof(uint64_t) + group->timed.capacity;
    return used && held <= 4 * used + SPARE_BYTES;
}

void op_slice_clear(struct op_slice *slice)
{
    size_t kept = 0;
    for (size_t i = 0; i < slice->groups.count; i++) {
        struct op_slice_group *group = slice->groups.items[i];
        if (!is_worth_keeping(group)) {
            op_table_remove(&slice->group_by_key,
                            pair(group->state << 1 | group->has_weights, group->thread),
                            pair(group->cpu, group->event));
            free_group(group);
            continue;
        }
        group->packed.count = group->last_time = group->last_gap = 0;
        OP_ARRAY_FREE(&group->large);
        op_buffer_clear(&group->timed);
        slice->groups.items[kept++] = group;
    }
    slice->groups.count = kept;
    slice->bytes = 0;
    op_buffer_clear(&slice->event_counters);
    memset(slice->recent, 0, sizeof slice->recent);
    memset(slice->counters, 0, sizeof slice->counters);
}

void op_slice_free(struct op_slice *slice)
{
    for (size_t i = 0; i < slice->groups.count; i++)
        free_group(slice->groups.items[i]);
    OP_ARRAY_FREE(&slice->groups);
    op_table_free(&slice->group_by_key);
    op_buffer_free(&slice->event_counters);
    *slice = (struct op_slice){0};
}
