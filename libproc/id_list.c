#include "libproc/id_list.h"

#include <errno.h>

int op_id_list_add(struct op_id_list *list, uint32_t id)
{
    uint32_t *item = OP_ARRAY_PUSH(list);
    if (!item)
        return -ENOMEM;
    *item = id;
    return 0;
}

bool op_id_list_has(const struct op_id_list *list, uint32_t id)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == id)
            return true;
    return false;
}
