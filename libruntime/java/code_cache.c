#include "libruntime/java/code_cache.h"

#include "libruntime/java/layout.h"
#include "libutil/array.h"

enum {
    /* In a heap's map of segments. Any other value says how far back to look for the blob. */
    FREE_SEGMENT = 0xff,
    /* A blob with more code, or a larger frame, is not named. HotSpot makes none that is near. */
    CODE_LIMIT = 4 << 20,
    FRAME_WORD_LIMIT = 1 << 20,
    NAME_LIMIT = 256,
};

bool op_hotspot_read_heaps(struct op_hotspot *vm, struct op_memory *memory)
{
    const struct op_hotspot_fields *fields = &vm->fields;
    uint64_t array = op_memory_u64(memory, fields->code.heaps);
    uint64_t items = op_memory_u64(memory, array + fields->array.data);
    uint32_t count = op_memory_u32(memory, array + fields->array.length);
    for (size_t i = 0; i < OP_MIN(count, (uint32_t)OP_HOTSPOT_HEAP_LIMIT); i++) {
        uint64_t heap = op_memory_u64(memory, items + 8 * i);
        vm->heaps[i] = (struct op_hotspot_heap){
            op_memory_u64(memory, heap + fields->heap.memory + fields->heap.low),
            op_memory_u64(memory, heap + fields->heap.memory + fields->heap.high),
            op_memory_u64(memory, heap + fields->heap.segment_map + fields->heap.low)};
        vm->segment_shift = op_memory_u32(memory, heap + fields->heap.segment_shift);
    }
    return count && !memory->failed && vm->segment_shift < 16;
}

/* Returns the address of the blob that owns `address`, or 0. */
static uint64_t find_blob(const struct op_hotspot *vm, struct op_memory *memory, uint64_t address)
{
    for (const struct op_hotspot_heap *heap = vm->heaps; heap < vm->heaps + OP_COUNT_OF(vm->heaps);
         heap++) {
        if (address < heap->start || address >= heap->end)
            continue;
        uint64_t segment = (address - heap->start) >> vm->segment_shift;
        for (uint8_t back; (back = op_memory_u8(memory, heap->segment_map + segment));
             segment -= back) {
            if (back == FREE_SEGMENT || back > segment)
                return 0;
        }
        return heap->start + (segment << vm->segment_shift) + vm->fields.heap.block_size;
    }
    return 0;
}

static uint64_t address_of_used_flag(const struct op_hotspot *vm, uint64_t blob)
{
    return blob - vm->fields.heap.block_size + vm->fields.heap.block_used;
}

bool op_hotspot_blob_is_in_use(const struct op_hotspot *vm, struct op_memory *memory, uint64_t blob)
{
    return op_memory_u8(memory, address_of_used_flag(vm, blob)) == 1;
}

bool op_hotspot_read_blob_name(const struct op_hotspot *vm, struct op_memory *memory, uint64_t blob,
                               struct op_buffer *name)
{
    return op_memory_append_string(memory, op_memory_u64(memory, blob + vm->fields.blob.name),
                                   NAME_LIMIT, name);
}

bool op_hotspot_describe_segment(const struct op_hotspot *vm, struct op_memory *memory,
                                 uint64_t address, struct op_description_writer *out)
{
    struct op_hotspot_blob blob = {.address = find_blob(vm, memory, address)};
    struct op_buffer name = {0};
    bool is_found = blob.address && op_hotspot_read_blob_name(vm, memory, blob.address, &name);
    blob.is_method = !strcmp(op_buffer_text(&name), "nmethod") ||
                     !strcmp(op_buffer_text(&name), "native nmethod");
    op_buffer_free(&name);
    if (!is_found)
        return false;

    uint64_t identity =
        blob.address + (blob.is_method ? vm->fields.nmethod.compile_id : vm->fields.blob.name);
    size_t identity_size = blob.is_method ? sizeof(uint32_t) : sizeof(uint64_t);
    op_memory_read(memory, identity, &blob.identity, identity_size);
    /* A freed blob keeps its header while its later segments are handed out again. */
    op_description_add_guard(out, address_of_used_flag(vm, blob.address), 1, 1);
    op_description_add_guard(out, identity, identity_size, blob.identity);
    op_buffer_put(&out->data, &blob, sizeof blob);
    return !memory->failed && find_blob(vm, memory, address) == blob.address;
}

uint64_t op_hotspot_read_code(const struct op_hotspot *vm, struct op_memory *memory, uint64_t blob,
                              struct op_buffer *code)
{
    const struct op_hotspot_fields *fields = &vm->fields;
    uint64_t start, end;
    if (fields->blob.code_begin != OP_HOTSPOT_ABSENT) {
        start = op_memory_u64(memory, blob + fields->blob.code_begin);
        end = op_memory_u64(memory, blob + fields->blob.code_end);
    } else {
        start = blob + op_memory_u32(memory, blob + fields->blob.code_offset);
        end = blob + op_memory_u32(memory, blob + fields->blob.data_offset);
    }
    return end - start - 1 < CODE_LIMIT && op_memory_append(memory, start, end - start, code)
               ? start
               : 0;
}

int32_t op_hotspot_frame_size(const struct op_hotspot *vm, struct op_memory *memory, uint64_t blob)
{
    uint32_t words = op_memory_u32(memory, blob + vm->fields.blob.frame_size);
    return words <= FRAME_WORD_LIMIT ? (int32_t)words * 8 : 0;
}
