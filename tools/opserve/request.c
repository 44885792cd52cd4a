#include "tools/opserve/request.h"

int request_add(struct request *request, const char *name, size_t name_size, const char *value,
                size_t value_size, struct op_error *error)
{
    if (memchr(name, 0, name_size) || (value && memchr(value, 0, value_size)))
        return op_fail(error, -EINVAL, "a parameter holds %%00, which no name or value can");
    if (!name_size && !value_size) /* as between the two ampersands of "a&&b" */
        return 0;
    if (name_size == strlen("token") && memcmp(name, "token", name_size) == 0)
        return 0;
    if (request->parameters.count == PARAMETER_LIMIT)
        return op_fail(error, -EINVAL, "a request may have %d parameters; join values with commas",
                       PARAMETER_LIMIT);
    struct parameter *added = OP_ARRAY_PUSH(&request->parameters);
    if (!added)
        return op_fail_memory(error);
    added->name = strndup(name, name_size);
    added->value = value ? strndup(value, value_size) : NULL;
    return !added->name || (value && !added->value) ? op_fail_memory(error) : 0;
}

const char *request_get(const struct request *request, const char *name)
{
    for (size_t i = request->parameters.count; i--;)
        if (strcmp(request->parameters.items[i].name, name) == 0)
            return request->parameters.items[i].value ?: "";
    return NULL;
}

void request_free(struct request *request)
{
    for (size_t i = 0; i < request->parameters.count; i++) {
        free(request->parameters.items[i].name);
        free(request->parameters.items[i].value);
    }
    OP_ARRAY_FREE(&request->parameters);
}
