/* What the recorder and the reports agree on about the heap. */
#ifndef LIBSESSION_FORMAT_HEAP_H
#define LIBSESSION_FORMAT_HEAP_H

#include <string.h>

#include "libsession/format/model.h"

/* A stored notice that begins with this concerns only the reports of the live heap. */
#define OP_HEAP_NOTICE "event:heap "
/* The heap has no rate that a user could lower. */
#define OP_HEAP_LOSS_ADVICE "record with a smaller --stack-size, or on a machine that is less busy"

static inline bool op_event_counts_bytes(const struct op_event_info *event)
{
    return strcmp(event->unit, "bytes") == 0;
}

/* The live heap is a level, and not a sum over time. It has no stored samples of its own. */
static inline bool op_event_is_live_heap(const struct op_event_info *event)
{
    return op_event_counts_bytes(event) && strcmp(event->name, "heap") == 0;
}

/*
 * Returns the index of the event "alloc", which holds the blocks in every state and is followed by
 * the event "heap". If the run has none, it returns the number of its events.
 */
static inline uint32_t op_find_alloc_event(const struct op_run_info *run)
{
    for (uint32_t i = 0; i + 1 < run->event_count; i++)
        if (op_event_is_live_heap(&run->events[i + 1]))
            return i;
    return (uint32_t)run->event_count;
}

#endif
