/* The symbols that one segment holds for an image, by offset. All zeroes is an empty list. */
#ifndef LIBSESSION_READ_SYMBOLS_H
#define LIBSESSION_READ_SYMBOLS_H

#include "libsession/format/model.h"
#include "libutil/array.h"

struct op_defined_symbol {
    struct op_symbol_def def;
    uint32_t resolved; /* the profile's id plus one */
};

struct op_symbols {
    OP_ARRAY(struct op_defined_symbol) list; /* in any order, before the first search */
    /* Private. */
    struct op_symbol_start *starts;
    uint32_t *bucket_ends;
    uint64_t low, high;
    unsigned shift;
};

/* NULL if none covers the offset, or if memory runs out, which sets `*failed`. */
struct op_defined_symbol *op_symbols_find(struct op_symbols *symbols, uint64_t offset,
                                          bool *failed);
void op_symbols_free(struct op_symbols *symbols);

#endif
