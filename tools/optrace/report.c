#include "tools/optrace/report.h"

#include <inttypes.h>

#include "cli/cli.h"
#include "cli/json.h"
#include "libimage/elf/demangle.h"

static const struct {
    const char *key, *text;
} hazards[OP_TRACE_HAZARDS] = {
    [OP_TRACE_SAFE] = {"unfinished", "return not seen"},
    [OP_TRACE_RETURNS_TWICE] = {"returns_twice", "may return twice"},
    [OP_TRACE_NEVER_RETURNS] = {"never_returns", "does not return"},
    [OP_TRACE_READS_CALLER] = {"reads_caller", "looks at its caller"},
};

static const struct {
    const char *key, *text;
} losses[OP_TRACE_LOSSES] = {
    [OP_TRACE_LOST_NAME] = {"unnamed_calls",
                            "calls left out because the table is full (narrow it with --only)"},
    [OP_TRACE_LOST_AREA] = {"calls_without_counter",
                            "calls counted but not timed because the table had no room for their "
                            "thread (too many threads, or a full file system)"},
    [OP_TRACE_LOST_DEPTH] = {"calls_too_deep",
                             "calls counted but not timed because they were nested too deep "
                             "(--skip the recursive function)"},
    [OP_TRACE_LOST_SITE] = {"calls_without_thunk",
                            "calls counted but not timed because their process has too many call "
                            "sites (narrow it with --only)"},
    [OP_TRACE_LOST_EVENT] = {"trace_events", "events that --trace could not print"},
    [OP_TRACE_LOST_MODULE] = {"modules",
                              "programs or libraries whose calls are missing because their headers "
                              "were not found, their process has too many, or a policy forbids "
                              "changing their code"},
    [OP_TRACE_LOST_LOADER] = {"loaders",
                              "processes whose loader could not be followed, so that calls from "
                              "libraries opened later are missing"},
};

void op_report_losses(const struct op_trace_header *header)
{
    for (size_t i = 0; i < OP_TRACE_LOSSES; i++) {
        if (header->losses[i])
            op_notice("%s: %" PRIu64, losses[i].text, header->losses[i]);
    }
}

char *op_call_display_name(const char *symbol)
{
    char *name = op_demangle(symbol, OP_DEMANGLE_SMART);
    return name ? name : op_must(strdup(symbol));
}

struct op_duration_text op_duration_text(uint64_t nanoseconds)
{
    struct op_duration_text result;
    double value = (double)nanoseconds;
    if (value < 1e3)
        snprintf(result.text, sizeof result.text, "%.0f ns", value);
    else if (value < 1e6)
        snprintf(result.text, sizeof result.text, "%.3f us", value / 1e3);
    else if (value < 1e9)
        snprintf(result.text, sizeof result.text, "%.3f ms", value / 1e6);
    else
        snprintf(result.text, sizeof result.text, "%.3f s ", value / 1e9);
    return result;
}

static void print_times(FILE *output, const struct op_call_row *row)
{
    if (!row->timed_calls) {
        fprintf(output, " %11s %11s %11s", "-", "-", "-");
        return;
    }
    fprintf(output, " %11s %11s %11s", op_duration_text(row->total_ns).text,
            op_duration_text(row->self_ns).text,
            op_duration_text(row->total_ns / row->timed_calls).text);
}

static void print_row(FILE *output, const struct op_call_row *row, bool has_times, int width)
{
    fprintf(output, "%12" PRIu64, row->calls);
    if (has_times)
        print_times(output, row);
    fputs("  ", output);
    int used = (int)op_output_text(output, *row->library ? row->library : "?");
    fprintf(output, "%*s  ", OP_MAX(width - used, 0), "");
    char *name = op_call_display_name(row->symbol);
    op_output_text(output, name);
    free(name);
    if (has_times && !row->timed_calls)
        fprintf(output, "  [not timed: %s]", hazards[row->hazard].text);
    else if (has_times && row->timed_calls < row->calls)
        fprintf(output, "  [%" PRIu64 " not timed]", row->calls - row->timed_calls);
    fputc('\n', output);
}

void op_report_calls_text(FILE *output, const struct op_call_summary *summary)
{
    bool has_times = summary->header.mode != OP_TRACE_COUNT;
    int width = (int)strlen("library");
    uint64_t calls = 0, self_ns = 0;
    for (size_t i = 0; i < summary->rows.count; i++) {
        const struct op_call_row *row = &summary->rows.items[i];
        width = OP_MAX(width, (int)strnlen(row->library, 32));
        calls += row->calls;
        self_ns += row->self_ns;
    }

    fprintf(output, "%12s", "calls");
    if (has_times)
        fprintf(output, " %11s %11s %11s", "total", "self", "per call");
    fprintf(output, "  %-*s  function\n", width, "library");
    for (size_t i = 0; i < summary->rows.count; i++)
        print_row(output, &summary->rows.items[i], has_times, width);
    fprintf(output, "%12" PRIu64, calls);
    if (has_times)
        fprintf(output, " %11s %11s %11s", "", op_duration_text(self_ns).text, "");
    fprintf(output, "  in %zu function%s\n", summary->rows.count,
            summary->rows.count == 1 ? "" : "s");
}

static json_t *row_json(const struct op_call_row *row, bool has_times)
{
    char *name = op_call_display_name(row->symbol);
    bool is_marked = has_times && row->timed_calls < row->calls;
    json_t *object = json_pack(
        "{so so sI so so so sI ss?}", "name", op_json_text(name), "library",
        op_json_text(*row->library ? row->library : NULL), "calls", (json_int_t)row->calls,
        "total_ns", row->timed_calls ? json_integer((json_int_t)row->total_ns) : json_null(),
        "self_ns", row->timed_calls ? json_integer((json_int_t)row->self_ns) : json_null(),
        "symbol", op_json_text(row->symbol), "timed_calls", (json_int_t)row->timed_calls,
        "untimed_reason", is_marked ? hazards[row->hazard].key : NULL);
    free(name);
    return op_must(object);
}

void op_report_calls_json(FILE *output, const struct op_call_summary *summary)
{
    const struct op_trace_header *header = &summary->header;
    bool has_times = header->mode != OP_TRACE_COUNT;
    json_t *functions = op_must(json_array()), *lost = op_must(json_object());
    int failed = 0;
    for (size_t i = 0; i < summary->rows.count; i++)
        failed |= json_array_append_new(functions, row_json(&summary->rows.items[i], has_times));
    for (size_t i = 0; i < OP_TRACE_LOSSES; i++)
        failed |=
            json_object_set_new(lost, losses[i].key, json_integer((json_int_t)header->losses[i]));
    if (failed)
        op_die("out of memory");
    const char *clock = header->uses_tsc ? "tsc" : "monotonic";
    op_json_print(output, json_pack("{so ss? sI so}", "functions", functions, "clock",
                                    has_times ? clock : NULL, "programs",
                                    (json_int_t)header->programs, "lost", lost));
}
