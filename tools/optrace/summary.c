/* The file is read and not mapped: it may shrink, and looking at a hole in tmpfs would fill it. */
#include "tools/optrace/summary.h"

#include <sys/stat.h>

#include "libutil/clock.h"
#include "libutil/io.h"

#define OFFSET(member) offsetof(struct op_trace_table, member)

uint64_t op_ticks_to_ns(uint64_t ticks, uint64_t ticks_per_second)
{
    unsigned __int128 nanoseconds = (unsigned __int128)ticks * OP_SECOND / ticks_per_second;
    return nanoseconds > INT64_MAX ? INT64_MAX : (uint64_t)nanoseconds;
}

bool op_call_names(const struct op_trace_function *function, const char *names, size_t size,
                   const char **symbol, const char **library)
{
    size_t start = function->name;
    const char *end = start && start < size ? memchr(names + start, 0, size - start) : NULL;
    if (!end || !memchr(end + 1, 0, (size_t)(names + size - end - 1)))
        return false;
    *symbol = names + start;
    *library = end + 1;
    return true;
}

static int read_exactly(int fd, void *bytes, size_t size, uint64_t offset)
{
    ssize_t got = op_pread_all(fd, bytes, size, offset);
    return got < 0 ? (int)got : (size_t)got == size ? 0 : -EBADMSG;
}

static int read_header(struct op_trace_header *header, int fd, const char *path,
                       struct op_error *error)
{
    struct stat status;
    if (fstat(fd, &status) || !S_ISREG(status.st_mode) ||
        read_exactly(fd, header, sizeof *header, 0) ||
        memcmp(header->magic, OP_TRACE_MAGIC, sizeof header->magic) != 0)
        return op_fail(error, -EINVAL, "%s is not a table: make one with optrace --table", path);
    if (header->version != OP_TRACE_VERSION)
        return op_fail(error, -ENOTSUP,
                       "%s is a table of version %u: read it with the optrace that wrote it", path,
                       header->version);
    if (status.st_size != sizeof(struct op_trace_table) || !header->ticks_per_second ||
        header->mode > OP_TRACE_PRINT)
        return op_fail(error, -EBADMSG, "%s is cut short or damaged: trace the program again",
                       path);
    return 0;
}

/* The sums of all threads by function, with times still in ticks. */
struct totals {
    struct op_trace_counter counters[OP_TRACE_FUNCTIONS];
    struct op_trace_function functions[OP_TRACE_FUNCTIONS];
    uint64_t shared_calls[OP_TRACE_FUNCTIONS];
};

static int add_area(struct totals *totals, int fd, size_t area)
{
    uint32_t blocks[OP_TRACE_FUNCTIONS / OP_TRACE_BLOCK_COUNTERS];
    int result = read_exactly(fd, blocks, sizeof blocks,
                              OFFSET(areas[0].blocks) + area * sizeof(struct op_trace_area));
    for (size_t i = 0; !result && i < OP_COUNT_OF(blocks); i++) {
        if (!blocks[i])
            continue;
        if (blocks[i] < OFFSET(blocks) || blocks[i] % OP_TRACE_PAGE)
            return -EBADMSG;
        struct op_trace_counter counters[OP_TRACE_BLOCK_COUNTERS];
        result = read_exactly(fd, counters, sizeof counters, blocks[i]);
        for (size_t j = 0; !result && j < OP_COUNT_OF(counters); j++) {
            struct op_trace_counter *sum = &totals->counters[i * OP_TRACE_BLOCK_COUNTERS + j];
            sum->calls += counters[j].calls;
            sum->timed_calls += OP_MIN(counters[j].timed_calls, counters[j].calls);
            sum->total += counters[j].total;
            sum->self += counters[j].self;
        }
    }
    return result;
}

static int compare_names(const void *left, const void *right)
{
    const struct op_call_row *a = left, *b = right;
    int order = strcmp(a->symbol, b->symbol);
    return order ? order : strcmp(a->library, b->library);
}

