/* OProfile's text layout, which scripts parse: its headers, percentages and table of symbols. */
#ifndef LIBEXPORT_TEXT_H
#define LIBEXPORT_TEXT_H

#include "libexport/report.h"

/* The lines on the CPU, the events and the columns, unless --no-header is given. */
void text_preamble(const struct report *report);

/* A path as the flags want it shown. */
const char *text_path(const struct report *report, const char *path);
/* As OProfile has it: in memory without a file, the offset in the range that the row names. */
uint64_t text_detail_address(const struct report *report, const struct op_detail *detail);

/* By column: what some lines' percentages are of, and what those lines have summed to so far. */
struct text_group {
    uint64_t whole[OP_COLUMN_LIMIT];
    struct op_amount so_far[OP_COLUMN_LIMIT];
};

struct text_table {
    const struct report *report;
    const struct op_rows *rows;
    struct text_group main;  /* of the unindented lines */
    struct text_group inner; /* of the details, callers or callees being printed */
    int address_digits;
    struct op_buffer line;
    size_t padding; /* owed before the next cell */
};

/* Prints the preamble and the titles. */
void text_table_start(struct text_table *table, const struct report *report,
                      const struct op_rows *rows);
void text_table_end(struct text_table *table);
void text_table_row(struct text_table *table, const struct op_row *row);
/* Begins a group of indented lines, whose shares are of `whole` unless --global-percent is given.
 */
void text_table_group(struct text_table *table, const uint64_t *whole);
void text_table_detail(struct text_table *table, const struct op_detail *detail);
/* A caller or callee. */
void text_table_neighbour(struct text_table *table, const struct op_row *row,
                          const struct op_amount *amounts, const char *suffix);

#endif
