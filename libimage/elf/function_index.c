/*
 * A large program has 100,000 functions and megabytes of names, of which a profile hits a few
 * hundred. So the index keeps 16 bytes for each symbol and leaves the names in the file: they are
 * read, and one of a function's aliases is chosen, when an address first falls into it.
 *
 * The index is built in passes over one sorted array: collect the symbols and PLT stubs, infer
 * missing sizes, cut functions where others lie inside them, and fill the gaps from .eh_frame.
 */
#include "libimage/elf/function_index.h"

#include "libimage/elf/cfi.h"
#include "libimage/elf/go_table.h"
#include "libimage/elf/plt.h"
#include "libimage/elf/symbol_table.h"
#include "libutil/buffer.h"
#include "libutil/intern.h"
#include "libutil/sort.h"

/* These bound the memory and time that a hostile file costs. Code past them has no name. */
enum {
    MAX_SYMBOLS = 1 << 22, /* also of functions in .eh_frame */
    MAX_EH_FRAME_SIZE = 64 << 20,
    MAX_FUNCTION_SIZE = (1 << 26) - 1,
    MAX_NESTING = 16,          /* of functions that lie inside each other */
    MAX_ALIASES = 64,          /* a function's further names are not considered */
    MAX_NAME_LENGTH = 1 << 16, /* a longer name is cut */
    /* A string table this small is kept, so that its names outlive an overwritten file. */
    SMALL_STRINGS_SIZE = 32 << 10,
};

/* Go's table of functions serves as a third table of symbols. */
enum {
    GO_TABLE = OP_SYMBOL_TABLE_KINDS,
    TABLE_COUNT,
};

enum binding {
    LOCAL,
    WEAK,
    GLOBAL,
};

struct symbol {
    uint64_t start;
    uint32_t name; /* an offset into the table's strings; 0 for none */
    uint32_t size : 26;
    uint32_t table : 2;
    uint32_t binding : 2;
    uint32_t typed : 1; /* declared as a function, unlike a label */
    uint32_t stub : 1;
};

typedef OP_ARRAY(struct symbol) symbol_array;

struct range {
    uint64_t start, end;
};

typedef OP_ARRAY(struct range) range_array;

/* All or part of the function that begins at `entry`. */
struct piece {
    uint64_t start, end, entry;
};

struct op_function_index {
    const struct op_elf *elf;
    const struct op_elf *files[TABLE_COUNT];
    struct op_symbol_table tables[TABLE_COUNT];
    uint8_t *loaded_strings[TABLE_COUNT];

    /* Each array is sorted and free of overlaps, except that aliases stand side by side. */
    symbol_array symbols;
    OP_ARRAY(struct piece) remainders; /* what follows a function that lies inside another */
    OP_ARRAY(struct piece) nameless;

    struct op_table name_by_entry;
    struct op_intern names;
};

struct builder {
    struct op_function_index *index;
    range_array frames, code_sections;
    symbol_array resolvers;
    bool has_local_symbols;
};

static uint64_t end_of(const struct symbol *symbol)
{
    return symbol->start + symbol->size;
}

/* Reads where functions begin and end from .eh_frame, which stripping leaves in place. */
static int collect_frames(const struct op_elf *elf, range_array *frames)
{
    if (elf->header.e_type == ET_REL) /* an object file's pointers are yet to be relocated */
        return 0;
    struct op_cfi cfi = {.word_size = op_elf_word_size(elf)};
    struct op_extent extent = op_cfi_locate_eh_frame(elf, &cfi.address);
    extent.size = OP_MIN(extent.size, MAX_EH_FRAME_SIZE);
    uint8_t *bytes;
    int status = op_elf_load(elf, extent, &bytes);
    cfi.bytes = op_elf_cursor(elf, bytes, extent.size);
    struct op_fde fde;
    for (uint64_t at = 0; !status && frames->count < MAX_SYMBOLS && op_cfi_next(&cfi, &at, &fde);)
        if (fde.address && fde.size <= UINT64_MAX - fde.address)
            status = OP_ARRAY_APPEND(frames, (struct range){fde.address, fde.address + fde.size});
    free(bytes);
    if (status || OP_SORT_BY_ADDRESS(frames))
        return -ENOMEM;

    size_t kept = 0;
    for (size_t i = 0; i < frames->count; i++)
        if (!kept || frames->items[i].start >= frames->items[kept - 1].end)
            frames->items[kept++] = frames->items[i];
    frames->count = kept;
    return 0;
}

