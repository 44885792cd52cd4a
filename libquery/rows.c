#include "libquery/rows.h"

#include <math.h>

#include "libquery/binaries.h"
#include "libquery/filter.h"

/* Remembers a frame's row for the group that last had it, which spares most lookups. */
struct memo {
    const struct op_group *group;
    uint32_t row;
};

struct builder {
    struct op_rows *rows;
    struct memo *memos;             /* by frame */
    OP_ARRAY(uint64_t) last_counts; /* by row: the last count added, so recursion adds it once */
    uint64_t count_number;
    struct op_table detail_ids;
};

/* With `merge_apps`, the image takes the application's place. Returns NULL for lack of memory. */
static const struct op_group *group_of(const struct op_rows *rows, const struct op_group *group,
                                       uint32_t function)
{
    if (!rows->options.merge_apps)
        return group;
    struct op_group merged = *group;
    merged.app = rows->query->functions.items[function].image;
    return op_intern_bytes(&rows->query->groups, &merged, sizeof merged);
}

static uint64_t key_of(const struct op_rows *rows, uint32_t function)
{
    if (rows->options.level == OP_ROWS_FUNCTION)
        return function;
    return rows->options.level == OP_ROWS_IMAGE
               ? (uintptr_t)rows->query->functions.items[function].image
               : 0;
}

/* Returns the row's id, or -ENOMEM. */
static int64_t add_row(struct builder *builder, const struct op_group *group, uint32_t function)
{
    struct op_rows *rows = builder->rows;
    group = group_of(rows, group, function);
    if (!group)
        return -ENOMEM;
    uint64_t known = op_table_get(&rows->ids, (uintptr_t)group, key_of(rows, function));
    if (known)
        return (int64_t)known - 1;
    for (size_t i = 0; i < rows->selection->columns.count; i++)
        if (!OP_ARRAY_PUSH(&rows->cells))
            return -ENOMEM;
    struct op_row row = {.group = group, .function = function, .id = (uint32_t)rows->rows.count};
    if (OP_ARRAY_APPEND(&rows->rows, row) || !OP_ARRAY_PUSH(&builder->last_counts) ||
        op_table_put(&rows->ids, (uintptr_t)group, key_of(rows, function), rows->rows.count))
        return -ENOMEM;
    rows->several_apps |= group->app != rows->rows.items[0].group->app;
    rows->foreign_images |= group->app != rows->query->functions.items[function].image;
    return row.id;
}

static int64_t row_of_frame(struct builder *builder, const struct op_group *group, uint32_t frame)
{
    struct memo *memo = &builder->memos[frame];
    if (memo->group == group)
        return memo->row;
    int64_t row = add_row(builder, group, builder->rows->query->frame_functions.items[frame]);
    if (row >= 0)
        *memo = (struct memo){group, (uint32_t)row};
    return row;
}

static int add_detail(struct builder *builder, uint32_t row, uint32_t frame,
                      const struct op_count *count)
{
    struct op_rows *rows = builder->rows;
    uint64_t first = op_table_get(&builder->detail_ids, row, frame);
    if (!first) {
        first = rows->detail_amounts.count + 1;
        for (size_t i = 0; i < rows->selection->columns.count; i++)
            if (!OP_ARRAY_PUSH(&rows->detail_amounts))
                return -ENOMEM;
        const struct op_profile_frame *sampled = &rows->query->profile->frames.items[frame];
        struct op_detail detail = {row, frame, (uint32_t)first - 1, sampled->line,
                                   sampled->address};
        if (OP_ARRAY_APPEND(&rows->details, detail) ||
            op_table_put(&builder->detail_ids, row, frame, first))
            return -ENOMEM;
    }
    op_amount_add(&rows->detail_amounts.items[first - 1 + count->column], count->samples,
                  count->weight);
    return 0;
}

