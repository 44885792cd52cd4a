#include "libquery/query.h"

#include "libquery/binaries.h"
#include "libquery/naming.h"
#include "libquery/reading.h"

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
    free(query);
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

struct scan {
    struct op_reading reading;
    op_scan_visitor *visit;
    void *context;
    OP_ARRAY(struct op_profile_count) kept;
    struct op_error *error;
};

static int scan_group(void *context, const struct op_profile_group *group)
{
    struct scan *scan = context;
    struct op_query *query = scan->reading.query;
    if (op_naming_catch_up(query) || OP_ARRAY_RESERVE(&scan->kept, group->count))
        return op_fail_memory(scan->error);
    const char *app = query->profile->threads.items[group->thread].app;
    struct op_profile_group kept = *group;
    kept.counts = scan->kept.items;
    kept.count = 0;
    for (size_t i = 0; i < group->count; i++)
        if (op_reading_keeps(&scan->reading, app, group->counts[i].stack))
            scan->kept.items[kept.count++] = group->counts[i];
    return kept.count ? scan->visit(scan->context, &kept) : 0;
}

int op_query_scan(struct op_query *query, const struct op_spec *spec, op_scan_visitor *visit,
                  void *context, struct op_error *error)
{
    struct scan scan = {
        .reading = {.query = query, .spec = spec, .visit = scan_group, .context = &scan},
        .visit = visit,
        .context = context,
        .error = error,
    };
    int status = op_reading_run(&scan.reading, error);
    op_reading_free(&scan.reading);
    OP_ARRAY_FREE(&scan.kept);
    return status;
}
