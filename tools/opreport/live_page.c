/* Turns a snapshot into the entries of one page. */
#include <inttypes.h>

#include "cli/cli.h"
#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "tools/opreport/live.h"

struct lister {
    struct live *live;
    const struct op_rows *rows;
    struct op_table places;      /* what an entry sums up, to its place plus one */
    struct op_table group_names; /* a group to the id of its name, plus one */
};

static bool allows(const char *scope, const char *text)
{
    return !scope || (text && strcmp(scope, text) == 0);
}

static bool is_within(const struct live_key *scope, const struct live_key *key)
{
    return allows(scope->app, key->app) && allows(scope->image, key->image) &&
           allows(scope->name, key->name) && allows(scope->group, key->group);
}

static const char *name_group(struct lister *lister, const struct op_group *group)
{
    struct live *live = lister->live;
    uint64_t known = op_table_get(&lister->group_names, (uintptr_t)group, 0);
    if (known)
        return live->names.copies.items[known - 1];
    const struct op_keys *keys = live_group_keys(live->report);
    struct op_buffer text = {0};
    for (size_t i = 0; i < keys->count; i++) {
        char number[OP_KEY_TEXT];
        op_buffer_printf(&text, "%s%s", i ? ", " : "",
                         op_key_shown(&keys->items[i], group, live->report->long_names, number));
    }
    const char *name = op_buffer_text(&text);
    int64_t id = op_intern_id(&live->names, name, strlen(name) + 1);
    if (text.failed || id < 0 ||
        op_table_put(&lister->group_names, (uintptr_t)group, 0, (uint64_t)id + 1))
        op_die("out of memory");
    op_buffer_free(&text);
    return live->names.copies.items[id];
}

static struct live_entry describe_row(const struct lister *lister, const struct op_row *row)
{
    const struct op_function *function = op_row_function(lister->rows, row);
    const struct op_cell *cell = &row->cells[lister->live->column];
    return (struct live_entry){
        .section = LIVE_MAIN,
        .key = {.app = row->group->app, .image = function->image, .name = function->name},
        .kind = function->kind,
        .self = cell->self,
        .total = cell->inclusive.weight};
}

static void append(struct lister *lister, struct live_entry entry)
{
    if (OP_ARRAY_APPEND(&lister->live->entries, entry))
        op_die("out of memory");
}

/* Merges the entries of a section that have the same `text`, an interned string, and `function`. */
static void accumulate(struct lister *lister, const char *text, uint32_t function,
                       struct live_entry entry)
{
    if (!entry.self.samples && !entry.total)
        return;
    uint64_t key = (uint64_t)entry.section << 32 | function;
    uint64_t place = op_table_get(&lister->places, (uintptr_t)text, key);
    if (place) {
        struct live_entry *known = &lister->live->entries.items[place - 1];
        op_amount_add(&known->self, entry.self.samples, entry.self.weight);
        known->total += entry.total;
        return;
    }
    append(lister, entry);
    if (op_table_put(&lister->places, (uintptr_t)text, key, lister->live->entries.count))
        op_die("out of memory");
}

static void list_arcs(struct lister *lister, size_t place, enum live_section section)
{
    const struct op_graph *graph = &lister->live->snapshot->graph;
    bool up = section == LIVE_CALLERS;
    size_t count;
    const struct op_arc *arcs = (up ? op_graph_callers : op_graph_callees)(graph, place, &count);
    for (size_t i = 0; i < count; i++) {
        const struct op_row *row = &lister->rows->rows.items[up ? arcs[i].caller : arcs[i].callee];
        struct live_entry entry = describe_row(lister, row);
        entry.section = section;
        entry.self = op_arc_amounts(graph, &arcs[i])[lister->live->column];
        entry.total = entry.self.weight;
        accumulate(lister, entry.key.app, row->function, entry);
    }
}