static int add_count(struct builder *builder, const struct op_count *count, size_t column, bool old)
{
    struct op_rows *rows = builder->rows;
    const struct op_profile_stack *stacks = rows->query->profile->stacks.items;
    builder->count_number++;
    for (uint32_t stack = count->stack; stack; stack = stacks[stack].caller) {
        int64_t row = row_of_frame(builder, count->group, stacks[stack].frame);
        if (row < 0)
            return -ENOMEM;
        struct op_cell *cell = &rows->cells.items[row * rows->selection->columns.count + column];
        if (stack == count->stack) {
            op_amount_add(old ? &cell->old_self : &cell->self, count->samples, count->weight);
            if (rows->options.details && !old &&
                add_detail(builder, (uint32_t)row, stacks[stack].frame, count))
                return -ENOMEM;
        }
        if (!rows->options.inclusive)
            break;
        if (builder->last_counts.items[row] != builder->count_number)
            op_amount_add(old ? &cell->old_inclusive : &cell->inclusive, count->samples,
                          count->weight);
        builder->last_counts.items[row] = builder->count_number;
    }
    return 0;
}

static int add_old_counts(struct builder *builder, const struct op_selection *old)
{
    const struct op_selection *selection = builder->rows->selection;
    for (size_t column = 0; column < selection->columns.count; column++) {
        const struct op_column *wanted = &selection->columns.items[column];
        int match = op_selection_find_column(old, selection->events.items[wanted->event].info.name,
                                             wanted->part);
        for (size_t i = 0; match >= 0 && i < old->counts.count; i++)
            if (old->counts.items[i].column == (uint32_t)match &&
                add_count(builder, &old->counts.items[i], column, true))
                return -ENOMEM;
    }
    return 0;
}

/* Frames at one address and line go by their amounts, since their ids depend on the reader. */
static int compare_details(const void *left, const void *right, void *context)
{
    const struct op_rows *rows = context;
    const struct op_detail *a = left, *b = right;
    if (a->row_id != b->row_id)
        return OP_COMPARE(a->row_id, b->row_id);
    if (a->address != b->address)
        return OP_COMPARE(a->address, b->address);
    int order = OP_COMPARE(a->line, b->line);
    for (size_t i = 0; !order && i < rows->selection->columns.count; i++) {
        const struct op_amount *x = &rows->detail_amounts.items[a->amounts + i];
        const struct op_amount *y = &rows->detail_amounts.items[b->amounts + i];
        order = OP_COMPARE(y->weight, x->weight) ?: OP_COMPARE(y->samples, x->samples);
    }
    return order ? order : OP_COMPARE(a->frame, b->frame);
}

static void complete_rows(struct op_rows *rows)
{
    const struct op_column *columns = rows->selection->columns.items;
    size_t width = rows->selection->columns.count;
    for (size_t i = 0; i < rows->rows.count; i++) {
        struct op_row *row = &rows->rows.items[i];
        row->cells = &rows->cells.items[i * width];
        for (size_t j = 0; j < width && columns[j].event == columns[0].event; j++)
            row->rank += rows->options.by_inclusive ? row->cells[j].inclusive.weight
                                                    : row->cells[j].self.weight;
    }
    if (rows->details.count)
        qsort_r(rows->details.items, rows->details.count, sizeof *rows->details.items,
                compare_details, rows);
    for (size_t i = 0; i < rows->details.count; i++) {
        struct op_row *row = &rows->rows.items[rows->details.items[i].row_id];
        if (!row->detail_count++)
            row->details = &rows->details.items[i];
    }
}

static int compare_paths(const void *left, const void *right, void *context)
{
    const struct op_rows *rows = context;
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    int order = rows->options.long_names ? 0 : strcmp(op_short_name(a), op_short_name(b));
    return order ? order : strcmp(a, b);
}

