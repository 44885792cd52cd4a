/* Finds the known names that are nearest to a mistyped one, for a message to suggest. */
#ifndef LIBUTIL_NEAREST_H
#define LIBUTIL_NEAREST_H

#include <stddef.h>

#include "libutil/buffer.h"

#define OP_NEAREST_LIMIT 4
/* Names that are at most this far apart differ by a slip of the fingers. */
#define OP_TYPO_DISTANCE 2

/* All zeroes has no names. */
struct op_nearest {
    struct op_near_name {
        char text[96];
        unsigned distance;
    } names[OP_NEAREST_LIMIT]; /* the best comes first */
    size_t count;
};

/*
 * Returns the edit distance, ignoring case. `typed` may be a glob, and any part of the real name
 * counts as nearly right.
 */
unsigned op_name_distance(const char *typed, const char *real);
/* Keeps a copy of the name if it is among the nearest so far. */
void op_nearest_add(struct op_nearest *nearest, const char *name, unsigned distance);
/* Appends the names that are about as near as the best one, separated by commas. */
void op_nearest_list(const struct op_nearest *nearest, struct op_buffer *out);

#endif
