/* opreport -X follows OProfile's schema 3.1 down to its spacing, as not every reader is a parser.
 */
#include <inttypes.h>

#include "libexport/text.h"
#include "libexport/views.h"
#include "libquery/binaries.h"
#include "libquery/graph.h"

/* The bytes of a larger function are left out of the table of code. */
enum {
    CODE_LIMIT = 1 << 20
};

struct writer {
    const struct op_report *report;
    FILE *out;
    struct op_rows rows;
    struct op_graph graph;
    uint32_t *order;    /* the places of the rows, by id */
    uint32_t *ids;      /* by place */
    uint32_t *listed;   /* the ids in the order of the symbol table */
    bool *mentioned;    /* by id */
    size_t first, last; /* the columns being written */
    bool by_task;       /* threads are written as elements; events and CPUs are classes */
    bool failed;        /* for lack of memory */
};

static int put_entities(const char *text, FILE *out)
{
    for (const char *at = text; *at; at++) {
        if (strchr("<>&\"", *at))
            fputs(*at == '<' ? "&lt;" : *at == '>' ? "&gt;" : *at == '&' ? "&amp;" : "&quot;", out);
        else if (strncmp(at, "\xef\xbf\xbe", 3) == 0 || strncmp(at, "\xef\xbf\xbf", 3) == 0)
            fputs("&#xfffd;", out), at += 2; /* valid UTF-8, but no characters to XML */
        else
            fputc(*at, out);
    }
    return 0;
}

static void print_attribute(FILE *out, const char *name, const char *text)
{
    fprintf(out, " %s=\"", name);
    op_print_text_with(out, text, put_entities);
    fputc('"', out);
}

static void open_named(FILE *out, const char *element, const char *name)
{
    fprintf(out, "<%s ", element);
    print_attribute(out, "name", name);
    fputs(">\n", out);
}

static const struct op_row *row_by_id(const struct writer *writer, size_t id)
{
    return &writer->rows.rows.items[writer->order[id]];
}

static const struct op_function *function_by_id(const struct writer *writer, size_t id)
{
    return op_row_function(&writer->rows, row_by_id(writer, id));
}

static bool has_classes(const struct writer *writer)
{
    return !writer->by_task && writer->report->selection.columns.count > 1;
}

static void print_class_name(const struct writer *writer, const char *attribute, size_t place)
{
    const struct op_column *column = &writer->report->selection.columns.items[place];
    bool by_cpu = writer->report->query_options.split == OP_SPLIT_CPU;
    fprintf(writer->out, "  %s=\"%c%" PRIu32 "\"", attribute, by_cpu ? 'c' : 'e',
            by_cpu ? column->part : column->event);
}

/* XML has one number for a symbol, from which its readers work out shares, so it follows weight. */
static void print_counts(const struct writer *writer, const struct op_amount *amounts,
                         const char *no_class)
{
    uint64_t sum = 0;
    for (size_t i = writer->first; i < writer->last; i++) {
        uint64_t count = op_event_count(op_report_event(writer->report, i), amounts[i].weight);
        sum += count;
        if (!count || !has_classes(writer))
            continue;
        fputs("<count", writer->out);
        print_class_name(writer, "class", i);
        fprintf(writer->out, ">\n%" PRIu64 "</count>\n", count);
    }
    if (sum && !has_classes(writer))
        fprintf(writer->out, "<count%s>\n%" PRIu64 "</count>\n", no_class, sum);
}

static void print_cells(const struct writer *writer, const struct op_cell *cells)
{
    struct op_amount amounts[OP_COLUMN_LIMIT];
    for (size_t i = writer->first; i < writer->last; i++)
        amounts[i] = cells[i].self;
    print_counts(writer, amounts, "");
}

