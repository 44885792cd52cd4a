#include "libimage/unwind/gaps.h"

#include <elf.h>

/* Code in further sections is not read. */
#define PART_LIMIT 64
/* A longer run of code without unwind data is not read, and is left to its frame pointers. */
#define GAP_SIZE_LIMIT (16u << 20)
/* Compilers align functions to at most this many bytes. */
#define FUNCTION_ALIGNMENT 32
/* This much of what follows a gap is read with it, to see where its last instructions lead. */
#define LOOKAHEAD 32
/* A file with more code than this is no C library, and holds one only if it is linked statically.
 */
#define C_LIBRARY_SIZE_LIMIT (4u << 20)
#define SEARCH_WINDOW 32768u
#define SEARCH_OVERLAP 16
#define LANDING_PAD_SIZE 4

static int compare_parts(const void *left, const void *right)
{
    const struct op_extent *a = left, *b = right;
    return OP_COMPARE(a->offset, b->offset);
}

static int add_part(struct op_unwind_text *text, struct op_extent part)
{
    uint64_t file_size = text->elf->size;
    if (!part.size || part.offset > file_size || part.size > file_size - part.offset ||
        text->parts.count == PART_LIMIT)
        return 0;
    return OP_ARRAY_APPEND(&text->parts, part);
}

int op_unwind_text_find(const struct op_elf *elf, struct op_unwind_text *text)
{
    *text = (struct op_unwind_text){.elf = elf};
    /* Linkers give a library that has no entry point the start of its code as one. */
    bool is_program = elf->header.e_type == ET_EXEC || !op_elf_dynamic_value(elf, DT_NEEDED) ||
                      op_elf_dynamic_value(elf, DT_FLAGS_1) & DF_1_PIE;
    if (!is_program || !elf->header.e_entry ||
        !op_elf_offset_of(elf, elf->header.e_entry, &text->entry))
        text->entry = UINT64_MAX;

    int status = 0;
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    while (!status && op_elf_next_section(elf, &section, &header))
        if (header.sh_flags & SHF_EXECINSTR)
            status = add_part(text, op_section_extent(&header));
    /* Segments come second, because they may hold constants too. */
    bool has_sections = text->parts.count;
    for (size_t i = 0; !status && !has_sections && i < elf->segments.count; i++) {
        const struct op_elf_segment *segment = &elf->segments.items[i];
        if (segment->executable)
            status = add_part(text, (struct op_extent){segment->offset, segment->file_size});
    }
    OP_ARRAY_SORT(&text->parts, compare_parts);
    return status;
}

/* Nearly all gaps only align the next function. Reading them would mean reading the whole file. */
static bool is_padding(uint64_t start, uint64_t end)
{
    return end - start < OP_MIN(end & -end, FUNCTION_ALIGNMENT);
}

static void describe_gap(const struct op_unwind_text *text, uint64_t start, uint64_t end,
                         struct op_unwind_builder *builder)
{
    struct op_extent extent = {start, OP_MIN(end + LOOKAHEAD, text->elf->size) - start};
    uint8_t *bytes;
    if (op_elf_load(text->elf, extent, &bytes))
        builder->status = -ENOMEM;
    if (!bytes)
        return;
    struct op_unwind_gap gap = {.code = op_cursor_over(bytes, extent.size),
                                .size = (uint32_t)(end - start),
                                .offset = start,
                                .entry = text->entry - start};
    builder->machine->describe_code(&gap, builder);
    free(bytes);
}

uint64_t op_unwind_text_describe(const struct op_unwind_text *text, uint64_t from, uint64_t until,
                                 struct op_unwind_builder *builder)
{
    uint64_t size = 0;
    for (size_t i = 0; i < text->parts.count && !builder->status; i++) {
        const struct op_extent *part = &text->parts.items[i];
        uint64_t start = OP_MAX(from, part->offset);
        uint64_t end = OP_MIN(until, part->offset + part->size);
        if (start >= end || is_padding(start, end))
            continue;
        size += end - start;
        if (builder->machine->describe_code && end - start <= GAP_SIZE_LIMIT)
            describe_gap(text, start, end, builder);
    }
    return size;
}

/* Returns the first place in `bytes` that has the machine's `context_root`, or NULL. */
static const uint8_t *search_window(const struct op_unwind_machine *machine, const uint8_t *bytes,
                                    const uint8_t *end)
{
    const char *wanted = machine->context_root;
    for (const uint8_t *at = bytes; (at = memmem(at, (size_t)(end - at), wanted, strlen(wanted)));
         at++) {
        if (!machine->is_context_root)
            return at;
        const uint8_t *pad = at - OP_MIN(at - bytes, LANDING_PAD_SIZE);
        if (machine->is_context_root(op_cursor_over(pad, (size_t)(end - pad))))
            return pad;
    }
    return NULL;
}

/* The same for a part of the file. Returns an offset, or 0. */
static uint64_t search(const struct op_elf *elf, struct op_extent part,
                       const struct op_unwind_machine *machine)
{
    uint8_t window[SEARCH_WINDOW];
    for (uint64_t done = 0; done < part.size; done += sizeof window - SEARCH_OVERLAP) {
        size_t size = OP_MIN(sizeof window, part.size - done);
        if (!op_elf_read(elf, part.offset + done, window, size))
            return 0;
        const uint8_t *found = search_window(machine, window, window + size);
        if (found)
            return part.offset + done + (uint64_t)(found - window);
    }
    return 0;
}

/* The code is known by its instructions, because a stripped library has no name for it. */
uint64_t op_unwind_text_find_context_root(const struct op_unwind_text *text,
                                          const struct op_unwind_machine *machine)
{
    static const uint8_t landing_pad[] = {0xf3, 0x0f, 0x1e}; /* endbr64 and endbr32 begin so */
    bool is_static = !op_elf_dynamic_value(text->elf, DT_NEEDED);
    for (size_t i = 0; machine->context_root && i < text->parts.count; i++) {
        struct op_extent part = text->parts.items[i];
        uint64_t found =
            is_static || part.size <= C_LIBRARY_SIZE_LIMIT ? search(text->elf, part, machine) : 0;
        uint8_t before[LANDING_PAD_SIZE];
        if (found <= sizeof before)
            continue;
        bool has_pad = op_elf_read(text->elf, found - sizeof before, before, sizeof before) &&
                       !memcmp(before, landing_pad, sizeof landing_pad);
        return has_pad ? found - sizeof before : found;
    }
    return 0;
}
