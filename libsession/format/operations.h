/* Decodes the range operations of a ranges or repeats frame. */
#ifndef LIBSESSION_FORMAT_OPERATIONS_H
#define LIBSESSION_FORMAT_OPERATIONS_H

#include "libsession/format/frame.h"
#include "libsession/format/model.h"
#include "libutil/range_op.h"

/* The arguments of op_encoder_range(). Texts and details point into the frame. */
struct op_stored_operation {
    struct op_range_op op;
    struct op_process_key process;
    uint64_t serial, origin, size;
    bool is_known;      /* false if its verb or scope is from a later release */
    bool has_extension; /* it has fields from a later release */
};

/*
 * Steps over one operation of a plain frame whose boot id has been read. Each is stored as a change
 * from the last, so pass the same `stored` each time, zeroed at first. Returns false at the end,
 * with the frame's cursor failed if the frame is malformed.
 */
bool op_operation_next(struct op_frame *frame, struct op_stored_operation *stored);

#endif
