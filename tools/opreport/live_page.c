/* Turns a snapshot into the entries of one page. */
#include <inttypes.h>

#include "cli/cli.h"
#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "tools/opreport/live.h"

struct lister {
    struct live *live;
    const struct op_rows *rows;
    struct op_table places; /* what an entry sums up, to its place plus one */
};

static bool is_within(const struct live_key *scope, const struct live_key *key)
{
    return (!scope->app || (key->app && strcmp(scope->app, key->app) == 0)) &&
           (!scope->image || (key->image && strcmp(scope->image, key->image) == 0)) &&
           (!scope->name || (key->name && strcmp(scope->name, key->name) == 0));
}

static struct live_entry describe_row(const struct lister *lister, const struct op_row *row)
{
    const struct op_function *function = op_row_function(lister->rows, row);
    const struct op_cell *cell = &row->cells[lister->live->column];
    return (struct live_entry){LIVE_MAIN,
                               {row->group->app, function->image, function->name},
                               function->kind,
                               cell->self,
                               cell->inclusive.weight};
}

static void append(struct lister *lister, struct live_entry entry)
{
    if ((entry.self.samples || entry.total) && OP_ARRAY_APPEND(&lister->live->entries, entry))
        op_die("out of memory");
}

/* Merges the entries that have the same `key`, an interned string. */
static void accumulate(struct lister *lister, const char *key, struct live_entry entry)
{
    if (!entry.self.samples)
        return;
    uint64_t place = op_table_get(&lister->places, (uintptr_t)key, 0);
    entry.total = 0;
    if (place) {
        op_amount_add(&lister->live->entries.items[place - 1].self, entry.self.samples,
                      entry.self.weight);
        return;
    }
    append(lister, entry);
    if (op_table_put(&lister->places, (uintptr_t)key, 0, lister->live->entries.count))
        op_die("out of memory");
}

static void list_arcs(struct lister *lister, size_t place, enum live_section section)
{
    const struct op_graph *graph = &lister->live->snapshot->graph;
    bool up = section == LIVE_CALLERS;
    size_t count;
    const struct op_arc *arcs = (up ? op_graph_callers : op_graph_callees)(graph, place, &count);
    for (size_t i = 0; i < count; i++) {
        struct live_entry entry =
            describe_row(lister, &lister->rows->rows.items[up ? arcs[i].caller : arcs[i].callee]);
        entry.section = section;
        entry.self = op_arc_amounts(graph, &arcs[i])[lister->live->column];
        entry.total = entry.self.weight;
        append(lister, entry);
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
            .key.name = op_must((void *)op_intern_string(&live->line_names, text)),
            .self = op_detail_amounts(lister->rows, detail)[live->column],
        };
        accumulate(lister, entry.key.name, entry);
    }
}

static void list_row(struct lister *lister, size_t place)
{
    struct live *live = lister->live;
    const struct op_row *row = &lister->rows->rows.items[place];
    struct live_entry entry = describe_row(lister, row);
    if (!is_within(&live->page->scope, &entry.key))
        return;
    switch (live->page->level) {
    case LIVE_FUNCTIONS:
        append(lister, entry);
        break;
    case LIVE_IMAGES:
        entry.key = (struct live_key){.image = entry.key.image};
        accumulate(lister, entry.key.image, entry);
        break;
    case LIVE_PROGRAMS:
        entry.key = (struct live_key){.app = entry.key.app};
        entry.kind = OP_CODE_USER;
        accumulate(lister, entry.key.app, entry);
        break;
    case LIVE_ONE_FUNCTION:
        op_amount_add(&live->function.self, entry.self.samples, entry.self.weight);
        live->function.total += entry.total;
        list_arcs(lister, place, LIVE_CALLERS);
        list_arcs(lister, place, LIVE_CALLEES);
        list_lines(lister, row);
        break;
    }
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
            strcasestr(shown(key->app), word))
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
        return strcmp(a->key.name ? a->key.name : "", b->key.name ? b->key.name : "");
    }
}

static int compare_entries(const void *left, const void *right, void *context)
{
    const struct live_entry *a = left, *b = right;
    const struct live *live = context;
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
    bool holds = page->held.app || page->held.image || page->held.name;
    for (size_t i = 0; holds && i < live->entries.count; i++) {
        const struct live_entry *entry = &live->entries.items[i];
        if (entry->section == page->held_section && is_within(&page->held, &entry->key)) {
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
    op_intern_free(&live->line_names);
    live->line_names = (struct op_intern){0};
    if (snapshot->status)
        return;
    int column = live->event ? op_selection_find_column(&snapshot->selection, live->event, 0) : 0;
    live->column = (size_t)OP_MAX(column, 0);

    struct lister lister = {.live = live, .rows = &snapshot->rows};
    for (size_t i = 0; i < snapshot->rows.rows.count; i++)
        list_row(&lister, i);
    op_table_free(&lister.places);
    apply_filter(live);
    if (live->entries.count)
        qsort_r(live->entries.items, live->entries.count, sizeof *live->entries.items,
                compare_entries, live);
    find_cursor(live);
}
