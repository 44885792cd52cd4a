/* Finds all that describes an image's code, puts it in order, and has each piece add its rules. */
#include "libimage/unwind/compile.h"

#include <gelf.h>

#include "libimage/elf/elf.h"
#include "libimage/unwind/cfi.h"

#define SECTION_SIZE_LIMIT (256u << 20)
#define PIECE_LIMIT (4u << 20)
#define STUB_SECTION_LIMIT 8
#define CODE_SEGMENT_LIMIT 64
/* The dynamic linker's entry code has no FDE. A longer gap may hold other functions too. */
#define ENTRY_SIZE_LIMIT 256

/* Where two describe the same code, the first wins. */
enum origin {
    EH_FRAME,
    DEBUG_FRAME,
    STUBS,
    ENTRY_POINT
};

struct piece {
    uint64_t start, end; /* in the table */
    uint32_t position;   /* of the FDE, or the index in `stubs` */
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
    bool is_go;
    OP_ARRAY(struct piece) pieces;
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
        struct piece *piece = OP_ARRAY_PUSH(&compiler->pieces);
        if (!piece || compiler->pieces.count > PIECE_LIMIT) {
            compiler->status = piece ? -EFBIG : -ENOMEM;
            return;
        }
        uint64_t start = segment->offset + inside;
        *piece = (struct piece){start, start + size, (uint32_t)position, origin, OP_UNWIND_NO_RULE};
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

/*
 * Go describes all its functions as plain calls, even those that begin a stack or move to another.
 * Above their frames lie stale words, which might pass for callers.
 */
static enum op_unwind_kind kind_in_go_runtime(const char *symbol)
{
    static const char prefix[] = "runtime.";
    static const struct {
        const char *name;
        enum op_unwind_kind kind;
    } exceptions[] = {
        {"goexit", OP_UNWIND_ROOT},        {"mstart", OP_UNWIND_ROOT},
        {"rt0_go", OP_UNWIND_ROOT},        {"mcall", OP_UNWIND_OPAQUE},
        {"systemstack", OP_UNWIND_OPAQUE}, {"morestack", OP_UNWIND_OPAQUE},
        {"asmcgocall", OP_UNWIND_OPAQUE},  {"gogo", OP_UNWIND_OPAQUE},
        {"nanotime1", OP_UNWIND_OPAQUE},   {"walltime", OP_UNWIND_OPAQUE},
    };
    if (!symbol || strncmp(symbol, prefix, strlen(prefix)) != 0)
        return OP_UNWIND_NO_RULE;
    symbol += strlen(prefix);
    for (size_t i = 0; i < OP_COUNT_OF(exceptions); i++) {
        size_t length = strlen(exceptions[i].name);
        if (strncmp(symbol, exceptions[i].name, length) == 0 &&
            (!symbol[length] || strcmp(symbol + length, ".abi0") == 0))
            return exceptions[i].kind;
    }
    return OP_UNWIND_NO_RULE;
}

static void correct_go_runtime(struct compiler *compiler, struct op_elf *elf)
{
    for (size_t i = 0; i < compiler->pieces.count; i++) {
        struct piece *piece = &compiler->pieces.items[i];
        struct op_elf_function function;
        uint64_t address;
        if (piece->origin == DEBUG_FRAME && op_elf_address_of(elf, piece->start, &address) &&
            op_elf_function_at(elf, address, &function) == 0)
            piece->kind = kind_in_go_runtime(function.name);
    }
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
        if (limit - piece->start <= ENTRY_SIZE_LIMIT && piece->start >= builder->end)
            op_unwind_builder_add(builder, piece->start, limit, &root);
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
    for (size_t i = 0; i < compiler->pieces.count && !builder.status; i++) {
        const struct piece *piece = &compiler->pieces.items[i];
        uint64_t limit = i + 1 < compiler->pieces.count ? piece[1].start : UINT64_MAX;
        if (piece->end > builder.end)
            compile_piece(compiler, piece, limit, &builder);
    }
    OP_ARRAY_FREE(&compiler->pieces);

    int status = op_unwind_builder_finish(&builder, table);
    if (status == -EFBIG)
        return op_fail(error, status, "the call frame information is too large to compile");
    return status ? op_fail_memory(error) : 0;
}

static struct op_cursor cursor_over_data(const Elf_Data *data)
{
    return op_cursor_over(data ? data->d_buf : NULL, data ? data->d_size : 0);
}

/* Empty if the section cannot be read. Go compresses its .debug_frame, in either of two ways. */
static struct op_cursor read_section(Elf_Scn *section, const GElf_Shdr *header, const char *name)
{
    if (header->sh_type == SHT_NOBITS || header->sh_size > SECTION_SIZE_LIMIT)
        return cursor_over_data(NULL);
    if (header->sh_flags & SHF_COMPRESSED) {
        GElf_Chdr packed;
        if (!gelf_getchdr(section, &packed) || packed.ch_size > SECTION_SIZE_LIMIT ||
            elf_compress(section, 0, 0) < 0)
            return cursor_over_data(NULL);
    } else if (strncmp(name, ".z", 2) == 0) {
        struct op_cursor packed = cursor_over_data(elf_getdata(section, NULL));
        packed.swap = true;
        const void *magic = op_cursor_bytes(&packed, 4);
        if (magic && memcmp(magic, "ZLIB", 4) == 0 &&
            (op_cursor_u64(&packed) > SECTION_SIZE_LIMIT || elf_compress_gnu(section, 0, 0) < 0))
            return cursor_over_data(NULL);
    }
    return cursor_over_data(elf_getdata(section, NULL));
}

static bool holds_stubs(const char *name)
{
    return strcmp(name, ".plt") == 0 || strncmp(name, ".plt.", 5) == 0 ||
           strcmp(name, ".iplt") == 0;
}

static void find_sections(struct compiler *compiler, Elf *elf)
{
    size_t names;
    if (elf_getshdrstrndx(elf, &names) < 0)
        return;
    bool seen[DEBUG_FRAME + 1] = {false};
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        if (!name)
            continue;
        compiler->is_go |= strcmp(name, ".go.buildinfo") == 0;
        bool is_debug = strcmp(name, ".debug_frame") == 0 || strcmp(name, ".zdebug_frame") == 0;
        enum origin origin = is_debug ? DEBUG_FRAME : EH_FRAME;
        if ((is_debug || strcmp(name, ".eh_frame") == 0) && !seen[origin]) {
            seen[origin] = true;
            compiler->sections[origin].bytes = read_section(section, &header, name);
            compiler->sections[origin].address = header.sh_addr;
        } else if (holds_stubs(name) && compiler->stub_count < STUB_SECTION_LIMIT) {
            struct op_cursor code = read_section(section, &header, name);
            add_piece(compiler, STUBS, compiler->stub_count, header.sh_addr, op_cursor_left(&code));
            compiler->stubs[compiler->stub_count++] = code;
        }
    }
}

