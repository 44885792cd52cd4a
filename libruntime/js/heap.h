/*
 * Reads the objects on V8's heap. An object is given by its tagged pointer, which is its address
 * plus one. The collector may have moved or freed it, so check an object's type before its fields.
 */
#ifndef LIBRUNTIME_JS_HEAP_H
#define LIBRUNTIME_JS_HEAP_H

#include "libruntime/js/versions.h"

enum {
    OP_V8_TAG = 1,
    OP_V8_WEAK_BIT = 2,
    /* These offsets hold for every sort of array. */
    OP_V8_ARRAY_LENGTH = 8,
    OP_V8_ARRAY_DATA = 16,
    OP_V8_MAP_CACHE_SIZE = 61,
};

struct op_v8_heap {
    const struct op_v8_file *file;
    const struct op_v8_version *version;
    uint64_t bias;
    struct op_memory *memory; /* of the current question */
    /* The maps of V8's own types never move, so their types are kept. */
    struct op_v8_known_map {
        uint64_t map;
        uint16_t type;
    } maps[OP_V8_MAP_CACHE_SIZE];
};

static inline bool op_v8_is_object(uint64_t word)
{
    return word % 8 == OP_V8_TAG && word >> 16 && !(word >> 47);
}

/* The value of a small integer, which V8 keeps in the upper half of a word. */
static inline int32_t op_v8_integer(uint64_t word)
{
    return (int32_t)(word >> 32);
}

static inline uint64_t op_v8_field(struct op_v8_heap *heap, uint64_t object, uint64_t offset)
{
    return op_memory_u64(heap->memory, object - OP_V8_TAG + offset);
}

static inline uint32_t op_v8_length(struct op_v8_heap *heap, uint64_t array)
{
    return (uint32_t)op_v8_integer(op_v8_field(heap, array, OP_V8_ARRAY_LENGTH));
}

static inline uint64_t op_v8_element_address(uint64_t array, uint64_t index)
{
    return array - OP_V8_TAG + OP_V8_ARRAY_DATA + 8 * index;
}

/* Returns an element, as a strong pointer, or 0 if the array is too short. */
uint64_t op_v8_element(struct op_v8_heap *heap, uint64_t array, uint64_t index);
/* Appends the content of an array of bytes. */
bool op_v8_append_bytes(struct op_v8_heap *heap, uint64_t array, struct op_buffer *out);

/* Returns true if objects with this map, or this object, have the type. */
bool op_v8_map_is(struct op_v8_heap *heap, uint64_t map, enum op_v8_constant type);
bool op_v8_is(struct op_v8_heap *heap, uint64_t object, enum op_v8_constant type);
bool op_v8_is_string(struct op_v8_heap *heap, uint64_t object);
/* Returns false for what is no object, and for what is left of one that has been moved. */
bool op_v8_has_type(struct op_v8_heap *heap, uint64_t object);
uint32_t op_v8_string_length(struct op_v8_heap *heap, uint64_t string);

/* Passes the first `length` UTF-16 units of a string to `take`, whatever its representation. */
bool op_v8_read_string(struct op_v8_heap *heap, uint64_t string, uint32_t length,
                       void (*take)(void *context, uint16_t unit), void *context);
/* Appends a string as UTF-8. It is cut off after OP_SOURCE_TEXT_LIMIT characters. */
bool op_v8_append_string(struct op_v8_heap *heap, uint64_t string, struct op_buffer *out);

/* Returns the BytecodeArray that a function's data or Sparkplug's code stands for, or 0. */
uint64_t op_v8_bytecode_of(struct op_v8_heap *heap, uint64_t data);

#endif
