/*
 * Tells the opener which files the running processes map and which ones samples need, and keeps the
 * images of those that are likely to run again. All of this belongs to the collector's thread.
 */
#ifndef DAEMON_MODEL_FILE_USE_H
#define DAEMON_MODEL_FILE_USE_H

#include "daemon/model/images.h"

/*
 * Records in `files` that a running process now has a new mapping, which may be NULL, at [start,
 * end). A file is held open while such a map, or a copy of one, has it. So the caller copies the
 * map at a fork, and frees it at an exit, even if the process's mappings are kept for late samples.
 */
void op_images_use(struct op_range_map *files, uint64_t start, uint64_t end,
                   struct op_mapping *mapping, uint64_t time);
/* Says that this part of the mapping's file will be asked about, even if process `pid` ends. */
void op_mapping_need_file(struct op_mapping *mapping, enum op_file_part part, uint32_t pid);
/* A watched file that runs again is opened only once a sample needs it, and may be deleted while
 * its samples lie unread. So call this before a long sleep: it has each such file opened that has
 * stayed mapped for 50 ms. Returns when to call it again for those mapped since, or UINT64_MAX. */
uint64_t op_images_hold_mapped(struct op_images *images, uint64_t now);
/* Lets go of the libraries that processes have unloaded, and of the images that are no longer
 * likely to be mapped again. Call it about once a second. */
void op_images_sweep(struct op_images *images, uint64_t now);
/* Lets go of all such images. Call it before op_images_stop(). */
void op_images_forget_recent(struct op_images *images);

/* Call it for each frame of each sample. */
static inline void op_mapping_sampled(struct op_mapping *mapping, uint32_t pid, uint64_t time)
{
    if (mapping->image->file && time >= mapping->image->next_need) {
        mapping->image->next_need = time + OP_SECOND;
        op_mapping_need_file(mapping, OP_PART_CODE, pid);
    }
}

#endif
