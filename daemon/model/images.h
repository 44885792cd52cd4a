/*
 * The code that is mapped right now. An image lives only while some process maps it, so a program
 * that is rebuilt between two runs is always opened anew. Each user has images of their own, so
 * that none decides which file names another's code, and each pays for what they map. All of this
 * belongs to the collector's thread.
 */
#ifndef DAEMON_MODEL_IMAGES_H
#define DAEMON_MODEL_IMAGES_H

#include "daemon/helper/loader.h"
#include "daemon/model/shares.h"
#include "libutil/range_map.h"
#include "libutil/table.h"

/* An id in a segment. It is void once the collector has moved on to another. */
struct op_segment_id {
    uint32_t segment, id;
};

struct op_image {
    struct op_shared shared;
    struct op_images *owner;
    enum op_image_type type;
    uint32_t user;
    const char *path;
    struct op_file *file; /* for OP_IMAGE_FILE */
    bool chosen;          /* by --image */
    uint64_t key[2];
    uint64_t last_attempt; /* to open or check the file */

    struct op_segment_id stored;
    unsigned stored_version; /* the file's */
    size_t order_slot;       /* its place in the names order, plus one; 0 if it has none */

    struct op_shared *unwind; /* daemon/stacks/ keeps its table here; released with the image */
};

struct op_mapping {
    struct op_shared shared;
    struct op_image *image;
    uint64_t start, end, offset; /* as it was made; later ones may have cut into it */
    struct op_segment_id stored;
    uint32_t stored_image;
    uint32_t listed_for; /* the last process whose memory map has it in this segment */
};

struct op_images {
    const struct op_collector_options *options;
    struct op_opener *opener;
    struct op_loader *loader;
    struct op_table by_key;
    struct op_shares memory;
    /* Mappings that all processes share. */
    struct op_mapping *kernel_text, *kernel_rest, *truncated;
};

int op_images_start(struct op_images *images, const struct op_collector_options *options,
                    struct op_loader *loader);
/* After every mapping is released, and before the loader stops. */
void op_images_stop(struct op_images *images);

/* Who makes a mapping. */
struct op_mapper {
    uint32_t pid, user;
    bool is_program; /* it is of the file that the process executes */
};

/* Returns a new reference or NULL, and has the file opened. `time` is 0 for one found in /proc. */
struct op_mapping *op_images_map_for(struct op_images *images, struct op_mapper mapper,
                                     uint64_t time, const struct op_mmap *mmap);
/* The same, at our own expense. */
struct op_mapping *op_images_map(struct op_images *images, uint32_t pid, uint64_t time,
                                 const struct op_mmap *mmap);
/* True if --image names this path. */
bool op_images_chosen(const struct op_images *images, const char *path);

static inline bool op_image_is_anonymous(const struct op_image *image)
{
    return image->type == OP_IMAGE_ANON || image->type == OP_IMAGE_KERNEL_ANON;
}

#endif
