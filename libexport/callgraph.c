/* opreport -c writes a block for each function, with its callers above it and its callees below. */
#include "libexport/text.h"
#include "libexport/views.h"
#include "libquery/graph.h"

static const char rule[] =
    "-------------------------------------------------------------------------------\n";

/* `own` is NULL for callers. */
static void start_group(struct op_text_table *table, const struct op_graph *graph,
                        const struct op_arc *arcs, size_t count, const struct op_amount *own)
{
    uint64_t whole[OP_COLUMN_LIMIT];
    for (size_t column = 0; column < table->report->selection.columns.count; column++) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): the columns do not change
        whole[column] = own ? own[column].weight : 0;
        for (size_t i = 0; i < count; i++)
            whole[column] += op_arc_amounts(graph, &arcs[i])[column].weight;
    }
    op_text_table_group(table, whole);
}

static void print_neighbour(struct op_text_table *table, uint32_t place,
                            const struct op_amount *amounts)
{
    for (size_t i = 0; i < table->report->selection.columns.count; i++)
        if (op_percent(amounts[i].weight, table->inner.whole[i]) >= table->report->threshold) {
            op_text_table_neighbour(table, &table->rows->rows.items[place], amounts, "");
            return;
        }
}

static void print_block(struct op_text_table *table, const struct op_graph *graph, size_t place)
{
    const struct op_selection *selection = &table->report->selection;
    const struct op_row *row = &table->rows->rows.items[place];
    struct op_amount own[OP_COLUMN_LIMIT];
    uint64_t own_rank = 0;
    for (size_t i = 0; i < selection->columns.count; i++) {
        own[i] = row->cells[i].self;
        if (selection->columns.items[i].event == selection->columns.items[0].event)
            own_rank += own[i].weight;
    }

    size_t count;
    const struct op_arc *arcs = op_graph_callers(graph, place, &count);
    start_group(table, graph, arcs, count, NULL);
    while (count--)
        print_neighbour(table, arcs[count].caller, op_arc_amounts(graph, &arcs[count]));
    op_text_table_row(table, row);

    arcs = op_graph_callees(graph, place, &count);
    start_group(table, graph, arcs, count, own);
    size_t i = 0;
    for (; i < count && arcs[i].rank >= own_rank; i++)
        print_neighbour(table, arcs[i].callee, op_arc_amounts(graph, &arcs[i]));
    op_text_table_neighbour(table, row, own, " [self]");
    for (; i < count; i++)
        print_neighbour(table, arcs[i].callee, op_arc_amounts(graph, &arcs[i]));
    fputs(rule, table->line.output);
}

int op_write_callgraph(const struct op_report *report, FILE *output)
{
    struct op_rows rows = {0};
    struct op_graph graph = {0};
    int status = op_report_rows(report, OP_ROWS_FUNCTION, &rows) ?: op_graph_build(&graph, &rows);
    if (!status) {
        struct op_text_table table;
        op_text_table_start(&table, report, &rows, output);
        fputs(rule, output);
        for (size_t i = 0; i < rows.rows.count; i++)
            if (op_report_shows(report, &rows, &rows.rows.items[i]))
                print_block(&table, &graph, i);
        status = op_text_table_end(&table);
    }
    op_graph_free(&graph);
    op_rows_free(&rows);
    return status;
}