static void print_setup(struct writer *writer)
{
    const struct op_report *report = writer->report;
    const struct op_selection *selection = &report->selection;
    const struct op_run_info *run = &report->query->profile->runs.items[selection->run];
    FILE *out = writer->out;
    struct op_buffer title = {0};
    for (const char **word = report->argv; word && *word; word++)
        op_buffer_printf(&title, "%s ", word == report->argv ? "opreport" : *word);
    fputs("<?xml version=\"1.0\" ?>\n<profile  schemaversion=\"3.1\"", out);
    print_attribute(out, "cputype",
                    strcmp(run->architecture, "x86_64") == 0 ? "x86-64" : run->architecture);
    fputc('\n', out);
    print_attribute(out, "processor", run->cpu_model);
    fprintf(out, "\n mhz=\"%" PRIu32 ".00\"\n", run->cpu_mhz);
    print_attribute(out, "title", op_buffer_text(&title));
    writer->failed |= title.failed;
    op_buffer_free(&title);
    fprintf(out, ">\n<options %s%s/>\n<setup>\n", report->debug_info ? " debuginfo=\"true\"" : "",
            report->details ? " details=\"true\"" : "");
    for (size_t i = 0; i < selection->events.count; i++) {
        const struct op_selected_event *event = &selection->events.items[i];
        fprintf(out, "<eventsetup  id=\"%zu\"", i);
        print_attribute(out, "eventname", event->info.name);
        fprintf(out, " unitmask=\"%" PRIu64 "\" setupcount=\"%" PRIu64 "\"/>\n",
                event->info.unit_mask, event->count_weight);
    }
    fputs("</setup>\n", out);
    if (has_classes(writer)) {
        fputs("<classes>\n", out);
        for (size_t i = 0; i < selection->columns.count; i++) {
            fputs("<class", out);
            print_class_name(writer, "name", i);
            if (report->query_options.split)
                fprintf(out, " cpu=\"%" PRId32 "\"", (int32_t)selection->columns.items[i].part);
            fprintf(out, " event=\"%" PRIu32 "\"/>\n", selection->columns.items[i].event);
        }
        fputs("</classes>\n", out);
    }
    fputc('\n', out);
}

/* `amounts` is NULL for the function's own line among its callees. */
static void print_neighbour(struct writer *writer, size_t place, const struct op_amount *amounts)
{
    const struct op_row *row = &writer->rows.rows.items[place];
    const char *image = op_row_function(&writer->rows, row)->image;
    bool any = !amounts;
    for (size_t i = writer->first; i < writer->last && !any; i++)
        any = amounts[i].samples > 0;
    if (!any)
        return;
    writer->mentioned[writer->ids[place]] = true;
    if (image != row->group->app)
        open_named(writer->out, "module", image);
    fprintf(writer->out, "<symbol  idref=\"%" PRIu32 "\"%s>\n", writer->ids[place],
            amounts ? "" : " self=\"true\"");
    if (amounts)
        print_counts(writer, amounts, "");
    else
        print_cells(writer, row->cells);
    fputs(image != row->group->app ? "</symbol>\n</module>\n" : "</symbol>\n", writer->out);
}

static void print_symbol(struct writer *writer, size_t id)
{
    const struct op_row *row = row_by_id(writer, id);
    writer->mentioned[id] = true;
    fprintf(writer->out, "<symbol  idref=\"%zu\"", id);
    if (row->detail_count)
        fprintf(writer->out, " detaillo=\"0\" detailhi=\"%zu\"", row->detail_count - 1);
    fputs(">\n", writer->out);
    if (writer->report->callgraph) {
        size_t count;
        const struct op_arc *arcs = op_graph_callers(&writer->graph, writer->order[id], &count);
        fputs("<callers>\n", writer->out);
        while (count--)
            print_neighbour(writer, arcs[count].caller,
                            op_arc_amounts(&writer->graph, &arcs[count]));
        fputs("</callers>\n<callees>\n", writer->out);
        arcs = op_graph_callees(&writer->graph, writer->order[id], &count);
        for (size_t i = 0; i < count; i++)
            print_neighbour(writer, arcs[i].callee, op_arc_amounts(&writer->graph, &arcs[i]));
        print_neighbour(writer, writer->order[id], NULL);
        fputs("</callees>\n", writer->out);
    }
    print_cells(writer, row->cells);
    fputs("</symbol>\n", writer->out);
}

static bool is_present(const struct writer *writer, size_t id)
{
    const struct op_row *row = row_by_id(writer, id);
    for (size_t i = writer->first; i < writer->last; i++)
        if (row->cells[i].self.samples || row->cells[i].inclusive.samples)
            return true;
    return false;
}

/* Writes the image whose rows begin at `id`, and returns the id after them. */
static size_t print_image(struct writer *writer, size_t id)
{
    const char *app = row_by_id(writer, id)->group->app, *image = function_by_id(writer, id)->image;
    struct op_amount amounts[OP_COLUMN_LIMIT] = {{0}};
    bool present = false;
    size_t end = id;
    for (; end < writer->rows.rows.count && row_by_id(writer, end)->group->app == app &&
           function_by_id(writer, end)->image == image;
         end++) {
        present |= is_present(writer, end);
        const struct op_cell *cells = row_by_id(writer, end)->cells;
        for (size_t i = writer->first; i < writer->last; i++)
            op_amount_add(&amounts[i], cells[i].self.samples, cells[i].self.weight);
    }
    bool is_module = present && (image != app || writer->by_task);
    if (is_module)
        open_named(writer->out, "module", image);
    print_counts(writer, amounts, "");
    for (; id < end; id++)
        if (is_present(writer, id) &&
            op_report_shows(writer->report, &writer->rows, row_by_id(writer, id)))
            print_symbol(writer, id);
    if (is_module)
        fputs("</module>\n", writer->out);
    return end;
}

