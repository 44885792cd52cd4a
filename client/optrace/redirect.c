/*
 * Redirects calls by changing the instructions that read a GOT slot, and never the slot.
 *
 * A slot that holds a stub gives the function a second address, and programs do compare them
 * (`destroy == free`). It also has to be bound by the tracer, with the loader's rules for scopes,
 * versions and IFUNCs. Here a PLT entry or a -fno-plt call reads a word of ours instead, and the
 * hook ends by jumping through the true slot, which the loader binds when and as it always does.
 */
#include "client/optrace/redirect.h"

#include "client/optrace/analysis.h"
#include "client/optrace/calls.h"
#include "client/optrace/selection.h"
#include "client/optrace/table_writer.h"

#define STUB_BYTES 16
#define RUN_UP_BYTES 32
#define REACH (UINT64_C(1) << 31)

static size_t whole_pages(size_t size)
{
    return (size + OP_TRACE_PAGE - 1) & -(size_t)OP_TRACE_PAGE;
}

static void *map_if_near(const struct op_trace_module *module, uintptr_t hint, size_t size)
{
    void *memory = op_map_memory(hint, size);
    uintptr_t start = (uintptr_t)memory;
    if (!memory || (start + size < module->start + REACH && start + REACH > module->end))
        return memory;
    OP_SYSCALL(SYS_munmap, memory, size);
    return NULL;
}

/* Maps memory within 32-bit reach of the module, if possible below it, away from the heap. */
static void *map_near(const struct op_trace_module *module, size_t size)
{
    uintptr_t start = module->start & -(uintptr_t)OP_TRACE_PAGE;
    void *memory = map_if_near(module, 0, size);
    for (uintptr_t gap = size; !memory && gap < REACH && gap < start; gap *= 2)
        memory = map_if_near(module, start - gap, size);
    for (uintptr_t gap = REACH / 2; !memory && gap >= size; gap /= 2)
        memory = map_if_near(module, whole_pages(module->end + gap), size);
    return memory;
}

static void write_displacement(uint8_t *field, const void *target)
{
    *(op_unaligned_i32 *)field = (int32_t)((const uint8_t *)target - (field + 4));
}

/* An executable segment, made writable at its first change. */
struct text {
    uint8_t *start, *end;
    int protection;
    bool is_writable, failed;
};

static bool text_of(const struct op_trace_module *module, size_t index, struct text *text)
{
    const Elf64_Phdr *segment = &module->layout.segments[index];
    uint8_t *start = (uint8_t *)(module->layout.bias + segment->p_vaddr);
    *text = (struct text){
        .start = start,
        .end = start + segment->p_filesz,
        .protection = PROT_READ | PROT_EXEC | (segment->p_flags & PF_W ? PROT_WRITE : 0),
    };
    return segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_X)) == (PF_R | PF_X);
}

static bool protect(const struct text *text, int protection)
{
    uintptr_t start = (uintptr_t)text->start & -(uintptr_t)OP_TRACE_PAGE;
    return !OP_SYSCALL(SYS_mprotect, start, (uintptr_t)text->end - start, protection);
}

static void patch(struct text *text, uint8_t *field, const void *target)
{
    /* It stays executable: the loader's code is running while we change it. */
    if (!text->is_writable && !text->failed) {
        text->is_writable = protect(text, text->protection | PROT_WRITE);
        text->failed = !text->is_writable;
    }
    if (text->is_writable)
        write_displacement(field, target);
}

static bool finish(const struct text *text)
{
    return !text->failed && (!text->is_writable || protect(text, text->protection));
}

/* How far the code has been decoded. It is asked in rising order, so nothing is decoded twice. */
struct reader {
    const struct op_layout *layout;
    struct op_code_range function;
    struct op_instruction last;
};

enum match {
    NOT_THERE,
    FOUND,
    UNKNOWN, /* no unwind data, or data among the code */
};

static enum match decode_up_to(struct op_instruction *last, const uint8_t *end,
                               const uint8_t *field, unsigned opcode)
{
    while (last->next && last->next <= field) {
        if (!op_decode_instruction(last->next, end, last))
            last->next = NULL;
    }
    if (!last->next)
        return UNKNOWN;
    return last->next == field + 4 && last->opcode == opcode ? FOUND : NOT_THERE;
}

