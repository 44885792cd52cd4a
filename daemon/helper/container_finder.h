/* A thread that looks for containers' names, with a sandbox of its own that starts when needed. */
#ifndef DAEMON_HELPER_CONTAINER_FINDER_H
#define DAEMON_HELPER_CONTAINER_FINDER_H

#include "libutil/container.h"

/* The queries that may be unanswered, or answered but not yet taken. */
#define OP_CONTAINER_QUERY_LIMIT 1024

struct op_container_query {
    uint64_t key[2]; /* for the asker */
    struct op_container container;

    /* The answer, as from op_container_find_name(). */
    char name[OP_CONTAINER_NAME_SIZE];
    bool is_final;
};

struct op_container_finder;

/* Borrows `root`, a descriptor of "/". Returns NULL if it cannot start. */
struct op_container_finder *op_container_finder_start(int root);
/* Takes NULL. A thread that hangs in a file system is left behind. */
void op_container_finder_stop(struct op_container_finder *finder);

/* Asks about a copy of the query. Returns false past the limit, or if memory runs out. */
bool op_container_finder_ask(struct op_container_finder *finder,
                             const struct op_container_query *query);
/*
 * Returns the oldest answer, which the caller frees, or NULL. It waits only until the thread has
 * been busy for `patience` without a pause, so one that hangs or is flooded costs that time once.
 */
struct op_container_query *op_container_finder_take(struct op_container_finder *finder,
                                                    uint64_t patience);

#endif
