/* Sums a selection's counts by routine and address, and those by source file and line. */
#include "tools/opannotate/annotation.h"
#include "cli/cli.h"

static struct op_amount *new_amounts(struct annotation *annotation)
{
    struct op_amount **slot = op_must(OP_ARRAY_PUSH(&annotation->allocated));
    *slot = op_must(calloc(annotation->selection.columns.count, sizeof **slot));
    return *slot;
}

/* Creates `*sum` if it is NULL. */
static void add_amounts(struct annotation *annotation, struct op_amount **sum,
                        const struct op_amount *amounts)
{
    *sum = *sum ?: new_amounts(annotation);
    for (size_t i = 0; i < annotation->selection.columns.count; i++)
        op_amount_add(&(*sum)[i], amounts[i].samples, amounts[i].weight);
}

double annotation_percent(const struct annotation *annotation, const struct op_amount *amounts)
{
    const struct op_selection *selection = &annotation->selection;
    double sum = 0;
    for (size_t i = 0; i < selection->columns.count; i++) {
        const struct op_column *column = &selection->columns.items[i];
        sum += op_percent(amounts[i].weight, column->weight) * (double)column->samples;
    }
    return sum / (double)selection->samples;
}

static void remember(struct op_table *table, uint64_t a, uint64_t b, uint64_t value)
{
    if (op_table_put(table, a, b, value))
        op_die("out of memory");
}

static const char *keep(struct annotation *annotation, const char *text)
{
    return op_must((void *)op_intern_string(&annotation->strings, text));
}

const char *annotation_readable(struct annotation *annotation, const char *raw)
{
    enum op_demangling style = annotation->query->options.demangling;
    char *readable = style == OP_DEMANGLE_NONE ? NULL : op_demangle(raw, style);
    const char *name = keep(annotation, readable ? readable : raw);
    free(readable);
    return name;
}

const char *annotation_generated_at(const struct annotation *annotation, const char *app,
                                    uint64_t address)
{
    const char *name = op_table_get_pointer(&annotation->generated, (uintptr_t)app, address);
    return name && *name ? name : NULL;
}

static void note_generated(struct annotation *annotation, const struct routine *routine)
{
    const char *other =
        op_table_get_pointer(&annotation->generated, (uintptr_t)routine->app, routine->address);
    remember(&annotation->generated, (uintptr_t)routine->app, routine->address,
             (uintptr_t)(other && other != routine->name ? "" : routine->name));
}

static struct routine *find_routine(struct annotation *annotation, struct op_table *known,
                                    const struct op_count *count, uint32_t symbol_id)
{
    const struct op_query *query = annotation->query;
    uint32_t function_id = op_query_leaf(query, count->stack);
    const struct op_function *function = &query->functions.items[function_id];
    const struct op_profile_symbol *symbol = &query->profile->symbols.items[symbol_id];
    const struct op_profile_image *image = &query->profile->images.items[symbol->image];
    /* For a file, the query's bounds are used, since they may come from its debug file. */
    bool in_file = image->type == OP_IMAGE_FILE && function->address;
    uint64_t body = in_file ? UINT64_MAX : symbol_id;
    struct routine *routine = op_table_get_pointer(known, function_id, body);
    if (routine)
        return routine;
    routine = op_must(malloc(sizeof *routine));
    /* The query gives all compilations of a function one name, without the tier. */
    *routine = (struct routine){
        .name = image->kind == OP_CODE_JIT ? annotation_readable(annotation, symbol->name)
                                           : function->name,
        .function = function_id,
        .symbol = symbol_id,
        .address = in_file ? function->address : symbol->address,
        .size = in_file ? function->size : symbol->size,
        .app = count->group->app,
        .amounts = new_amounts(annotation),
    };
    *(struct routine **)op_must(OP_ARRAY_PUSH(&annotation->routines)) = routine;
    remember(known, function_id, body, (uintptr_t)routine);
    if (image->kind == OP_CODE_JIT)
        note_generated(annotation, routine);
    return routine;
}

static void count_spots(struct annotation *annotation)
{
    const struct op_profile *profile = annotation->query->profile;
    struct op_table routines = {0}, spots = {0};
    for (size_t i = 0; i < annotation->selection.counts.count; i++) {
        const struct op_count *count = &annotation->selection.counts.items[i];
        const struct op_profile_frame *frame =
            &profile->frames.items[profile->stacks.items[count->stack].frame];
        struct routine *routine = find_routine(annotation, &routines, count, frame->symbol);
        uint64_t key = frame->address ?: frame->line;
        struct op_amount *amounts = op_table_get_pointer(&spots, (uintptr_t)routine, key);
        if (!amounts) {
            amounts = new_amounts(annotation);
            *(struct spot *)op_must(OP_ARRAY_PUSH(&routine->spots)) =
                (struct spot){frame->address, frame->line, amounts};
            remember(&spots, (uintptr_t)routine, key, (uintptr_t)amounts);
        }
        op_amount_add(&amounts[count->column], count->samples, count->weight);
        op_amount_add(&routine->amounts[count->column], count->samples, count->weight);
    }
    op_table_free(&routines);
    op_table_free(&spots);
}