/* Tells an instruction that ends in `field` from bytes of others that happen to look like it. */
static enum match find_instruction(struct reader *reader, const uint8_t *field, unsigned opcode)
{
    if (field >= reader->function.end) {
        if (!op_find_code_range(reader->layout, field, &reader->function)) {
            reader->function.end = NULL;
            return UNKNOWN;
        }
        reader->last.next = reader->function.start;
    }
    /*
     * x86 decoding that starts anywhere soon meets the true boundaries, so a match after a short
     * run-up is trusted. Only a mismatch is checked by decoding from the last known instruction.
     */
    if (reader->last.next && field - reader->last.next > RUN_UP_BYTES) {
        struct op_instruction trial = {.next = field - RUN_UP_BYTES};
        if (decode_up_to(&trial, reader->function.end, field, opcode) == FOUND) {
            reader->last = trial;
            return FOUND;
        }
    }
    return decode_up_to(&reader->last, reader->function.end, field, opcode);
}

/* The hooks of one module, while they are being installed. */
struct plan {
    struct op_trace_module *module;
    uintptr_t first_slot, last_slot;
    size_t slot_count;
    struct choice {
        const Elf64_Rela *relocation;
        struct op_hook *hook;
        bool is_decided;
    } * choices; /* by slot */
    uint8_t *stubs;
    void (**entry)(void);
    struct op_hook *hooks;
    size_t hook_count;
};

static bool is_function_slot(const struct op_trace_module *module, const Elf64_Rela *relocation)
{
    unsigned type = ELF64_R_TYPE(relocation->r_info);
    if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT)
        return false;
    const Elf64_Sym *symbol = &module->symbols[ELF64_R_SYM(relocation->r_info)];
    unsigned kind = ELF64_ST_TYPE(symbol->st_info);
    return symbol->st_name && relocation->r_offset % 8 == 0 &&
           (kind == STT_FUNC || kind == STT_GNU_IFUNC || kind == STT_NOTYPE);
}

/* Finds the span of the slots, or once there are `choices`, fills them in. */
static void collect_slots(struct plan *plan)
{
    const struct op_trace_module *module = plan->module;
    for (const struct op_relocations *list = module->relocations; list < module->relocations + 2;
         list++) {
        for (size_t i = 0; list->items && i < list->count; i++) {
            if (!is_function_slot(module, &list->items[i]))
                continue;
            uintptr_t slot = module->layout.bias + list->items[i].r_offset;
            if (plan->choices) {
                plan->choices[(slot - plan->first_slot) / 8].relocation = &list->items[i];
                continue;
            }
            plan->first_slot = slot < plan->first_slot ? slot : plan->first_slot;
            plan->last_slot = slot > plan->last_slot ? slot : plan->last_slot;
            plan->slot_count++;
        }
    }
}

static void write_stub(uint8_t *stub, const struct op_hook *hook, void (**entry)(void))
{
    static const uint8_t code[STUB_BYTES] = {
        0xff, 0x35, 0,    0,    0, 0, /* push self(%rip) */
        0xff, 0x25, 0,    0,    0, 0, /* jmp *entry(%rip) */
        0xcc, 0xcc, 0xcc, 0xcc,
    };
    __builtin_memcpy(stub, code, sizeof code);
    write_displacement(stub + 2, &hook->self);
    write_displacement(stub + 8, entry);
}

/* Returns NULL for a slot that is to be left alone. */
static struct op_hook *make_hook(struct plan *plan, const Elf64_Rela *relocation)
{
    const struct op_trace_header *settings = &op_trace_table->header;
    const struct op_trace_module *module = plan->module;
    const Elf64_Sym *symbol = &module->symbols[ELF64_R_SYM(relocation->r_info)];
    const char *name = module->strings + symbol->st_name;
    bool is_plt_slot = ELF64_R_TYPE(relocation->r_info) == R_X86_64_JUMP_SLOT;
    struct op_definition expected = op_module_resolve(module, symbol);
    /* The program's own hook sees these calls. */
    if (expected.is_program_plt && !is_plt_slot)
        return NULL;

