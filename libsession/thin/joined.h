/* The definitions, names and range operations of several segments, each kept once. */
#ifndef LIBSESSION_THIN_JOINED_H
#define LIBSESSION_THIN_JOINED_H

#include "libsession/thin/source.h"
#include "libsession/write/encoder.h"
#include "libutil/intern.h"

struct op_joined_location {
    uint64_t address;
    uint32_t mapping;      /* with the frame's marks */
    bool may_be_generated; /* a range can name it */
};

struct op_joined_thread {
    uint32_t process;
    uint32_t pool; /* is the same for a process's threads of one name and cgroup */
    const char *command, *cgroup;
};

struct op_joined_ids {
    uint32_t *items;
    size_t count, capacity;
};

/* Set the encoder, which is borrowed, and zero the rest. */
struct op_joined {
    struct op_encoder *encoder;
    /* By the ids of the source that was added last. A stack that no sample needs has the id 0. */
    struct op_joined_ids threads, stacks;
    OP_ARRAY(struct op_joined_location) locations;
    OP_ARRAY(struct op_joined_thread) known_threads; /* by the encoder's id, minus one */

    /* Private. */
    struct op_joined_ids processes, images, mappings;
    struct op_intern keys;
    struct op_joined_ids ids; /* by key */
    struct op_table symbols;  /* (image, offset) -> a hash of the symbol */
    struct op_table containers, process_mappings, operations;
    struct op_buffer scratch;
    uint32_t sources, functions;
    bool failed;
};

/* Returns false if the source gives some container another name, which one segment cannot say. */
bool op_joined_agrees_with(const struct op_joined *joined, const struct op_thin_source *source);
/* Gives the encoder all of the source but its slices. Returns 0 or -ENOMEM. */
int op_joined_add(struct op_joined *joined, struct op_thin_source *source);
/* Returns the id of the thread with tid 0 that stands for this one's pool, or 0 without memory. */
uint32_t op_joined_merged_thread(struct op_joined *joined, uint32_t thread);
/* Stores a notice, unless it is there already. `text` is one of the source's texts. */
void op_joined_notice(struct op_joined *joined, uint32_t pid, const char *text);
/* Returns roughly how much memory grows with each source, the encoder's included. */
size_t op_joined_bytes(const struct op_joined *joined);
void op_joined_free(struct op_joined *joined);

#endif