static int compare_costs(const void *left, const void *right)
{
    const struct op_call_row *a = left, *b = right;
    if (a->total_ns != b->total_ns)
        return OP_COMPARE(b->total_ns, a->total_ns);
    return a->calls != b->calls ? OP_COMPARE(b->calls, a->calls) : compare_names(a, b);
}

static void merge_and_sort(struct op_call_summary *summary)
{
    OP_ARRAY_SORT(&summary->rows, compare_names);
    struct op_call_row *rows = summary->rows.items;
    size_t count = 0;
    for (size_t i = 0; i < summary->rows.count; i++) {
        if (!count || compare_names(&rows[count - 1], &rows[i])) {
            rows[count++] = rows[i];
            continue;
        }
        struct op_call_row *sum = &rows[count - 1];
        sum->hazard = OP_MAX(sum->hazard, rows[i].hazard);
        sum->calls += rows[i].calls;
        sum->timed_calls += rows[i].timed_calls;
        sum->total_ns += rows[i].total_ns;
        sum->self_ns += rows[i].self_ns;
    }
    summary->rows.count = count;
    OP_ARRAY_SORT(&summary->rows, compare_costs);
}

static int read_rows(struct op_call_summary *summary, int fd, struct totals *totals)
{
    const struct op_trace_header *header = &summary->header;
    size_t count = OP_MIN(header->functions, (size_t)OP_TRACE_FUNCTIONS);
    size_t name_bytes = OP_MIN(header->name_bytes, (size_t)OP_TRACE_NAME_BYTES);
    summary->names = malloc(name_bytes + 1);
    if (!summary->names)
        return -ENOMEM;

    /* The parts are read in the reverse order of their writing, so every count has its names. */
    int result = read_exactly(fd, totals->shared_calls, count * sizeof *totals->shared_calls,
                              OFFSET(shared_calls));
    for (size_t area = 0; !result && area < header->areas && area < OP_TRACE_THREADS; area++)
        result = add_area(totals, fd, area);
    if (!result)
        result = read_exactly(fd, totals->functions, count * sizeof *totals->functions,
                              OFFSET(functions));
    if (!result)
        result = read_exactly(fd, summary->names, name_bytes, OFFSET(names));

    for (size_t i = OP_TRACE_FIRST_FUNCTION; !result && i < count; i++) {
        const struct op_trace_counter *counter = &totals->counters[i];
        uint32_t hazard = totals->functions[i].hazard;
        struct op_call_row row = {
            .hazard = hazard < OP_TRACE_HAZARDS ? hazard : OP_TRACE_SAFE,
            .calls = counter->calls + totals->shared_calls[i],
            .timed_calls = counter->timed_calls,
            .total_ns = op_ticks_to_ns(counter->total, header->ticks_per_second),
            .self_ns = op_ticks_to_ns(counter->self, header->ticks_per_second),
        };
        if (!row.calls || !op_call_names(&totals->functions[i], summary->names, name_bytes,
                                         &row.symbol, &row.library))
            continue;
        /* A crash, or a read of a live table, can fall between the two updates. */
        row.total_ns = OP_MAX(row.total_ns, row.self_ns);
        result = OP_ARRAY_APPEND(&summary->rows, row);
    }
    return result;
}

int op_call_summary_read(struct op_call_summary *summary, int fd, const char *path,
                         struct op_error *error)
{
    *summary = (struct op_call_summary){0};
    int result = read_header(&summary->header, fd, path, error);
    if (result)
        return result;
    struct totals *totals = calloc(1, sizeof *totals);
    result = totals ? read_rows(summary, fd, totals) : -ENOMEM;
    free(totals);
    if (result == -EBADMSG)
        return op_fail(error, result, "%s is damaged: trace the program again", path);
    if (result)
        return op_fail(error, result, "cannot read %s: %m", path);
    merge_and_sort(summary);
    return 0;
}

void op_call_summary_free(struct op_call_summary *summary)
{
    OP_ARRAY_FREE(&summary->rows);
    free(summary->names);
    summary->names = NULL;
}
