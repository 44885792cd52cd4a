/* Parses the operations of a ranges or repeats frame. */
#ifndef LIBSESSION_READ_STORED_RANGE_H
#define LIBSESSION_READ_STORED_RANGE_H

#include "libsession/format/frame.h"
#include "libsession/format/model.h"
#include "libsession/format/range_rule.h"
#include "libutil/range_op.h"

struct op_history_op {
    struct op_range_order order;
    uint64_t start, end;
    uint64_t origin, size; /* the whole of the code; a size of 0 marks a removal */
    struct op_range_label label;
    uint32_t resolved; /* the resolver's cache of the symbol's id plus one; 0 at first */
};

/* Its texts and details point into the frame. */
struct op_stored_range {
    struct op_history_op op;
    struct op_range_details details;
    enum op_range_scope kind;
    struct op_process_key process; /* for OP_SCOPE_PROCESS */
    uint64_t scope;                /* from op_scope_id() */
};

struct op_range_parser {
    struct op_stored_range range;
    struct op_cursor in; /* it has failed if the frame is malformed */
    bool has_skipped;    /* an operation or field from a later release */
    /* Private. */
    uint32_t version;
    uint64_t boot;
    struct op_process_key process;
};

/* These hashes stand for a boot, and for one scope of a boot. They are stored in derived files. */
uint64_t op_boot_hash(const char *boot_id);
uint64_t op_scope_id(uint64_t boot, enum op_range_scope kind, struct op_process_key process);

/* Takes a frame with a plain payload. */
struct op_range_parser op_range_parser_start(const struct op_frame *frame);
/* Sets the parser's `range`, or returns false at the end. */
bool op_range_parser_next(struct op_range_parser *parser);

/* Returns whether the operation also names samples that came before it. */
static inline bool op_names_earlier(const struct op_history_op *op)
{
    return op->size && !(op->label.flags & OP_RANGE_EXACT);
}

#endif
