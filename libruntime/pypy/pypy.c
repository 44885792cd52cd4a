#include "libruntime/pypy/pypy.h"

#include <inttypes.h>

#include "libruntime/common/line_parser.h"
#include "libutil/text.h"

/* PyPy replaces the %d with its pid. The daemon finds that file as it does a perf map. */
#define LOG_SETTING "jit-backend-addr:/tmp/pypy-%d.log"

/* `place` is "FUNCTION;FILE:FIRST-LINE~#OFFSET OPCODE" for Python code, and free text otherwise. */
static void name_loop(struct op_range_draft *draft, char *place)
{
    char *file = strchr(place, ';'), *tilde = strrchr(place, '~');
    char *dash = file && tilde > file ? memrchr(file, '-', (size_t)(tilde - file)) : NULL;
    char *colon = dash ? memrchr(file, ':', (size_t)(dash - file)) : NULL;
    uint64_t line;
    if (!colon || !op_parse_decimal(dash + 1, (size_t)(tilde - dash - 1), &line)) {
        op_buffer_printf(&draft->name, "pypy:%s", place);
        return;
    }
    *file++ = *colon = '\0';
    draft->line = (uint32_t)line;
    op_buffer_printf(&draft->file, "%s", file);
    op_buffer_printf(&draft->name, "pypy:%s %s:%" PRIu32, place, file, draft->line);
}

static void clear_draft(struct op_range_draft *draft)
{
    op_buffer_clear(&draft->name);
    op_buffer_clear(&draft->file);
    draft->start = draft->line = 0;
}

/* A range is a line that begins "Loop" or "bridge", and later ones with its start and its end. */
static void parse_line(struct op_range_draft *draft, char *line, const struct op_range_sink *sink)
{
    uint64_t address;
    if (op_line_take_words(&line, "Loop ")) {
        char *open = strchr(line, '('), *close = open ? strcasestr(open, ") has address") : NULL;
        clear_draft(draft);
        if (close) {
            *close = '\0';
            name_loop(draft, open + 1);
        }
    } else if (op_line_take_words(&line, "bridge out of Guard ")) {
        clear_draft(draft);
        if (op_line_take_hex(&line, &address))
            op_buffer_printf(&draft->name, "pypy:bridge from guard 0x%" PRIx64, address);
    } else if (op_line_take_words(&line, "function:") ||
               op_line_take_words(&line, "jump target:")) {
        if (op_line_take_hex(&line, &address))
            draft->start = address;
    } else if (op_line_take_words(&line, "end:") && op_line_take_hex(&line, &address)) {
        struct op_range_op op;
        const char *name = op_buffer_text(&draft->name), *file = op_buffer_text(&draft->file);
        if (*name && draft->start &&
            op_jit_range(&op, OP_RANGE_ADD, draft->start, address - draft->start, sink)) {
            op.label.name = name;
            op.label.file = *file ? file : NULL;
            op.label.line = draft->line;
            sink->put(sink->context, &op);
        }
        clear_draft(draft);
    }
}

struct op_jit_parser *op_pypy_log_parser_create(void)
{
    return op_line_parser_create(parse_line);
}

static void put_switches(struct op_buffer *value, struct op_log *notices)
{
    const char *users = getenv("PYPYLOG");
    if (users && *users && strcmp(users, LOG_SETTING) != 0)
        op_log(notices, "PYPYLOG is set, so PyPy's code will have no names: unset it");
    op_buffer_printf(value, "%s", LOG_SETTING);
}

const struct op_runtime op_pypy_runtime = {
    .name = "PyPy",
    .programs = {"pypy"},
    .advice = "start it with PYPYLOG=" LOG_SETTING,
    .needs_switch = true,
    .variable = "PYPYLOG",
    .put_switches = put_switches,
};