static void list_lines(struct lister *lister, const struct op_row *row)
{
    struct live *live = lister->live;
    for (size_t i = 0; i < row->detail_count; i++) {
        const struct op_detail *detail = &row->details[i];
        struct op_location place = op_query_locate_frame(live->snapshot->query, detail->frame);
        char text[512];
        if (place.file && place.line)
            snprintf(text, sizeof text, "%s:%" PRIu32 " %s", op_short_name(place.file), place.line,
                     op_query_readable(live->snapshot->query, place.function) ?: "");
        else if (!detail->address)
            snprintf(text, sizeof text, "an unknown line");
        else
            snprintf(text, sizeof text, "0x%" PRIx64, detail->address);
        struct live_entry entry = {
            .section = LIVE_LINES,
            .key.name = op_must((void *)op_intern_string(&live->names, text)),
            .self = op_detail_amounts(lister->rows, detail)[live->column],
        };
        accumulate(lister, entry.key.name, 0, entry);
    }
}

static void list_row(struct lister *lister, size_t place)
{
    struct live *live = lister->live;
    const struct op_row *row = &lister->rows->rows.items[place];
    struct live_entry entry = describe_row(lister, row);
    struct live_key key = entry.key;
    key.group = name_group(lister, row->group);
    if (!is_within(&live->page->scope, &key))
        return;
    struct live_entry sum = {.section = LIVE_MAIN, .kind = OP_CODE_USER, .self = entry.self};
    switch (live->page->level) {
    case LIVE_IMAGES:
        sum.key.image = key.image;
        sum.kind = entry.kind;
        accumulate(lister, key.image, 0, sum);
        break;
    case LIVE_PROGRAMS:
        sum.key.app = key.app;
        accumulate(lister, key.app, 0, sum);
        break;
    case LIVE_GROUPS:
        sum.key.group = key.group;
        accumulate(lister, key.group, 0, sum);
        break;
    case LIVE_ONE_FUNCTION:
        op_amount_add(&live->function.self, entry.self.samples, entry.self.weight);
        live->function.total += entry.total;
        list_arcs(lister, place, LIVE_CALLERS);
        list_arcs(lister, place, LIVE_CALLEES);
        list_lines(lister, row);
        break;
    default:
        accumulate(lister, key.app, row->function, entry);
        break;
    }
}

static void append_step(struct lister *lister, const struct op_group *group,
                        struct live_entry entry)
{
    struct live *live = lister->live;
    if (group && live->report->by.count)
        entry.key.group = name_group(lister, group);
    live->highest_rate = OP_MAX(live->highest_rate, OP_MAX(entry.rate, entry.other_rate));
    append(lister, entry);
}

static void list_steps(struct lister *lister)
{
    struct live *live = lister->live;
    const struct op_series *series = &live->snapshot->series;
    live->highest_rate = 0;
    for (size_t i = 0; i < series->rise_count && live->column == series->points.items->column;
         i++) {
        const struct op_rise *rise = &series->rises[i];
        append_step(lister, rise->group,
                    (struct live_entry){.section = LIVE_RISES,
                                        .key.when = rise->when,
                                        .rate = rise->rate,
                                        .other_rate = rise->usual_rate});
    }
    for (size_t i = 0; i < series->points.count; i++) {
        const struct op_point *point = &series->points.items[i];
        if (point->column != live->column)
            continue;
        append_step(lister, point->group,
                    (struct live_entry){.section = LIVE_MAIN,
                                        .key.when = {point->time, point->time + series->step},
                                        .self = point->amount,
                                        .rate = op_point_rate(&live->snapshot->selection, point),
                                        .other_rate = op_point_peak_rate(
                                            series, &live->snapshot->selection, point)});
    }
    for (size_t i = 0; i < series->gaps.count; i++)
        append(lister,
               (struct live_entry){.section = LIVE_GAPS, .key.when = series->gaps.items[i]});
}

static const char *shown(const char *path)
{
    return path ? op_short_name(path) : "";
}

