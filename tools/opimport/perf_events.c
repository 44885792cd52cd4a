#include "tools/opimport/perf_events.h"

#include <inttypes.h>

#include "cli/cli.h"
#include "libkernel/perf/event_names.h"
#include "libkernel/perf/support.h"
#include "libutil/clock.h"

/* On a hybrid CPU, the upper half of a hardware event's configuration chooses the kind of core. */
static uint64_t generic_config(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE ? (uint32_t)attr->config : attr->config;
}

/* Makes up a name for an event that has none, as in the pipe form of older perf versions. */
static void make_up_name(const struct perf_event_attr *attr, struct op_buffer *name)
{
    size_t count;
    const struct op_generic_event *generic = op_generic_events(&count);
    while (count && (generic->type != attr->type || generic->config != generic_config(attr)))
        generic++, count--;
    if (count)
        op_buffer_printf(name, "%s", generic->names[0]);
    else if (attr->type == PERF_TYPE_RAW)
        op_buffer_printf(name, "r%" PRIx64, (uint64_t)attr->config);
    else
        op_buffer_printf(name, "type%" PRIu32 "-0x%" PRIx64, attr->type, (uint64_t)attr->config);
}

static const char *choose_name(struct op_perf_file *file, size_t index, struct op_table *taken)
{
    const struct op_perf_event *event = &file->events.items[index];
    struct op_buffer text = {0};
    if (event->name)
        op_buffer_printf(&text, "%s", event->name);
    else
        make_up_name(&event->attr, &text);
    const char *name = op_intern_string(&file->strings, op_buffer_text(&text));
    while (name && !text.failed && op_table_get(taken, (uintptr_t)name, 0)) {
        op_buffer_printf(&text, "#%zu", index + 1);
        name = op_intern_string(&file->strings, op_buffer_text(&text));
    }
    if (!name || text.failed || op_table_put(taken, (uintptr_t)name, 0, 1))
        op_die("out of memory");
    op_buffer_free(&text);
    return name;
}

static struct op_event_info describe(const struct op_perf_event *event, const char *name)
{
    const struct perf_event_attr *attr = &event->attr;
    bool is_clock = op_event_is_timer(attr);
    bool is_cycles =
        attr->type == PERF_TYPE_HARDWARE && generic_config(attr) == PERF_COUNT_HW_CPU_CYCLES;
    struct op_event_info info = {.name = name,
                                 .description = "Recorded by perf",
                                 .unit = is_clock    ? "nanoseconds"
                                         : is_cycles ? "cycles"
                                                     : "events",
                                 .frequency = attr->freq ? attr->sample_freq : 0};
    if (op_perf_event_reads_counters(event))
        return info; /* Each sample weighs what the counter has counted. */
    if (!attr->freq && !(attr->sample_type & PERF_SAMPLE_PERIOD))
        info.period = attr->sample_period;
    else if (is_clock)
        info.period = info.frequency ? OP_SECOND / info.frequency : attr->sample_period;
    return info;
}

struct op_event_info *op_perf_describe_events(struct op_perf_file *file)
{
    struct op_event_info *events = op_must(calloc(file->events.count, sizeof *events));
    struct op_table taken = {0};
    for (size_t i = 0; i < file->events.count; i++)
        events[i] = describe(&file->events.items[i], choose_name(file, i, &taken));
    op_table_free(&taken);
    return events;
}