static void print_binaries(struct writer *writer)
{
    for (size_t id = 0; id < writer->rows.rows.count;) {
        const char *app = row_by_id(writer, id)->group->app;
        open_named(writer->out, "binary", app);
        while (id < writer->rows.rows.count && row_by_id(writer, id)->group->app == app)
            id = print_image(writer, id);
        fputs("</binary>\n", writer->out);
    }
}

/* Picks the column's last thread, so that a process is named after the last program that it ran. */
static const struct op_profile_thread *thread_of_column(const struct op_report *report,
                                                        size_t column)
{
    const struct op_profile *profile = report->query->profile;
    const struct op_profile_thread *thread = &profile->threads.items[profile->threads.count - 1];
    uint32_t part = report->selection.columns.items[column].part;
    while (thread > profile->threads.items &&
           (report->query_options.split == OP_SPLIT_TID ? thread->tid : thread->pid) != part)
        thread--;
    return thread;
}

static void print_processes(struct writer *writer)
{
    const struct op_report *report = writer->report;
    size_t count = report->selection.columns.count;
    const struct op_profile_thread *threads[OP_COLUMN_LIMIT];
    for (size_t i = 0; i < count; i++)
        threads[i] = thread_of_column(report, i);
    for (size_t i = 0; i < count; i++) {
        if (!threads[i])
            continue;
        uint32_t pid = threads[i]->pid;
        fprintf(writer->out, "<process  pid=\"%" PRIu32 "\"", pid);
        print_attribute(writer->out, "name", threads[i]->app);
        fputs(">\n", writer->out);
        for (size_t j = i; j < count; j++) {
            if (!threads[j] || threads[j]->pid != pid)
                continue;
            const struct op_column *column = &report->selection.columns.items[j];
            fprintf(writer->out, "<thread  tid=\"%" PRIu32 "\">\n<count>\n%" PRIu64 "</count>\n",
                    column->part, op_event_count(op_report_event(report, j), column->weight));
            writer->first = j;
            writer->last = j + 1;
            for (size_t id = 0; id < writer->rows.rows.count;)
                id = print_image(writer, id);
            fputs("</thread>\n", writer->out);
            threads[j] = NULL;
        }
        fputs("</process>\n", writer->out);
    }
    writer->first = 0;
    writer->last = count;
}

/* Memory without a file comes first, then files, then the kernel. Each image is sorted by address.
 */
static int compare_functions(const struct op_function *a, const struct op_function *b)
{
    int left = a->kind == OP_CODE_KERNEL ? 2 : *a->image == '/';
    int right = b->kind == OP_CODE_KERNEL ? 2 : *b->image == '/';
    if (a->image != b->image)
        return left != right ? left - right : strcmp(a->image, b->image);
    return a->address != b->address ? OP_COMPARE(a->address, b->address) : OP_COMPARE(a, b);
}

static int compare_places(const void *left, const void *right, void *context)
{
    const struct op_rows *rows = context;
    const struct op_row *a = &rows->rows.items[*(const uint32_t *)left];
    const struct op_row *b = &rows->rows.items[*(const uint32_t *)right];
    const struct op_function *f = op_row_function(rows, a), *g = op_row_function(rows, b);
    if (a->group->app != b->group->app)
        return strcmp(a->group->app, b->group->app);
    int own_first = OP_COMPARE(f->image != a->group->app, g->image != b->group->app);
    return own_first ? own_first : compare_functions(f, g);
}

static int compare_ids(const void *left, const void *right, void *context)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    int order = compare_functions(function_by_id(context, a), function_by_id(context, b));
    return order ? order : OP_COMPARE(a, b);
}

static struct op_location start_of(const struct writer *writer, size_t id)
{
    return writer->report->debug_info
               ? op_query_locate_function(writer->report->query, row_by_id(writer, id)->function)
               : (struct op_location){0};
}

static void print_symbol_table(struct writer *writer)
{
    uint32_t *ids = writer->listed;
    size_t count = 0;
    for (uint32_t id = 0; id < writer->rows.rows.count; id++)
        if (writer->mentioned[id])
            ids[count++] = id;
    qsort_r(ids, count, sizeof *ids, compare_ids, writer);
    fputs("<symboltable>\n", writer->out);
    for (size_t i = 0; i < count; i++) {
        const struct op_function *function = function_by_id(writer, ids[i]);
        struct op_location start = start_of(writer, ids[i]);
        fprintf(writer->out, "<symboldata  id=\"%" PRIu32 "\" ", ids[i]);
        print_attribute(writer->out, "name", function->name);
        if (start.file) {
            print_attribute(writer->out, "file", start.file);
            fprintf(writer->out, " line=\"%" PRIu32 "\"", start.line);
        }
        fprintf(writer->out, "  startingaddr=\"%08" PRIx64 "\"/>\n", function->address);
    }
    fputs("</symboltable>\n", writer->out);
}

