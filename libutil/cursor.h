/*
 * The one way to read binary input. A read past the end yields zero, empties the cursor and sets
 * `failed`, which stays set: a parser reads a whole record and checks once. Integers are
 * little-endian unless `swap` is set, and need no alignment. The cursor borrows its bytes.
 */
#ifndef LIBUTIL_CURSOR_H
#define LIBUTIL_CURSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct op_cursor {
    const uint8_t *next;
    const uint8_t *end;
    bool failed;
    bool swap; /* the input is big-endian */
};

static inline struct op_cursor op_cursor_over(const void *bytes, size_t size)
{
    const uint8_t *start = bytes ? bytes : (const void *)"";
    return (struct op_cursor){.next = start, .end = start + (bytes ? size : 0)};
}

static inline size_t op_cursor_left(const struct op_cursor *cursor)
{
    return (size_t)(cursor->end - cursor->next);
}

/* Marks the input as bad. A parser calls it too, when it finds a value that it cannot accept. */
static inline void op_cursor_fail(struct op_cursor *cursor)
{
    cursor->failed = true;
    cursor->next = cursor->end;
}

/* Steps over `size` bytes and returns them, or NULL if there are fewer. */
static inline const void *op_cursor_bytes(struct op_cursor *cursor, uint64_t size)
{
    if (__builtin_expect(size > op_cursor_left(cursor), 0)) {
        op_cursor_fail(cursor);
        return NULL;
    }
    /* A cursor with bytes left is never null. Without this hint, the static analyzer assumes that
     * it is wherever a caller tests the result for NULL. */
    if (size && !cursor->next)
        __builtin_unreachable();
    cursor->next += size;
    return cursor->next - size;
}

/* Steps over `size` bytes and returns a cursor confined to them. */
static inline struct op_cursor op_cursor_take(struct op_cursor *cursor, uint64_t size)
{
    struct op_cursor part = op_cursor_over(op_cursor_bytes(cursor, size), size);
    part.failed = cursor->failed;
    part.swap = cursor->swap;
    return part;
}

static inline uint8_t op_cursor_u8(struct op_cursor *cursor)
{
    const uint8_t *byte = op_cursor_bytes(cursor, 1);
    return byte ? *byte : 0;
}

/* The builtin is inlined even in the call tracer, which has no C library to call. */
#define OP_CURSOR_READER(bits)                                                                     \
    static inline uint##bits##_t op_cursor_u##bits(struct op_cursor *cursor)                       \
    {                                                                                              \
        uint##bits##_t value = 0;                                                                  \
        const void *bytes = op_cursor_bytes(cursor, sizeof value);                                 \
        if (bytes)                                                                                 \
            __builtin_memcpy(&value, bytes, sizeof value);                                         \
        bool reverse = cursor->swap != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);                   \
        return reverse ? __builtin_bswap##bits(value) : value;                                     \
    }
OP_CURSOR_READER(16) /* op_cursor_u16 */
OP_CURSOR_READER(32) /* op_cursor_u32 */
OP_CURSOR_READER(64) /* op_cursor_u64 */
#undef OP_CURSOR_READER

/* Reads an unsigned LEB128 number of at most ten bytes. */
static inline uint64_t op_cursor_uleb(struct op_cursor *cursor)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && cursor->next < cursor->end; shift += 7) {
        uint8_t byte = *cursor->next++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return value;
    }
    op_cursor_fail(cursor);
    return 0;
}

/* Reads DWARF's signed LEB128. */
static inline int64_t op_cursor_sleb(struct op_cursor *cursor)
{
    const uint8_t *start = cursor->next;
    uint64_t value = op_cursor_uleb(cursor);
    size_t bits = 7 * (size_t)(cursor->next - start);
    if (!cursor->failed && bits < 64 && (cursor->next[-1] & 0x40))
        value |= UINT64_MAX << bits;
    return (int64_t)value;
}

/* Reads a signed number that is stored as LEB128 with the sign in bit 0. */
static inline int64_t op_cursor_zigzag(struct op_cursor *cursor)
{
    uint64_t value = op_cursor_uleb(cursor);
    return (int64_t)((value >> 1) ^ -(value & 1));
}

/* Steps over a NUL-terminated string and returns it in place, or "" if it has no end. */
static inline const char *op_cursor_string(struct op_cursor *cursor)
{
    const uint8_t *start = cursor->next;
    const uint8_t *nul = memchr(start, 0, op_cursor_left(cursor));
    if (!nul) {
        op_cursor_fail(cursor);
        return "";
    }
    cursor->next = nul + 1;
    return (const char *)start;
}

#endif
