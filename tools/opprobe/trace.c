/*
 * opprobe trace: a line for each hit. Arguments are read at once, but the line is held for a while:
 * a CPU that is interrupted while it writes a record delivers it after later ones of other CPUs.
 *
 * JSON is written by hand, since jansson has no unsigned 64-bit integers, and building a tree for
 * each hit is slower than a program can make them.
 */
#include <math.h>

#include "cli/cli.h"
#include "libutil/clock.h"
#include "libutil/text.h"
#include "tools/opprobe/request.h"

#define HOLD_TIME (100 * OP_MILLISECOND)
/* The hits of a single thread already arrive in order. */
#define HOLD_TIME_OF_ONE_THREAD (OP_MILLISECOND / 10)
/* Past this much held text, the older half is written at once. */
#define MAX_HELD_BYTES (32 << 20)

struct line {
    uint64_t time;
    size_t size;
};

struct trace {
    struct view view;
    const struct request *request;
    uint64_t start;
    uint32_t last_tid;
    bool started, explained_late, many_threads;
    /* Held lines, in time order, and their text. Both begin with a part that has been written. */
    OP_ARRAY(struct line) lines;
    struct op_buffer held;
    size_t lines_written, bytes_written;
    OP_ARRAY(char *) labels; /* by probe, ready to print */
    struct op_buffer line, string, scratch;
};

static void put(struct op_buffer *out, const char *text)
{
    op_buffer_put(out, text, strlen(text));
}

/* Padded on the left to `width`, which is at most 20. */
static void put_decimal(struct op_buffer *out, uint64_t value, size_t width, char padding)
{
    char digits[20], *end = digits + sizeof digits, *next = end;
    do
        *--next = (char)('0' + value % 10);
    while (value /= 10);
    while ((size_t)(end - next) < width)
        *--next = padding;
    op_buffer_put(out, next, (size_t)(end - next));
}

static void put_quoted(struct trace *trace, struct op_buffer *out, const char *text, size_t length)
{
    struct op_buffer *clean = &trace->scratch;
    op_buffer_clear(clean);
    (trace->request->json ? op_text_utf8 : op_text_printable)(clean, text, length);
    op_buffer_u8(out, '"');
    for (size_t i = 0; i < clean->size; i++) {
        uint8_t byte = clean->data[i];
        if (byte == '"' || (byte == '\\' && trace->request->json))
            op_buffer_u8(out, '\\');
        if (byte < ' ' || byte == 0x7f)
            op_buffer_printf(out, "\\u%04x", byte);
        else
            op_buffer_u8(out, byte);
    }
    op_buffer_u8(out, '"');
}

/* Prints the shortest of the usual precisions that reads back as the same number. */
static void put_float(struct trace *trace, const struct op_sdt_argument *argument, uint64_t bits)
{
    double value = op_sdt_float(argument, bits);
    bool single = argument->size == 4;
    char text[32];
    for (int digits = single ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((single ? strtof(text, NULL) : strtod(text, NULL)) == value)
            break;
    }
    put(&trace->line, trace->request->json && !isfinite(value) ? "null" : text);
}

static enum reading put_argument(struct trace *trace, const struct hit *hit, size_t index)
{
    const struct request *request = trace->request;
    const struct op_sdt_argument *argument = &hit->site->arguments[index];
    bool string = is_string(hit->site, &request->values, index);
    uint64_t bits = 0;
    enum reading reading = string ? hit_string(hit, &request->values, index, &trace->string)
                                  : hit_number(hit, index, &bits);
    if (reading == READ_LATE && !request->json)
        put(&trace->line, "~");
    if (reading == READ_FAILED) {
        put(&trace->line, request->json ? "null" : "?");
    } else if (string) {
        put_quoted(trace, &trace->line, op_buffer_text(&trace->string), trace->string.size);
    } else if (argument->is_float) {
        put_float(trace, argument, bits);
    } else {
        bool negative = argument->is_signed && (int64_t)bits < 0;
        if (negative)
            put(&trace->line, "-");
        put_decimal(&trace->line, negative ? -bits : bits, 0, 0);
    }
    return reading;
}

static const char *label_of(struct trace *trace, const struct probe *probe)
{
    while (trace->labels.count <= probe->index)
        op_must(OP_ARRAY_PUSH(&trace->labels));
    char **label = &trace->labels.items[probe->index];
    if (*label)
        return *label;
    struct op_buffer text = {0};
    if (trace->request->json) {
        put(&text, ", \"provider\": ");
        put_quoted(trace, &text, probe->provider, strlen(probe->provider));
        put(&text, ", \"name\": ");
        put_quoted(trace, &text, probe->name, strlen(probe->name));
    } else {
        put(&text, "  ");
        op_text_printable(&text, probe->provider, strlen(probe->provider));
        put(&text, ":");
        op_text_printable(&text, probe->name, strlen(probe->name));
    }
    *label = op_must(strdup(op_buffer_text(&text)));
    op_buffer_free(&text);
    return *label;
}

