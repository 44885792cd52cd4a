/* The functions and inlined calls of one compilation unit, by address. */
#ifndef LIBIMAGE_DWARF_SCOPE_TABLE_H
#define LIBIMAGE_DWARF_SCOPE_TABLE_H

#include "libimage/dwarf/split_unit.h"

struct op_scope {
    void *entry;      /* its DIE, as libdw addresses it */
    const char *name; /* this and the call are valid once `described` */
    uint32_t caller;  /* the number of the scope that it was inlined into, or 0 */
    uint32_t call_file, call_line, first_line;
    uint16_t call_column;
    bool described;
};

/* `scope` is the innermost one from this address up to the next boundary. */
struct op_scope_boundary {
    uint64_t address;
    uint64_t scope;
};

/* All zeroes is an empty table. Scopes are numbered from 1. */
struct op_scope_table {
    const struct op_dwarf_file *file;
    Dwarf_CU *unit;
    OP_ARRAY(struct op_scope) scopes;
    OP_ARRAY(struct op_scope_boundary) boundaries;
};

/* If `split` is not NULL, `unit` is its skeleton. Returns 0 or -ENOMEM. */
int op_scope_table_read(const struct op_dwarf_file *file, Dwarf_Die *unit,
                        struct op_split_unit *split, struct op_scope_table *table);
void op_scope_table_free(struct op_scope_table *table);
/* Returns the number of the innermost scope, or 0. */
uint32_t op_scope_table_find(const struct op_scope_table *table, uint64_t address);
const struct op_scope *op_scope_table_get(struct op_scope_table *table, uint32_t number);

#endif
