#include "libruntime/java/interpreter.h"

#include "libruntime/java/effect.h"
#include "libutil/array.h"

enum {
    DESCRIPTION_LIMIT = 256,
    LEAVE = 0xc9,
};

bool op_hotspot_find_interpreter(const struct op_hotspot *vm, struct op_memory *memory,
                                 struct op_hotspot_layout *layout)
{
    const struct op_hotspot_fields *fields = &vm->fields;
    uint64_t queue = op_memory_u64(memory, fields->code.interpreter);
    uint32_t size = op_memory_u32(memory, queue + fields->queue.end);
    layout->interpreter_start = op_memory_u64(memory, queue + fields->queue.buffer);
    layout->interpreter_end = layout->interpreter_start + size;
    /* When it is complete, HotSpot gives back the room that is left. */
    return size && size == op_memory_u32(memory, queue + fields->queue.limit);
}

/* The interpreter is made of codelets: one for each bytecode, kind of method, and so on. */
struct codelet {
    const uint8_t *interpreter, *start, *end;
    struct op_buffer *transitions;
};

static void add(const struct codelet *codelet, const uint8_t *start, const uint8_t *end,
                bool is_entry, struct op_unwind_place sp, struct op_unwind_place pc)
{
    struct op_hotspot_transition transition = {
        (uint32_t)(start - codelet->interpreter), (uint32_t)(end - codelet->interpreter), is_entry,
        op_hotspot_rule(sp, pc, op_hotspot_value(OP_HOTSPOT_FP, 0))};
    op_buffer_put(codelet->transitions, &transition, sizeof transition);
}

static const uint8_t *find(const uint8_t *start, const uint8_t *end, const char *bytes)
{
    return memmem(start, (size_t)(end - start), bytes, strlen(bytes));
}

/* Adds the spans up to where the frame is set up, and returns that place. */
static const uint8_t *add_entry(const struct codelet *codelet)
{
    /* The return address is popped, so that the local variables can follow the arguments. */
    static const char pop_and_find_locals[] = "\x58\x4c\x8d\x74\xcc\xf8";
    /* This is: push rax; push rbp; mov rbp, rsp. */
    static const char push_and_enter[] = "\x50\x55\x48\x8b\xec";
    const struct op_unwind_place sp = op_hotspot_value(OP_HOTSPOT_R13, 0);
    const struct op_unwind_place on_top = op_hotspot_saved(OP_HOTSPOT_SP, 0);
    const uint8_t *pop = find(codelet->start, codelet->end, pop_and_find_locals);
    const uint8_t *push = pop ? find(pop, codelet->end, push_and_enter) : NULL;
    if (!push) {
        /* Methods such as Math.sqrt() run without a frame. */
        add(codelet, codelet->start, codelet->end, true, sp, on_top);
        return codelet->end;
    }
    const uint8_t *entered = push + strlen(push_and_enter);
    add(codelet, codelet->start, pop + 1, true, sp, on_top);
    add(codelet, pop + 1, push + 1, true, sp, op_hotspot_value(OP_HOTSPOT_RAX, 0));
    add(codelet, push + 1, push + 2, true, sp, on_top);
    add(codelet, push + 2, entered, true, sp, op_hotspot_saved(OP_HOTSPOT_SP, 8));
    return entered;
}

/*
 * A method is left by: leave; pop PC; mov rsp, SP; and, some instructions later, a jump to PC. If
 * that follows the byte before `start`, this adds its spans. Returns where to go on looking.
 */
static const uint8_t *add_exit(const struct codelet *codelet, const uint8_t *start)
{
    struct op_effect pop = op_effect_of(start, codelet->end);
    if (pop.kind != OP_EFFECT_POP || pop.to == OP_NO_REGISTER)
        return start;
    struct op_effect move = op_effect_of(start + pop.size, codelet->end);
    if (move.kind != OP_EFFECT_MOVE || move.to != OP_RSP)
        return start;
    const uint8_t *end = start + pop.size;
    for (struct op_effect next = move; next.kind < OP_EFFECT_JUMP && end < codelet->end;
         end += next.size)
        next = op_effect_of(end, codelet->end);

    const uint8_t *moved = start + pop.size + move.size;
    struct op_unwind_place sp = op_hotspot_value(op_dwarf_register(move.from), 0);
    struct op_unwind_place pc = op_hotspot_value(op_dwarf_register(pop.to), 0);
    add(codelet, start, start + pop.size, false, sp, op_hotspot_saved(OP_HOTSPOT_SP, 0));
    add(codelet, start + pop.size, moved, false, sp, pc);
    add(codelet, moved, end, false, op_hotspot_value(OP_HOTSPOT_SP, 0), pc);
    return end;
}

static void add_codelet(const struct codelet *codelet, const char *description)
{
    const uint8_t *next =
        strstr(description, "method entry point") ? add_entry(codelet) : codelet->start;
    while ((next = memchr(next, LEAVE, (size_t)(codelet->end - next))))
        next = add_exit(codelet, next + 1);
}

bool op_hotspot_describe_interpreter(const struct op_hotspot *vm, struct op_memory *memory,
                                     const struct op_hotspot_layout *layout,
                                     struct op_description_writer *out)
{
    const struct op_hotspot_fields *fields = &vm->fields;
    uint64_t start = layout->interpreter_start;
    struct op_buffer code = {0}, description = {0};
    op_memory_append(memory, start, layout->interpreter_end - start, &code);
    size_t offset = 0;
    while (offset < code.size) {
        uint32_t size = op_memory_u32(memory, start + offset + fields->queue.codelet_size);
        uint64_t text = op_memory_u64(memory, start + offset + fields->queue.codelet_description);
        if (!size || size > code.size - offset)
            break;
        op_buffer_clear(&description);
        if (text)
            op_memory_append_string(memory, text, DESCRIPTION_LIMIT, &description);
        add_codelet(
            &(struct codelet){code.data, code.data + offset, code.data + offset + size, &out->data},
            op_buffer_text(&description));
        offset += size;
    }
    bool is_described = offset && offset == code.size && !memory->failed;
    op_description_add_function(out, "Interpreter", NULL, 0);
    out->trust = OP_TRUST_FOR_EVER;
    op_buffer_free(&code);
    op_buffer_free(&description);
    return is_described;
}