/* Most rows tie on their weight and are then ordered by path, so the few paths are ranked once. */
static int order_paths(struct op_rows *rows)
{
    OP_ARRAY(const char *) paths = {0};
    struct op_table orders = {0};
    int status = 0;
    for (size_t i = 0; i < 2 * rows->rows.count && !status; i++) {
        const struct op_row *row = &rows->rows.items[i / 2];
        const char *path = i % 2 ? row->group->app : op_row_function(rows, row)->image;
        if (op_table_get(&orders, (uintptr_t)path, 0))
            continue;
        status = OP_ARRAY_APPEND(&paths, path) ?: op_table_put(&orders, (uintptr_t)path, 0, 1);
    }
    if (paths.count && !status)
        qsort_r(paths.items, paths.count, sizeof *paths.items, compare_paths, rows);
    for (size_t i = 0; i < paths.count && !status; i++)
        status = op_table_put(&orders, (uintptr_t)paths.items[i], 0, i + 1);
    for (size_t i = 0; i < rows->rows.count; i++) {
        struct op_row *row = &rows->rows.items[i];
        row->app_order = op_table_get(&orders, (uintptr_t)row->group->app, 0);
        row->image_order = op_table_get(&orders, (uintptr_t)op_row_function(rows, row)->image, 0);
    }
    OP_ARRAY_FREE(&paths);
    op_table_free(&orders);
    return status;
}

static int compare_places(struct op_query *query, uint32_t left, uint32_t right)
{
    struct op_location a = op_query_locate_function(query, left);
    struct op_location b = op_query_locate_function(query, right);
    int order = a.file && b.file ? strcmp(a.file, b.file) : OP_COMPARE(!a.file, !b.file);
    return order ? order : OP_COMPARE(a.line, b.line);
}

static double size_of_change(const struct op_rows *rows, const struct op_row *row)
{
    const struct op_selected_event *event = op_column_event(rows->selection, 0);
    bool inclusive = rows->options.by_inclusive;
    const struct op_cell *cell = row->cells;
    return fabs(op_selection_rate(rows->selection, event,
                                  inclusive ? cell->inclusive.weight : cell->self.weight) -
                op_selection_rate(rows->options.old, event,
                                  inclusive ? cell->old_inclusive.weight : cell->old_self.weight));
}

static int compare_by(const struct op_rows *rows, enum op_sort_key key, const struct op_row *a,
                      const struct op_row *b)
{
    const struct op_function *f = op_row_function(rows, a), *g = op_row_function(rows, b);
    if (key == OP_SORT_SAMPLE) {
        if (rows->options.by_change)
            return OP_COMPARE(size_of_change(rows, b), size_of_change(rows, a));
        if (a->rank != b->rank)
            return OP_COMPARE(b->rank, a->rank);
        size_t width = rows->selection->columns.count;
        for (size_t i = 0; i < width && (width > 1 || rows->options.by_inclusive); i++)
            if (a->cells[i].self.weight != b->cells[i].self.weight)
                return OP_COMPARE(b->cells[i].self.weight, a->cells[i].self.weight);
        return rows->options.old
                   ? OP_COMPARE(b->cells[0].old_self.weight, a->cells[0].old_self.weight)
                   : 0;
    }
    if (rows->options.level == OP_ROWS_GROUP)
        return OP_COMPARE(a->app_order, b->app_order) ?: op_group_compare(a->group, b->group);
    if (key == OP_SORT_APP)
        return OP_COMPARE(a->app_order, b->app_order);
    if (key == OP_SORT_IMAGE || rows->options.level == OP_ROWS_IMAGE)
        return OP_COMPARE(a->image_order, b->image_order);
    if (key == OP_SORT_SYMBOL)
        return strcmp(f->name, g->name);
    return key == OP_SORT_VMA ? OP_COMPARE(f->address, g->address)
                              : compare_places(rows->query, a->function, b->function);
}

static int compare_rows(const void *left, const void *right, void *context)
{
    const struct op_rows *rows = context;
    const struct op_row *a = left, *b = right;
    int order = 0;
    for (size_t i = 0; i < rows->options.sort_count && !order; i++)
        order = compare_by(rows, rows->options.sort[i], a, b);
    for (int key = 0; key < OP_SORT_KEYS && !order; key++)
        if (key != OP_SORT_DEBUG || rows->options.lines)
            order = compare_by(rows, key, a, b);
    if (!order)
        order = op_group_compare(a->group, b->group) ?: OP_COMPARE(a->function, b->function);
    return rows->options.reverse ? -order : order;
}

/* Sorting these small copies of what decides the default order stays in the cache. For any other
 * order all but `id` is 0, and the rows themselves are compared. */
struct sort_key {
    uint64_t rank, own_weight;
    uint32_t image_order, app_order;
    uint32_t id;
    const char *name;
};