    const char *library = expected.module ? expected.module->name : "";
    bool selected = (!*settings->only || op_globs_match(settings->only, name, library)) &&
                    !op_globs_match(settings->skip, name, library);
    if (!selected && !op_must_be_hooked(name, settings->mode))
        return NULL;

    uint8_t *stub = plan->stubs + plan->hook_count * STUB_BYTES;
    struct op_hook *hook = &plan->hooks[plan->hook_count++];
    *hook = (struct op_hook){.slot = (const void *)(module->layout.bias + relocation->r_offset),
                             .hazard = selected ? OP_TRACE_SAFE : OP_TRACE_READS_CALLER,
                             .silent = !selected,
                             .stub = stub,
                             .self = hook,
                             .module = module,
                             .symbol = symbol,
                             .expected = expected};
    write_stub(stub, hook, plan->entry);
    return hook;
}

/* Some executable segments hold megabytes of data, in which a bare jump may occur by chance. */
static bool is_plt_jump(const struct text *text, const uint8_t *field)
{
    uint8_t next = field + 4 < text->end ? field[4] : 0xcc;
    bool precedes_push = next == 0x68;
    bool precedes_padding = next == 0x0f || next == 0x66 || next == 0x90 || next == 0xcc;
    /* mold's entries are `mov $index, %r11d` and the jump, with nothing after it. */
    bool follows_index = field - text->start >= 8 && field[-8] == 0x41 && field[-7] == 0xbb;
    return field[-1] == 0x25 && (precedes_push || precedes_padding || follows_index);
}

/* Tells whether the instruction with `field`, which refers to the slot, does so to make a call. */
static bool is_call(const struct plan *plan, const struct text *text, struct reader *reader,
                    const uint8_t *field, const Elf64_Rela *relocation)
{
    uint8_t opcode = field[-2];
    enum match match = find_instruction(reader, field, opcode);
    bool is_plt_slot = ELF64_R_TYPE(relocation->r_info) == R_X86_64_JUMP_SLOT;
    if (opcode == 0xff && is_plt_slot && match == UNKNOWN)
        return is_plt_jump(text, field);
    if (opcode == 0xff)
        return match != NOT_THERE;
    /* Only a retpoline PLT loads such a slot, into r11. */
    if (is_plt_slot)
        return match != NOT_THERE && field[-3] == 0x4c && field[-1] == 0x1d;
    /* A weak function's address may be null, and a stub's is not. */
    const Elf64_Sym *symbol = &plan->module->symbols[ELF64_R_SYM(relocation->r_info)];
    return match == FOUND && reader->last.is_wide &&
           (ELF64_ST_BIND(symbol->st_info) != STB_WEAK || symbol->st_shndx != SHN_UNDEF) &&
           op_is_only_called(&reader->function, &reader->last);
}

static void redirect_if_call(struct plan *plan, struct text *text, struct reader *reader,
                             uint8_t *field)
{
    uintptr_t slot = (uintptr_t)field + 4 + (uintptr_t)(intptr_t)op_read_i32(field);
    if (slot < plan->first_slot || slot > plan->last_slot || slot % 8)
        return;
    struct choice *choice = &plan->choices[(slot - plan->first_slot) / 8];
    if (!choice->relocation)
        return;
    if (!choice->is_decided) {
        choice->is_decided = true;
        choice->hook = make_hook(plan, choice->relocation);
    }
    if (choice->hook && is_call(plan, text, reader, field, choice->relocation))
        patch(text, field, &choice->hook->stub);
}

/*
 * Looks for `call *x(%rip)`, `jmp *x(%rip)` and `mov x(%rip), %reg`. This runs at start-up and as a
 * function that the loader calls, where vector registers are free.
 */
