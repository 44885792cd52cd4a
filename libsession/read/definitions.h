/*
 * What one segment defines, decoded from its run, definitions and names frames. Tables are indexed
 * by the segment's ids. Entry 0, and any entry whose frame was damaged, is all zeroes; ids that
 * refer to other entries are not checked here, so follow them with OP_DEFINED.
 */
#ifndef LIBSESSION_READ_DEFINITIONS_H
#define LIBSESSION_READ_DEFINITIONS_H

#include "libsession/format/frame.h"
#include "libsession/read/profile.h"
#include "libsession/read/symbols.h"
#include "libutil/table.h"

struct op_defined_process {
    struct op_process_def def;
    uint64_t end;
};

struct op_defined_thread {
    uint32_t process, tid;
    const char *command, *cgroup;
    uint32_t resolved; /* the profile's id plus one */
};

struct op_defined_image {
    enum op_image_type type;
    const char *path;   /* NULL if it is not defined */
    uint32_t same_file; /* the image that holds the facts and symbols, or 0 for this one */
    struct op_image_facts facts;
    struct op_symbols symbols;
    uint32_t resolved; /* the profile's id plus one */
};

struct op_defined_location {
    uint32_t mapping;  /* with the frame's marks */
    uint32_t resolved; /* the profile's frame plus one, as far as files name it */
    uint64_t distance; /* from the mapping's start */
};

struct op_defined_stack {
    uint32_t caller, location; /* the caller's id is lower */
};

struct op_defined_pair {
    uint32_t process;
    uint64_t value;
};

struct op_defined_notice {
    uint32_t pid;
    const char *text;
};

struct op_definitions {
    bool without_code; /* set by the user: locations, stacks and symbols are skipped */
    bool has_run;
    int64_t wall_offset;    /* wall time minus monotonic time */
    struct op_run_info run; /* strings, here and below, are the profile's */
    OP_ARRAY(struct op_defined_process) processes;
    OP_ARRAY(struct op_defined_thread) threads;
    OP_ARRAY(struct op_defined_image) images;
    OP_ARRAY(struct op_profile_mapping) mappings;
    OP_ARRAY(struct op_defined_location) locations;
    OP_ARRAY(struct op_defined_stack) stacks;
    OP_ARRAY(struct op_defined_pair) process_mappings, process_ends;
    OP_ARRAY(struct op_defined_notice) notices;
    struct op_table containers; /* (cgroup, 0) -> name */
};

/* The entry with this id, or entry 0. */
#define OP_DEFINED(table, id) (&(table).items[(id) < (table).count ? (id) : 0])

/* These read a part of a frame. Its strings become the profile's; an optional one is NULL if empty.
 */
const char *op_read_text(struct op_profile *profile, struct op_cursor *in);
const char *op_read_optional_text(struct op_profile *profile, struct op_cursor *in);
struct op_event_info op_read_event(struct op_profile *profile, struct op_cursor *in,
                                   uint32_t version);
struct op_run_info op_read_run(struct op_profile *profile, struct op_cursor *in, uint32_t version);

/* These return 0, -ENOMEM, or -EBADMSG after taking what they could. */
/* Takes zeroed definitions, or those of another segment, whose memory it uses again. */
int op_definitions_start(struct op_definitions *definitions);
/* Takes a frame with a plain payload, and ignores the types that are not its own. */
int op_definitions_load(struct op_definitions *definitions, struct op_profile *profile,
                        const struct op_frame *frame);
void op_definitions_finish(struct op_definitions *definitions);
void op_definitions_free(struct op_definitions *definitions);

#endif
