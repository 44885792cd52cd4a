/*
 * When and where names changed: the times and addresses of range operations. Between two changes
 * of its addresses a stack has the same names, so its samples need no times of their own.
 */
#ifndef LIBSESSION_THIN_CHANGES_H
#define LIBSESSION_THIN_CHANGES_H

#include "libsession/format/frame.h"

struct op_change {
    uint64_t time, start, end;
};

struct op_address_span {
    uint64_t start, end;
};

/* Set the first three members and zero the rest. */
struct op_changes {
    const char *boot_id;
    /* All changes in [first, last] are known. `last` is lowered if there are too many. */
    uint64_t first, last;

    OP_ARRAY(struct op_change) list;
    OP_ARRAY(struct op_address_span) touched;
    struct op_buffer stored, plain;
};

/* Adds those of a segment, as far as they can be read. Returns 0 or a negative errno. */
int op_changes_gather(struct op_changes *changes, int fd, bool with_repeats, ZSTD_DCtx *zstd);
/* Call this between the gathering and the questions. Returns 0 or -ENOMEM. */
int op_changes_seal(struct op_changes *changes);

/* Returns the time of the last change at or before `time`, or 0. */
uint64_t op_changes_latest(const struct op_changes *changes, uint64_t time);
/* Chooses the times [from, to] for op_changes_touch(). Returns 0 or -ENOMEM. */
int op_changes_focus(struct op_changes *changes, uint64_t from, uint64_t to);
/* Returns whether a change at those times covers the address, in any process. */
bool op_changes_touch(const struct op_changes *changes, uint64_t address);
void op_changes_free(struct op_changes *changes);

#endif
