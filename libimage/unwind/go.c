/*
 * A goroutine runs C code, the vdso and parts of the runtime on its thread's own stack. A sample
 * copies only that stack, so no frame size leads back to the goroutine. The frame pointer does: Go
 * keeps it across the switch, and the kernel follows it when it takes the sample. The functions
 * that switch stacks therefore get a rule which continues with the kernel's chain.
 */
#include "libimage/unwind/go.h"

#include <elf.h>

/* AArch64 keeps a return address in this register until the function has a frame. */
#define LINK_REGISTER 30

static bool is_runtime_function(const char *symbol, const char *name)
{
    static const char prefix[] = "runtime.";
    if (!symbol || strncmp(symbol, prefix, strlen(prefix)) != 0)
        return false;
    symbol += strlen(prefix);
    size_t length = strlen(name);
    return !strncmp(symbol, name, length) && (!symbol[length] || !strcmp(symbol + length, ".abi0"));
}

enum op_unwind_kind op_go_runtime_kind(const char *name)
{
    /* mcall and morestack enter the scheduler, which works for no goroutine in particular. */
    static const struct {
        const char *name;
        enum op_unwind_kind kind;
    } functions[] = {
        {"goexit", OP_UNWIND_ROOT},          {"mstart", OP_UNWIND_ROOT},
        {"rt0_go", OP_UNWIND_ROOT},          {"mcall", OP_UNWIND_ROOT},
        {"morestack", OP_UNWIND_ROOT},       {"gogo", OP_UNWIND_OPAQUE},
        {"systemstack", OP_UNWIND_SWITCHES}, {"asmcgocall", OP_UNWIND_SWITCHES},
        {"nanotime1", OP_UNWIND_SWITCHES},   {"walltime", OP_UNWIND_SWITCHES},
    };
    for (size_t i = 0; i < OP_COUNT_OF(functions); i++)
        if (is_runtime_function(name, functions[i].name))
            return functions[i].kind;
    return OP_UNWIND_NO_RULE;
}

/* Returns the kind of the function's rules wherever it has a frame. */
static enum op_unwind_kind kind_of(const struct op_unwind_machine *machine, const char *name,
                                   const struct op_go_function *function, bool has_frame)
{
    enum op_unwind_kind kind = op_go_runtime_kind(name);
    if (kind)
        return kind;
    /* The signal handler's caller is the kernel's signal frame, which the walk can read. */
    if (function->is_top_frame && !is_runtime_function(name, "sigtramp"))
        return OP_UNWIND_ROOT;
    if (function->writes_sp)
        return has_frame ? OP_UNWIND_SWITCHES : OP_UNWIND_OPAQUE;
    /* A signal handler makes a goroutine call this function between any two instructions. */
    if (is_runtime_function(name, "asyncPreempt") && !machine->has_link_register)
        return OP_UNWIND_SIGNAL;
    return machine->elf_machine == EM_X86_64 && !function->is_assembly ? OP_UNWIND_LINKED
                                                                       : OP_UNWIND_CALLED;
}

static struct op_unwind_place saved_at(int64_t offset)
{
    return (struct op_unwind_place){
        .how = OP_UNWIND_SAVED, .base = OP_UNWIND_CFA, .offset = (int32_t)offset};
}

/* `size` is how far the function has moved the stack pointer. */
static struct op_unwind_rule frame_rule(const struct op_unwind_machine *machine, int32_t size)
{
    struct op_unwind_rule rule;
    if (machine->has_link_register) {
        struct op_unwind_place link = {.how = OP_UNWIND_VALUE, .base = LINK_REGISTER};
        rule = op_unwind_bare_frame(machine, size, size ? saved_at(-size) : link);
    } else {
        int32_t word = machine->word_size;
        rule = op_unwind_bare_frame(machine, size + word, saved_at(-word));
    }
    /* Go preserves no register for its caller but x86-64's frame pointer. */
    rule.anchors[1] = (struct op_unwind_place){0};
    if (size)
        rule.anchors[0] = machine->elf_machine == EM_X86_64 ? saved_at(-16) : rule.anchors[1];
    return rule;
}

void op_go_compile_function(const struct op_go_table *table, const struct op_go_function *function,
                            uint64_t offset, struct op_unwind_builder *builder)
{
    const struct op_unwind_machine *machine = builder->machine;
    const struct op_go_values start = op_go_values_start(table, function, function->frame_sizes);
    bool has_frame = false;
    for (struct op_go_values sizes = start; sizes.end < function->end && op_go_values_next(&sizes);)
        has_frame |= sizes.value > 0;
    enum op_unwind_kind kind =
        kind_of(machine, op_go_name(table, function->name), function, has_frame);

    for (struct op_go_values sizes = start;
         sizes.end < function->end && op_go_values_next(&sizes);) {
        struct op_unwind_rule rule = {.kind = kind};
        bool is_outside_frame =
            !sizes.value && (kind == OP_UNWIND_LINKED || (kind == OP_UNWIND_SWITCHES && has_frame));
        if (sizes.value < 0 || sizes.value > INT32_MAX / 2) {
            rule.kind = OP_UNWIND_OPAQUE;
        } else if (is_outside_frame || kind == OP_UNWIND_CALLED) {
            rule = frame_rule(machine, sizes.value);
        } else if (kind == OP_UNWIND_LINKED || kind == OP_UNWIND_SIGNAL) {
            rule = frame_rule(machine, sizes.value);
            rule.kind = kind;
        }
        op_unwind_builder_add(builder, offset + (sizes.start - function->start),
                              offset + (OP_MIN(sizes.end, function->end) - function->start), &rule);
    }
}
