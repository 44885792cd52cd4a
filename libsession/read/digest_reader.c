/*
 * The segments of a digest have mostly the same stacks. So their counts are held back, origin by
 * origin, and added up in an array under the dictionary's ids. Each stack is then resolved and
 * delivered once, however many segments there are.
 */
#include "libsession/read/digest_reader.h"

#include "libsession/format/frame.h"
#include "libsession/read/catalog.h"

enum {
    SUM_BATCH = 1024,      /* sums in one call of the visitor */
    HELD_LIMIT = 16 << 20, /* bytes of counts, at which they are delivered to bound memory */
};

enum verdict {
    NOT_ASKED,
    WANTED,
    REFUSED
};

struct op_pending_origin {
    struct op_origin origin; /* with the profile's ids */
    enum verdict verdict;
    bool is_pending;
    struct op_time_span span;
    uint64_t longest_slice, samples, weight;
    uint32_t last_list; /* plus one */
};

struct op_pending_counts {
    size_t offset, size;
    uint64_t period;
    uint32_t previous; /* of the same origin, plus one */
};

struct op_stack_sum {
    uint64_t samples, weight;
};

struct cell {
    struct op_time_span span, middles;
    struct op_cursor recorded, counters, rows;
};

static int check(const struct op_digest_reader *reader)
{
    return reader->sink->profile->index->failed ? -ENOMEM
           : reader->dictionary.is_malformed    ? -EBADMSG
                                                : 0;
}

int op_digest_open(struct op_digest_reader *reader, struct op_cursor dictionary,
                   bool has_inlined_frames)
{
    reader->dictionary.profile = reader->sink->profile;
    reader->dictionary.visitor = reader->sink->visitor;
    int status = op_dictionary_open(&reader->dictionary, dictionary, has_inlined_frames);
    size_t count = status ? 0 : reader->dictionary.tables[OP_DICTIONARY_ORIGINS].count;
    if (OP_ARRAY_RESERVE(&reader->sums, SUM_BATCH) || !OP_FILL_WITH_ZEROES(&reader->origins, count))
        return -ENOMEM;
    return status;
}

static bool next_cell(struct op_cursor *cells, struct cell *cell)
{
    if (!op_cursor_left(cells))
        return false;
    cell->span.first = op_cursor_uleb(cells);
    cell->span.last = cell->span.first + op_cursor_uleb(cells);
    cell->middles.first = cell->span.first + op_cursor_uleb(cells);
    cell->middles.last = cell->span.last - op_cursor_uleb(cells);
    cell->recorded = op_frame_block(cells);
    cell->counters = op_frame_block(cells);
    cell->rows = op_frame_block(cells);
    return !cells->failed;
}

static bool is_outside(const struct op_profile_visitor *visitor, const struct cell *cell)
{
    return cell->middles.last < visitor->since ||
           (visitor->until && cell->middles.first >= visitor->until);
}

bool op_digest_suits(const struct op_profile_visitor *visitor, struct op_cursor cells)
{
    op_frame_block(&cells);
    op_frame_block(&cells);
    for (struct cell cell; next_cell(&cells, &cell);) {
        if (!is_outside(visitor, &cell) && !op_is_in_one_step(visitor, cell.middles))
            return false;
    }
    return !cells.failed;
}

static int deliver_sums(struct op_digest_reader *reader)
{
    const struct op_profile_visitor *visitor = reader->sink->visitor;
    size_t count = reader->sums.count;
    reader->sums.count = 0;
    return check(reader) ?: count ? visitor->sums(visitor->context, reader->sums.items, count) : 0;
}

static inline int queue_sum(struct op_digest_reader *reader, uint32_t bucket, uint32_t stack,
                            struct op_stack_sum sum)
{
    reader->sums.items[reader->sums.count++] =
        (struct op_profile_sum){bucket, stack, sum.samples, sum.weight};
    return reader->sums.count == SUM_BATCH ? deliver_sums(reader) : 0;
}

/* Reads the next count of a list, and returns false at its end. */
static inline bool next_count(struct op_digest_reader *reader, struct op_cursor *in,
                              uint64_t period, uint64_t *stack, struct op_stack_sum *sum)
{
    if (!op_cursor_left(in))
        return false;
    *stack += op_frame_number(in);
    sum->samples = op_frame_number(in);
    sum->weight = period ? sum->samples * period : op_cursor_uleb(in);
    if (*stack < reader->dictionary.stacks.count)
        return true;
    reader->dictionary.is_malformed = true;
    return false;
}

static struct op_cursor bytes_of(const struct op_digest_reader *reader,
                                 const struct op_pending_counts *list)
{
    return op_cursor_over(reader->list_bytes.data + list->offset, list->size);
}

