#include "libruntime/js/heap.h"

#include "libutil/array.h"
#include "libutil/text.h"

enum {
    MAP_TYPE = 12,
    FIRST_JS_TYPE = 1024, /* the maps of a program's own objects come and go */
    NO_TYPE = 0xffff,
    INTERPRETER_DATA_BYTECODE = 8,

    /* The types below this one are strings, and their bits say how the characters are kept. */
    FIRST_NON_STRING_TYPE = 128,
    REPRESENTATION_MASK = 7,
    SEQUENTIAL = 0,
    CONCATENATED = 1,
    EXTERNAL = 2,
    SLICED = 3,
    THIN = 5,
    ONE_BYTE_BIT = 8,
    UNCACHED_BIT = 16, /* only a C++ method knows where this external string's characters are */
    STRING_LENGTH = 12,
    STRING_FIRST = 16,
    STRING_SECOND = 24,
    /* A string that is nested deeper, as the result of many concatenations, is not read. */
    STRING_DEPTH_LIMIT = 64,
};

static unsigned type_of_map(struct op_v8_heap *heap, uint64_t map)
{
    struct op_v8_known_map *known = &heap->maps[map % OP_V8_MAP_CACHE_SIZE];
    uint64_t head[2];
    if (!op_v8_is_object(map))
        return NO_TYPE;
    if (known->map == map)
        return known->type;
    /* Every map has the map of maps, which is its own map. Stray words seldom pass this test. */
    if (!op_memory_read(heap->memory, map - OP_V8_TAG, head, sizeof head) ||
        !op_v8_is_object(head[0]) || op_v8_field(heap, head[0], 0) != head[0])
        return NO_TYPE;
    uint16_t type = (uint16_t)(head[1] >> 8 * (MAP_TYPE - 8));
    if (type < FIRST_JS_TYPE)
        *known = (struct op_v8_known_map){map, type};
    return type;
}

static unsigned type_of(struct op_v8_heap *heap, uint64_t object)
{
    return op_v8_is_object(object) ? type_of_map(heap, op_v8_field(heap, object, 0)) : NO_TYPE;
}

bool op_v8_map_is(struct op_v8_heap *heap, uint64_t map, enum op_v8_constant type)
{
    return type_of_map(heap, map) == heap->file->constants[type];
}

bool op_v8_is(struct op_v8_heap *heap, uint64_t object, enum op_v8_constant type)
{
    return type_of(heap, object) == heap->file->constants[type];
}

bool op_v8_is_string(struct op_v8_heap *heap, uint64_t object)
{
    return type_of(heap, object) < FIRST_NON_STRING_TYPE;
}

bool op_v8_has_type(struct op_v8_heap *heap, uint64_t object)
{
    return type_of(heap, object) != NO_TYPE;
}

uint64_t op_v8_element(struct op_v8_heap *heap, uint64_t array, uint64_t index)
{
    if (!op_v8_is_object(array) || index >= op_v8_length(heap, array))
        return 0;
    return op_memory_u64(heap->memory, op_v8_element_address(array, index)) &
           ~(uint64_t)OP_V8_WEAK_BIT;
}

bool op_v8_append_bytes(struct op_v8_heap *heap, uint64_t array, struct op_buffer *out)
{
    return op_v8_is_object(array) && op_memory_append(heap->memory, op_v8_element_address(array, 0),
                                                      op_v8_length(heap, array), out);
}

uint32_t op_v8_string_length(struct op_v8_heap *heap, uint64_t string)
{
    return op_memory_u32(heap->memory, string - OP_V8_TAG + STRING_LENGTH);
}

struct string_reader {
    struct op_v8_heap *heap;
    void (*take)(void *context, uint16_t unit);
    void *context;
};