static bool is_code(const struct op_elf *elf, const GElf_Sym *symbol)
{
    unsigned type = GELF_ST_TYPE(symbol->st_info), machine = elf->header.e_machine;
    if (!symbol->st_name || symbol->st_shndx == SHN_UNDEF || symbol->st_shndx == SHN_ABS)
        return false;
    if (type != STT_NOTYPE)
        return type == STT_FUNC || type == STT_GNU_IFUNC;
    /* Except on x86, local labels mostly mark where code and data begin, as $x and $d do. */
    if (GELF_ST_BIND(symbol->st_info) == STB_LOCAL && machine != EM_X86_64 && machine != EM_386)
        return false;
    GElf_Shdr section;
    return symbol->st_shndx < SHN_LORESERVE &&
           gelf_getshdr(elf_getscn(elf->handle, symbol->st_shndx), &section) &&
           (section.sh_flags & SHF_EXECINSTR) &&
           symbol->st_value - section.sh_addr < section.sh_size;
}

static int add_symbol(symbol_array *symbols, struct symbol symbol)
{
    if (symbols->count >= MAX_SYMBOLS || symbol.start > UINT64_MAX - MAX_FUNCTION_SIZE)
        return 0;
    return OP_ARRAY_APPEND(symbols, symbol);
}

static struct symbol make_symbol(const GElf_Sym *raw, enum op_symbol_table_kind table)
{
    unsigned binding = GELF_ST_BIND(raw->st_info);
    return (struct symbol){
        .start = raw->st_value,
        .name = raw->st_name,
        .size = OP_MIN(raw->st_size, MAX_FUNCTION_SIZE),
        .table = table,
        .binding = binding == STB_LOCAL ? LOCAL : (binding == STB_WEAK ? WEAK : GLOBAL),
        .typed = GELF_ST_TYPE(raw->st_info) != STT_NOTYPE,
    };
}

static int collect_table(struct builder *builder, enum op_symbol_table_kind kind)
{
    struct op_function_index *index = builder->index;
    const struct op_elf *elf = index->files[kind];
    const struct op_symbol_table *table = &index->tables[kind];
    index->tables[kind] = op_symbol_table_locate(elf, kind);
    if (table->status)
        return table->status;
    if (table->strings.size <= SMALL_STRINGS_SIZE &&
        op_elf_load(elf, table->strings, &index->loaded_strings[kind]))
        return -ENOMEM;

    /* In an object file every section starts at 0, and addresses are taken to be in .text. */
    GElf_Shdr text;
    bool is_object = elf->header.e_type == ET_REL;
    size_t text_index = is_object ? elf_ndxscn(op_elf_find_section(elf, ".text", &text)) : 0;

    struct op_elf_table_reader reader;
    op_symbol_table_start(elf, table, &reader);
    for (GElf_Sym raw; op_symbol_table_next(&reader, &raw);) {
        if (!is_code(elf, &raw) || (is_object && raw.st_shndx != text_index))
            continue;
        struct symbol symbol = make_symbol(&raw, kind);
        if (elf->header.e_machine == EM_ARM)
            symbol.start &= ~UINT64_C(1); /* the Thumb bit */
        builder->has_local_symbols |= kind == OP_SYMTAB && symbol.binding == LOCAL;
        if (add_symbol(&index->symbols, symbol) ||
            (GELF_ST_TYPE(raw.st_info) == STT_GNU_IFUNC && add_symbol(&builder->resolvers, symbol)))
            return -ENOMEM;
    }
    return 0;
}

static int collect_go_functions(struct op_function_index *index)
{
    if (index->tables[OP_SYMTAB].symbols.size)
        return 0;
    struct op_elf_go_table go;
    int status = op_elf_go_table_load(index->elf, false, &go);
    /* The extent starts a byte early, because a name at offset 0 would count as none. */
    if (go.names.size)
        index->tables[GO_TABLE].strings =
            (struct op_extent){go.names.offset - 1, go.names.size + 1};
    for (uint64_t i = 0; !status && i < go.table.function_count; i++) {
        struct op_go_function function;
        if (op_go_function_get(&go.table, i, &function))
            status = add_symbol(
                &index->symbols,
                (struct symbol){.start = function.start,
                                .name = function.name + 1,
                                .size = OP_MIN(function.end - function.start, MAX_FUNCTION_SIZE),
                                .table = GO_TABLE,
                                .typed = true});
    }
    op_elf_go_table_free(&go);
    return status;
}