static void apply_filter(struct live *live)
{
    char word[LIVE_FILTER_LIMIT * 6 + 1];
    if (wcstombs(word, live->page->filter, sizeof word) == (size_t)-1)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < live->entries.count; i++) {
        const struct live_key *key = &live->entries.items[i].key;
        if ((key->name && strcasestr(key->name, word)) || strcasestr(shown(key->image), word) ||
            strcasestr(shown(key->app), word) || (key->group && strcasestr(key->group, word)))
            live->entries.items[kept++] = live->entries.items[i];
    }
    live->entries.count = kept;
}

static int compare_by(enum live_sort sort, const struct live_entry *a, const struct live_entry *b)
{
    switch (sort) {
    case LIVE_BY_SELF:
        return OP_COMPARE(b->self.weight, a->self.weight);
    case LIVE_BY_TOTAL:
        return OP_COMPARE(b->total, a->total);
    case LIVE_BY_PROGRAM:
        return strcmp(shown(a->key.app), shown(b->key.app));
    case LIVE_BY_IMAGE:
        return strcmp(shown(a->key.image), shown(b->key.image));
    default:
        return strcmp(a->key.name ?: a->key.group ?: "", b->key.name ?: b->key.group ?: "");
    }
}

/* The rises come first, and then the newest step. */
static int compare_steps(const struct live *live, const struct live_entry *a,
                         const struct live_entry *b)
{
    if (a->section == LIVE_RISES || b->section == LIVE_RISES)
        return OP_COMPARE(a->section, b->section)
                   ?: OP_COMPARE(b->rate - b->other_rate, a->rate - a->other_rate);
    int order =
        OP_COMPARE(b->key.when.start, a->key.when.start) ?: OP_COMPARE(a->section, b->section);
    if (order)
        return live->reverse ? -order : order;
    return compare_by(LIVE_BY_SELF, a, b) ?: compare_by(LIVE_BY_NAME, a, b);
}

static int compare_entries(const void *left, const void *right, void *context)
{
    const struct live_entry *a = left, *b = right;
    const struct live *live = context;
    if (live->page->level == LIVE_STEPS)
        return compare_steps(live, a, b);
    if (a->section != b->section)
        return OP_COMPARE(a->section, b->section);
    int order = compare_by(live->sort, a, b);
    for (enum live_sort sort = 0; !order && sort < LIVE_SORTS; sort++)
        order = compare_by(sort, a, b);
    return live->reverse ? -order : order;
}

static void find_cursor(struct live *live)
{
    struct live_page *page = live->page;
    bool holds = page->held.app || page->held.image || page->held.name || page->held.group ||
                 page->held.when.end;
    for (size_t i = 0; holds && i < live->entries.count; i++) {
        const struct live_entry *entry = &live->entries.items[i];
        if (entry->section == page->held_section && is_within(&page->held, &entry->key) &&
            entry->key.when.start == page->held.when.start) {
            page->cursor = i;
            break;
        }
    }
    if (page->cursor >= live->entries.count)
        page->cursor = live->entries.count ? live->entries.count - 1 : 0;
}

void live_list(struct live *live)
{
    const struct live_snapshot *snapshot = live->snapshot;
    live->entries.count = 0;
    live->function = (struct live_entry){.key = live->page->scope};
    op_intern_free(&live->names);
    live->names = (struct op_intern){0};
    if (snapshot->status)
        return;
    int column = live->event ? op_selection_find_column(&snapshot->selection, live->event, 0) : 0;
    live->column = (size_t)OP_MAX(column, 0);
    if (!live_serves_page(snapshot, live->page))
        return;

    struct lister lister = {.live = live, .rows = &snapshot->rows};
    for (size_t i = 0; i < snapshot->rows.rows.count; i++)
        list_row(&lister, i);
    if (live->page->level == LIVE_STEPS)
        list_steps(&lister);
    op_table_free(&lister.places);
    op_table_free(&lister.group_names);
    apply_filter(live);
    if (live->entries.count)
        qsort_r(live->entries.items, live->entries.count, sizeof *live->entries.items,
                compare_entries, live);
    find_cursor(live);
}
