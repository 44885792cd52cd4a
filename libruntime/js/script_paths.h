/*
 * Repairs the paths in V8's jitdumps. Node 20 writes a line table's path from memory that it has
 * just freed, so the first bytes are the allocator's, NULs among them. The names of functions hold
 * the same paths intact, so we remember those, and find them again by their length and their rest.
 */
#ifndef LIBRUNTIME_JS_SCRIPT_PATHS_H
#define LIBRUNTIME_JS_SCRIPT_PATHS_H

#include "libutil/intern.h"

#define OP_JS_JITDUMP_PADDING 0xdeadbeef /* V8 puts this into the unused word of the header */
#define OP_JS_GARBLED_BYTES 16

/* All zeroes is ready for use. */
struct op_js_script_paths {
    struct op_intern paths;
    struct op_table by_rest; /* (length, hash of the bytes that are never garbled) to a path */
    size_t bytes;
};

void op_js_script_paths_free(struct op_js_script_paths *known);
void op_js_script_paths_add(struct op_js_script_paths *known, const char *path);
/* The path that `garbled` was, or NULL if that is unsure. `likeliest`, if given, is tried first. */
const char *op_js_script_paths_repair(const struct op_js_script_paths *known, const char *garbled,
                                      size_t length, const char *likeliest);

#endif
