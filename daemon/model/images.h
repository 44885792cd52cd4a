/*
 * The code that is mapped right now. An image lives only while some process maps it, so a program
 * that is rebuilt between two runs is always opened anew. Each user has images of their own, so
 * that none decides which file names another's code, and each pays for what they map. All of this
 * belongs to the collector's thread.
 */
#ifndef DAEMON_MODEL_IMAGES_H
#define DAEMON_MODEL_IMAGES_H

#include "daemon/helper/loader.h"
#include "libutil/quota.h"
#include "libutil/range_map.h"
#include "libutil/table.h"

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

    /* Other parts attach their own state here, which is released with the image. */
    struct op_shared *store_data, *unwind;
};

struct op_mapping {
    struct op_shared shared;
    struct op_image *image;
    uint64_t start, end, offset;  /* as it was made; later ones may have cut into it */
    struct op_shared *store_data; /* the store attaches its own state here */
};

/* All that these point to is borrowed. */
struct op_images_options {
    int root;  /* a descriptor of "/", or -1 to open files by path alone */
    bool live; /* false for a recording */
    const struct op_kernel_text *kernel; /* NULL if the kernel has no names */
    struct op_loader *loader;
    const char *const *chosen; /* the paths of --image */
    size_t chosen_count;
};

struct op_images {
    struct op_images_options options;
    struct op_opener *opener;
    struct op_table by_key;
    struct op_quota memory;
    /* Mappings that all processes share. */
    struct op_mapping *kernel_text, *kernel_rest, *truncated;
};

int op_images_start(struct op_images *images, const struct op_images_options *options);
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
