/* --format=folded writes sorted lines of "APP;root;...;leaf COUNT". A difference has two counts. */
#include <inttypes.h>

#include "libexport/views.h"
#include "libquery/tree.h"
#include "libutil/clock.h"
#include "libutil/prefetch.h"
#include "libutil/text.h"

static void push_frame(struct op_buffer *path, const char *name)
{
    op_buffer_u8(path, ';');
    size_t start = path->size;
    op_text_printable(path, name, strlen(name));
    if (!strchr(name, ';'))
        return;
    for (size_t i = start; i < path->size; i++)
        if (path->data[i] == ';')
            path->data[i] = ':';
}

static void pop_frame(struct op_buffer *path)
{
    path->size = (size_t)((uint8_t *)memrchr(path->data, ';', path->size) - path->data);
}

/* With --absolute, it is what the old rate would have come to in the new side's time and unit. */
static uint64_t old_count(const struct op_report *report, const struct op_tree *tree,
                          uint64_t weight)
{
    if (!report->absolute || op_event_is_level(tree->event))
        return op_event_count(tree->old_event, weight);
    double scaled = op_selection_rate(&report->old, tree->event, weight) *
                    (double)report->selection.recorded.total / OP_SECOND;
    return op_event_count(tree->event, scaled < 0x1p63 ? (uint64_t)(scaled + 0.5) : INT64_MAX);
}

int op_write_folded(const struct op_report *report, FILE *output)
{
    struct op_tree tree = {.by = &report->by};
    int status = op_tree_build(&tree, report->query, &report->selection, report->rows_options.old);
    const struct op_tree_node *nodes = tree.nodes.items;
    struct op_buffer path = {0};
    for (uint32_t id = status ? 0 : nodes[0].first_child; id;) {
        op_prefetch(&nodes[nodes[id].next_sibling]);
        op_prefetch(nodes[nodes[id].first_child].name);
        push_frame(&path, nodes[id].name);
        if (path.failed) {
            status = -ENOMEM;
            break;
        }
        if (nodes[id].weight || nodes[id].old_weight) {
            fwrite(path.data + 1, 1, path.size - 1, output);
            if (report->differential)
                fprintf(output, " %" PRIu64, old_count(report, &tree, nodes[id].old_weight));
            fprintf(output, " %" PRIu64 "\n", op_event_count(tree.event, nodes[id].weight));
        }
        uint32_t next = nodes[id].first_child;
        for (; !next && id; id = nodes[id].parent) {
            pop_frame(&path);
            next = nodes[id].next_sibling;
        }
        id = next;
    }
    op_buffer_free(&path);
    op_tree_free(&tree);
    return status;
}
