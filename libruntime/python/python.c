#include "libruntime/python/python.h"

#include <string.h>

#define NAME_PREFIX "py::"
/* A longer trampoline begins with a landing pad, so we do not know where its prologue is. */
#define PLAIN_TRAMPOLINE_SIZE 11

bool op_python_is_trampoline(const char *name)
{
    return !strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX));
}

/*
 * A perf map has no unwind data, and up to 3.13.0 the trampolines keep no frame pointer. With one
 * or without, their frame is two words, except at their first and their last instruction.
 */
struct op_unwind_rule op_python_trampoline_rule(const struct op_unwind_walk *walk, uint64_t start,
                                                uint64_t size)
{
    const struct op_unwind_machine *machine = walk->machine;
    const int32_t word = machine->word_size;
    const struct op_unwind_place return_address = {-word, OP_UNWIND_SAVED, OP_UNWIND_CFA, 0};
    if (walk->interrupted) {
        if (!size || size > PLAIN_TRAMPOLINE_SIZE)
            return (struct op_unwind_rule){.kind = OP_UNWIND_OPAQUE};
        if (walk->pc == start || walk->pc == start + size - 1)
            return op_unwind_bare_frame(machine, word, return_address);
    }
    struct op_unwind_rule rule = op_unwind_bare_frame(machine, 2 * word, return_address);
    if (walk->registers[machine->anchors[0]] == walk->registers[machine->stack_pointer])
        rule.anchors[0] = (struct op_unwind_place){-2 * word, OP_UNWIND_SAVED, OP_UNWIND_CFA, 0};
    return rule;
}

static bool find_source(const char *name, struct op_name_source *source)
{
    const char *colon =
        op_python_is_trampoline(name) ? strchr(name + strlen(NAME_PREFIX), ':') : NULL;
    if (colon)
        *source = (struct op_name_source){.file = colon + 1, .file_end = strchr(colon, '\0')};
    return colon != NULL;
}

static void put_switches(struct op_buffer *value, struct op_log *notices)
{
    (void)notices;
    op_buffer_printf(value, "1");
}

const struct op_runtime op_python_runtime = {
    .name = "Python",
    .programs = {"python"},
    .advice = "start it (3.12 or later) with -X perf",
    .variable = "PYTHONPERFSUPPORT",
    .put_switches = put_switches,
    .find_source = find_source,
};
