/*
 * To save TLB misses, some programs copy their code onto huge pages at its own address. The kernel
 * then no longer says which file the code came from, but the file's other mappings still surround
 * it.
 */
#ifndef LIBPROC_MOVED_TEXT_H
#define LIBPROC_MOVED_TEXT_H

#include "libproc/mapping.h"

/* True for code in the kinds of memory that text is moved onto. Generated code looks the same. */
bool op_may_be_moved_text(const struct op_mmap *mapping);

/*
 * Decides whether such code at [start, end) is a file's text, from the lines of /proc/PID/maps just
 * `before` and `after` it, whose paths are not used. If so, the file is that of `after`, and
 * `*offset` is the place of `start` in it. Where they leave a doubt, the answer is false.
 */
bool op_place_moved_text(const struct op_mmap *before, uint64_t start, uint64_t end,
                         const struct op_mmap *after, uint64_t *offset);

#endif
