/* Arranges a selection as a table, with a row for each group, or each image or function in it. */
#ifndef LIBQUERY_ROWS_H
#define LIBQUERY_ROWS_H

#include "libquery/query.h"
#include "libutil/table.h"

enum op_row_level {
    OP_ROWS_GROUP,
    OP_ROWS_IMAGE,
    OP_ROWS_FUNCTION
};

enum op_sort_key {
    OP_SORT_SAMPLE,
    OP_SORT_IMAGE,
    OP_SORT_APP,
    OP_SORT_SYMBOL,
    OP_SORT_DEBUG,
    OP_SORT_VMA,
    OP_SORT_KEYS
};

struct op_rows_options {
    enum op_row_level level;
    bool inclusive;  /* also count callers, and give rows to those with no samples of their own */
    bool details;    /* each function's sampled addresses; the query must keep them */
    bool merge_apps; /* a library is one application, whoever used it */
    /* If this older selection is given, it is counted too, and what only it has gets rows. */
    const struct op_selection *old;
    /* The keys not named break ties, in the order of the enum. Only "sample" descends. */
    enum op_sort_key sort[OP_SORT_KEYS];
    size_t sort_count;
    bool reverse;
    bool by_inclusive; /* "sample" means the inclusive weight */
    bool by_change;    /* "sample" means by how much the first column's rate differs from `old` */
    bool lines;        /* source lines may be read to break ties */
    bool long_names;   /* images sort by path, not by base name */
};

struct op_cell {
    struct op_amount self;
    struct op_amount inclusive; /* samples with the row anywhere in their stack, each once */
    struct op_amount old_self, old_inclusive;
};

struct op_detail {
    uint32_t row_id;
    uint32_t frame;   /* the profile's */
    uint32_t amounts; /* private */
    uint32_t line;    /* the frame's; a runtime's function has this in place of an address */
    uint64_t address;
};

struct op_row {
    const struct op_group *group;
    uint32_t function;               /* above OP_ROWS_FUNCTION, any one of the row's */
    uint32_t id;                     /* its number before sorting */
    uint64_t rank;                   /* what "sample" sorts by: the first event's weight */
    const struct op_cell *cells;     /* one for each of the selection's columns */
    const struct op_detail *details; /* by address */
    size_t detail_count;
    /* Private. */
    uint32_t image_order, app_order;
};

struct op_rows {
    OP_ARRAY(struct op_row) rows;
    bool several_apps;
    bool foreign_images; /* some row's image is not its application */

    /* Private. */
    struct op_query *query;
    const struct op_selection *selection;
    struct op_rows_options options;
    struct op_table ids;       /* (group, function or image) to id plus one */
    OP_ARRAY(uint32_t) places; /* by id */
    OP_ARRAY(struct op_cell) cells;
    OP_ARRAY(struct op_amount) detail_amounts;
    OP_ARRAY(struct op_detail) details;
};

/* Fills zeroed rows, which are to be freed whatever the result. Returns 0 or -ENOMEM. */
int op_rows_build(struct op_rows *rows, struct op_query *query,
                  const struct op_selection *selection, const struct op_rows_options *options);
void op_rows_free(struct op_rows *rows);
/* Returns the row that holds a function of one of the selection's groups, or NULL. */
const struct op_row *op_rows_find(const struct op_rows *rows, const struct op_group *group,
                                  uint32_t function);

static inline const struct op_function *op_row_function(const struct op_rows *rows,
                                                        const struct op_row *row)
{
    return &rows->query->functions.items[row->function];
}

/* Returns an amount for each of the selection's columns. */
static inline const struct op_amount *op_detail_amounts(const struct op_rows *rows,
                                                        const struct op_detail *detail)
{
    return &rows->detail_amounts.items[detail->amounts];
}

#endif