static bool read_characters(const struct string_reader *reader, uint64_t address, unsigned type,
                            uint64_t start, uint64_t length)
{
    size_t width = type & ONE_BYTE_BIT ? 1 : 2;
    uint8_t chunk[16384];
    for (address += start * width; length; address += sizeof chunk) {
        size_t count = OP_MIN(length, sizeof chunk / width);
        if (!op_memory_read(reader->heap->memory, address, chunk, count * width))
            return false;
        struct op_cursor in = op_cursor_over(chunk, count * width);
        while (op_cursor_left(&in))
            reader->take(reader->context, width == 1 ? op_cursor_u8(&in) : op_cursor_u16(&in));
        length -= count;
    }
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static bool read_part(const struct string_reader *reader, uint64_t string, uint64_t start,
                      uint64_t length, unsigned depth)
{
    struct op_v8_heap *heap = reader->heap;
    if (!length)
        return true;
    unsigned type = type_of(heap, string);
    if (type >= FIRST_NON_STRING_TYPE || depth == STRING_DEPTH_LIMIT ||
        start + length > op_v8_string_length(heap, string))
        return false;
    /* The collector may move the string meanwhile, which shows in its map. */
    if ((type & REPRESENTATION_MASK) == SEQUENTIAL)
        return read_characters(reader, string - OP_V8_TAG + STRING_FIRST, type, start, length) &&
               type_of(heap, string) == type;

    uint64_t first = op_v8_field(heap, string, STRING_FIRST);
    uint64_t second = op_v8_field(heap, string, STRING_SECOND);
    switch (type & REPRESENTATION_MASK) {
    case EXTERNAL:
        return !(type & UNCACHED_BIT) && read_characters(reader, second, type, start, length);
    case THIN:
        return read_part(reader, first, start, length, depth + 1);
    case SLICED:
        return read_part(reader, first, start + (second >> 32), length, depth + 1);
    case CONCATENATED: {
        uint64_t middle = op_v8_string_length(heap, first);
        uint64_t before = OP_MIN(length, middle - OP_MIN(middle, start));
        return read_part(reader, first, start, before, depth + 1) &&
               read_part(reader, second, start + before - middle, length - before, depth + 1);
    }
    default:
        return false;
    }
}

bool op_v8_read_string(struct op_v8_heap *heap, uint64_t string, uint32_t length,
                       void (*take)(void *context, uint16_t unit), void *context)
{
    return read_part(&(struct string_reader){heap, take, context}, string, 0, length, 0);
}

struct utf8_writer {
    struct op_buffer *out;
    uint16_t high; /* the first half of a surrogate pair, or 0 */
};

static void put_unit(void *context, uint16_t unit)
{
    struct utf8_writer *writer = context;
    uint32_t high = writer->high;
    writer->high = unit >> 10 == 0xd800 >> 10 ? unit : 0;
    if (high && unit >> 10 == 0xdc00 >> 10)
        op_text_code_point(writer->out, 0x10000 + ((high & 0x3ff) << 10) + (unit & 0x3ff));
    else if (!writer->high)
        op_text_code_point(writer->out, unit);
}

bool op_v8_append_string(struct op_v8_heap *heap, uint64_t string, struct op_buffer *out)
{
    uint32_t length = op_v8_string_length(heap, string);
    return op_v8_read_string(heap, string, OP_MIN(length, (uint32_t)OP_SOURCE_TEXT_LIMIT), put_unit,
                             &(struct utf8_writer){out, 0});
}

uint64_t op_v8_bytecode_of(struct op_v8_heap *heap, uint64_t data)
{
    const uint16_t *types = heap->file->constants;
    unsigned type = type_of(heap, data);
    if (type == types[OP_V8_CODE]) {
        data = op_v8_field(heap, data, heap->version->code_data);
        type = type_of(heap, data);
    }
    if (type == types[OP_V8_INTERPRETER_DATA]) {
        data = op_v8_field(heap, data, INTERPRETER_DATA_BYTECODE);
        type = type_of(heap, data);
    }
    return type == types[OP_V8_BYTECODE] ? data : 0;
}
