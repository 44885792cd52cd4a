/*
 * A growing run of bytes, the cursor's counterpart. All zeroes is an empty buffer. When memory runs
 * out, `failed` is set and stays set until a clear, so a writer appends everything and checks once.
 */
#ifndef LIBUTIL_BUFFER_H
#define LIBUTIL_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct op_buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

void op_buffer_free(struct op_buffer *buffer);
/* Empties the buffer and forgets a failure, but keeps the memory. */
void op_buffer_clear(struct op_buffer *buffer);
/* Returns room for `extra` more bytes, or NULL. The caller adds what it used to `size`. */
uint8_t *op_buffer_room(struct op_buffer *buffer, size_t extra);

void op_buffer_put(struct op_buffer *buffer, const void *bytes, size_t size);
void op_buffer_u8(struct op_buffer *buffer, uint8_t value);
/* These append little-endian integers. */
void op_buffer_u16(struct op_buffer *buffer, uint16_t value);
void op_buffer_u32(struct op_buffer *buffer, uint32_t value);
void op_buffer_u64(struct op_buffer *buffer, uint64_t value);
/* Appends the text with its NUL. NULL is written as "". */
void op_buffer_string(struct op_buffer *buffer, const char *text);
/* Appends formatted text, without a NUL. */
void op_buffer_printf(struct op_buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Returns the content as a C string, which lasts until the next change; "" after a failure. */
const char *op_buffer_text(struct op_buffer *buffer);

static inline void op_buffer_uleb(struct op_buffer *buffer, uint64_t value)
{
    if (buffer->capacity - buffer->size < 10 && !op_buffer_room(buffer, 10))
        return;
    uint8_t *next = buffer->data + buffer->size;
    for (; value >= 0x80; value >>= 7)
        *next++ = (uint8_t)(value | 0x80);
    *next++ = (uint8_t)value;
    buffer->size = (size_t)(next - buffer->data);
}

static inline void op_buffer_zigzag(struct op_buffer *buffer, int64_t value)
{
    op_buffer_uleb(buffer, ((uint64_t)value << 1) ^ (uint64_t)(value >> 63));
}

#endif
