/* Where a recording's segments go, and how long they are kept. */
#ifndef DAEMON_STORE_FOLDER_H
#define DAEMON_STORE_FOLDER_H

#include <stdbool.h>
#include <stdint.h>

#include "libutil/log.h"

struct op_writer_options {
    /* Opens the folder for the next segment, and creates it if need be. Returns a new descriptor
     * or a negative errno. It is called on the writer's thread and on that of upkeep.h. */
    int (*open_folder)(void *context);
    void *folder_context;
    uint64_t max_size, max_age; /* retention; 0 for no limit */
    uint64_t thin_after;        /* 0 for never */
    bool has_upkeep;            /* start that thread, without which nothing is thinned */
    struct op_log *log;
};

#endif
