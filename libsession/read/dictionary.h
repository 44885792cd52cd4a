/*
 * A dictionary is a profile's tables as bytes, so that what was read into one profile can be added
 * to another: by the main thread from a worker's, or by a later report from a summary. A reader
 * interns only the entries that it is asked for. doc/session-format.md has the layout.
 */
#ifndef LIBSESSION_READ_DICTIONARY_H
#define LIBSESSION_READ_DICTIONARY_H

#include "libsession/read/profile.h"

/* What a group's samples have in common, apart from their time. It has no padding. */
struct op_origin {
    uint32_t thread, cpu, event, state;
};

/* Appends the tables. Each of `origins` points to a struct op_origin. */
void op_dictionary_put(struct op_buffer *out, const struct op_profile *profile,
                       const void *const *origins, size_t origin_count);

enum op_dictionary_table {
    OP_DICTIONARY_RUNS,
    OP_DICTIONARY_EVENTS,
    OP_DICTIONARY_ORIGINS,
    OP_DICTIONARY_IMAGES,
    OP_DICTIONARY_SYMBOLS,
    OP_DICTIONARY_MAPPINGS,
    OP_DICTIONARY_FRAMES,
    OP_DICTIONARY_TABLES
};

enum op_dictionary_frame_flag {
    OP_FRAME_HAS_ADDRESS = 1,
    OP_FRAME_IS_INLINED = 2
};

struct op_dictionary_entry {
    uint32_t offset;   /* of its block */
    uint32_t resolved; /* the profile's id plus one */
};

struct op_dictionary_stack {
    uint32_t caller, frame;
    uint32_t resolved; /* the profile's id, or 0 */
};

/* Set the first two members and zero the rest. It serves one dictionary after another. */
struct op_dictionary {
    struct op_profile *profile;
    const struct op_profile_visitor *visitor;

    OP_ARRAY(struct op_dictionary_entry) tables[OP_DICTIONARY_TABLES];
    OP_ARRAY(struct op_dictionary_stack) stacks;
    bool is_malformed; /* an id that was asked for does not exist */
    /* Private. */
    struct op_cursor bytes;
    OP_ARRAY(uint32_t) path;
};

/*
 * Borrows the bytes. With `has_inlined_frames`, the stacks have those whatever the visitor wants.
 * Returns 0, -EBADMSG or -ENOMEM.
 */
int op_dictionary_open(struct op_dictionary *dictionary, struct op_cursor bytes,
                       bool has_inlined_frames);
void op_dictionary_free(struct op_dictionary *dictionary);

/*
 * These return the profile's ids, which mean nothing once the dictionary is malformed or the
 * profile's index has failed.
 */
uint32_t op_dictionary_run(struct op_dictionary *dictionary, uint64_t id);
uint32_t op_dictionary_event(struct op_dictionary *dictionary, uint64_t id);
struct op_origin op_dictionary_origin(struct op_dictionary *dictionary, uint64_t id);
/* `id` must be less than the count of stacks. The stack has the frames that the visitor asks for.
 */
uint32_t op_dictionary_stack(struct op_dictionary *dictionary, uint32_t id);

#endif
