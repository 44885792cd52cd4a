/* Delivers digests to a sink. See digest_writer.h. */
#ifndef LIBSESSION_READ_DIGEST_READER_H
#define LIBSESSION_READ_DIGEST_READER_H

#include "libsession/read/dictionary.h"
#include "libsession/read/sink.h"

/* Set the first member and zero the rest. It serves one digest after another. */
struct op_digest_reader {
    const struct op_sink *sink;

    struct op_dictionary dictionary;
    OP_ARRAY(struct op_pending_origin) origins;
    /* What is not delivered yet, all of which is in one of the visitor's steps. */
    uint64_t step;
    OP_ARRAY(uint32_t) pending; /* origins, in the order in which they were met */
    OP_ARRAY(struct op_pending_counts) lists;
    struct op_buffer list_bytes;
    OP_ARRAY(struct op_stack_sum) totals; /* by the dictionary's stack; zeroes between origins */
    OP_ARRAY(struct op_profile_sum) sums;
};

/* Those that return an int return 0, the visitor's result, -EBADMSG or -ENOMEM. */

/* Takes what op_dictionary_open() takes. Flush the previous digest first. */
int op_digest_open(struct op_digest_reader *reader, struct op_cursor dictionary,
                   bool has_inlined_frames);
/* Returns whether no cell of a segment lies across the visitor's time bounds, or across a step. */
bool op_digest_suits(const struct op_profile_visitor *visitor, struct op_cursor cells);
/* Takes the cells of a segment, which must suit. Their samples may be held back until a flush. */
int op_digest_add(struct op_digest_reader *reader, struct op_cursor cells);
int op_digest_flush(struct op_digest_reader *reader);
void op_digest_reader_free(struct op_digest_reader *reader);

#endif
