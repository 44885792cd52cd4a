/* Reads a function's name and script from its SharedFunctionInfo, and turns positions into lines.
 */
#ifndef LIBRUNTIME_JS_FUNCTIONS_H
#define LIBRUNTIME_JS_FUNCTIONS_H

#include "libruntime/js/heap.h"
#include "libutil/table.h"

enum {
    OP_V8_SCRIPT_ID = 64
};

/* Where the lines of a script begin. */
struct op_v8_lines;

/* The lines of the scripts that were met. All zeroes is ready for use. */
struct op_v8_scripts {
    struct op_table lines;
    size_t bytes;
};

struct op_v8_function {
    uint32_t index;                  /* in the description */
    const struct op_v8_lines *lines; /* NULL if the script's source cannot be read */
};

/* Returns the function's Script, or 0. */
uint64_t op_v8_script_of(struct op_v8_heap *heap, uint64_t shared);
/* Adds the function to a description, under the name that V8's perf map gives it. */
bool op_v8_add_function(struct op_v8_heap *heap, struct op_v8_scripts *scripts, uint64_t shared,
                        struct op_description_writer *out, struct op_v8_function *function);
/* Returns the line of an offset into the script, or 0 if that is unknown. */
uint32_t op_v8_line_at(const struct op_v8_lines *lines, uint32_t position);

/* Empties the cache if it has grown too large. That ends the life of all `lines`. */
void op_v8_scripts_trim(struct op_v8_scripts *scripts);
void op_v8_scripts_free(struct op_v8_scripts *scripts);

#endif
