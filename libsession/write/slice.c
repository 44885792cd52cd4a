/*
 * A sample is counted by appending its stack id to an array, and the array is radix-sorted once a
 * second. That is cheaper than a hash table: the collector wakes with cold caches, an append misses
 * none, and the encoding wants the ids sorted anyway. A group that had samples keeps its memory for
 * the next slice, so a busy thread allocates nothing.
 */
#include "libsession/write/slice.h"

#include <errno.h>

#include "libsession/format/frame.h"

enum {
    WEIGHT_BITS = 40,
    FEW = 32, /* samples, for which a radix sort is not worth its tables */
    SPARE_BYTES = 256
};
#define WEIGHT_MASK ((UINT64_C(1) << WEIGHT_BITS) - 1)

struct op_slice_group {
    uint32_t thread, cpu, event;
    uint64_t period;
    OP_ARRAY(uint64_t) counted; /* the stack above the weight */
    struct op_buffer timed;     /* already encoded */
    uint64_t last_time, last_gap;
};

static bool is_used(const struct op_slice_group *group)
{
    return group->counted.count || group->timed.size;
}

static uint64_t place_of(uint32_t cpu, uint32_t event)
{
    return (uint64_t)cpu << 32 | event;
}

static struct op_slice_group *find_group(struct op_slice *slice,
                                         const struct op_encoder_sample *sample, uint64_t period)
{
    uint64_t where = place_of(sample->cpu, sample->event);
    struct op_slice_group *group =
        op_table_get_pointer(&slice->group_by_key, sample->thread, where);
    if (group)
        return group;
    if (OP_ARRAY_RESERVE(&slice->groups, slice->groups.count + 1) ||
        !(group = malloc(sizeof *group)))
        return NULL;
    *group = (struct op_slice_group){
        .thread = sample->thread, .cpu = sample->cpu, .event = sample->event, .period = period};
    slice->groups.items[slice->groups.count++] = group;
    return op_table_put(&slice->group_by_key, sample->thread, where, (uintptr_t)group) ? NULL
                                                                                       : group;
}

int op_slice_add(struct op_slice *slice, const struct op_encoder_sample *sample, uint64_t period)
{
    struct op_slice_group **recent = &slice->recent[sample->cpu % OP_COUNT_OF(slice->recent)];
    struct op_slice_group *group = *recent;
    if (!group || group->thread != sample->thread || group->cpu != sample->cpu ||
        group->event != sample->event) {
        if (!(group = *recent = find_group(slice, sample, period)))
            return -ENOMEM;
        slice->bytes += is_used(group) ? 0 : 2 * sizeof *group;
    }
    slice->bytes += sizeof(uint64_t);

    if (sample->time) {
        /* Samples come at a steady rate, so the change of the gap is a small number. */
        uint64_t gap = sample->time - group->last_time;
        op_buffer_uleb(&group->timed, sample->stack);
        op_buffer_zigzag(&group->timed, (int64_t)(gap - group->last_gap));
        if (!period)
            op_buffer_uleb(&group->timed, sample->weight);
        group->last_gap = group->last_time ? gap : 0;
        group->last_time = sample->time;
        return group->timed.failed ? -ENOMEM : 0;
    }
    uint64_t *item = OP_ARRAY_PUSH(&group->counted);
    if (!item)
        return -ENOMEM;
    *item = (uint64_t)sample->stack << WEIGHT_BITS | OP_MIN(sample->weight, WEIGHT_MASK);
    return 0;
}

bool op_slice_is_empty(const struct op_slice *slice)
{
    static const uint64_t none[OP_COUNTER_COUNT];
    return !slice->bytes && !memcmp(slice->counters, none, sizeof none);
}

/* Sorts by stack, and returns whichever of the two arrays holds the result. */
static const uint64_t *sort_by_stack(uint64_t *items, uint64_t *spare, size_t count)
{
    if (count <= FEW) {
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
    for (unsigned shift = WEIGHT_BITS; shift < 64 && used_bits >> shift; shift += 8) {
        uint32_t places[257] = {0};
        for (size_t i = 0; i < count; i++)
            places[(items[i] >> shift & 0xff) + 1]++;
        for (size_t digit = 1; digit < 256; digit++)
            places[digit] += places[digit - 1];
        for (size_t i = 0; i < count; i++)
            spare[places[items[i] >> shift & 0xff]++] = items[i];
        uint64_t *sorted = spare;
        spare = items;
        items = sorted;
    }
    return items;
}

static void encode_counted(const struct op_slice_group *group, uint64_t *spare,
                           struct op_buffer *out)
{
    size_t count = group->counted.count;
    const uint64_t *items = sort_by_stack(group->counted.items, spare, count);
    uint64_t previous = 0;
    for (size_t i = 0; i < count;) {
        uint64_t stack = items[i] >> WEIGHT_BITS, samples = 0, weight = 0;
        for (; i < count && items[i] >> WEIGHT_BITS == stack; i++, samples++)
            weight += items[i] & WEIGHT_MASK;
        op_buffer_uleb(out, (stack - previous) << 1 | (samples > 1));
        if (samples > 1)
            op_buffer_uleb(out, samples);
        if (!group->period)
            op_buffer_uleb(out, weight);
        previous = stack;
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

    OP_ARRAY(uint64_t) spare = {0};
    struct op_buffer counted = {0};
    for (size_t i = 0; i < slice->groups.count; i++) {
        const struct op_slice_group *group = slice->groups.items[i];
        if (!is_used(group))
            continue;
        if (OP_ARRAY_RESERVE(&spare, group->counted.count + 1)) {
            payload->failed = true;
            break;
        }
        op_buffer_clear(&counted);
        encode_counted(group, spare.items, &counted);
        op_buffer_uleb(payload, group->thread);
        op_buffer_uleb(payload, group->cpu);
        op_buffer_uleb(payload, group->event);
        op_buffer_uleb(payload, group->period);
        op_frame_put_block(payload, &counted);
        op_frame_put_block(payload, &group->timed);
    }
    op_buffer_free(&counted);
    OP_ARRAY_FREE(&spare);
}

static void free_group(struct op_slice_group *group)
{
    OP_ARRAY_FREE(&group->counted);
    op_buffer_free(&group->timed);
    free(group);
}

/* What is kept stays in proportion to the last slice, whatever came before it. */
static bool is_worth_keeping(const struct op_slice_group *group)
{
    size_t used = group->counted.count * sizeof(uint64_t) + group->timed.size;
    size_t held = group->counted.capacity * sizeof(uint64_t) + group->timed.capacity;
    return used && held <= 4 * used + SPARE_BYTES;
}

void op_slice_clear(struct op_slice *slice)
{
    size_t kept = 0;
    for (size_t i = 0; i < slice->groups.count; i++) {
        struct op_slice_group *group = slice->groups.items[i];
        if (!is_worth_keeping(group)) {
            op_table_remove(&slice->group_by_key, group->thread,
                            place_of(group->cpu, group->event));
            free_group(group);
            continue;
        }
        group->counted.count = group->last_time = group->last_gap = 0;
        op_buffer_clear(&group->timed);
        slice->groups.items[kept++] = group;
    }
    slice->groups.count = kept;
    slice->bytes = 0;
    memset(slice->recent, 0, sizeof slice->recent);
    memset(slice->counters, 0, sizeof slice->counters);
}

void op_slice_free(struct op_slice *slice)
{
    for (size_t i = 0; i < slice->groups.count; i++)
        free_group(slice->groups.items[i]);
    OP_ARRAY_FREE(&slice->groups);
    op_table_free(&slice->group_by_key);
    *slice = (struct op_slice){0};
}