__attribute__((target("sse2"))) static void scan(struct plan *plan, struct text *text)
{
    typedef char bytes __attribute__((vector_size(16), aligned(1), may_alias));
    struct reader reader = {.layout = &plan->module->layout};
    uint8_t *code = text->start + 1;
    for (; text->end - code >= 16 + 5; code += 16) {
        bytes opcode = *(const bytes *)code, modrm = *(const bytes *)(code + 1);
        bytes matches = ((opcode == (char)0xff) & ((modrm == 0x15) | (modrm == 0x25))) |
                        ((opcode == (char)0x8b) & ((modrm & (char)0xc7) == 0x05));
        for (unsigned mask = __builtin_ia32_pmovmskb128(matches); mask; mask &= mask - 1)
            redirect_if_call(plan, text, &reader, code + __builtin_ctz(mask) + 2);
    }
    for (; text->end - code >= 6; code++) {
        if ((code[0] == 0xff && (code[1] == 0x15 || code[1] == 0x25)) ||
            (code[0] == 0x8b && (code[1] & 0xc7) == 0x05))
            redirect_if_call(plan, text, &reader, code + 2);
    }
}

static bool install_hooks(struct plan *plan)
{
    struct op_trace_module *module = plan->module;
    size_t code_bytes = whole_pages(plan->slot_count * STUB_BYTES);
    size_t size = code_bytes + whole_pages((plan->slot_count + 1) * sizeof(struct op_hook));
    plan->stubs = map_near(module, size);
    if (!plan->stubs)
        return false;
    module->hooks = plan->stubs;
    module->hook_bytes = size;
    /* The stubs become executable now, so that a refusal comes before any call depends on them. */
    struct text stubs = {plan->stubs, plan->stubs + code_bytes, PROT_READ | PROT_EXEC, true, false};
    if (!protect(&stubs, stubs.protection | PROT_WRITE))
        return false;
    plan->entry = (void *)stubs.end;
    *plan->entry =
        op_trace_table->header.mode == OP_TRACE_COUNT ? op_trace_counting_entry : op_trace_entry;
    plan->hooks = (struct op_hook *)stubs.end + 1;

    bool succeeded = true;
    for (size_t i = 0; i < module->layout.segment_count; i++) {
        struct text text;
        if (text_of(module, i, &text)) {
            scan(plan, &text);
            succeeded &= finish(&text);
        }
    }
    return finish(&stubs) && succeeded;
}

bool op_redirect_imports(struct op_trace_module *module)
{
    struct plan plan = {.module = module, .first_slot = UINTPTR_MAX};
    collect_slots(&plan);
    if (!plan.slot_count)
        return true;
    size_t size = ((plan.last_slot - plan.first_slot) / 8 + 1) * sizeof *plan.choices;
    plan.choices = op_map_memory(0, size);
    if (!plan.choices)
        return false;
    collect_slots(&plan);
    bool succeeded = install_hooks(&plan);
    OP_SYSCALL(SYS_munmap, plan.choices, size);
    return succeeded;
}

/* Returns how many calls it changed, or -1. */
static long redirect_direct_calls(const struct op_trace_module *module, struct text *text,
                                  uintptr_t function, const uint8_t *stub)
{
    struct reader reader = {.layout = &module->layout};
    long count = 0;
    for (uint8_t *field = text->start + 1; text->end - field >= 4; field++) {
        if ((field[-1] | 1) == 0xe9 && (uintptr_t)(field + 4 + op_read_i32(field)) == function &&
            find_instruction(&reader, field, field[-1]) != NOT_THERE) {
            patch(text, field, stub);
            count++;
        }
    }
    return finish(text) ? count : -1;
}

bool op_redirect_function(const struct op_trace_module *module, uintptr_t function,
                          void (*replacement)(void))
{
    uint8_t *stub = map_near(module, OP_TRACE_PAGE);
    if (!stub)
        return false;
    stub[0] = 0xff; /* jmp *replacement(%rip) */
    stub[1] = 0x25;
    write_displacement(stub + 2, stub + 8);
    *(void (**)(void))(stub + 8) = replacement;
    if (OP_SYSCALL(SYS_mprotect, stub, OP_TRACE_PAGE, PROT_READ | PROT_EXEC))
        return false;

    bool succeeded = false;
    for (size_t i = 0; i < module->layout.segment_count; i++) {
        struct text text;
        if (text_of(module, i, &text))
            succeeded |= redirect_direct_calls(module, &text, function, stub) > 0;
    }
    return succeeded;
}
