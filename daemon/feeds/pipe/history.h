/*
 * Folds a commands file into what is still in force: for each process, and for no process, ranges
 * that do not overlap. Applying them is the same in any order and any number of times, which a
 * replay of the lines themselves, with their moves, is not.
 */
#ifndef DAEMON_FEEDS_PIPE_HISTORY_H
#define DAEMON_FEEDS_PIPE_HISTORY_H

#include "daemon/feeds/pipe/intake.h"

struct op_history {
    /* Given. */
    struct op_intake *intake;
    int fd;
    uint64_t size;
    bool report_bad_lines;
    bool stamped_only;
    bool with_removals; /* also visit the places that were emptied, as removes */
    void (*visit)(void *context, const struct op_range_op *op, const struct op_stamp *stamp);
    void *context;

    /* Found. */
    uint64_t consumed; /* short of `size` if the last line is unfinished */
    uint64_t lines, lines_of_other_boots;
};

/* Returns 0 or a negative errno. */
int op_history_fold(struct op_history *history);

#endif