static bool has_usual_order(const struct op_rows *rows)
{
    const struct op_rows_options *options = &rows->options;
    return (!options->sort_count ||
            (options->sort_count == 1 && options->sort[0] == OP_SORT_SAMPLE)) &&
           rows->selection->columns.count == 1 && options->level == OP_ROWS_FUNCTION &&
           !options->old && !options->by_change && !options->reverse;
}

static int compare_keys(const void *left, const void *right, void *context)
{
    const struct sort_key *a = left, *b = right;
    if (a->rank != b->rank)
        return OP_COMPARE(b->rank, a->rank);
    if (a->own_weight != b->own_weight)
        return OP_COMPARE(b->own_weight, a->own_weight);
    if (a->image_order != b->image_order)
        return OP_COMPARE(a->image_order, b->image_order);
    if (a->app_order != b->app_order)
        return OP_COMPARE(a->app_order, b->app_order);
    int order = a->name ? strcmp(a->name, b->name) : 0;
    const struct op_rows *rows = context;
    return order ?: compare_rows(&rows->rows.items[a->id], &rows->rows.items[b->id], context);
}

static int sort_rows(struct op_rows *rows)
{
    size_t count = rows->rows.count;
    if (OP_ARRAY_RESERVE(&rows->places, count) || order_paths(rows))
        return -ENOMEM;
    struct sort_key *keys = calloc(count + 1, sizeof *keys);
    if (!keys)
        return -ENOMEM;
    bool is_usual = has_usual_order(rows);
    for (uint32_t id = 0; id < count; id++) {
        const struct op_row *row = &rows->rows.items[id];
        if (is_usual)
            keys[id] = (struct sort_key){
                row->rank, row->cells[0].self.weight,       row->image_order, row->app_order,
                id,        op_row_function(rows, row)->name};
        keys[id].id = id;
    }
    qsort_r(keys, count, sizeof *keys, compare_keys, rows);

    struct op_row *sorted = calloc(count + 1, sizeof *sorted);
    for (uint32_t place = 0; sorted && place < count; place++) {
        sorted[place] = rows->rows.items[keys[place].id];
        rows->places.items[keys[place].id] = place;
    }
    free(keys);
    if (!sorted)
        return -ENOMEM;
    free(rows->rows.items);
    rows->rows.items = sorted;
    rows->rows.capacity = count + 1;
    rows->places.count = count;
    return 0;
}

int op_rows_build(struct op_rows *rows, struct op_query *query,
                  const struct op_selection *selection, const struct op_rows_options *options)
{
    rows->query = query;
    rows->selection = selection;
    rows->options = *options;
    struct builder builder = {
        .rows = rows, .memos = calloc(query->profile->frames.count + 1, sizeof(struct memo))};
    int status = builder.memos && !OP_ARRAY_RESERVE(&builder.last_counts, 1) ? 0 : -ENOMEM;
    for (size_t i = 0; i < selection->counts.count && !status; i++) {
        const struct op_count *count = &selection->counts.items[i];
        status = add_count(&builder, count, count->column, false);
    }
    if (!status && options->old)
        status = add_old_counts(&builder, options->old);
    free(builder.memos);
    OP_ARRAY_FREE(&builder.last_counts);
    op_table_free(&builder.detail_ids);
    if (status)
        return status;
    complete_rows(rows);
    return sort_rows(rows);
}

void op_rows_free(struct op_rows *rows)
{
    OP_ARRAY_FREE(&rows->rows);
    OP_ARRAY_FREE(&rows->places);
    OP_ARRAY_FREE(&rows->cells);
    OP_ARRAY_FREE(&rows->detail_amounts);
    OP_ARRAY_FREE(&rows->details);
    op_table_free(&rows->ids);
    *rows = (struct op_rows){0};
}

const struct op_row *op_rows_find(const struct op_rows *rows, const struct op_group *group,
                                  uint32_t function)
{
    uint64_t id = op_table_get(&rows->ids, (uintptr_t)group_of(rows, group, function),
                               key_of(rows, function));
    return id ? &rows->rows.items[rows->places.items[id - 1]] : NULL;
}
