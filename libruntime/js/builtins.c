/*
 * Two tables in the file have an entry for each builtin, in the same order: one has its place in
 * the block, and the other its name and kind. The interpreter's handlers come last in both.
 */
#include "libruntime/js/builtins.h"

#include "libruntime/js/frame_states.h"
#include "libutil/array.h"

enum {
    PLACES_HEADER_SIZE = 24,
    BUILTIN_ALIGNMENT = 32,
    KIND_LIMIT = 16,
    NAME_LIMIT = 128,
    BLOCK_SIZE_LIMIT = OP_V8_BUILTIN_PAGE_LIMIT * OP_V8_PAGE_SIZE,
    COMPARED_BYTES = 256,
};

struct builtin {
    uint32_t offset, size;
    uint64_t name;
    uint32_t kind;
};

static bool read_builtin(struct op_v8_heap *heap, const struct op_v8_builtins *builtins,
                         uint64_t index, struct builtin *builtin)
{
    uint64_t place = op_memory_u64(heap->memory, builtins->places + PLACES_HEADER_SIZE +
                                                     index * heap->version->builtin_entry_size);
    uint64_t entry[3];
    op_memory_read(heap->memory, builtins->names + index * sizeof entry, entry, sizeof entry);
    *builtin = (struct builtin){(uint32_t)place, place >> 32, entry[0], (uint32_t)entry[1]};
    return builtin->name - heap->bias >= heap->file->start &&
           builtin->name - heap->bias < heap->file->end && builtin->kind < KIND_LIMIT &&
           builtin->size && builtin->offset % BUILTIN_ALIGNMENT == 0 &&
           (uint64_t)builtin->offset + builtin->size <= builtins->size;
}

static uint64_t resolve(struct op_v8_heap *heap, const struct op_v8_address *place)
{
    uint64_t address = place->address + heap->bias;
    for (uint64_t i = 0; i < OP_MIN(place->loads, 2U); i++)
        address = op_memory_u64(heap->memory, address);
    return address;
}

static bool has_name(struct op_v8_heap *heap, const struct builtin *builtin, const char *name)
{
    struct op_buffer text = {0};
    bool same = op_memory_append_string(heap->memory, builtin->name, NAME_LIMIT, &text) &&
                !strcmp(op_buffer_text(&text), name);
    op_buffer_free(&text);
    return same;
}

bool op_v8_find_builtins(struct op_v8_heap *heap, struct op_v8_builtins *builtins)
{
    builtins->code = resolve(heap, &heap->file->builtin_code);
    builtins->places = resolve(heap, &heap->file->builtin_places);
    builtins->names = resolve(heap, &heap->file->builtin_names);
    builtins->size = op_memory_u32(heap->memory, resolve(heap, &heap->file->builtin_size));
    struct builtin first;
    return builtins->size <= BLOCK_SIZE_LIMIT && builtins->code - heap->bias < heap->file->end &&
           read_builtin(heap, builtins, 0, &first) &&
           has_name(heap, &first, "DeoptimizationEntry_Eager");
}

/* Returns how many builtins there are, or 0. The tables have no length, but end with the handlers.
 */
static uint32_t read_builtins(struct op_v8_heap *heap, const struct op_v8_builtins *builtins,
                              struct builtin list[OP_V8_BUILTIN_LIMIT])
{
    uint32_t count = 0;
    const struct builtin *first_handler = NULL;
    for (; count < OP_V8_BUILTIN_LIMIT && read_builtin(heap, builtins, count, &list[count]);
         count++) {
        if (first_handler && list[count].kind != first_handler->kind)
            break;
        if (!first_handler && count && list[count].kind != list[count - 1].kind &&
            has_name(heap, &list[count], "WideHandler"))
            first_handler = &list[count];
    }
    return first_handler ? count : 0;
}

