/* Delivers a list of segments to a sink, in order, each in the cheapest way that it has. */
#ifndef LIBSESSION_READ_PASS_H
#define LIBSESSION_READ_PASS_H

#include "libsession/read/sink.h"
#include "libsession/read/summary_file.h"

struct op_pass_item {
    const struct op_outlined_segment *segment;
    const struct op_summary *summary; /* that has its cells; or NULL */
};

struct op_pass_items {
    struct op_pass_item *items;
    size_t count, capacity;
};

struct op_pass {
    const struct op_outline *outline; /* its visitor gives the number of threads */
    const struct op_sink *sink;
    /* What the sink needs, as for op_digest_writer_create(); NULL if a digest cannot serve it. */
    const struct op_profile_visitor *form;
    enum op_profile_detail detail;
    /*
     * Optional: is called once a segment is wholly delivered. A non-zero result ends the pass, and
     * is returned.
     */
    int (*delivered)(void *context, const struct op_outlined_segment *segment,
                     const struct op_footprint *footprint);
    void *context;
};

int op_pass_run(const struct op_pass *pass, const struct op_pass_item *items, size_t count,
                struct op_error *error);

#endif
