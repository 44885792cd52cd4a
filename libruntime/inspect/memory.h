/*
 * Reads another process's memory, live or saved. The process chooses every byte and may change it
 * between two reads. Each use of a reader therefore has a budget: once it is spent all reads fail,
 * so a loop that stops at a failed read ends whatever the memory holds.
 */
#ifndef LIBRUNTIME_INSPECT_MEMORY_H
#define LIBRUNTIME_INSPECT_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libutil/buffer.h"

enum {
    /* The budget of one attach or one question. Reads past it fail, and the code stays unnamed. */
    OP_MEMORY_READ_LIMIT = 32768,
    OP_MEMORY_BYTE_LIMIT = 16 << 20,
};

struct op_memory {
    /* Copies all of the bytes, or returns false. */
    bool (*read)(const struct op_memory *memory, uint64_t address, void *bytes, size_t size);
    int fd;                   /* of live memory */
    const void *saved;        /* saved memory */
    size_t saved_size;        /* in bytes */
    struct op_buffer *record; /* if set, every successful read is appended to it as saved memory */
    size_t reads, bytes;      /* spent so far */
    bool failed;              /* set by a failed read; later reads are still tried */
};

/* `fd` is an open /proc/PID/mem, which stays the caller's. */
struct op_memory op_memory_live(int fd);
/*
 * Saved memory is a series of pieces, each a struct op_walk_entry of type OP_WALK_MEMORY followed
 * by its bytes. A read succeeds if it lies within one piece. The bytes are borrowed.
 */
struct op_memory op_memory_saved(const void *pieces, size_t size);
/* Appends one piece to saved memory. */
void op_memory_save(struct op_buffer *pieces, uint64_t address, const void *bytes, size_t size);

/* After a failure the bytes are zero. */
bool op_memory_read(struct op_memory *memory, uint64_t address, void *bytes, size_t size);
/* These return 0 after a failure. */
uint8_t op_memory_u8(struct op_memory *memory, uint64_t address);
uint16_t op_memory_u16(struct op_memory *memory, uint64_t address);
uint32_t op_memory_u32(struct op_memory *memory, uint64_t address);
uint64_t op_memory_u64(struct op_memory *memory, uint64_t address);
/* Appends `size` bytes to `out`. The size is checked against the budget before any allocation. */
bool op_memory_append(struct op_memory *memory, uint64_t address, uint64_t size,
                      struct op_buffer *out);
/* Appends a C string of at most `limit` bytes, without its NUL. A longer one is a failure. */
bool op_memory_append_string(struct op_memory *memory, uint64_t address, size_t limit,
                             struct op_buffer *out);

#endif
