/* Reads a runtime's file one segment at a time, to search it for what no symbol points to. */
#ifndef LIBRUNTIME_INSPECT_SEGMENTS_H
#define LIBRUNTIME_INSPECT_SEGMENTS_H

#include "libimage/elf/elf.h"

/* Start with all zeroes, and free `bytes` at the end. */
struct op_segment_copy {
    uint8_t *bytes;
    size_t size;
    uint64_t address; /* at link time */
    bool is_code;

    /* Private. */
    size_t next, total_size;
};

/* Replaces the copy by that of the next segment that can be read. Returns false after the last. */
bool op_copy_next_segment(const struct op_elf *elf, struct op_segment_copy *copy);

#endif
