#include "libquery/live_heap.h"

#include <strings.h>

#include "libquery/filter.h"
#include "libsession/format/heap.h"

static const struct op_event_info live_heap = {.name = "heap", .unit = "bytes"};

static bool selects_only(const struct op_spec *spec, const char *event)
{
    for (size_t i = 0; i < spec->values[OP_SPEC_EVENT].count; i++)
        if (strcasecmp(spec->values[OP_SPEC_EVENT].items[i].text, event) != 0)
            return false;
    return op_spec_has(spec, OP_SPEC_EVENT);
}

bool op_spec_selects_bytes(const struct op_spec *spec)
{
    return selects_only(spec, live_heap.name) || selects_only(spec, "alloc");
}

static bool has_heap(const struct op_profile *profile)
{
    for (size_t i = 0; i < profile->runs.count; i++)
        if (op_find_alloc_event(&profile->runs.items[i]) < profile->runs.items[i].event_count)
            return true;
    return false;
}

int op_read_with_live_heap(struct op_query *query, const struct op_spec *spec, const char *folder,
                           const struct op_profile_visitor *visitor,
                           struct op_profile_summary *summary, struct op_error *error)
{
    struct op_profile_visitor live = *visitor;
    live.live_heap = true;
    if (selects_only(spec, live_heap.name))
        return op_profile_read(query->profile, folder, &live, summary, error);

    int status = op_profile_read(query->profile, folder, visitor, summary, error);
    if (status || op_filter_event(spec, &live_heap) != OP_PASSES || !has_heap(query->profile))
        return status;
    /* The first read has told of these. */
    live.event_counter = NULL;
    live.notice = NULL;
    live.warning = NULL;
    live.process_mapping = NULL;
    return op_profile_read(query->profile, folder, &live, NULL, error);
}

bool op_notice_is_selected(const struct op_spec *spec, const char *text)
{
    return strncmp(text, OP_HEAP_NOTICE, strlen(OP_HEAP_NOTICE)) != 0 ||
           op_filter_event(spec, &live_heap) == OP_PASSES;
}

bool op_explain_empty_heap(const struct op_query *query, const struct op_spec *spec,
                           struct op_error *error)
{
    if (!query->profile->runs.count || !op_spec_selects_bytes(spec))
        return false;
    if (!has_heap(query->profile))
        op_error_format(error, 0,
                        "no samples of the heap were recorded; use operf --heap, or preload "
                        "libopheap.so under --events heap");
    else
        op_error_format(error, 0,
                        "no samples of %s; about one block in 192 KiB is sampled, in programs that "
                        "are linked dynamically and have libopheap.so preloaded",
                        selects_only(spec, live_heap.name)
                            ? "the heap are live at that time (event:alloc has the freed ones)"
                            : "allocations");
    return true;
}
