/*
 * The code that is mapped right now. An image is a file, or some other kind of code, and a mapping
 * places a part of an image in a process. An image lives for as long as its mappings, which outlast
 * their process a little. Only a file that is known to be unchanged keeps its image, and with it
 * its unwind table, from one run to the next, so a program that is being rebuilt is opened anew.
 * Each user has images of their own, so that none decides which file names another's code, and each
 * pays for what they map. All of this belongs to the collector's thread.
 */
#ifndef DAEMON_MODEL_IMAGES_H
#define DAEMON_MODEL_IMAGES_H

#include "daemon/helper/loader.h"
#include "libutil/clock.h"
#include "libutil/quota.h"
#include "libutil/range_map.h"
#include "libutil/table.h"

struct op_image {
    struct op_shared shared;
    struct op_images *owner;
    enum op_image_type type;
    uint32_t user;
    const char *path;
    struct op_file *file; /* for OP_IMAGE_FILE, and for the vdso of 32-bit programs */
    bool chosen;          /* by --image */
    uint64_t key[2];

    /* These are for files only. */
    TAILQ_HEAD(op_mapping_list, op_mapping) in_use; /* by running processes, the oldest first */
    LIST_ENTRY(op_image) link;                      /* while `in_use` is not empty */
    TAILQ_ENTRY(op_image) recent_link;              /* while `last_mapped` is not 0 */
    uint64_t last_mapped;
    bool was_used;                  /* `in_use` has not always been empty */
    uint64_t last_check, next_need; /* times that limit our calls to the opener */
    uint64_t checked_cpu_time; /* of the process in which the file was last found still mapped */

    /* Other parts attach their own state here, which is released with the image. */
    struct op_shared *store_data, *unwind, *runtime;
};

struct op_mapping {
    struct op_shared shared;
    struct op_image *image;
    uint64_t start, end, offset;  /* as it was made; later ones may have cut into it */
    struct op_shared *store_data; /* the store attaches its own state here */

    uint32_t pid; /* a process that has, or had, this mapping */
    bool is_program;
    bool is_from_exec;   /* the kernel made it, so it is not unloaded as a library may be */
    bool is_from_record; /* if not, it is from /proc, and may be what is left of a larger one */
    bool is_shared_memory;
    struct op_shared use; /* counts the references of op_images_use() */
    TAILQ_ENTRY(op_mapping) link;
};

/* All that these point to is borrowed. */
struct op_images_options {
    bool live;                           /* false for a recording */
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
    /* The time of the last mapping that should not have waited in its ring; see daemon/pace.h. */
    uint64_t last_urgent;
    /* These belong to file_use.c. */
    LIST_HEAD(, op_image) in_use;
    /* This list holds references to the files that were lately mapped, the oldest first. */
    TAILQ_HEAD(op_image_queue, op_image) recent;
    uint64_t held_until; /* op_images_hold_mapped() has seen all that were mapped before this */
    size_t recent_count;
    uint64_t next_sweep, next_full_sweep;
    /* Mappings that all processes share. */
    struct op_mapping *kernel_text, *kernel_rest, *truncated;
};

int op_images_start(struct op_images *images, const struct op_images_options *options);
/* Call it after every mapping is released. */
void op_images_stop(struct op_images *images);

/* Who makes a mapping. */
struct op_mapper {
    uint32_t pid, user;
    bool is_program; /* it is of the file that the process executes */
};

/* Returns a new reference, or NULL past the user's quota. `time` is 0 for one found in /proc. */
struct op_mapping *op_images_map_for(struct op_images *images, struct op_mapper mapper,
                                     uint64_t time, const struct op_mmap *mmap);
/* Does the same, against the trusted user's quota. */
struct op_mapping *op_images_map(struct op_images *images, uint32_t pid, uint64_t time,
                                 const struct op_mmap *mmap);

/* True if --image names this path. */
bool op_images_chosen(const struct op_images *images, const char *path);

static inline bool op_image_is_anonymous(const struct op_image *image)
{
    return image->type == OP_IMAGE_ANON || image->type == OP_IMAGE_KERNEL_ANON;
}

#endif