static int deliver_list(struct op_digest_reader *reader, const struct op_pending_counts *list,
                        uint32_t bucket)
{
    struct op_cursor in = bytes_of(reader, list);
    uint64_t id = 0;
    int status = 0;
    for (struct op_stack_sum sum; !status && next_count(reader, &in, list->period, &id, &sum);)
        status =
            queue_sum(reader, bucket, op_dictionary_stack(&reader->dictionary, (uint32_t)id), sum);
    return status;
}

static int deliver_lists(struct op_digest_reader *reader, uint32_t last_list, uint32_t bucket)
{
    size_t count = reader->dictionary.stacks.count;
    if (reader->totals.count < count && !OP_FILL_WITH_ZEROES(&reader->totals, count))
        return -ENOMEM;
    struct op_stack_sum *totals = reader->totals.items;
    uint64_t end = 0;
    for (uint32_t next = last_list; next; next = reader->lists.items[next - 1].previous) {
        const struct op_pending_counts *list = &reader->lists.items[next - 1];
        struct op_cursor in = bytes_of(reader, list);
        uint64_t id = 0;
        for (struct op_stack_sum sum; next_count(reader, &in, list->period, &id, &sum);) {
            totals[id].samples += sum.samples;
            totals[id].weight += sum.weight;
        }
        end = OP_MAX(end, id + 1);
    }
    int status = check(reader);
    for (uint32_t id = 0; !status && id < end; id++) {
        if (!(totals[id].samples | totals[id].weight))
            continue;
        status =
            queue_sum(reader, bucket, op_dictionary_stack(&reader->dictionary, id), totals[id]);
        totals[id] = (struct op_stack_sum){0};
    }
    return status;
}

static struct op_profile_group group_of(const struct op_pending_origin *pending)
{
    return (struct op_profile_group){.time = pending->span.first,
                                     .duration = pending->span.last - pending->span.first,
                                     .longest_slice = pending->longest_slice,
                                     .thread = pending->origin.thread,
                                     .cpu = pending->origin.cpu,
                                     .event = pending->origin.event,
                                     .state = (enum op_sample_state)pending->origin.state};
}

static int deliver_origin(struct op_digest_reader *reader, const struct op_pending_origin *pending)
{
    const struct op_profile_visitor *visitor = reader->sink->visitor;
    struct op_profile_group group = group_of(pending);
    uint32_t bucket = visitor->bucket(visitor->context, &group);
    if (!bucket)
        return -ENOMEM;
    if (visitor->omits & OP_WITHOUT_CODE)
        return queue_sum(reader, bucket, op_catalog_stand_in(reader->sink->profile),
                         (struct op_stack_sum){pending->samples, pending->weight});
    const struct op_pending_counts *last = &reader->lists.items[pending->last_list - 1];
    return last->previous ? deliver_lists(reader, pending->last_list, bucket)
                          : deliver_list(reader, last, bucket);
}

int op_digest_flush(struct op_digest_reader *reader)
{
    if (!reader->pending.count)
        return 0;
    int status = reader->list_bytes.failed ? -ENOMEM : 0;
    for (size_t i = 0; !status && i < reader->pending.count; i++) {
        struct op_pending_origin *pending = &reader->origins.items[reader->pending.items[i]];
        status = deliver_origin(reader, pending);
        *pending = (struct op_pending_origin){.origin = pending->origin, .verdict = WANTED};
    }
    reader->pending.count = reader->lists.count = 0;
    op_buffer_clear(&reader->list_bytes);
    return status ? status : deliver_sums(reader);
}

static int ask_visitor(struct op_digest_reader *reader, uint64_t id, struct op_time_span span)
{
    const struct op_profile_visitor *visitor = reader->sink->visitor;
    struct op_pending_origin *pending = &reader->origins.items[id];
    pending->origin = op_dictionary_origin(&reader->dictionary, id);
    pending->span = span;
    struct op_profile_group group = group_of(pending);
    int status = check(reader);
    if (!status)
        pending->verdict =
            !visitor->wants || visitor->wants(visitor->context, &group) ? WANTED : REFUSED;
    return status;
}

static int hold_counts(struct op_digest_reader *reader, struct op_pending_origin *pending,
                       struct op_cursor counts, uint64_t period)
{
    struct op_pending_counts list = {reader->list_bytes.size, op_cursor_left(&counts), period,
                                     pending->last_list};
    op_buffer_put(&reader->list_bytes, counts.next, list.size);
    int status = OP_ARRAY_APPEND(&reader->lists, list);
    pending->last_list = (uint32_t)reader->lists.count;
    return status;
}