static void format_json(struct trace *trace, const struct hit *hit)
{
    struct op_buffer *line = &trace->line;
    put(line, "{\"time\": ");
    put_decimal(line, hit->record->time, 0, 0);
    put(line, ", \"pid\": ");
    put_decimal(line, hit->record->pid, 0, 0);
    put(line, ", \"tid\": ");
    put_decimal(line, hit->record->tid, 0, 0);
    put(line, label_of(trace, hit->site->probe));
    put(line, ", \"args\": [");
    unsigned late = 0;
    for (size_t i = 0; i < hit->site->argument_count; i++) {
        if (i)
            put(line, ", ");
        late |= (unsigned)(put_argument(trace, hit, i) == READ_LATE) << i;
    }
    put(line, "], \"late\": [");
    for (; late; late &= late - 1) {
        put_decimal(line, (uint64_t)__builtin_ctz(late), 0, 0);
        put(line, late & (late - 1) ? ", " : "");
    }
    put(line, "]}\n");
}

static void format_text(struct trace *trace, const struct hit *hit)
{
    struct op_buffer *line = &trace->line;
    uint64_t elapsed = hit->record->time - OP_MIN(trace->start, hit->record->time);
    put_decimal(line, elapsed / OP_SECOND, 5, ' ');
    put(line, ".");
    put_decimal(line, elapsed % OP_SECOND / 1000, 6, '0');
    put_decimal(line, hit->record->pid, 8, ' ');
    put_decimal(line, hit->record->tid, 8, ' ');
    put(line, label_of(trace, hit->site->probe));
    for (size_t i = 0; i < hit->site->argument_count; i++) {
        put(line, " ");
        if (put_argument(trace, hit, i) == READ_LATE && !trace->explained_late) {
            op_notice("values marked ~ were read a moment after the hit, and may have changed");
            trace->explained_late = true;
        }
    }
    put(line, "\n");
}

static void write_up_to(struct trace *trace, uint64_t time)
{
    FILE *output = trace->request->output;
    size_t size = 0;
    while (trace->lines_written < trace->lines.count &&
           trace->lines.items[trace->lines_written].time <= time)
        size += trace->lines.items[trace->lines_written++].size;
    if (!size)
        return;
    if (!trace->started && !trace->request->json)
        fprintf(output, "%12s%8s%8s  PROBE ARGUMENTS\n", "SECONDS", "PID", "TID");
    trace->started = true;
    if (fwrite(trace->held.data + trace->bytes_written, 1, size, output) < size || fflush(output))
        trace->view.write_error = errno;
    trace->bytes_written += size;

    if (trace->bytes_written < trace->held.size / 2)
        return;
    trace->held.size -= trace->bytes_written;
    memmove(trace->held.data, trace->held.data + trace->bytes_written, trace->held.size);
    trace->lines.count -= trace->lines_written;
    memmove(trace->lines.items, trace->lines.items + trace->lines_written,
            trace->lines.count * sizeof(struct line));
    trace->lines_written = trace->bytes_written = 0;
}

/* Inserts the line by its time. The search starts at the end, where nearly every line belongs. */
static void hold_line(struct trace *trace, uint64_t time)
{
    size_t size = trace->line.size, later_bytes = 0;
    uint8_t *end = op_must(trace->line.failed ? NULL : op_buffer_room(&trace->held, size));
    struct line *slot = op_must(OP_ARRAY_PUSH(&trace->lines));
    for (; slot > trace->lines.items + trace->lines_written && slot[-1].time > time; slot--) {
        *slot = slot[-1];
        later_bytes += slot->size;
    }
    *slot = (struct line){time, size};
    memmove(end - later_bytes + size, end - later_bytes, later_bytes);
    memcpy(end - later_bytes, trace->line.data, size);
    trace->held.size += size;
    if (trace->held.size > MAX_HELD_BYTES)
        write_up_to(trace,
                    trace->lines.items[(trace->lines_written + trace->lines.count) / 2].time);
}

static void take_hit(struct view *view, const struct site *site, const struct op_record *record)
{
    struct trace *trace = (struct trace *)view;
    struct hit hit;
    hit_init(&hit, site, record);
    op_buffer_clear(&trace->line);
    (trace->request->json ? format_json : format_text)(trace, &hit);
    trace->many_threads |= trace->last_tid && trace->last_tid != record->tid;
    trace->last_tid = record->tid;
    hold_line(trace, record->time);
}

static void progress(struct view *view, uint64_t time)
{
    struct trace *trace = (struct trace *)view;
    write_up_to(trace, time - (trace->many_threads ? HOLD_TIME : HOLD_TIME_OF_ONE_THREAD));
}

static void finish(struct view *view, const struct catalog *catalog, uint64_t lost)
{
    (void)catalog, (void)lost;
    write_up_to((struct trace *)view, UINT64_MAX);
}

static void destroy(struct view *view)
{
    struct trace *trace = (struct trace *)view;
    for (size_t i = 0; i < trace->labels.count; i++)
        free(trace->labels.items[i]);
    OP_ARRAY_FREE(&trace->labels);
    OP_ARRAY_FREE(&trace->lines);
    op_buffer_free(&trace->held);
    op_buffer_free(&trace->line);
    op_buffer_free(&trace->string);
    op_buffer_free(&trace->scratch);
    free(trace);
}

struct view *trace_view(const struct request *request)
{
    struct trace *trace = op_must(calloc(1, sizeof *trace));
    trace->view =
        (struct view){.hit = take_hit, .progress = progress, .finish = finish, .destroy = destroy};
    trace->request = request;
    trace->start = op_now();
    return &trace->view;
}
