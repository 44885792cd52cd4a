#include "libquery/recorded.h"

#include "libutil/clock.h"

/* Each segment reads the wall clock anew, so neighbours may be this far apart without a pause. */
#define CLOCK_JITTER OP_MILLISECOND

static bool extend(struct op_stretch *stretch, struct op_stretch later)
{
    if (later.start < stretch->start ||
        (later.start > stretch->end && later.start - stretch->end > CLOCK_JITTER))
        return false;
    stretch->end = OP_MAX(stretch->end, later.end);
    return true;
}

int op_recorded_add(struct op_recorded *recorded, uint64_t start, uint64_t duration)
{
    struct op_stretch added = {start, start + duration};
    size_t count = recorded->stretches.count;
    if (added.end <= start || (count && extend(&recorded->stretches.items[count - 1], added)))
        return 0;
    return OP_ARRAY_APPEND(&recorded->stretches, added);
}

static int compare_starts(const void *left, const void *right)
{
    const struct op_stretch *a = left, *b = right;
    return OP_COMPARE(a->start, b->start);
}

void op_recorded_finish(struct op_recorded *recorded)
{
    OP_ARRAY_SORT(&recorded->stretches, compare_starts);
    struct op_stretch *stretches = recorded->stretches.items;
    size_t kept = 0;
    for (size_t i = 0; i < recorded->stretches.count; i++)
        if (!kept || !extend(&stretches[kept - 1], stretches[i]))
            stretches[kept++] = stretches[i];
    recorded->stretches.count = kept;
    recorded->total = op_recorded_between(recorded, 0, UINT64_MAX);
}

uint64_t op_recorded_between(const struct op_recorded *recorded, uint64_t from, uint64_t to)
{
    const struct op_stretch *stretches = recorded->stretches.items;
    size_t first = 0;
    for (size_t beyond = recorded->stretches.count; first < beyond;) {
        size_t middle = first + (beyond - first) / 2;
        if (stretches[middle].end <= from)
            first = middle + 1;
        else
            beyond = middle;
    }
    uint64_t sum = 0;
    for (size_t i = first; i < recorded->stretches.count && stretches[i].start < to; i++)
        sum += OP_MIN(stretches[i].end, to) - OP_MAX(stretches[i].start, from);
    return sum;
}

void op_recorded_free(struct op_recorded *recorded)
{
    OP_ARRAY_FREE(&recorded->stretches);
    *recorded = (struct op_recorded){0};
}
