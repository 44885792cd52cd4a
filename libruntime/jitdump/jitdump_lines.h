/* Turns the two kinds of jitdump record that hold source positions into a range's line table. */
#ifndef LIBRUNTIME_JITDUMP_JITDUMP_LINES_H
#define LIBRUNTIME_JITDUMP_JITDUMP_LINES_H

#include "libruntime/js/script_paths.h"
#include "libutil/cursor.h"
#include "libutil/range_op.h"

/* All zeroes is ready for use. */
struct op_jitdump_lines {
    struct op_buffer table;
    bool from_v8;
    struct op_js_script_paths scripts; /* of the loads so far, if it is from V8 */
};

/*
 * Each takes the body of the record that came before `load`, and completes the load's label and
 * details, which then point into `lines` and the body. A record about other code is ignored.
 * False if the record is damaged or too big, in which case the load has no line table.
 */
bool op_jitdump_lines_from_debug_info(struct op_jitdump_lines *lines, struct op_cursor body,
                                      struct op_range_op *load);
bool op_jitdump_lines_from_source(struct op_jitdump_lines *lines, struct op_cursor body,
                                  struct op_range_op *load);

#endif
