#include "libexport/layout.h"

#include <inttypes.h>

#include "libutil/text.h"

enum {
    PIECE_SIZE = 256
};

/* Escaping piece by piece needs no heap, and so cannot fail. */
void op_print_text_with(FILE *output, const char *text, int (*put)(const char *piece, FILE *output))
{
    uint8_t room[8 * PIECE_SIZE]; /* twice the longest result, so the buffer never grows */
    while (*text) {
        size_t length = strnlen(text, PIECE_SIZE);
        while (length < PIECE_SIZE + 3 && (text[length] & 0xc0) == 0x80)
            length++;
        struct op_buffer piece = {.data = room, .capacity = sizeof room};
        op_text_printable(&piece, text, length);
        put(op_buffer_text(&piece), output);
        text += length;
    }
}

void op_print_text(FILE *output, const char *text)
{
    op_print_text_with(output, text, fputs);
}

const char *op_percent_text(double percent, char text[OP_NUMBER_TEXT])
{
    if (percent == 0)
        return "      0";
    /* printf is slow, so it is used only at the extremes and where the rounding is close. */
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
    op_print_text(output, event->info.name);
    fputs(" events (", output);
    op_print_text(output, event->info.description);
    fprintf(output, ") with a unit mask of 0x%02" PRIx64 " (%s) count ", event->info.unit_mask,
            event->info.unit_mask ? "As configured" : "No unit mask");
    if (event->period) {
        fprintf(output, "%" PRIu64 "\n", event->period);
        return;
    }
    fprintf(output, "varies; shares are of %" PRIu64 " ", event->weight);
    op_print_text(output, event->info.unit);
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
    op_print_text(output, *run->cpu_model ? run->cpu_model : "unknown");
    fprintf(output, ", speed %" PRIu32 " MHz (estimated)\n", run->cpu_mhz);
    for (size_t i = 0; i < selection->events.count; i++)
        if (selection->events.items[i].samples)
            print_event(output, prefix, &selection->events.items[i]);
    for (size_t i = 0; query->options.split && i < selection->columns.count; i++)
        fprintf(output, "%s%s %" PRId32 "\n", prefix, parts[query->options.split],
                (int32_t)selection->columns.items[i].part);
}

json_t *op_export_json_text(const char *text)
{
    if (!text)
        return json_null();
    struct op_buffer valid = {0};
    op_text_utf8(&valid, text, strlen(text));
    text = op_buffer_text(&valid);
    json_t *value = valid.failed ? NULL : json_string_nocheck(text);
    op_buffer_free(&valid);
    return value;
}

int op_print_json_item(FILE *output, size_t place, json_t *item)
{
    fputs(place ? ",\n  " : "\n  ", output);
    bool failed = !item || (json_dumpf(item, output, JSON_REAL_PRECISION(10)) && !ferror(output));
    json_decref(item);
    return failed ? -ENOMEM : 0;
}

/* Returns the samples and the weight of a selection's event of that name. */
static struct op_amount amount_of_event(const struct op_selection *selection, const char *name)
{
    for (size_t i = 0; i < selection->events.count; i++) {
        const struct op_selected_event *event = &selection->events.items[i];
        if (event->samples && strcmp(event->info.name, name) == 0)
            return (struct op_amount){event->samples, event->weight};
    }
    return (struct op_amount){0};
}

int op_print_json_start(FILE *output, const struct op_selection *selection,
                        const struct op_selection *old)
{
    fprintf(output, "{\"samples\": %" PRIu64 ", \"lost\": %" PRIu64 ", \"duration_ns\": %" PRIu64,
            selection->samples, op_samples_lost(selection->counters), selection->recorded.total);
    if (old)
        fprintf(output, ", \"old_duration_ns\": %" PRIu64, old->recorded.total);
    fputs(", \"events\": [", output);
    int status = 0;
    for (size_t i = 0; i < selection->events.count && !status; i++) {
        const struct op_selected_event *event = &selection->events.items[i];
        json_t *item = json_pack("{sososIsI}", "name", op_export_json_text(event->info.name),
                                 "unit", op_export_json_text(event->info.unit), "samples",
                                 (json_int_t)event->samples, "weight", (json_int_t)event->weight);
        if (old) {
            struct op_amount before = amount_of_event(old, event->info.name);
            if (json_object_set_new(item, "old_samples",
                                    json_integer((json_int_t)before.samples)) ||
                json_object_set_new(item, "old_weight", json_integer((json_int_t)before.weight)))
                status = -ENOMEM;
        }
        status = op_print_json_item(output, i, item) ?: status;
    }
    return status;
}
