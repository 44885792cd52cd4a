/* Sets of addresses, as lists of spans. */
#ifndef LIBSESSION_READ_SPANS_H
#define LIBSESSION_READ_SPANS_H

#include "libutil/buffer.h"
#include "libutil/cursor.h"

struct op_span {
    uint64_t first, last; /* both inclusive */
};

/* All zeroes is empty. Free it with OP_ARRAY_FREE. */
struct op_spans {
    struct op_span *items;
    size_t count, capacity;
};

/* Those that return an int return 0 or -ENOMEM. */
int op_spans_add(struct op_spans *spans, uint64_t first, uint64_t last);
/* Sorts the spans, and joins those that touch. The functions below need that. */
int op_spans_sort(struct op_spans *spans);
/* Closes the narrowest gaps, until at most `limit` spans are left. */
void op_spans_coarsen(struct op_spans *spans, size_t limit);
bool op_spans_overlap(const struct op_spans *spans, uint64_t first, uint64_t last);

/* Appends the spans as a block. */
void op_spans_put(struct op_buffer *out, const struct op_spans *spans);
/* Steps through such a block's content. `*span` holds the previous one, or zeroes at first. */
bool op_spans_next(struct op_cursor *stored, struct op_span *span);
/* Replaces the spans with those of such a block's content. */
int op_spans_load(struct op_spans *spans, struct op_cursor stored);

#endif