/* Units spell one header in several ways. What is no path, such as a URL, stays as it is. */
static struct file *find_file(struct annotation *annotation, const char *spelling)
{
    struct file *file = op_table_get_pointer(&annotation->files_by_path, (uintptr_t)spelling, 0);
    if (file)
        return file;
    struct op_buffer tidy = {0};
    tidy_path(&tidy, spelling);
    const char *key = keep(annotation, op_buffer_text(&tidy));
    op_buffer_free(&tidy);
    file = op_table_get_pointer(&annotation->files_by_path, (uintptr_t)key, 1);
    if (!file) {
        file = op_must(calloc(1, sizeof *file));
        file->reference.path = strstr(spelling, "://") ? spelling : key;
        file->reference.spelling = spelling;
        file->reference.made = UINT64_MAX;
        file->amounts = new_amounts(annotation);
        *(struct file **)op_must(OP_ARRAY_PUSH(&annotation->files)) = file;
        remember(&annotation->files_by_path, (uintptr_t)key, 1, (uintptr_t)file);
    }
    remember(&annotation->files_by_path, (uintptr_t)spelling, 0, (uintptr_t)file);
    return file;
}

/* Notes what the code says of its source. Code without a file is dated by the first sample. */
static struct place record_place(struct annotation *annotation, const struct routine *routine,
                                 const struct op_location *location)
{
    if (!location->file || !*location->file || !location->line)
        return (struct place){0};
    struct file *file = find_file(annotation, location->file);
    struct op_source_reference *reference = &file->reference;
    const struct op_profile_image *image = routine_image(annotation, routine);
    reference->made = OP_MIN(reference->made, image->modified ?: annotation->selection.first_time);
    reference->build_id = reference->build_id ?: image->build_id;
    if (location->md5 && !file->searched) {
        reference->several_sums |=
            reference->md5 && memcmp(reference->md5, location->md5, OP_MD5_SIZE) != 0;
        reference->md5 = location->md5;
    }
    return (struct place){file, location->line,
                          op_query_readable(annotation->query, location->function)};
}

/* This avoids the query's warning of a missing file, since warn_of_gaps() gives a fuller one. */
static size_t locate(const struct annotation *annotation, const struct routine *routine,
                     uint64_t address, struct op_location chain[OP_INLINE_LIMIT])
{
    const struct op_binary *binary =
        op_query_binary(annotation->query, routine_symbol(annotation, routine)->image);
    if (binary && !binary->source)
        return 0;
    return op_query_locate(annotation->query, routine->symbol, address, chain);
}

struct place annotation_place(struct annotation *annotation, const struct routine *routine,
                              const struct spot *spot)
{
    if (op_is_runtime_image(routine_image(annotation, routine))) {
        struct op_location line = {.file = routine_symbol(annotation, routine)->file,
                                   .line = spot->line};
        return record_place(annotation, routine, &line);
    }
    struct op_location chain[OP_INLINE_LIMIT];
    size_t count = locate(annotation, routine, spot->address, chain);
    /* Inlined code that the compiler gave no line goes to the line of its call. */
    for (size_t i = annotation->options->fold_inlines && count ? count - 1 : 0; i < count; i++) {
        struct place place = record_place(annotation, routine, &chain[i]);
        if (place.file)
            return place;
    }
    return (struct place){0};
}

static struct place find_start(struct annotation *annotation, const struct routine *routine)
{
    struct op_location chain[OP_INLINE_LIMIT];
    size_t count = 0;
    enum op_code_kind kind = routine_image(annotation, routine)->kind;
    if (kind == OP_CODE_JIT || kind == OP_CODE_INTERPRETED) {
        struct op_location own = op_announced_start(routine_symbol(annotation, routine));
        chain[count++] =
            own.file ? own : op_query_locate_function(annotation->query, routine->function);
    } else if (routine->size) {
        count = locate(annotation, routine, routine->address, chain);
    }
    return count ? record_place(annotation, routine, &chain[count - 1]) : (struct place){0};
}

static struct line *find_line(struct op_table *known, struct place place)
{
    struct file *file = place.file;
    uint64_t count = op_table_get(known, (uintptr_t)file, place.line);
    if (count)
        return &file->lines.items[count - 1];
    struct line *line = op_must(OP_ARRAY_PUSH(&file->lines));
    line->number = place.line;
    remember(known, (uintptr_t)file, place.line, file->lines.count);
    return line;
}

static void count_lines(struct annotation *annotation, struct op_table *known,
                        struct routine *routine)
{
    struct place start = find_start(annotation, routine);
    routine->file = start.file;
    routine->line = start.line;
    if (start.file) {
        struct line *line = find_line(known, start);
        *(const struct routine **)op_must(OP_ARRAY_PUSH(&line->routines)) = routine;
    }
    for (size_t i = 0; i < routine->spots.count; i++) {
        const struct spot *spot = &routine->spots.items[i];
        struct place place = annotation_place(annotation, routine, spot);
        if (!place.file) {
            add_amounts(annotation, &routine->unplaced, spot->amounts);
            continue;
        }
        add_amounts(annotation, &find_line(known, place)->amounts, spot->amounts);
        add_amounts(annotation, &place.file->amounts, spot->amounts);
        place.file->reference.last_line = OP_MAX(place.file->reference.last_line, place.line);
    }
}

