#include "libexport/measures.h"

#include <inttypes.h>

#include "libutil/clock.h"

static bool is_bytes(const struct op_selected_event *event)
{
    return strcmp(event->info.unit, "bytes") == 0;
}

struct op_measure op_measure_of(const struct op_selected_event *event)
{
    /* A second of waiting in each second is a thread, and takes no core. */
    if (op_event_is_clock(event))
        return (struct op_measure){"seconds", op_event_has_waits(event) ? "threads" : "cores", 10};
    if (is_bytes(event))
        return (struct op_measure){"bytes", op_event_is_level(event) ? "bytes" : "bytes/s", 12};
    if (strcmp(event->info.unit, "hits") == 0)
        return (struct op_measure){"hits", "hits/s", 12};
    return (struct op_measure){"events", "events/s", 14};
}

static const char *bytes_text(double bytes, char text[OP_NUMBER_TEXT])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1023.95 && unit + 1 < OP_COUNT_OF(units); unit++)
        bytes /= 1024;
    snprintf(text, OP_NUMBER_TEXT, "%.*f %s", unit > 0, bytes, units[unit]);
    return text;
}

/* Three decimals are finer than sampling, but something that is not 0 must not look like it. */
static const char *decimal_text(double number, char text[OP_NUMBER_TEXT])
{
    if (number > 0 && number < 0.0005)
        snprintf(text, OP_NUMBER_TEXT, "%.1e", number);
    else
        snprintf(text, OP_NUMBER_TEXT, "%.*f", number > 0 && number < 10000 ? 3 : 0, number);
    return text;
}

const char *op_total_text(const struct op_selected_event *event, uint64_t weight,
                          char text[OP_NUMBER_TEXT])
{
    if (op_event_is_clock(event) || is_bytes(event))
        return op_rate_text(event, (double)weight, text);
    snprintf(text, OP_NUMBER_TEXT, "%" PRIu64, weight);
    return text;
}

const char *op_rate_text(const struct op_selected_event *event, double rate,
                         char text[OP_NUMBER_TEXT])
{
    if (is_bytes(event))
        return bytes_text(rate, text);
    return decimal_text(op_event_is_clock(event) ? rate / OP_SECOND : rate, text);
}

const char *op_duration_text(uint64_t nanoseconds, char text[OP_NUMBER_TEXT])
{
    static const struct {
        uint64_t seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    uint64_t seconds = nanoseconds / OP_SECOND + (nanoseconds % OP_SECOND >= OP_SECOND / 2);
    int length = 0;
    if (seconds < 60) {
        snprintf(text, OP_NUMBER_TEXT, "%.3gs", (double)nanoseconds / OP_SECOND);
        return text;
    }
    for (size_t i = 0; i < OP_COUNT_OF(units); seconds %= units[i++].seconds)
        if (seconds >= units[i].seconds)
            length += snprintf(text + length, (size_t)(OP_NUMBER_TEXT - length), "%" PRIu64 "%c",
                               seconds / units[i].seconds, units[i].letter);
    return text;
}

void op_print_recorded(FILE *output, const char *title, const struct op_selection *selection)
{
    const struct op_stretch *stretches = selection->recorded.stretches.items;
    size_t count = selection->recorded.stretches.count;
    char duration[OP_NUMBER_TEXT], first[OP_TIME_TEXT], last[OP_TIME_TEXT];
    fprintf(
        output, "%s %s, between %s and %s\n", title,
        op_duration_text(selection->recorded.total, duration),
        op_time_format((count ? stretches->start : selection->first_time) + OP_MILLISECOND, first),
        op_time_format((count ? stretches[count - 1].end : selection->last_time) + OP_SECOND -
                           OP_MILLISECOND,
                       last));
}
