#include "libproc/id_list.h"

int op_id_list_add(struct op_id_list *list, uint32_t id)
{
    return OP_ARRAY_APPEND(list, id);
}

bool op_id_list_has(const struct op_id_list *list, uint32_t id)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == id)
            return true;
    return false;
}
