#include "libsession/read/spans.h"

#include <errno.h>

#include "libsession/format/frame.h"
#include "libutil/sort.h"

/* `next` must not begin before `span`. */
static bool join(struct op_span *span, struct op_span next, uint64_t gap)
{
    if (next.first > span->last && next.first - span->last - 1 > gap)
        return false;
    span->last = OP_MAX(span->last, next.last);
    return true;
}

int op_spans_add(struct op_spans *spans, uint64_t first, uint64_t last)
{
    struct op_span added = {first, last};
    size_t count = spans->count;
    if (count && spans->items[count - 1].first <= first && join(&spans->items[count - 1], added, 0))
        return 0;
    return OP_ARRAY_APPEND(spans, added);
}

static void close_gaps(struct op_spans *spans, uint64_t gap)
{
    size_t kept = 0;
    for (size_t i = 0; i < spans->count; i++) {
        if (!kept || !join(&spans->items[kept - 1], spans->items[i], gap))
            spans->items[kept++] = spans->items[i];
    }
    spans->count = kept;
}

int op_spans_sort(struct op_spans *spans)
{
    if (OP_SORT_BY_ADDRESS(spans))
        return -ENOMEM;
    close_gaps(spans, 0);
    return 0;
}

void op_spans_coarsen(struct op_spans *spans, size_t limit)
{
    for (uint64_t gap = 15; spans->count > limit; gap = gap << 1 | 1)
        close_gaps(spans, gap);
}

bool op_spans_overlap(const struct op_spans *spans, uint64_t first, uint64_t last)
{
    size_t rank = OP_COUNT_UP_TO(spans, last);
    return rank && first <= spans->items[rank - 1].last;
}

void op_spans_put(struct op_buffer *out, const struct op_spans *spans)
{
    struct op_buffer block = {0};
    for (size_t i = 0; i < spans->count; i++) {
        op_buffer_uleb(&block, spans->items[i].first - (i ? spans->items[i - 1].last : 0));
        op_buffer_uleb(&block, spans->items[i].last - spans->items[i].first);
    }
    op_frame_put_block(out, &block);
    op_buffer_free(&block);
}

bool op_spans_next(struct op_cursor *stored, struct op_span *span)
{
    span->first = span->last + op_cursor_uleb(stored);
    span->last = span->first + op_cursor_uleb(stored);
    return !stored->failed;
}

int op_spans_load(struct op_spans *spans, struct op_cursor stored)
{
    spans->count = 0;
    for (struct op_span span = {0}; op_spans_next(&stored, &span);) {
        if (OP_ARRAY_APPEND(spans, span))
            return -ENOMEM;
    }
    return 0;
}