/* For spots and lines, which both begin with their key. */
static int compare_keys(const void *left, const void *right)
{
    return OP_COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* Puts the heaviest first: by the columns of the first event together, then by each column. */
static int compare_weights(const struct annotation *annotation, const struct op_amount *a,
                           const struct op_amount *b)
{
    const struct op_column *columns = annotation->selection.columns.items;
    size_t count = annotation->selection.columns.count;
    uint64_t first_a = 0, first_b = 0;
    for (size_t i = 0; i < count && columns[i].event == columns[0].event; i++) {
        first_a += a[i].weight;
        first_b += b[i].weight;
    }
    int order = OP_COMPARE(first_b, first_a);
    for (size_t i = 0; i < count && !order; i++)
        order = OP_COMPARE(b[i].weight, a[i].weight);
    return order;
}

static int compare_routines(const void *left, const void *right, void *annotation)
{
    const struct routine *a = *(struct routine *const *)left, *b = *(struct routine *const *)right;
    return compare_weights(annotation, a->amounts, b->amounts)
               ?: strcmp(a->name, b->name)
               ?: OP_COMPARE(a->address, b->address) ?: OP_COMPARE(a->symbol, b->symbol);
}

static int compare_files(const void *left, const void *right, void *annotation)
{
    const struct file *a = *(struct file *const *)left, *b = *(struct file *const *)right;
    return compare_weights(annotation, a->amounts, b->amounts)
               ?: strcmp(a->reference.path, b->reference.path);
}

void annotation_build(struct annotation *annotation)
{
    count_spots(annotation);
    qsort_r(annotation->routines.items, annotation->routines.count, sizeof(struct routine *),
            compare_routines, annotation);
    struct op_table lines = {0};
    for (size_t i = 0; i < annotation->routines.count; i++) {
        OP_ARRAY_SORT(&annotation->routines.items[i]->spots, compare_keys);
        count_lines(annotation, &lines, annotation->routines.items[i]);
    }
    op_table_free(&lines);
    for (size_t i = 0; i < annotation->files.count; i++)
        OP_ARRAY_SORT(&annotation->files.items[i]->lines, compare_keys);
    if (annotation->files.count)
        qsort_r(annotation->files.items, annotation->files.count, sizeof(struct file *),
                compare_files, annotation);
}

void annotation_free(struct annotation *annotation)
{
    for (size_t i = 0; i < annotation->routines.count; i++) {
        OP_ARRAY_FREE(&annotation->routines.items[i]->spots);
        free(annotation->routines.items[i]);
    }
    for (size_t i = 0; i < annotation->files.count; i++) {
        struct file *file = annotation->files.items[i];
        for (size_t at = 0; at < file->lines.count; at++)
            OP_ARRAY_FREE(&file->lines.items[at].routines);
        OP_ARRAY_FREE(&file->lines);
        op_source_text_free(&file->text);
        free(file);
    }
    for (size_t i = 0; i < annotation->allocated.count; i++)
        free(annotation->allocated.items[i]);
    OP_ARRAY_FREE(&annotation->allocated);
    OP_ARRAY_FREE(&annotation->routines);
    OP_ARRAY_FREE(&annotation->files);
    op_table_free(&annotation->files_by_path);
    op_table_free(&annotation->generated);
    op_intern_free(&annotation->strings);
    op_selection_free(&annotation->selection);
    op_query_destroy(annotation->query);
}

const struct op_source_text *annotation_text(const struct annotation *annotation, struct file *file)
{
    if (!file->searched)
        source_text_find(&file->text, annotation->options, &file->reference);
    file->searched = true;
    return &file->text;
}

static bool reaches_threshold(const struct annotation *annotation, const struct op_amount *amounts)
{
    for (size_t i = 0; i < annotation->selection.columns.count; i++)
        if (amounts[i].samples &&
            op_percent(amounts[i].weight, annotation->selection.columns.items[i].weight) >=
                annotation->options->threshold)
            return true;
    return false;
}

/* A function whose samples are all in code inlined from elsewhere still has its total shown. */
bool annotation_shows_file(const struct annotation *annotation, const struct file *file)
{
    bool hot = reaches_threshold(annotation, file->amounts);
    for (size_t i = 0; i < file->lines.count && !hot; i++) {
        const struct line *line = &file->lines.items[i];
        hot =
            line->routines.count && reaches_threshold(annotation, line->routines.items[0]->amounts);
    }
    return hot && options_want_file(annotation->options, file->reference.path);
}

bool annotation_shows_routine(const struct annotation *annotation, const struct routine *routine)
{
    return reaches_threshold(annotation, routine->amounts) &&
           options_want_file(annotation->options,
                             routine->file ? routine->file->reference.path : NULL);
}
