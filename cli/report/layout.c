#include "cli/report/layout.h"

#include <inttypes.h>

#include "cli/cli.h"
#include "cli/json.h"

const char *op_percent_text(double percent, char text[OP_NUMBER_TEXT])
{
    if (percent == 0)
        return "      0";
    /* printf is slow at this, and is needed only at the extremes and for a close call. */
    double scaled = percent * 10000 + 0.5;
    uint32_t digits = percent > 0.001 && percent < 99.999 ? (uint32_t)scaled : 0;
    if (digits && scaled - digits > 0.001 && scaled - digits < 0.999) {
        memcpy(text, "  .    ", 8);
        for (int i = 6; i > 0 || digits; i -= i == 3 ? 2 : 1, digits /= 10)
            text[i] = (char)('0' + digits % 10);
        return text;
    }
    snprintf(text, OP_NUMBER_TEXT, percent > 0.001 ? "%7.4f" : "%7.1e", percent);
    if (strncmp(text, "100.", 4) == 0)
        text[7] = '\0';
    return text;
}

static void print_event(FILE *output, const char *prefix, const struct op_selected_event *event)
{
    fprintf(output, "%sCounted ", prefix);
    op_output_text(output, event->info.name);
    fputs(" events (", output);
    op_output_text(output, event->info.description);
    fprintf(output, ") with a unit mask of 0x%02" PRIx64 " (%s) count ", event->info.unit_mask,
            event->info.unit_mask ? "As configured" : "No unit mask");
    if (event->period) {
        fprintf(output, "%" PRIu64 "\n", event->period);
        return;
    }
    fprintf(output, "varies; shares are of %" PRIu64 " ", event->weight);
    op_output_text(output, event->info.unit);
    fputc('\n', output);
}

void op_print_preamble(FILE *output, const char *prefix, const struct op_query *query,
                       const struct op_selection *selection)
{
    static const char *const parts[] = {
        [OP_SPLIT_CPU] = "Samples on CPU",
        [OP_SPLIT_TGID] = "Processes with a thread group ID of",
        [OP_SPLIT_TID] = "Processes with a thread ID of",
    };
    const struct op_run_info *run = &query->profile->runs.items[selection->run];
    fprintf(output, "%sCPU: ", prefix);
    op_output_text(output, *run->cpu_model ? run->cpu_model : "unknown");
    fprintf(output, ", speed %" PRIu32 " MHz (estimated)\n", run->cpu_mhz);
    for (size_t i = 0; i < selection->events.count; i++)
        if (selection->events.items[i].samples)
            print_event(output, prefix, &selection->events.items[i]);
    for (size_t i = 0; query->options.split && i < selection->columns.count; i++)
        fprintf(output, "%s%s %" PRIu32 "\n", prefix, parts[query->options.split],
                selection->columns.items[i].part);
}

void op_print_json_item(FILE *output, size_t place, json_t *item)
{
    fputs(place ? ",\n  " : "\n  ", output);
    json_dumpf(op_must(item), output, JSON_REAL_PRECISION(10));
    json_decref(item);
}

void op_print_json_start(FILE *output, const struct op_selection *selection)
{
    fprintf(output, "{\"samples\": %" PRIu64 ", \"lost\": %" PRIu64 ", \"events\": [",
            selection->samples, op_samples_lost(selection->counters));
    for (size_t i = 0; i < selection->events.count; i++) {
        const struct op_selected_event *event = &selection->events.items[i];
        op_print_json_item(output, i,
                           json_pack("{sososIsI}", "name", op_json_text(event->info.name), "unit",
                                     op_json_text(event->info.unit), "samples",
                                     (json_int_t)event->samples, "weight",
                                     (json_int_t)event->weight));
    }
}