static void print_details(struct writer *writer, size_t id)
{
    const struct op_report *report = writer->report;
    const struct op_row *row = row_by_id(writer, id);
    const char *own_file = start_of(writer, id).file;
    fprintf(writer->out, "<symboldetails  id=\"%zu\">\n", id);
    for (size_t i = 0; i < row->detail_count; i++) {
        const struct op_detail *detail = &row->details[i];
        struct op_location place = report->debug_info
                                       ? op_query_locate_frame(report->query, detail->frame)
                                       : (struct op_location){0};
        fprintf(writer->out, "<detaildata  id=\"%zu\"  vmaoffset=\"%08" PRIx64 "\"", i,
                op_text_detail_address(report, detail));
        if (place.file && (!own_file || strcmp(place.file, own_file) != 0))
            print_attribute(writer->out, "file", place.file);
        if (place.file)
            fprintf(writer->out, " line=\"%" PRIu32 "\"", place.line);
        fputs(">\n", writer->out);
        print_counts(writer, op_detail_amounts(&writer->rows, detail), "  class=\"\"");
        fputs("</detaildata>\n", writer->out);
    }
    fputs("</symboldetails>\n", writer->out);
}

static void print_code(struct writer *writer, size_t id)
{
    struct op_query *query = writer->report->query;
    const struct op_function *function = function_by_id(writer, id);
    const struct op_profile_symbol *symbol = &query->profile->symbols.items[function->symbol];
    const struct op_binary *binary = op_query_binary(query, symbol->image);
    struct op_bytes code = symbol->code;
    uint8_t *copy = NULL;
    uint64_t offset;
    if (binary && binary->elf && function->size && function->size <= CODE_LIMIT &&
        op_elf_offset_of(binary->elf, function->address, &offset)) {
        copy = malloc(function->size);
        writer->failed |= !copy;
        if (copy && op_elf_read(binary->elf, offset, copy, function->size))
            code = (struct op_bytes){copy, function->size};
    }
    if (code.size) {
        fprintf(writer->out, "<bytes  id=\"%zu\">\n", id);
        for (size_t i = 0; i < code.size; i++)
            fprintf(writer->out, "%02X", ((const uint8_t *)code.data)[i]);
        fputs("</bytes>\n", writer->out);
    }
    free(copy);
}

static void print_table(struct writer *writer, const char *element,
                        void (*print)(struct writer *writer, size_t id))
{
    fprintf(writer->out, "<%s>\n", element);
    for (size_t id = 0; id < writer->rows.rows.count; id++)
        if (writer->mentioned[id])
            print(writer, id);
    fprintf(writer->out, "</%s>\n", element);
}

static void print_profile(struct writer *writer)
{
    size_t count = writer->rows.rows.count;
    for (uint32_t i = 0; i < count; i++)
        writer->order[i] = i;
    qsort_r(writer->order, count, sizeof *writer->order, compare_places, &writer->rows);
    for (uint32_t i = 0; i < count; i++)
        writer->ids[writer->order[i]] = i;

    print_setup(writer);
    if (writer->by_task)
        print_processes(writer);
    else
        print_binaries(writer);
    print_symbol_table(writer);
    if (writer->report->details) {
        print_table(writer, "detailtable", print_details);
        print_table(writer, "bytestable", print_code);
    }
    fputs("</profile>\n", writer->out);
}

int op_write_xml(const struct op_report *report, FILE *output)
{
    struct writer writer = {
        .report = report,
        .out = output,
        .last = report->selection.columns.count,
        .by_task = report->query_options.split >= OP_SPLIT_TGID,
    };
    writer.failed = op_report_rows(report, OP_ROWS_FUNCTION, &writer.rows) ||
                    (report->callgraph && op_graph_build(&writer.graph, &writer.rows));
    size_t count = writer.rows.rows.count + 1;
    writer.order = calloc(count, sizeof *writer.order);
    writer.ids = calloc(count, sizeof *writer.ids);
    writer.listed = calloc(count, sizeof *writer.listed);
    writer.mentioned = calloc(count, sizeof *writer.mentioned);
    if (writer.failed || !writer.order || !writer.ids || !writer.listed || !writer.mentioned)
        writer.failed = true;
    else
        print_profile(&writer);
    free(writer.order);
    free(writer.ids);
    free(writer.listed);
    free(writer.mentioned);
    op_graph_free(&writer.graph);
    op_rows_free(&writer.rows);
    return writer.failed ? -ENOMEM : 0;
}