static int add_stub(struct op_function_index *index, const struct op_plt_stub *stub,
                    struct symbol target)
{
    target.start = stub->start;
    target.size = stub->size;
    target.typed = target.stub = true;
    return add_symbol(&index->symbols, target);
}

static int name_stub(struct builder *builder, const struct op_plt_stub *stub)
{
    struct op_function_index *index = builder->index;
    GElf_Sym raw;
    if (stub->symbol &&
        op_symbol_table_get(index->elf, &index->tables[OP_DYNSYM], stub->symbol, &raw))
        return add_stub(index, stub, make_symbol(&raw, OP_DYNSYM));

    const symbol_array *resolvers = &builder->resolvers;
    size_t i = OP_COUNT_UP_TO(resolvers, stub->resolver), aliases = 0;
    for (; aliases < MAX_ALIASES && i-- && resolvers->items[i].start == stub->resolver; aliases++)
        if (add_stub(index, stub, resolvers->items[i]))
            return -ENOMEM;
    return aliases || !stub->resolver ? 0 : add_stub(index, stub, (struct symbol){0});
}

static int collect_stubs(struct builder *builder)
{
    op_plt_stubs stubs = {0};
    int status = op_plt_read(builder->index->elf, &stubs);
    if (!status)
        status = OP_SORT_BY_ADDRESS(&builder->resolvers);
    for (size_t i = 0; !status && i < stubs.count; i++)
        status = name_stub(builder, &stubs.items[i]);
    OP_ARRAY_FREE(&stubs);
    return status;
}

static int collect_code_sections(struct builder *builder)
{
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    while (op_elf_next_section(builder->index->elf, &section, &header)) {
        struct range range = {header.sh_addr, header.sh_addr + header.sh_size};
        if ((header.sh_flags & SHF_EXECINSTR) && header.sh_size &&
            OP_ARRAY_APPEND(&builder->code_sections, range))
            return -ENOMEM;
    }
    return OP_SORT_BY_ADDRESS(&builder->code_sections);
}

/*
 * Returns where a symbol without a size ends, at `limit` at most. It may reach up to the next
 * symbol only if static functions have symbols too. Otherwise one of them could lie between the
 * two, and the size must come from an .eh_frame entry that starts at this very symbol.
 */
static uint64_t infer_end(const struct builder *builder, uint64_t start, bool typed, uint64_t limit)
{
    const range_array *frames = &builder->frames;
    const struct op_function_index *index = builder->index;
    size_t next = OP_COUNT_UP_TO(frames, start);
    const struct range *frame = next ? &frames->items[next - 1] : NULL;
    bool is_plain_assembly = !frames->count && !index->tables[OP_DYNSYM].symbols.size;
    bool all_have_symbols = builder->has_local_symbols || is_plain_assembly;

    if (frame && start < frame->end && (all_have_symbols || (typed && frame->start == start)))
        return OP_MIN(limit, frame->end);
    if (!all_have_symbols)
        return start;
    if (next < frames->count)
        limit = OP_MIN(limit, frames->items[next].start);
    size_t count = OP_COUNT_UP_TO(&builder->code_sections, start);
    uint64_t section_end = count ? builder->code_sections.items[count - 1].end : 0;
    return section_end > start ? OP_MIN(limit, section_end) : start;
}

static size_t end_of_aliases(const symbol_array *symbols, size_t first)
{
    size_t next = first + 1;
    while (next < symbols->count && symbols->items[next].start == symbols->items[first].start)
        next++;
    return next;
}

/* Keeps only the longest of the symbols at each address, and drops labels inside functions. */
static void infer_sizes(struct builder *builder)
{
    symbol_array *symbols = &builder->index->symbols;
    size_t kept = 0;
    uint64_t covered = 0;
    for (size_t first = 0, next; first < symbols->count; first = next) {
        next = end_of_aliases(symbols, first);
        uint64_t start = symbols->items[first].start, longest = 0;
        bool typed = false;
        for (size_t i = first; i < next; i++) {
            longest = OP_MAX(longest, (uint64_t)symbols->items[i].size);
            typed |= symbols->items[i].typed;
        }
        uint64_t size = longest;
        if (!size && start >= covered) {
            uint64_t limit = next < symbols->count ? symbols->items[next].start : UINT64_MAX;
            size =
                infer_end(builder, start, typed, OP_MIN(limit, start + MAX_FUNCTION_SIZE)) - start;
        }
        for (size_t i = first, aliases = 0; size && i < next && aliases < MAX_ALIASES; i++) {
            if (symbols->items[i].size == longest) {
                symbols->items[kept] = symbols->items[i];
                symbols->items[kept++].size = size;
                aliases++;
            }
        }
        covered = OP_MAX(covered, start + size);
    }
    symbols->count = kept;
}

