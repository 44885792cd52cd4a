/* Interns things in a profile's tables. When memory runs out, ids are 0 and `failed` stays set. */
#ifndef LIBSESSION_READ_CATALOG_H
#define LIBSESSION_READ_CATALOG_H

#include "libsession/read/profile.h"
#include "libutil/id_index.h"
#include "libutil/intern.h"

/* A hash index in parts, so that the items that are looked up together stay in the cache. */
struct op_shards {
    struct op_id_index *items;
    size_t count, capacity;
};

struct op_profile_index {
    enum op_profile_detail detail;
    bool failed;
    /* A generated function is one symbol, or one for each line table, however often it was
     * compiled. */
    bool merges_compilations, keeps_line_tables;
    bool keeps_inlining_addresses_only; /* those at which inlined functions may be found */
    uint32_t stand_in;                  /* a stack, or 0 until it is needed */
    struct op_intern strings;
    struct op_intern runs, events, threads, images, mappings;
    struct op_shards symbols; /* by image */
    struct op_shards frames;  /* by a run of symbols */
    struct op_shards stacks;  /* by a run of callers */
    OP_ARRAY(uint32_t) roots; /* by frame: the stack of that frame alone, or 0 */
    uint64_t seed;            /* of their hashes: other users choose names and addresses */
};

/* Sets which symbols the profile merges from now on, by what the visitor needs. */
void op_catalog_serve(struct op_profile *profile, const struct op_profile_visitor *visitor);
/* Blanks the fields of a thread that `omits` names. */
void op_thread_omit(struct op_profile *profile, struct op_profile_thread *thread, unsigned omits);

/* These return the profile's copy of a text, or "" after a failure. Every pointer in an item that
 * is interned must point to such a copy. */
const char *op_catalog_text(struct op_profile *profile, const char *text);
const char *op_catalog_format(struct op_profile *profile, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Returns the profile's copy, or NULL after a failure. */
const void *op_catalog_bytes(struct op_profile *profile, const void *bytes, size_t size);

uint32_t op_catalog_run(struct op_profile *profile, const struct op_run_info *run);
uint32_t op_catalog_event(struct op_profile *profile, const struct op_event_info *event);
uint32_t op_catalog_thread(struct op_profile *profile, const struct op_profile_thread *thread);
uint32_t op_catalog_image(struct op_profile *profile, const struct op_profile_image *image);
uint32_t op_catalog_symbol(struct op_profile *profile, const struct op_profile_symbol *symbol);
uint32_t op_catalog_mapping(struct op_profile *profile, const struct op_profile_mapping *mapping);
/* Drops what the profile's detail does not keep. */
uint32_t op_catalog_frame(struct op_profile *profile, struct op_profile_frame frame);
uint32_t op_catalog_stack(struct op_profile *profile, uint32_t frame, uint32_t caller);
/* Returns the one stack of a visitor that omits code. */
uint32_t op_catalog_stand_in(struct op_profile *profile);

/* Fills an array with `size` zeroes, and yields false if memory runs out. */
#define OP_FILL_WITH_ZEROES(array, size)                                                           \
    (!OP_ARRAY_RESERVE(array, (size) + 1) &&                                                       \
     memset((array)->items, 0, ((array)->count = (size)) * sizeof *(array)->items))

#endif
