#include "libquery/query.h"

#include "libquery/binaries.h"
#include "libquery/naming.h"
#include "libsession/read/catalog.h"

struct op_query *op_query_create(const struct op_query_options *options)
{
    struct op_query *query = calloc(1, sizeof *query);
    if (!query)
        return NULL;
    query->options = *options;
    query->profile = op_profile_create(options->detail);
    query->naming = op_naming_create();
    query->binaries = op_binaries_create();
    if (query->profile && query->naming && query->binaries)
        return query;
    op_query_destroy(query);
    return NULL;
}

void op_query_destroy(struct op_query *query)
{
    if (!query)
        return;
    op_binaries_destroy(query->binaries);
    op_naming_destroy(query->naming);
    if (query->profile)
        op_profile_destroy(query->profile);
    OP_ARRAY_FREE(&query->functions);
    OP_ARRAY_FREE(&query->frame_functions);
    OP_ARRAY_FREE(&query->inlined_frames);
    op_table_free(&query->inlined_chains);
    op_intern_free(&query->groups);
    free(query);
}

const char *op_query_string(struct op_query *query, const char *text)
{
    return op_intern_string(&query->profile->index->strings, text);
}

const char *op_code_kind_name(enum op_code_kind kind)
{
    static const char *const names[] = {
        [OP_CODE_USER] = "user",       [OP_CODE_KERNEL] = "kernel",
        [OP_CODE_MODULE] = "module",   [OP_CODE_JIT] = "jit",
        [OP_CODE_UNKNOWN] = "unknown", [OP_CODE_INTERPRETED] = "interpreted",
    };
    return names[kind];
}

const char *op_split_name(enum op_split split)
{
    static const char *const names[] = {
        [OP_SPLIT_CPU] = "cpu", [OP_SPLIT_TGID] = "tgid", [OP_SPLIT_TID] = "tid"};
    return names[split];
}
