/*
 * A summary is the stored digest of a block: the consecutive segments that began in the same six
 * hours, or in the same two days if they are thinned. Each segment has its own cells in it, so any
 * of them can be used without the others. One that has changed, or that a late name has made stale,
 * is simply decoded again.
 */
#ifndef LIBSESSION_READ_SUMMARY_FILE_H
#define LIBSESSION_READ_SUMMARY_FILE_H

#include "libsession/read/derived_file.h"
#include "libsession/read/footprint.h"
#include "libsession/read/outline.h"

enum op_summary_form {
    OP_SUMMARY_OF_TOTALS, /* by minute and process, without code */
    OP_SUMMARY_OF_LEAVES, /* by program and cgroup, and by function */
    OP_SUMMARY_OF_STACKS, /* likewise, by stack, with all that inlining needs */
    OP_SUMMARY_FORMS
};

/* Returns the visitor, for a profile of OP_KEEP_SYMBOLS, whose digest a summary of that form is. */
const struct op_profile_visitor *op_summary_visitor(enum op_summary_form form);
/* Returns the form that can serve a visitor of sums, or OP_SUMMARY_FORMS. */
enum op_summary_form op_summary_form_for(const struct op_profile_visitor *visitor,
                                         enum op_profile_detail detail);

struct op_block {
    const struct op_outlined_segment *segments;
    size_t count;
};

/* Returns the block that begins with the outline's segment at `index`. */
struct op_block op_block_at(const struct op_outline *outline, size_t index);

/* Where a summary has a segment: the offsets of its frames, or zeroes if it does not have it. */
struct op_summarized {
    uint64_t dictionary, cells, footprint;
    struct op_bytes sources; /* those of its footprint, as u64 numbers */
    bool is_left_out;        /* it had warnings, which only decoding it can give */
};

/* Set the first three members and zero the rest. */
struct op_summary {
    const struct op_outline *outline;
    struct op_block block;
    enum op_summary_form form;

    struct op_summarized *segments; /* by place in the block */
    struct op_derived_name name;    /* of the file that was loaded */
    uint64_t edition;               /* tells this file from any that replaces it */
    struct op_buffer table;         /* private */
};

/*
 * Finds which segments the block's summary has, and still has right. A file that is missing or
 * damaged has none. Returns 0 or -ENOMEM.
 */
int op_summary_load(struct op_summary *summary);
/* Opens the file again, for its frames. Returns false if it is no longer the one that was loaded.
 */
bool op_summary_open(const struct op_summary *summary, struct op_frame_file *file);
/* Deletes the file that was loaded, if that is allowed. */
void op_summary_discard(const struct op_summary *summary);
/* Frees what a load made. The summary may be loaded again. */
void op_summary_free(struct op_summary *summary);

struct op_summary_writer {
    struct op_derived_writer file;
    /* Private. */
    struct op_buffer table, volume;
};

/*
 * To write a summary, add the segments that share a dictionary, then that dictionary, and so on.
 * Call op_summary_finish() whatever the start returns. Both return the file writer's status.
 */
int op_summary_start(struct op_summary_writer *writer, const struct op_summary *summary);
/* `cells` is NULL for a segment that is left out. */
void op_summary_add(struct op_summary_writer *writer, const struct op_outlined_segment *segment,
                    const struct op_buffer *cells, const struct op_footprint *footprint);
void op_summary_add_dictionary(struct op_summary_writer *writer,
                               const struct op_buffer *dictionary);
int op_summary_finish(struct op_summary_writer *writer, const struct op_summary *summary);

#endif
