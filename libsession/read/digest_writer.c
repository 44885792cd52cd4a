#include "libsession/read/digest_writer.h"

#include "libsession/format/frame.h"
#include "libsession/read/catalog.h"
#include "libsession/read/dictionary.h"
#include "libutil/sort.h"

enum {
    FEW_COUNTS = 1 << 16 /* in a row; fewer are not worth merging before the end */
};

struct count {
    uint64_t stack, samples, weight;
};

/* The samples of one origin in one cell. It has none if the visitor does not admit the origin. */
struct row {
    uint32_t origin;
    uint32_t next; /* in its cell, plus one */
    struct op_time_span span;
    uint64_t longest_slice, samples, weight;
    OP_ARRAY(struct count) counts;
    size_t merged_count;
};

struct stretch {
    uint32_t run;
    uint64_t time, duration;
};

struct cell {
    struct op_time_span middles;
    uint64_t counters[OP_COUNTER_COUNT];
    struct op_table event_counters; /* (event, counter) */
    OP_ARRAY(struct stretch) recorded;
    uint32_t first_row, last_row; /* plus one */
};

struct op_digest_writer {
    struct op_sink sink;
    struct op_profile_visitor visitor;
    const struct op_profile_visitor *form;
    struct op_intern origins;
    struct op_table origin_ids; /* (thread and CPU, event and state) -> id plus one */
    OP_ARRAY(bool) admitted;    /* by origin */
    /* Of the current segment. */
    struct op_buffer notices, warnings;
    uint64_t counters[OP_COUNTER_COUNT]; /* not yet moved to the current cell */
    OP_ARRAY(struct cell) cells;
    size_t current;           /* a cell, if there is any */
    struct op_table cell_ids; /* (step, 0) -> index plus one */
    OP_ARRAY(struct row) rows;
    struct op_table row_ids; /* (step, origin) -> index plus one */
};

static bool *failure_of(const struct op_digest_writer *writer)
{
    return &writer->sink.profile->index->failed;
}

static void move_counters(struct op_digest_writer *writer)
{
    for (size_t i = 0; writer->cells.count && i < OP_COUNTER_COUNT; i++)
        writer->cells.items[writer->current].counters[i] += writer->counters[i];
    memset(writer->counters, 0, sizeof writer->counters);
}

/* Returns NULL for lack of memory. */
static struct cell *enter_cell(struct op_digest_writer *writer, uint64_t middle)
{
    move_counters(writer);
    uint64_t step = op_step_of(writer->form, middle), id = op_table_get(&writer->cell_ids, step, 0);
    if (!id && (OP_ARRAY_APPEND(&writer->cells, (struct cell){.middles = {middle, middle}}) ||
                op_table_put(&writer->cell_ids, step, 0, id = writer->cells.count))) {
        *failure_of(writer) = true;
        return NULL;
    }
    writer->current = id - 1;
    struct cell *cell = &writer->cells.items[id - 1];
    cell->middles.first = OP_MIN(cell->middles.first, middle);
    cell->middles.last = OP_MAX(cell->middles.last, middle);
    return cell;
}

static void add_cell(void *context, uint64_t first, uint64_t last)
{
    enter_cell(context, first);
    enter_cell(context, last);
}

static void add_recorded(void *context, uint32_t run, uint64_t time, uint64_t duration)
{
    struct cell *cell = enter_cell(context, time + duration / 2);
    if (!cell)
        return;
    struct stretch *last =
        cell->recorded.count ? &cell->recorded.items[cell->recorded.count - 1] : NULL;
    if (last && last->run == run && last->time + last->duration == time)
        last->duration += duration;
    else if (OP_ARRAY_APPEND(&cell->recorded, (struct stretch){run, time, duration}))
        *failure_of(context) = true;
}

static void add_event_counter(void *context, uint32_t event, enum op_counter counter,
                              uint64_t amount)
{
    struct op_digest_writer *writer = context;
    if (amount && writer->cells.count &&
        op_table_add(&writer->cells.items[writer->current].event_counters, event, counter, amount))
        *failure_of(writer) = true;
}

