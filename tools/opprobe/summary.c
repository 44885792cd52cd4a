/* opprobe count: hits by probe, the histogram of an argument, and the time between two probes. */
#include <inttypes.h>
#include <math.h>

#include "cli/cli.h"
#include "tools/opprobe/histogram.h"
#include "tools/opprobe/request.h"

/* Starts that wait for their end. One past this many is reported as having had no end. */
#define MAX_OPEN_SPANS (1 << 20)

struct distribution {
    struct histogram histogram;
    uint64_t late, unreadable;
};

/* Spans are numbered from 1. Each links to the open one that it is nested in, or the next free. */
struct span {
    uint64_t start;
    uint64_t next;
};

struct latency {
    struct histogram histogram;
    struct op_table innermost; /* by thread, or by process and key */
    OP_ARRAY(struct span) spans;
    uint64_t first_free;
    uint64_t starts, ends;
};

struct summary {
    struct view view;
    const struct request *request;
    OP_ARRAY(struct distribution) distributions; /* by probe */
    struct latency latency;
};

static struct distribution *distribution_of(struct summary *summary, const struct probe *probe)
{
    while (summary->distributions.count <= probe->index)
        op_must(OP_ARRAY_PUSH(&summary->distributions));
    return &summary->distributions.items[probe->index];
}

static void add_value(struct summary *summary, const struct hit *hit)
{
    struct distribution *distribution = distribution_of(summary, hit->site->probe);
    const struct op_sdt_argument *argument = &hit->site->arguments[summary->request->histogram];
    uint64_t bits = 0;
    enum reading reading = hit_number(hit, (size_t)summary->request->histogram, &bits);
    long double value = argument->is_float    ? (long double)op_sdt_float(argument, bits)
                        : argument->is_signed ? (long double)(int64_t)bits
                                              : (long double)bits;
    if (reading == READ_FAILED || !isfinite(value)) {
        distribution->unreadable++;
        return;
    }
    distribution->late += reading == READ_LATE;
    histogram_add(&distribution->histogram, value, argument->is_float);
}

static void open_span(struct latency *latency, uint64_t owner, uint64_t key, uint64_t time)
{
    uint64_t number = latency->first_free;
    if (number) {
        latency->first_free = latency->spans.items[number - 1].next;
    } else if (latency->spans.count < MAX_OPEN_SPANS) {
        op_must(OP_ARRAY_PUSH(&latency->spans));
        number = latency->spans.count;
    } else {
        /* Its end must not be taken for the end of an older span. */
        op_table_remove(&latency->innermost, owner, key);
        return;
    }
    latency->spans.items[number - 1] =
        (struct span){time, op_table_get(&latency->innermost, owner, key)};
    if (op_table_put(&latency->innermost, owner, key, number))
        op_die("out of memory");
}

static void close_span(struct latency *latency, uint64_t owner, uint64_t key, uint64_t time)
{
    uint64_t number = op_table_remove(&latency->innermost, owner, key);
    if (!number)
        return;
    struct span *span = &latency->spans.items[number - 1];
    histogram_add(&latency->histogram, time - OP_MIN(time, span->start), false);
    if (span->next && op_table_put(&latency->innermost, owner, key, span->next))
        op_die("out of memory");
    span->next = latency->first_free;
    latency->first_free = number;
}

static void time_span(struct summary *summary, const struct hit *hit)
{
    struct latency *latency = &summary->latency;
    int argument = summary->request->latency_key;
    uint64_t owner = argument == NO_ARGUMENT ? hit->record->tid : hit->record->pid, key = 0;
    latency->starts += hit->site->opens_span;
    latency->ends += hit->site->closes_span;
    if (argument != NO_ARGUMENT && hit_number(hit, (size_t)argument, &key) == READ_FAILED)
        return;
    /* Closing comes first, so that a probe that is both ends measures the time between its hits. */
    if (hit->site->closes_span)
        close_span(latency, owner, key, hit->record->time);
    if (hit->site->opens_span)
        open_span(latency, owner, key, hit->record->time);
}

static void take_hit(struct view *view, const struct site *site, const struct op_record *record)
{
    struct summary *summary = (struct summary *)view;
    struct hit hit;
    hit_init(&hit, site, record);
    if (summary->request->histogram != NO_ARGUMENT)
        add_value(summary, &hit);
    if (summary->request->latency)
        time_span(summary, &hit);
}

static int compare_probes(const void *left, const void *right)
{
    const struct probe *a = *(struct probe *const *)left, *b = *(struct probe *const *)right;
    if (a->hits != b->hits)
        return OP_COMPARE(b->hits, a->hits);
    int order = strcmp(a->provider, b->provider);
    return order ? order : strcmp(a->name, b->name);
}

