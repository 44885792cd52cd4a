#include "libruntime/parser.h"

#include <string.h>

#include "libutil/text.h"

bool op_jit_range(struct op_range_op *op, enum op_range_verb verb, uint64_t start, uint64_t size,
                  const struct op_jit_sink *sink)
{
    if (size > OP_RANGE_SIZE_LIMIT || start + size < start) {
        sink->refusal(sink->context, "a range is over 4 GiB, or ends past the last address");
        return false;
    }
    *op = (struct op_range_op){
        .verb = verb,
        .scope = OP_SCOPE_PROCESS,
        .start = start,
        .end = start + size,
        .label.image = OP_JIT_IMAGE,
    };
    return size != 0;
}

static bool has_prefix(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

/* Takes ":NUMBER" off the end of the text. */
static bool take_number(const char *text, const char **end, uint64_t *number)
{
    const char *colon = memrchr(text, ':', (size_t)(*end - text));
    if (!colon || !op_parse_decimal(colon + 1, (size_t)(*end - colon - 1), number))
        return false;
    *end = colon;
    return true;
}

/* Both the function and the script may hold spaces, so look for how a script's name begins. */
static const char *script_of(const char *name, const char *end)
{
    const char *last = NULL;
    for (const char *next = name; next < end; next++) {
        if (*next != ' ')
            continue;
        last = next + 1;
        if (*last == '/' || has_prefix(last, "file:"))
            break;
    }
    return last;
}

void op_jit_locate(struct op_range_label *label, struct op_buffer *storage)
{
    static const char *const v8_kinds[] = {
        "JS:", "Eval:", "Script:", "Function:", "LazyCompile:", "InterpretedFunction:"};
    const char *name = label->name, *end = name + strlen(name), *file = NULL;
    uint64_t line = 0, column;

    if (has_prefix(name, "py::") && (file = strchr(name + 4, ':')))
        file++;
    for (size_t i = 0; i < OP_COUNT_OF(v8_kinds); i++) {
        if (has_prefix(name, v8_kinds[i]) && take_number(name, &end, &column)) {
            if (!take_number(name, &end, &line))
                line = column;
            file = script_of(name, end);
        }
    }
    if (!file || file == end || line > UINT32_MAX)
        return;
    op_buffer_clear(storage);
    op_buffer_put(storage, file, (size_t)(end - file));
    file = op_buffer_text(storage);
    if (*file) {
        label->file = file;
        label->line = (uint32_t)line;
    }
}