/* The later of two overlapping functions wins, and the earlier one resumes after it. */
static int cut_overlaps(struct op_function_index *index)
{
    symbol_array *symbols = &index->symbols;
    struct range outer[MAX_NESTING];
    size_t depth = 0;
    for (size_t first = 0, next; first < symbols->count; first = next) {
        next = end_of_aliases(symbols, first);
        uint64_t start = symbols->items[first].start, end = end_of(&symbols->items[first]);
        uint64_t limit = next < symbols->count ? symbols->items[next].start : UINT64_MAX;
        if (end > limit) {
            if (depth < MAX_NESTING)
                outer[depth++] = (struct range){start, end};
            for (size_t i = first; i < next; i++)
                symbols->items[i].size = limit - start;
        }
        while (depth && end < limit) {
            const struct range *resumed = &outer[depth - 1];
            if (resumed->end <= end) {
                depth--;
                continue;
            }
            struct piece remainder = {end, OP_MIN(resumed->end, limit), resumed->start};
            if (OP_ARRAY_APPEND(&index->remainders, remainder))
                return -ENOMEM;
            end = remainder.end;
        }
    }
    return 0;
}

/* Finds the named range around `address`. If there is none, `start` is where the next begins. */
static bool find_named(const struct op_function_index *index, uint64_t address, struct piece *range)
{
    size_t next = OP_COUNT_UP_TO(&index->symbols, address);
    const struct symbol *symbol = next ? &index->symbols.items[next - 1] : NULL;
    if (symbol && address < end_of(symbol)) {
        *range = (struct piece){symbol->start, end_of(symbol), symbol->start};
        return true;
    }
    size_t count = OP_COUNT_UP_TO(&index->remainders, address);
    if (count && address < index->remainders.items[count - 1].end) {
        *range = index->remainders.items[count - 1];
        return true;
    }
    range->start = next < index->symbols.count ? index->symbols.items[next].start : UINT64_MAX;
    return false;
}

static int fill_gaps(struct op_function_index *index, const range_array *frames)
{
    for (size_t i = 0; i < frames->count; i++) {
        const struct range *frame = &frames->items[i];
        for (uint64_t address = frame->start; address < frame->end;) {
            struct piece named;
            if (find_named(index, address, &named)) {
                address = named.end;
                continue;
            } /* What follows a symbol under the same unwind entry is not that symbol's function. */
            struct piece gap = {address, OP_MIN(named.start, frame->end), address};
            if (OP_ARRAY_APPEND(&index->nameless, gap))
                return -ENOMEM;
            address = gap.end;
        }
    }
    return 0;
}

static int run_passes(struct builder *builder)
{
    struct op_function_index *index = builder->index;
    if (collect_frames(index->elf, &builder->frames) || collect_table(builder, OP_SYMTAB) ||
        collect_table(builder, OP_DYNSYM) || collect_go_functions(index) ||
        collect_stubs(builder) || collect_code_sections(builder) ||
        OP_SORT_BY_ADDRESS(&index->symbols))
        return -ENOMEM;
    infer_sizes(builder);
    OP_ARRAY_TRIM(&index->symbols);
    if (cut_overlaps(index) || fill_gaps(index, &builder->frames))
        return -ENOMEM;
    OP_ARRAY_TRIM(&index->nameless);
    return 0;
}

int op_function_index_build(const struct op_elf *elf, const struct op_elf *symtab_file,
                            struct op_function_index **index)
{
    struct builder builder = {.index = calloc(1, sizeof *builder.index)};
    if (!builder.index)
        return -ENOMEM;
    builder.index->elf = elf;
    builder.index->files[OP_SYMTAB] = symtab_file;
    builder.index->files[OP_DYNSYM] = builder.index->files[GO_TABLE] = elf;
    int status = run_passes(&builder);
    OP_ARRAY_FREE(&builder.frames);
    OP_ARRAY_FREE(&builder.code_sections);
    OP_ARRAY_FREE(&builder.resolvers);
    if (status)
        op_function_index_free(builder.index);
    else
        *index = builder.index;
    return status;
}