/* The file's bytes from `address` to the end of its segment, but at most `limit`. */
static struct op_cursor read_loaded(struct op_elf *elf, uint64_t address, uint64_t limit)
{
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    for (size_t i = 0; i < count; i++) {
        uint64_t inside = address - segments[i].address;
        if (inside < segments[i].file_size)
            return cursor_over_data(
                elf_getdata_rawchunk(op_elf_handle(elf), (int64_t)(segments[i].offset + inside),
                                     OP_MIN(segments[i].file_size - inside, limit), ELF_T_BYTE));
    }
    return cursor_over_data(NULL);
}

/* For a file without section headers: finds .eh_frame as the exception runtime does. */
static void find_eh_frame_by_segment(struct op_elf *elf, struct op_cfi *section)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(op_elf_handle(elf), i, &segment); i++) {
        if (segment.p_type != PT_GNU_EH_FRAME)
            continue;
        struct op_cfi index = {.machine = section->machine,
                               .bytes = read_loaded(elf, segment.p_vaddr, 16),
                               .address = segment.p_vaddr};
        struct op_cursor header = index.bytes;
        uint8_t version = op_cursor_u8(&header), encoding = op_cursor_u8(&header);
        op_cursor_u16(&header); /* the encodings of its search table */
        section->address = op_cfi_pointer(&index, &header, encoding);
        if (version == 1 && !header.failed)
            section->bytes = read_loaded(elf, section->address, SECTION_SIZE_LIMIT);
        return;
    }
}

static void start_compiler(struct compiler *compiler, const struct op_unwind_machine *machine)
{
    *compiler = (struct compiler){.machine = machine};
    for (size_t i = 0; i < OP_COUNT_OF(compiler->sections); i++)
        compiler->sections[i] = (struct op_cfi){.machine = machine,
                                                .bytes = op_cursor_over(NULL, 0),
                                                .is_debug_frame = i == DEBUG_FRAME};
}

int op_unwind_compile(struct op_elf *elf, struct op_buffer *table, struct op_error *error)
{
    GElf_Ehdr header;
    const struct op_unwind_machine *machine = gelf_getehdr(op_elf_handle(elf), &header)
                                                  ? op_unwind_machine_of_elf(header.e_machine)
                                                  : NULL;
    if (!machine || header.e_ident[EI_DATA] != ELFDATA2LSB ||
        header.e_ident[EI_CLASS] != (machine->word_size == 8 ? ELFCLASS64 : ELFCLASS32))
        return op_fail(error, -ENOTSUP, "code for this machine cannot be unwound");

    struct compiler compiler;
    start_compiler(&compiler, machine);
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    for (size_t i = 0; i < count && compiler.code_count < CODE_SEGMENT_LIMIT; i++)
        if (segments[i].executable && segments[i].file_size <= UINT64_MAX - segments[i].offset)
            compiler.code[compiler.code_count++] = segments[i];

    find_sections(&compiler, op_elf_handle(elf));
    if (!op_cursor_left(&compiler.sections[EH_FRAME].bytes))
        find_eh_frame_by_segment(elf, &compiler.sections[EH_FRAME]);
    add_functions(&compiler, EH_FRAME);
    add_functions(&compiler, DEBUG_FRAME);
    if (compiler.is_go)
        correct_go_runtime(&compiler, elf);
    if (header.e_entry)
        add_piece(&compiler, ENTRY_POINT, 0, header.e_entry, 1);
    return finish(&compiler, table, error);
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
    /* Writers get that address wrong, but a lone FDE can only mean the code that it came with. */
    if (count == 1 && !compiler.pieces.count)
        add_piece(&compiler, EH_FRAME, last.position, 0, OP_MIN(last.size, code_size));
    return finish(&compiler, table, error);
}
