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
    struct op_intern strings;
    struct op_intern runs, events, threads, images, mappings;
    struct op_shards symbols; /* by image */
    struct op_shards frames;  /* by a run of symbols */
    struct op_shards stacks;  /* by a run of callers */
    OP_ARRAY(uint32_t) roots; /* by frame: the stack of that frame alone, or 0 */
    uint64_t seed;            /* of their hashes: other users choose names and addresses */
};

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

#endif