void op_function_index_free(struct op_function_index *index)
{
    if (!index)
        return;
    for (size_t kind = 0; kind < TABLE_COUNT; kind++)
        free(index->loaded_strings[kind]);
    OP_ARRAY_FREE(&index->symbols);
    OP_ARRAY_FREE(&index->remainders);
    OP_ARRAY_FREE(&index->nameless);
    op_table_free(&index->name_by_entry);
    op_intern_free(&index->names);
    free(index);
}

int op_function_index_load_names(struct op_function_index *index)
{
    for (size_t kind = 0; kind < TABLE_COUNT; kind++) {
        struct op_extent strings = index->tables[kind].strings;
        uint8_t **loaded = &index->loaded_strings[kind];
        if (!*loaded && op_elf_load(index->files[kind], strings, loaded))
            return -ENOMEM;
        if (!*loaded && strings.size)
            return -EFBIG;
    }
    return 0;
}

/* Leaves `name` empty if there is none to be read. */
static void read_name(const struct op_function_index *index, const struct symbol *symbol,
                      struct op_buffer *name)
{
    struct op_extent strings = index->tables[symbol->table].strings;
    const uint8_t *kept = index->loaded_strings[symbol->table];
    name->size = 0;
    if (!symbol->name || symbol->name >= strings.size)
        return;
    for (size_t size = 256; size <= MAX_NAME_LENGTH; size *= 16) {
        size_t available = OP_MIN(size, strings.size - symbol->name);
        uint8_t *text = op_buffer_room(name, available + 1);
        if (!text)
            return;
        if (kept)
            memcpy(text, kept + symbol->name, available);
        else if (!op_elf_read(index->files[symbol->table], strings.offset + symbol->name, text,
                              available))
            return;
        text[available] = 0;
        if (strlen((const char *)text) < size || size == MAX_NAME_LENGTH) {
            name->size = op_symbol_name_length((const char *)text);
            return;
        }
    }
}

/* Scores highest the alias that a programmer would have written: malloc, not __libc_malloc. */
static uint64_t rank_alias(const struct symbol *symbol, struct op_buffer *name)
{
    size_t underscores = strspn(op_buffer_text(name), "_");
    uint64_t score = symbol->stub;
    score = score << 1 | symbol->typed;
    score = score << 1 | (symbol->binding != LOCAL);
    score = score << 2 | (3 - OP_MIN(underscores, 3));
    score = score << 2 | symbol->binding;
    return score << 32 | (UINT32_MAX - name->size);
}

static int choose_name(struct op_function_index *index, uint64_t entry, const char **chosen)
{
    struct op_buffer best = {0}, name = {0};
    uint64_t best_score = 0;
    const symbol_array *symbols = &index->symbols;
    for (size_t i = OP_COUNT_UP_TO(symbols, entry); i-- && symbols->items[i].start == entry;) {
        const struct symbol *symbol = &symbols->items[i];
        read_name(index, symbol, &name);
        if (!name.size)
            continue;
        if (symbol->stub)
            op_buffer_put(&name, "@plt", 4);
        uint64_t score = rank_alias(symbol, &name);
        if (score > best_score ||
            (score == best_score && strcmp(op_buffer_text(&name), op_buffer_text(&best)) < 0)) {
            best_score = score;
            best.size = 0;
            op_buffer_put(&best, name.data, name.size);
        }
    }
    *chosen = op_intern_string(&index->names, op_buffer_text(&best));
    bool failed = !*chosen || best.failed || name.failed;
    op_buffer_free(&best);
    op_buffer_free(&name);
    return failed ? -ENOMEM : op_table_put(&index->name_by_entry, entry, 0, (uintptr_t)*chosen);
}

int op_function_index_find(struct op_function_index *index, uint64_t address,
                           struct op_elf_function *function)
{
    struct piece range;
    const char *name = "";
    if (find_named(index, address, &range)) {
        name = op_table_get_pointer(&index->name_by_entry, range.entry, 0);
        if (!name && choose_name(index, range.entry, &name))
            return -ENOMEM;
    } else {
        size_t count = OP_COUNT_UP_TO(&index->nameless, address);
        if (!count || address >= index->nameless.items[count - 1].end)
            return -ENOENT;
        range = index->nameless.items[count - 1];
    }
    *function = (struct op_elf_function){range.start, range.end, range.entry, *name ? name : NULL};
    return 0;
}
