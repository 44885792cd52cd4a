/*
 * Reduces a commands file to what is still in force: for each process, and for the lines without a
 * pid, ranges that do not overlap. Those can be applied in any order and any number of times, which
 * the lines themselves cannot, because of their moves.
 */
#ifndef DAEMON_FEEDS_PIPE_REPLAY_H
#define DAEMON_FEEDS_PIPE_REPLAY_H

#include "daemon/feeds/pipe/command_reader.h"

struct op_replay {
    /* The caller sets these. While the sink has a range, its stamp is in the reader's command. */
    struct op_command_reader *reader;
    int fd;
    uint64_t size;
    struct op_range_sink sink;
    bool report_bad_lines;
    bool stamped_only;  /* count a line without a stamp as one of another boot */
    bool with_removals; /* also pass on the places that were emptied, as removes */

    /* The caller zeroes these, and the replay sets them. */
    uint64_t consumed; /* less than `size` if the last line is unfinished */
    uint64_t lines, lines_of_other_boots;
};

/* Returns 0 or a negative errno. */
int op_replay_run(struct op_replay *replay);

#endif
