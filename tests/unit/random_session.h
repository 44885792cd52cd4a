/*
 * A session that is made from a seed, with everything that could tell a summary from its segments:
 * names that come late or are dated back, reused addresses, forks, reboots, new versions of a file,
 * inlined and interpreted frames, waits, the heap, losses and notices.
 */
#ifndef TESTS_UNIT_RANDOM_SESSION_H
#define TESTS_UNIT_RANDOM_SESSION_H

#include "libsession/write/segment.h"
#include "libutil/range_op.h"

enum {
    RANDOM_SEGMENTS = 14,
    RANDOM_OPERATIONS = 16 /* in a segment, at most */
};

struct random_segment {
    uint64_t seed;
    unsigned boot;
    uint64_t start, end; /* seconds since 1970 */
    size_t operation_count;
    struct op_range_op operations[RANDOM_OPERATIONS];
};

struct random_session {
    struct random_segment segments[RANDOM_SEGMENTS];
};

/* Returns a number below `bound`, and advances the seed. */
uint64_t random_below(uint64_t *seed, uint64_t bound);
void random_session_plan(struct random_session *session, uint64_t seed);
/*
 * Writes a segment of the plan, and leaves it open. With `stands_alone`, it holds the operations of
 * all later segments itself, and has none for earlier ones. Any failure aborts.
 */
struct op_segment *random_session_write(const struct random_session *session, size_t index,
                                        int folder, bool stands_alone);

#endif
