/* Writes OProfile's text layout, which scripts parse: its headers, percentages and symbol table. */
#ifndef LIBEXPORT_TEXT_H
#define LIBEXPORT_TEXT_H

#include "libexport/line.h"
#include "libexport/report.h"

/* Returns the path, or only its base name, as the flags ask. */
const char *op_text_path(const struct op_report *report, const char *path);
/* Returns a detail's address or, in memory without a file, its offset there, as OProfile does. */
uint64_t op_text_detail_address(const struct op_report *report, const struct op_detail *detail);

/* Writes the lines above a table: the CPU, the events and, with --absolute, the recorded time. */
void op_text_print_header(const struct op_report *report, FILE *output);
/* Widens the columns of the keys of --by, which begin as zeroes, so that a group's values fit. */
void op_text_widen_keys(const struct op_report *report, const struct op_group *group,
                        size_t widths[OP_KEY_LIMIT]);
/* Appends a group's values, or for NULL the names of the keys. */
void op_text_put_keys(const struct op_report *report, struct op_line *line,
                      const struct op_group *group, const size_t widths[OP_KEY_LIMIT]);

/* For each column, this has the weight that is 100% for some lines, and their running total. */
struct op_text_group {
    uint64_t whole[OP_COLUMN_LIMIT];
    struct op_amount so_far[OP_COLUMN_LIMIT];
};

struct op_text_table {
    const struct op_report *report;
    const struct op_rows *rows;
    struct op_text_group main;  /* of the unindented lines */
    struct op_text_group inner; /* of the details, callers or callees being printed */
    int address_digits;
    size_t key_widths[OP_KEY_LIMIT];
    struct op_line line;
};

/* Prints the preamble and the titles. */
void op_text_table_start(struct op_text_table *table, const struct op_report *report,
                         const struct op_rows *rows, FILE *output);
/* Returns 0, or -ENOMEM if a line could not be made. */
int op_text_table_end(struct op_text_table *table);
void op_text_table_row(struct op_text_table *table, const struct op_row *row);
/* Begins a group of indented lines. Their shares are of `whole`, but for --global-percent. */
void op_text_table_group(struct op_text_table *table, const uint64_t *whole);
/* Prints the indented line of a caller or callee. */
void op_text_table_neighbour(struct op_text_table *table, const struct op_row *row,
                             const struct op_amount *amounts, const char *suffix);

#endif
