/* Lists the pieces of an image's code that something describes, sorts them, and compiles each. */
#include "libimage/unwind/compile.h"

#include "libimage/elf/go_table.h"
#include "libimage/elf/plt.h"
#include "libimage/elf/section.h"
#include "libimage/unwind/cfi_program.h"
#include "libimage/unwind/gaps.h"
#include "libimage/unwind/go.h"

/* These bound what a hostile file costs. Real ones stay far below them. */
#define SECTION_SIZE_LIMIT (256u << 20) /* a larger .eh_frame is cut; others are not used */
#define PIECE_LIMIT (4u << 20)          /* with more functions, compiling fails */
#define STUB_SECTION_LIMIT 8            /* further PLT sections get no rules */
#define CODE_SEGMENT_LIMIT 64           /* further executable segments get no rules */
/* Entry code without an FDE, as in ld.so, is a root, unless it could hold other functions too. */
#define ENTRY_SIZE_LIMIT 256

/* Nearly every file has this much start-up code without unwind data. */
#define USUAL_GAPS 256

/* What describes a piece. Where two pieces overlap, the origin that is listed first wins. */
enum origin {
    EH_FRAME,
    DEBUG_FRAME,
    GO_TABLE,
    STUBS,
    ENTRY_POINT,
    CONTEXT_ROOT
};

struct piece {
    uint64_t start, end; /* in the table */
    uint32_t position;   /* of the FDE, or the index in `stubs` or in Go's table */
    uint8_t origin;
    uint8_t kind; /* if not 0, the kind of all its rules, whatever its FDE says */
};

struct compiler {
    const struct op_unwind_machine *machine;
    struct op_elf_segment code[CODE_SEGMENT_LIMIT];
    size_t code_count;
    struct op_cfi sections[DEBUG_FRAME + 1];
    struct op_cursor stubs[STUB_SECTION_LIMIT];
    uint32_t stub_count;
    struct op_elf_go_table go;
    OP_ARRAY(struct piece) pieces;
    struct op_unwind_text text; /* has no parts for generated code */
    uint64_t undescribed;       /* how many bytes of that are in no piece */
    int status;
};

/* Leaves out what is not wholly code, such as the FDEs of functions that the linker dropped. */
static void add_piece(struct compiler *compiler, enum origin origin, uint64_t position,
                      uint64_t address, uint64_t size)
{
    for (size_t i = 0; i < compiler->code_count && !compiler->status; i++) {
        const struct op_elf_segment *segment = &compiler->code[i];
        uint64_t inside = address - segment->address;
        if (inside >= segment->file_size || size > segment->file_size - inside)
            continue;
        uint64_t start = segment->offset + inside;
        struct piece piece = {start, start + size, (uint32_t)position, origin, OP_UNWIND_NO_RULE};
        compiler->status = compiler->pieces.count < PIECE_LIMIT
                               ? OP_ARRAY_APPEND(&compiler->pieces, piece)
                               : -EFBIG;
        return;
    }
}

static void add_functions(struct compiler *compiler, enum origin origin)
{
    struct op_fde fde;
    for (uint64_t position = 0; op_cfi_next(&compiler->sections[origin], &position, &fde);)
        if (fde.address)
            add_piece(compiler, origin, fde.position, fde.address, fde.size);
}

static void add_go_functions(struct compiler *compiler)
{
    struct op_go_function function;
    for (uint64_t i = 0; i < compiler->go.table.function_count; i++)
        if (op_go_function_get(&compiler->go.table, i, &function))
            add_piece(compiler, GO_TABLE, i, function.start, function.end - function.start);
}

/* A program from before Go 1.18 has no table that we read, and is unwound by its .debug_frame. */
static void correct_go_runtime(struct compiler *compiler, struct op_elf *elf)
{
    for (size_t i = 0; i < compiler->pieces.count; i++) {
        struct piece *piece = &compiler->pieces.items[i];
        struct op_elf_function function;
        uint64_t address;
        if (piece->origin == DEBUG_FRAME && op_elf_address_of(elf, piece->start, &address) &&
            op_elf_function_at(elf, address, &function) == 0)
            piece->kind = op_go_runtime_kind(function.name);
    }
}

/*
 * makecontext() gives a coroutine's function a return address that no call precedes. The byte
 * before it, where the rule is looked up, is taken from whichever function it belongs to.
 */
static void add_context_root(struct compiler *compiler)
{
    uint64_t root = op_unwind_text_find_context_root(&compiler->text, compiler->machine);
    if (!root || compiler->status)
        return;
    for (size_t i = 0; i < compiler->pieces.count; i++) {
        struct piece *piece = &compiler->pieces.items[i];
        if (piece->start == root)
            piece->kind = OP_UNWIND_ROOT;
        else if (piece->start < root && piece->end >= root)
            piece->end = root - 1;
    }
    struct piece before = {.start = root - 1, .end = root, .origin = CONTEXT_ROOT};
    compiler->status = OP_ARRAY_APPEND(&compiler->pieces, before);
}

