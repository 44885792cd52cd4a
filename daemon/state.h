/* The inside of a collector, for the files that make it up. */
#ifndef DAEMON_STATE_H
#define DAEMON_STATE_H

#include "daemon/model/ranges.h"
#include "daemon/sample/count.h"
#include "daemon/store/output.h"
#include "libutil/queue.h"

struct op_collector {
    struct op_collector_options options;
    struct op_observers observers;

    /* The collector's thread owns these. */
    uint64_t now; /* how far the records have been handled */
    struct op_images images;
    struct op_processes processes;
    struct op_ranges ranges;
    struct op_output output;
    struct op_held_samples held;
    struct op_stacks *stacks; /* NULL without call stacks */
    struct op_collector_counters counters;
    struct op_mapping *strays[64]; /* stand-ins for pages that no mapping holds */
    uint64_t last_kernel_miss;
    uint32_t records_since_check;
    bool saw_changes, source_has_ended, quitting;
    uint64_t lost_since; /* when records were first lost that /proc has not made up for; or 0 */
    uint64_t next_pickup;
    struct op_completion after_quit;

    struct op_writer *writer;
    struct op_loader *loader;
    struct op_inbox *inbox;

    pthread_mutex_t published_lock;
    struct op_collector_counters published;
};

#endif