static void add_notice(void *context, uint32_t pid, const char *text)
{
    struct op_digest_writer *writer = context;
    op_buffer_uleb(&writer->notices, pid);
    op_buffer_string(&writer->notices, text);
}

static void add_warning(void *context, const char *text)
{
    op_buffer_string(&((struct op_digest_writer *)context)->warnings, text);
}

/* Returns the id of the group's origin plus one, or 0 for lack of memory. */
static uint32_t find_origin(struct op_digest_writer *writer, const struct op_profile_group *group)
{
    const struct op_profile_visitor *form = writer->form;
    struct op_origin origin = {group->thread, form->omits & OP_WITHOUT_CPU ? 0 : group->cpu,
                               group->event, group->state};
    uint64_t place = (uint64_t)origin.thread << 32 | origin.cpu;
    uint64_t kind = (uint64_t)origin.event << 32 | origin.state;
    uint64_t known = op_table_get(&writer->origin_ids, place, kind);
    if (known)
        return (uint32_t)known;
    struct op_profile *profile = writer->sink.profile;
    struct op_profile_thread thread = profile->threads.items[group->thread];
    op_thread_omit(profile, &thread, form->omits);
    origin.thread = op_catalog_thread(profile, &thread);
    int64_t id = op_intern_id(&writer->origins, &origin, sizeof origin);
    if (id < 0 || *failure_of(writer) ||
        ((size_t)id == writer->admitted.count &&
         OP_ARRAY_APPEND(&writer->admitted,
                         !form->admits || form->admits(form->context, profile, group))) ||
        op_table_put(&writer->origin_ids, place, kind, (uint64_t)id + 1))
        return 0;
    return (uint32_t)id + 1;
}

static uint32_t find_row(void *context, const struct op_profile_group *group)
{
    struct op_digest_writer *writer = context;
    uint32_t origin = find_origin(writer, group);
    uint64_t middle = group->time + group->duration / 2, step = op_step_of(writer->form, middle);
    uint32_t id = origin ? (uint32_t)op_table_get(&writer->row_ids, step, origin) : 0;
    if (!id) {
        struct cell *cell = origin ? enter_cell(writer, middle) : NULL;
        if (!cell ||
            OP_ARRAY_APPEND(&writer->rows, (struct row){origin - 1, .span.first = group->time}) ||
            op_table_put(&writer->row_ids, step, origin, id = (uint32_t)writer->rows.count)) {
            *failure_of(writer) = true;
            return 0;
        }
        *(cell->last_row ? &writer->rows.items[cell->last_row - 1].next : &cell->first_row) = id;
        cell->last_row = id;
    }
    struct row *row = &writer->rows.items[id - 1];
    row->span.first = OP_MIN(row->span.first, group->time);
    row->span.last = OP_MAX(row->span.last, group->time + group->duration);
    row->longest_slice = OP_MAX(row->longest_slice, group->longest_slice);
    return id;
}

/* A refused group gets an empty row, so that the real visitor learns which filter refused it. */
static bool wants(void *context, const struct op_profile_group *group)
{
    struct op_digest_writer *writer = context;
    uint32_t origin = find_origin(writer, group);
    if (origin && writer->admitted.items[origin - 1])
        return true;
    find_row(writer, group);
    return false;
}

static int merge_counts(struct row *row)
{
    if (OP_SORT_BY_ADDRESS(&row->counts))
        return -ENOMEM;
    struct count *counts = row->counts.items;
    size_t kept = 0;
    for (size_t i = 0; i < row->counts.count; i++) {
        if (kept && counts[kept - 1].stack == counts[i].stack) {
            counts[kept - 1].samples += counts[i].samples;
            counts[kept - 1].weight += counts[i].weight;
        } else {
            counts[kept++] = counts[i];
        }
    }
    row->merged_count = row->counts.count = kept;
    return 0;
}