static int compare_pieces(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;
    if (a->start != b->start)
        return OP_COMPARE(a->start, b->start);
    return a->origin != b->origin ? OP_COMPARE(a->origin, b->origin)
                                  : OP_COMPARE(a->position, b->position);
}

/* `limit` is where the next piece starts. */
static void compile_piece(struct compiler *compiler, const struct piece *piece, uint64_t limit,
                          struct op_unwind_builder *builder)
{
    if (piece->kind) {
        op_unwind_builder_add(builder, piece->start, piece->end,
                              &(struct op_unwind_rule){.kind = piece->kind});
    } else if (piece->origin == ENTRY_POINT) {
        static const struct op_unwind_rule root = {.kind = OP_UNWIND_ROOT};
        op_unwind_builder_add(builder, piece->start, limit, &root);
    } else if (piece->origin == CONTEXT_ROOT) {
        int32_t word = compiler->machine->word_size;
        struct op_unwind_place top = {-word, OP_UNWIND_SAVED, OP_UNWIND_CFA, 0};
        struct op_unwind_rule rule = op_unwind_bare_frame(compiler->machine, word, top);
        rule.kind = OP_UNWIND_BEFORE_ROOT;
        op_unwind_builder_add(builder, piece->start, piece->end, &rule);
    } else if (piece->origin == GO_TABLE) {
        struct op_go_function function;
        if (op_go_function_get(&compiler->go.table, piece->position, &function))
            op_go_compile_function(&compiler->go.table, &function, piece->start, builder);
    } else if (piece->origin == STUBS) {
        compiler->machine->describe_stubs(compiler->machine, compiler->stubs[piece->position],
                                          piece->start, builder);
    } else {
        struct op_cfi *section = &compiler->sections[piece->origin];
        uint64_t position = piece->position;
        struct op_fde fde;
        if (op_cfi_next(section, &position, &fde))
            op_cfi_run(section, &fde, piece->start, piece->end, builder);
    }
}

static int finish(struct compiler *compiler, struct op_buffer *table, struct op_error *error)
{
    struct op_unwind_builder builder = {.machine = compiler->machine, .status = compiler->status};
    OP_ARRAY_SORT(&compiler->pieces, compare_pieces);
    uint64_t described = 0;
    for (size_t i = 0; i < compiler->pieces.count && !builder.status; i++) {
        const struct piece *piece = &compiler->pieces.items[i];
        uint64_t limit = i + 1 < compiler->pieces.count ? piece[1].start : UINT64_MAX;
        if (piece->end <= builder.end ||
            (piece->origin == ENTRY_POINT && limit - piece->start > ENTRY_SIZE_LIMIT))
            continue;
        /* A piece that yields no rules is no gap, so the next gap starts at its end. */
        compiler->undescribed +=
            op_unwind_text_describe(&compiler->text, described, piece->start, &builder);
        compile_piece(compiler, piece, limit, &builder);
        described = OP_MAX(builder.end, piece->end);
    }
    compiler->undescribed +=
        op_unwind_text_describe(&compiler->text, described, UINT64_MAX, &builder);
    OP_ARRAY_FREE(&compiler->text.parts);
    OP_ARRAY_FREE(&compiler->pieces);
    op_elf_go_table_free(&compiler->go);

    int status = op_unwind_builder_finish(&builder, table);
    if (status == -EFBIG)
        return op_fail(error, status, "the call frame information is too large to compile");
    return status ? op_fail_memory(error) : 0;
}

static struct op_cursor cursor_over_data(const Elf_Data *data)
{
    return op_cursor_over(data ? data->d_buf : NULL, data ? data->d_size : 0);
}

int op_unwind_read_debug_frame(const struct op_elf *elf, struct op_buffer *section)
{
    op_buffer_clear(section);
    int status = op_elf_load_section(elf, ".debug_frame", SECTION_SIZE_LIMIT, section);
    return status || section->size
               ? status
               : op_elf_load_section(elf, ".zdebug_frame", SECTION_SIZE_LIMIT, section);
}

static void find_sections(struct compiler *compiler, const struct op_elf *elf)
{
    struct op_cfi *eh_frame = &compiler->sections[EH_FRAME];
    struct op_extent extent = op_cfi_locate_eh_frame(elf, &eh_frame->address);
    if (extent.size)
        eh_frame->bytes = cursor_over_data(
            elf_getdata_rawchunk(elf->handle, (int64_t)extent.offset,
                                 OP_MIN(extent.size, SECTION_SIZE_LIMIT), ELF_T_BYTE));

    Elf_Scn *section = NULL;
    GElf_Shdr header;
    for (const char *name; (name = op_elf_next_section(elf, &section, &header));) {
        if (op_plt_is_section(name) && compiler->stub_count < STUB_SECTION_LIMIT &&
            header.sh_type != SHT_NOBITS && header.sh_size <= SECTION_SIZE_LIMIT) {
            struct op_cursor code = cursor_over_data(elf_getdata(section, NULL));
            add_piece(compiler, STUBS, compiler->stub_count, header.sh_addr, op_cursor_left(&code));
            compiler->stubs[compiler->stub_count++] = code;
        }
    }
}