static int add_row(struct op_digest_reader *reader, struct cell *cell)
{
    struct op_cursor *in = &cell->rows;
    uint64_t id = op_cursor_uleb(in);
    struct op_time_span span = cell->span;
    span.first += op_cursor_uleb(in);
    span.last -= op_cursor_uleb(in);
    uint64_t longest_slice = op_cursor_uleb(in);
    uint64_t samples = op_frame_number(in), period = op_frame_number(in);
    uint64_t weight = period ? samples * period : op_cursor_uleb(in);
    struct op_cursor counts = op_frame_block(in);
    if (in->failed || id >= reader->origins.count)
        return -EBADMSG;
    struct op_pending_origin *pending = &reader->origins.items[id];
    int status = pending->verdict == NOT_ASKED ? ask_visitor(reader, id, span) : 0;
    if (pending->verdict != WANTED || !samples)
        return status;
    if (!pending->is_pending) {
        pending->is_pending = true;
        pending->span = span;
        status = OP_ARRAY_APPEND(&reader->pending, (uint32_t)id);
    }
    pending->span.first = OP_MIN(pending->span.first, span.first);
    pending->span.last = OP_MAX(pending->span.last, span.last);
    pending->longest_slice = OP_MAX(pending->longest_slice, longest_slice);
    pending->samples += samples;
    pending->weight += weight;
    return status || (reader->sink->visitor->omits & OP_WITHOUT_CODE)
               ? status
               : hold_counts(reader, pending, counts, period);
}

static void add_recorded(struct op_digest_reader *reader, struct cell *cell)
{
    const struct op_profile_visitor *visitor = reader->sink->visitor;
    for (struct op_cursor *in = &cell->recorded; visitor->recorded && op_cursor_left(in);) {
        uint32_t run = op_dictionary_run(&reader->dictionary, op_cursor_uleb(in));
        uint64_t time = cell->span.first + (uint64_t)op_cursor_zigzag(in);
        uint64_t duration = op_cursor_uleb(in);
        if (!check(reader))
            visitor->recorded(visitor->context, run, time, duration);
    }
}

/* The amounts of single events are in the totals already. */
static void add_counters(struct op_digest_reader *reader, struct cell *cell)
{
    const struct op_profile_visitor *visitor = reader->sink->visitor;
    for (struct op_cursor *in = &cell->counters; op_cursor_left(in);) {
        uint64_t event = op_cursor_uleb(in), counter = op_cursor_uleb(in);
        uint64_t amount = op_cursor_uleb(in);
        uint32_t id = event ? op_dictionary_event(&reader->dictionary, event - 1) : 0;
        if (counter >= OP_COUNTER_COUNT || check(reader))
            continue;
        if (!event)
            reader->sink->counters[counter] += amount;
        else if (visitor->event_counter)
            visitor->event_counter(visitor->context, id, (enum op_counter)counter, amount);
    }
}

static int add_cell(struct op_digest_reader *reader, struct cell *cell)
{
    const struct op_sink *sink = reader->sink;
    uint64_t step = op_step_of(sink->visitor, cell->middles.first);
    int status =
        step != reader->step || reader->list_bytes.size > HELD_LIMIT ? op_digest_flush(reader) : 0;
    if (status)
        return status;
    reader->step = step;
    if (sink->cell)
        sink->cell(sink->visitor->context, cell->middles.first, cell->middles.last);
    add_recorded(reader, cell);
    add_counters(reader, cell);
    while (!status && op_cursor_left(&cell->rows))
        status = add_row(reader, cell);
    return status ? status : check(reader);
}

int op_digest_add(struct op_digest_reader *reader, struct op_cursor cells)
{
    const struct op_sink *sink = reader->sink;
    const struct op_profile_visitor *visitor = sink->visitor;
    for (struct op_cursor in = op_frame_block(&cells); visitor->warning && op_cursor_left(&in);)
        visitor->warning(visitor->context, op_cursor_string(&in));
    for (struct op_cursor in = op_frame_block(&cells); op_cursor_left(&in);) {
        uint32_t pid = (uint32_t)op_cursor_uleb(&in);
        op_sink_notice(sink, pid, op_catalog_text(sink->profile, op_cursor_string(&in)));
    }
    int status = 0;
    for (struct cell cell; !status && next_cell(&cells, &cell);)
        status = is_outside(visitor, &cell) ? 0 : add_cell(reader, &cell);
    return !status && cells.failed ? -EBADMSG : status;
}

void op_digest_reader_free(struct op_digest_reader *reader)
{
    op_dictionary_free(&reader->dictionary);
    OP_ARRAY_FREE(&reader->origins);
    OP_ARRAY_FREE(&reader->pending);
    OP_ARRAY_FREE(&reader->lists);
    op_buffer_free(&reader->list_bytes);
    OP_ARRAY_FREE(&reader->totals);
    OP_ARRAY_FREE(&reader->sums);
}