static int compare_offsets(const void *a, const void *b)
{
    return OP_COMPARE(((const struct builtin *)a)->offset, ((const struct builtin *)b)->offset);
}

static bool add_builtin(struct op_v8_heap *heap, const struct builtin *builtin,
                        const uint8_t *block, bool is_handler, struct op_description_writer *out)
{
    struct op_buffer text = {0};
    op_buffer_printf(&text, "Builtins_"); /* as in the symbol table */
    bool found = op_memory_append_string(heap->memory, builtin->name, NAME_LIMIT, &text);
    const char *name = op_buffer_text(&text);
    op_description_add_row(out, builtin->offset, op_description_add_function(out, name, NULL, 0),
                           0);

    struct op_v8_machine_code code = {block + builtin->offset, builtin->size, builtin->offset,
                                      OP_V8_FRAME_ON_DEMAND, OP_V8_PLAIN};
    if (is_handler)
        code.role = OP_V8_HANDLER;
    else if (strstr(name, "_InterpreterEntryTrampoline"))
        code.role = OP_V8_TRAMPOLINE;
    /* Sparkplug's code jumps to this builtin to have its frame taken down. */
    if (strcmp(name, "Builtins_BaselineLeaveFrame") == 0)
        code.use = OP_V8_CALLERS_FRAME;
    op_v8_add_spans(&out->data, &code);
    op_buffer_free(&text);
    return found;
}

bool op_v8_describe_builtins(struct op_v8_heap *heap, const struct op_v8_builtins *builtins,
                             struct op_description_writer *out)
{
    struct op_buffer block = {0};
    struct builtin *list = calloc(OP_V8_BUILTIN_LIMIT, sizeof *list);
    uint32_t count = list ? read_builtins(heap, builtins, list) : 0;
    bool found = count && op_memory_append(heap->memory, builtins->code, builtins->size, &block);
    if (found) {
        uint32_t handler_kind = list[count - 1].kind;
        qsort(list, count, sizeof *list, compare_offsets);
        for (uint32_t i = 0; found && i < count; i++)
            found = (!i || list[i].offset >= list[i - 1].offset + list[i - 1].size) &&
                    add_builtin(heap, &list[i], block.data, list[i].kind == handler_kind, out);
    }
    op_v8_add_span(&out->data, builtins->size, OP_V8_END);
    out->trust = OP_TRUST_FOR_EVER;
    op_buffer_free(&block);
    free(list);
    return found;
}

static bool begins_like_block(struct op_v8_heap *heap, const struct op_v8_builtins *builtins,
                              uint64_t address)
{
    uint8_t original[COMPARED_BYTES], copy[COMPARED_BYTES];
    return op_memory_read(heap->memory, address, copy, sizeof copy) &&
           op_memory_read(heap->memory, builtins->code, original, sizeof original) &&
           !memcmp(copy, original, sizeof copy);
}

/* A copy starts on a page boundary, so the first word of a page tells which one it may be. */
uint64_t op_v8_find_builtins_copy(struct op_v8_heap *heap, struct op_v8_builtins *builtins,
                                  uint64_t address)
{
    uint64_t page = address & ~(uint64_t)(OP_V8_PAGE_SIZE - 1), head;
    if (!op_memory_read(heap->memory, page, &head, sizeof head))
        return 0;
    uint64_t page_count = (builtins->size + OP_V8_PAGE_SIZE - 1) / OP_V8_PAGE_SIZE;
    for (uint64_t i = 0; i < page_count && !builtins->has_page_heads; i++)
        builtins->page_heads[i] = op_memory_u64(heap->memory, builtins->code + i * OP_V8_PAGE_SIZE);
    builtins->has_page_heads = true;
    for (uint64_t i = 0; i < page_count; i++) {
        uint64_t start = page - i * OP_V8_PAGE_SIZE;
        if (builtins->page_heads[i] == head && begins_like_block(heap, builtins, start))
            return start;
    }
    return 0;
}