static void set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static void print_json(struct summary *summary, struct probe **probes, size_t count, uint64_t lost)
{
    const struct request *request = summary->request;
    json_t *list = op_must(json_array());
    for (size_t i = 0; i < count; i++) {
        json_t *entry =
            op_must(json_pack("{so so sI}", "provider", op_json_text(probes[i]->provider), "name",
                              op_json_text(probes[i]->name), "hits", (json_int_t)probes[i]->hits));
        if (request->histogram != NO_ARGUMENT) {
            const struct distribution *distribution = distribution_of(summary, probes[i]);
            json_t *histogram = histogram_json(&distribution->histogram);
            set_count(histogram, "late", distribution->late);
            set_count(histogram, "unreadable", distribution->unreadable);
            json_object_set_new(entry, "histogram", histogram);
        }
        json_array_append_new(list, entry);
    }
    json_t *result = op_must(json_pack("{so sI}", "probes", list, "lost", (json_int_t)lost));
    if (request->latency) {
        const struct latency *latency = &summary->latency;
        json_t *histogram = histogram_json(&latency->histogram);
        set_count(histogram, "unmatched_starts", latency->starts - latency->histogram.count);
        set_count(histogram, "unmatched_ends", latency->ends - latency->histogram.count);
        json_object_set_new(result, "latency_ns", histogram);
    }
    op_json_print(request->output, result);
}

static void print_name(FILE *output, const struct probe *probe)
{
    op_output_text(output, probe->provider);
    fputc(':', output);
    op_output_text(output, probe->name);
}

static void print_count_if_any(FILE *output, uint64_t count, const char *what)
{
    if (count)
        fprintf(output, "  %" PRIu64 " %s\n", count, what);
}

static void print_text(struct summary *summary, struct probe **probes, size_t count, uint64_t lost)
{
    const struct request *request = summary->request;
    FILE *output = request->output;
    fprintf(output, "%12s  PROBE\n", "HITS");
    for (size_t i = 0; i < count; i++) {
        fprintf(output, "%12" PRIu64 "  ", probes[i]->hits);
        print_name(output, probes[i]);
        fputc('\n', output);
    }
    if (lost)
        fprintf(output, "%12" PRIu64 "  (lost)\n", lost);

    for (size_t i = 0; request->histogram != NO_ARGUMENT && i < count && probes[i]->hits; i++) {
        const struct distribution *distribution = distribution_of(summary, probes[i]);
        fprintf(output, "\nArgument %d of ", request->histogram);
        print_name(output, probes[i]);
        fputc('\n', output);
        histogram_print(&distribution->histogram, output);
        print_count_if_any(output, distribution->late, "were read a moment after the hit");
        print_count_if_any(output, distribution->unreadable, "were unreadable or not finite");
    }
    if (request->latency) {
        const struct latency *latency = &summary->latency;
        fputs("\nNanoseconds from ", output);
        op_output_text(output, request->words[0]);
        fputs(" to ", output);
        op_output_text(output, request->words[1]);
        fputc('\n', output);
        histogram_print(&latency->histogram, output);
        print_count_if_any(output, latency->starts - latency->histogram.count, "had no end");
        print_count_if_any(output, latency->ends - latency->histogram.count, "had no start");
    }
}

static void finish(struct view *view, const struct catalog *catalog, uint64_t lost)
{
    struct summary *summary = (struct summary *)view;
    size_t count = catalog->probes.count;
    struct probe **probes = op_must(calloc(count, sizeof *probes));
    memcpy(probes, catalog->probes.items, count * sizeof *probes);
    qsort(probes, count, sizeof *probes, compare_probes);
    (summary->request->json ? print_json : print_text)(summary, probes, count, lost);
    free(probes);
}

static void destroy(struct view *view)
{
    struct summary *summary = (struct summary *)view;
    for (size_t i = 0; i < summary->distributions.count; i++)
        histogram_free(&summary->distributions.items[i].histogram);
    OP_ARRAY_FREE(&summary->distributions);
    histogram_free(&summary->latency.histogram);
    op_table_free(&summary->latency.innermost);
    OP_ARRAY_FREE(&summary->latency.spans);
    free(summary);
}

struct view *summary_view(const struct request *request)
{
    struct summary *summary = op_must(calloc(1, sizeof *summary));
    summary->request = request;
    summary->view = (struct view){
        .hit = request->latency || request->histogram != NO_ARGUMENT ? take_hit : NULL,
        .finish = finish,
        .destroy = destroy,
    };
    return &summary->view;
}
