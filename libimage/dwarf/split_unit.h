/*
 * With -gsplit-dwarf, a program keeps only its lines and a skeleton of each compilation unit. The
 * functions and inlined calls are in a .dwo file, in the object file, or in a .dwp package.
 */
#ifndef LIBIMAGE_DWARF_SPLIT_UNIT_H
#define LIBIMAGE_DWARF_SPLIT_UNIT_H

#include "libimage/dwarf/debug_file.h"
#include "libimage/dwarf/dwarf_file.h"

struct op_split_unit;

/* Finds the split units of one image, and owns them. Set the first three fields, which are
 * borrowed. */
struct op_split_units {
    const struct op_dwarf_file *skeletons;
    const char *const *paths; /* of the image and its debug file, up to a NULL */
    const struct op_debug_search *search;

    /* Private. */
    OP_ARRAY(struct op_split_unit *) units;
    OP_ARRAY(struct op_split_file *) packages;
    bool has_sought_packages;
};

void op_split_units_free(struct op_split_units *units);
/* Finds the unit with the skeleton's id. `*unit` is NULL if there is none. Returns 0 or -ENOMEM. */
int op_split_units_find(struct op_split_units *units, Dwarf_Die *skeleton,
                        struct op_split_unit **unit);
/* Returns the file that a skeleton names, or NULL for an ordinary unit. */
const char *op_split_file_name(Dwarf_Die *skeleton);

Dwarf_Die *op_split_unit_die(struct op_split_unit *unit);
/* Works as op_dwarf_add_ranges(), for an entry of the unit. */
int op_split_unit_add_ranges(const struct op_split_unit *unit, Dwarf_Die *die, uint32_t owner,
                             op_dwarf_ranges *ranges);

#endif
