#include "libruntime/inspect/inspector.h"

#include <elf.h>

#include "libutil/array.h"

enum {
    /* No more of a function than this is searched for jumps to its cold part. */
    FUNCTION_SIZE_LIMIT = 1 << 20,
    /* Bytes can look like a jump by chance, so a cold part must be the target of this many. */
    COLD_JUMP_MINIMUM = 8,
    JUMP_SIZE = 6,
};

bool op_inspect_describe(const struct op_inspector *inspector, struct op_inspected *process,
                         struct op_memory *memory, const struct op_question *question,
                         struct op_buffer *out)
{
    struct op_description_writer writer = {.trust = inspector->walk ? OP_TRUST_FOR_EVER : 0};
    memory->reads = memory->bytes = 0;
    memory->failed = false;
    bool described = inspector->describe(process, memory, question, &writer) &&
                     op_guards_hold(writer.guards, memory) && op_description_encode(&writer, out);
    op_description_writer_free(&writer);
    return described;
}

void op_inspect_walk(const struct op_inspector *inspector, const struct op_layout *layout,
                     struct op_walk *walk)
{
    for (unsigned steps = 0; steps < OP_WALK_STEP_LIMIT; steps++) {
        if (!inspector->walk(walk, layout))
            return;
    }
    op_walk_give_up(walk);
}

bool op_inspect_file_bytes(const struct op_elf *elf, uint64_t address, void *bytes, size_t size)
{
    uint64_t offset;
    return op_elf_offset_of(elf, address, &offset) && op_elf_read(elf, offset, bytes, size);
}

/* Decodes x86's conditional jump with a 32-bit distance, and finds the function that it enters. */
static bool find_jump_target(struct op_elf *elf, const uint8_t *code, uint64_t address,
                             struct op_elf_function *target)
{
    struct op_cursor in = op_cursor_over(code, JUMP_SIZE);
    if (op_cursor_u8(&in) != 0x0f || (op_cursor_u8(&in) & 0xf0) != 0x80)
        return false;
    int64_t distance = (int32_t)op_cursor_u32(&in);
    return !op_elf_function_at(elf, address + JUMP_SIZE + (uint64_t)distance, target);
}

/* A stripped file has no symbol for the cold part, but most jumps out of the body lead into it. */
void op_inspect_function_code(struct op_elf *elf, uint64_t entry, struct op_code_span parts[2])
{
    struct op_elf_function body, target;
    parts[0] = parts[1] = (struct op_code_span){0};
    if (op_elf_function_at(elf, entry, &body))
        return;
    parts[0] = (struct op_code_span){body.start, body.end};
    /* For AArch64, compilers split no function unless they are told to. */
    if (op_elf_machine(elf) != EM_X86_64)
        return;

    size_t size = OP_MIN(body.end - body.start, FUNCTION_SIZE_LIMIT);
    uint8_t *code = malloc(size);
    if (!code || !op_inspect_file_bytes(elf, body.start, code, size))
        size = 0;
    /* This is the majority vote: `lead` is how far the candidate is ahead of all others. */
    struct op_code_span candidate = {0};
    size_t lead = 0;
    for (size_t at = 0; at + JUMP_SIZE <= size; at++) {
        if (!find_jump_target(elf, code + at, body.start + at, &target) ||
            target.start == body.start)
            continue;
        if (!lead)
            candidate = (struct op_code_span){target.start, target.end};
        lead = target.start == candidate.start ? lead + 1 : lead - 1;
    }
    if (lead >= COLD_JUMP_MINIMUM)
        parts[1] = candidate;
    free(code);
}