static int add_sums(void *context, const struct op_profile_sum *sums, size_t count)
{
    struct op_digest_writer *writer = context;
    bool has_code = !(writer->form->omits & OP_WITHOUT_CODE);
    for (const struct op_profile_sum *sum = sums; sum < sums + count; sum++) {
        struct row *row = &writer->rows.items[sum->bucket - 1];
        row->samples += sum->samples;
        row->weight += sum->weight;
        if (has_code &&
            ((row->counts.count >= 2 * row->merged_count + FEW_COUNTS && merge_counts(row)) ||
             OP_ARRAY_APPEND(&row->counts, (struct count){sum->stack, sum->samples, sum->weight})))
            *failure_of(writer) = true;
    }
    return 0;
}

struct op_digest_writer *op_digest_writer_create(const struct op_profile_visitor *form,
                                                 enum op_profile_detail detail)
{
    struct op_digest_writer *writer = calloc(1, sizeof *writer);
    /* Inlined functions are added when the digest is read, so it needs the addresses for that. */
    bool only_for_inlining = form->add_inlined && detail == OP_KEEP_SYMBOLS;
    struct op_profile *profile =
        writer ? op_profile_create(only_for_inlining ? OP_KEEP_ADDRESSES : detail) : NULL;
    if (!profile) {
        free(writer);
        return NULL;
    }
    profile->index->keeps_inlining_addresses_only = only_for_inlining;
    op_catalog_serve(profile, form);
    writer->form = form;
    writer->visitor = (struct op_profile_visitor){.since = form->since,
                                                  .until = form->until,
                                                  .leaves_only = form->leaves_only,
                                                  .frames = form->frames,
                                                  .inlined_frames = form->inlined_frames,
                                                  .omits = form->omits,
                                                  .step = form->step,
                                                  .step_offset = form->step_offset,
                                                  .context = writer,
                                                  .wants = form->admits ? wants : NULL,
                                                  .bucket = find_row,
                                                  .sums = add_sums,
                                                  .recorded = add_recorded,
                                                  .event_counter = add_event_counter,
                                                  .notice = add_notice,
                                                  .warning = add_warning};
    writer->sink = (struct op_sink){profile, &writer->visitor, writer->counters, .cell = add_cell};
    return writer;
}

static void forget_segment(struct op_digest_writer *writer)
{
    for (size_t i = 0; i < writer->rows.count; i++)
        OP_ARRAY_FREE(&writer->rows.items[i].counts);
    for (size_t i = 0; i < writer->cells.count; i++) {
        op_table_free(&writer->cells.items[i].event_counters);
        OP_ARRAY_FREE(&writer->cells.items[i].recorded);
    }
    OP_ARRAY_FREE(&writer->rows);
    OP_ARRAY_FREE(&writer->cells);
    op_table_free(&writer->row_ids);
    op_table_free(&writer->cell_ids);
    op_buffer_free(&writer->notices);
    op_buffer_free(&writer->warnings);
}

void op_digest_writer_destroy(struct op_digest_writer *writer)
{
    if (!writer)
        return;
    forget_segment(writer);
    op_intern_free(&writer->origins);
    op_table_free(&writer->origin_ids);
    OP_ARRAY_FREE(&writer->admitted);
    op_profile_destroy(writer->sink.profile);
    free(writer);
}

const struct op_sink *op_digest_writer_sink(const struct op_digest_writer *writer)
{
    return &writer->sink;
}

/* Appends `part` as a block, and empties it. */
static void move_block(struct op_buffer *out, struct op_buffer *part)
{
    op_frame_put_block(out, part);
    op_buffer_clear(part);
}

/* Returns the weight of each of the row's samples, or 0 if they differ. */
static uint64_t find_period(const struct row *row)
{
    uint64_t period = row->samples ? row->weight / row->samples : 0;
    bool is_even = row->samples * period == row->weight;
    for (size_t i = 0; i < row->counts.count; i++)
        is_even &= row->counts.items[i].samples * period == row->counts.items[i].weight;
    return is_even ? period : 0;
}

