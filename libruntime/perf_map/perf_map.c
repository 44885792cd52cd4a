#include "libruntime/perf_map/perf_map.h"

#include "libruntime/common/line_parser.h"
#include "libruntime/runtimes.h"

static void parse_line(struct op_range_draft *draft, char *line, const struct op_range_sink *sink)
{
    uint64_t start, size;
    struct op_range_op op;
    if (!op_line_take_hex(&line, &start) || !op_line_take_hex(&line, &size) || !*line) {
        sink->refuse(sink->context, "a line is not START SIZE NAME, with both numbers in hex");
    } else if (op_jit_range(&op, OP_RANGE_ADD, start, size, sink)) {
        op.label.name = line;
        op_runtime_find_source(&op.label, &draft->file);
        sink->put(sink->context, &op);
    }
}

struct op_jit_parser *op_perf_map_parser_create(void)
{
    return op_line_parser_create(parse_line);
}