static void start_compiler(struct compiler *compiler, const struct op_unwind_machine *machine)
{
    *compiler = (struct compiler){.machine = machine};
    for (size_t i = 0; i < OP_COUNT_OF(compiler->sections); i++)
        compiler->sections[i] = (struct op_cfi){.word_size = machine->word_size,
                                                .bytes = op_cursor_over(NULL, 0),
                                                .is_debug_frame = i == DEBUG_FRAME};
}

int op_unwind_compile(struct op_elf *elf, struct op_buffer *table, struct op_error *error)
{
    return op_unwind_compile_with(elf, &(struct op_unwind_debug_file){0}, table, error);
}

int op_unwind_compile_with(struct op_elf *elf, struct op_unwind_debug_file *debug,
                           struct op_buffer *table, struct op_error *error)
{
    const struct op_unwind_machine *machine = op_unwind_machine_of_elf(elf->header.e_machine);
    if (!machine || elf->swap || op_elf_word_size(elf) != machine->word_size)
        return op_fail(error, -ENOTSUP, "code for this machine cannot be unwound");

    struct compiler compiler;
    start_compiler(&compiler, machine);
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    for (size_t i = 0; i < count && compiler.code_count < CODE_SEGMENT_LIMIT; i++)
        if (segments[i].executable && segments[i].file_size <= UINT64_MAX - segments[i].offset)
            compiler.code[compiler.code_count++] = segments[i];
    compiler.status =
        op_elf_go_table_load(elf, false, &compiler.go) ?: op_unwind_text_find(elf, &compiler.text);
    /* Go's .debug_frame only repeats a part of its table of functions. */
    bool is_go = compiler.go.table.function_count;
    struct op_buffer own = {0};
    if (!compiler.status && !is_go && !debug->frames.size)
        compiler.status = op_unwind_read_debug_frame(elf, &own);
    const struct op_buffer *frames = debug->frames.size ? &debug->frames : &own;
    compiler.sections[DEBUG_FRAME].bytes = op_cursor_over(frames->data, frames->size);
    find_sections(&compiler, elf);
    add_functions(&compiler, EH_FRAME);
    add_functions(&compiler, DEBUG_FRAME);
    add_go_functions(&compiler);
    if (op_elf_is_go(elf))
        correct_go_runtime(&compiler, elf);
    if (elf->header.e_entry)
        add_piece(&compiler, ENTRY_POINT, 0, elf->header.e_entry, 1);
    add_context_root(&compiler);
    int status = finish(&compiler, table, error);
    debug->is_wanted = !is_go && !frames->size && compiler.undescribed > USUAL_GAPS;
    op_buffer_free(&own);
    return status;
}

int op_unwind_compile_jitdump(uint32_t elf_machine, const void *record, size_t record_size,
                              uint64_t code_size, struct op_buffer *table, struct op_error *error)
{
    const struct op_unwind_machine *machine = op_unwind_machine_of_elf(elf_machine);
    if (!machine)
        return op_fail(error, -ENOTSUP, "code for this machine cannot be unwound");
    struct op_cursor cursor = op_cursor_over(record, record_size);
    uint64_t data_size = op_cursor_u64(&cursor), index_size = op_cursor_u64(&cursor);
    op_cursor_u64(&cursor); /* how much of it is in the process's memory */
    struct op_cursor data = op_cursor_take(&cursor, data_size);
    if (data.failed || index_size > data_size || data_size > SECTION_SIZE_LIMIT)
        return op_fail(error, -EINVAL, "the sizes in an unwinding record do not add up");

    struct compiler compiler;
    start_compiler(&compiler, machine);
    compiler.code[compiler.code_count++] = (struct op_elf_segment){.file_size = code_size};
    /* Its addresses are relative, as if it followed the code at the next multiple of 8. */
    struct op_cfi *section = &compiler.sections[EH_FRAME];
    section->bytes = op_cursor_take(&data, data_size - index_size);
    section->address = (code_size + 7) & ~UINT64_C(7);

    struct op_fde fde, last = {0};
    size_t count = 0;
    for (uint64_t position = 0; op_cfi_next(section, &position, &fde); count++) {
        add_piece(&compiler, EH_FRAME, fde.position, fde.address, fde.size);
        last = fde;
    }
    /* Some runtimes get that address wrong, but a lone FDE can only mean the code that it came
     * with. */
    if (count == 1 && !compiler.pieces.count)
        add_piece(&compiler, EH_FRAME, last.position, 0, OP_MIN(last.size, code_size));
    return finish(&compiler, table, error);
}
