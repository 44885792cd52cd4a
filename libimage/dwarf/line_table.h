/* The line number program of one compilation unit, decoded. DWARF 2 to 5. */
#ifndef LIBIMAGE_DWARF_LINE_TABLE_H
#define LIBIMAGE_DWARF_LINE_TABLE_H

#include "libimage/dwarf/dwarf_file.h"
#include "libutil/intern.h"

/* A row describes the code from its address up to the next row. */
struct op_line_row {
    uint64_t address;
    uint32_t line;
    uint32_t file : 20;
    uint32_t column : 12;
};

struct op_line_sequence {
    uint64_t start, end;
    uint32_t first_row, row_count;
};

struct op_line_file {
    const char *name;
    uint64_t folder;
    const uint8_t *md5; /* or NULL */
    const char *path;   /* once it was asked for */
};

typedef OP_ARRAY(struct op_line_file) op_line_files;

/* All zeroes is an empty table. Its strings belong to the DWARF file. */
struct op_line_table {
    OP_ARRAY(struct op_line_row) rows;
    OP_ARRAY(struct op_line_sequence) sequences;
    op_line_files folders, files;
    const char *working_folder;
};

/* A damaged program yields its whole sequences before the damage. Returns 0 or -ENOMEM. */
int op_line_table_read(const struct op_dwarf_file *file, Dwarf_Die *unit,
                       struct op_line_table *table);
void op_line_table_free(struct op_line_table *table);
const struct op_line_row *op_line_table_find(const struct op_line_table *table, uint64_t address);
/* Sets `*path` to a string in `pool`, or to NULL if there is no such file. Returns 0 or -ENOMEM. */
int op_line_table_path(struct op_line_table *table, uint64_t file, struct op_intern *pool,
                       const char **path);

#endif
