/* Lists of CPU, process or thread numbers. */
#ifndef LIBPROC_ID_LIST_H
#define LIBPROC_ID_LIST_H

#include <stdbool.h>

#include "libutil/array.h"

/* All zeroes is an empty list. Free it with OP_ARRAY_FREE. */
struct op_id_list {
    uint32_t *items;
    size_t count, capacity;
};

/* Appends. Returns 0, or -ENOMEM with the list unchanged. */
int op_id_list_add(struct op_id_list *list, uint32_t id);
bool op_id_list_has(const struct op_id_list *list, uint32_t id);

#endif