static void put_row(struct op_buffer *out, struct row *row, struct op_time_span cell,
                    struct op_buffer *scratch)
{
    out->failed |= merge_counts(row) != 0;
    uint64_t period = find_period(row);
    op_buffer_uleb(out, row->origin);
    op_buffer_uleb(out, row->span.first - cell.first);
    op_buffer_uleb(out, cell.last - row->span.last);
    op_buffer_uleb(out, row->longest_slice);
    op_buffer_uleb(out, row->samples);
    op_buffer_uleb(out, period);
    if (!period)
        op_buffer_uleb(out, row->weight);
    for (size_t i = 0; i < row->counts.count; i++) {
        const struct count *count = &row->counts.items[i];
        op_buffer_uleb(scratch, count->stack - (i ? count[-1].stack : 0));
        op_buffer_uleb(scratch, count->samples);
        if (!period)
            op_buffer_uleb(scratch, count->weight);
    }
    move_block(out, scratch);
}

static void put_counters(struct op_buffer *out, const struct cell *cell)
{
    for (size_t i = 0; i < OP_COUNTER_COUNT; i++) {
        if (!cell->counters[i])
            continue;
        op_buffer_uleb(out, 0);
        op_buffer_uleb(out, i);
        op_buffer_uleb(out, cell->counters[i]);
    }
    size_t position = 0;
    for (const struct op_table_entry *entry;
         (entry = op_table_next(&cell->event_counters, &position));) {
        op_buffer_uleb(out, entry->a + 1);
        op_buffer_uleb(out, entry->b);
        op_buffer_uleb(out, entry->value);
    }
}

static void put_cell(struct op_buffer *out, const struct op_digest_writer *writer,
                     const struct cell *cell, struct op_buffer scratch[2])
{
    struct row *rows = writer->rows.items;
    struct op_time_span span = cell->middles;
    for (uint32_t id = cell->first_row; id; id = rows[id - 1].next) {
        span.first = OP_MIN(span.first, rows[id - 1].span.first);
        span.last = OP_MAX(span.last, rows[id - 1].span.last);
    }
    op_buffer_uleb(out, span.first);
    op_buffer_uleb(out, span.last - span.first);
    op_buffer_uleb(out, cell->middles.first - span.first);
    op_buffer_uleb(out, span.last - cell->middles.last);
    for (size_t i = 0; i < cell->recorded.count; i++) {
        const struct stretch *stretch = &cell->recorded.items[i];
        op_buffer_uleb(&scratch[0], stretch->run);
        op_buffer_zigzag(&scratch[0], (int64_t)(stretch->time - span.first));
        op_buffer_uleb(&scratch[0], stretch->duration);
    }
    move_block(out, &scratch[0]);
    put_counters(&scratch[0], cell);
    move_block(out, &scratch[0]);
    for (uint32_t id = cell->first_row; id; id = rows[id - 1].next)
        put_row(&scratch[0], &rows[id - 1], span, &scratch[1]);
    move_block(out, &scratch[0]);
}

bool op_digest_writer_cells(struct op_digest_writer *writer, struct op_buffer *cells)
{
    move_counters(writer);
    op_frame_put_block(cells, &writer->warnings);
    op_frame_put_block(cells, &writer->notices);
    struct op_buffer scratch[2] = {0};
    for (size_t i = 0; !*failure_of(writer) && i < writer->cells.count; i++)
        put_cell(cells, writer, &writer->cells.items[i], scratch);
    op_buffer_free(&scratch[0]);
    op_buffer_free(&scratch[1]);
    cells->failed |= *failure_of(writer);
    bool is_clean = !writer->warnings.size;
    forget_segment(writer);
    return is_clean;
}

void op_digest_writer_dictionary(const struct op_digest_writer *writer,
                                 struct op_buffer *dictionary)
{
    if (*failure_of(writer))
        dictionary->failed = true;
    else
        op_dictionary_put(dictionary, writer->sink.profile, writer->origins.copies.items,
                          writer->origins.copies.count);
}
