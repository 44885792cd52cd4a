#include "libruntime/inspect/memory.h"

#include <string.h>

#include "libruntime/inspect/walk_record.h"
#include "libutil/array.h"
#include "libutil/cursor.h"
#include "libutil/io.h"

enum {
    /* A string is read in aligned blocks, so that no read crosses into an unmapped page. */
    STRING_BLOCK = 128
};

static bool read_live(const struct op_memory *memory, uint64_t address, void *bytes, size_t size)
{
    return address <= INT64_MAX - size &&
           op_pread_all(memory->fd, bytes, size, address) == (ssize_t)size;
}

static bool read_saved(const struct op_memory *memory, uint64_t address, void *bytes, size_t size)
{
    struct op_cursor pieces = op_cursor_over(memory->saved, memory->saved_size);
    for (const void *header; (header = op_cursor_bytes(&pieces, sizeof(struct op_walk_entry)));) {
        struct op_walk_entry piece;
        memcpy(&piece, header, sizeof piece);
        const uint8_t *content = op_cursor_bytes(&pieces, op_walk_padded(piece.position));
        uint64_t offset = address - piece.address;
        if (content && offset <= piece.position && size <= piece.position - offset) {
            memcpy(bytes, content + offset, size);
            return true;
        }
    }
    return false;
}

struct op_memory op_memory_live(int fd)
{
    return (struct op_memory){.read = read_live, .fd = fd};
}

struct op_memory op_memory_saved(const void *pieces, size_t size)
{
    return (struct op_memory){.read = read_saved, .fd = -1, .saved = pieces, .saved_size = size};
}

void op_memory_save(struct op_buffer *pieces, uint64_t address, const void *bytes, size_t size)
{
    struct op_walk_entry piece = {
        .address = address, .position = (uint32_t)size, .type = OP_WALK_MEMORY};
    op_buffer_put(pieces, &piece, sizeof piece);
    op_buffer_put(pieces, bytes, size);
    op_buffer_put(pieces, &(uint64_t){0}, op_walk_padded(size) - size);
}

static bool can_afford(struct op_memory *memory, uint64_t size)
{
    bool affordable =
        memory->reads < OP_MEMORY_READ_LIMIT && size <= OP_MEMORY_BYTE_LIMIT - memory->bytes;
    memory->failed |= !affordable;
    return affordable;
}

bool op_memory_read(struct op_memory *memory, uint64_t address, void *bytes, size_t size)
{
    if (!size)
        return true;
    if (can_afford(memory, size)) {
        memory->reads++;
        memory->bytes += size;
        if (memory->read(memory, address, bytes, size)) {
            if (memory->record)
                op_memory_save(memory->record, address, bytes, size);
            return true;
        }
    }
    memory->failed = true;
    memset(bytes, 0, size);
    return false;
}

#define MEMORY_READER(bits)                                                                        \
    uint##bits##_t op_memory_u##bits(struct op_memory *memory, uint64_t address)                   \
    {                                                                                              \
        uint##bits##_t value;                                                                      \
        op_memory_read(memory, address, &value, sizeof value);                                     \
        return value;                                                                              \
    }
MEMORY_READER(8)
MEMORY_READER(16)
MEMORY_READER(32)
MEMORY_READER(64)

bool op_memory_append(struct op_memory *memory, uint64_t address, uint64_t size,
                      struct op_buffer *out)
{
    if (!size)
        return true;
    uint8_t *room = can_afford(memory, size) ? op_buffer_room(out, size) : NULL;
    if (!room || !op_memory_read(memory, address, room, size))
        return false;
    out->size += size;
    return true;
}

bool op_memory_append_string(struct op_memory *memory, uint64_t address, size_t limit,
                             struct op_buffer *out)
{
    for (size_t length = 0; length <= limit;) {
        char block[STRING_BLOCK];
        size_t size = STRING_BLOCK - (address + length) % STRING_BLOCK;
        if (!op_memory_read(memory, address + length, block, size))
            return false;
        size_t used = strnlen(block, size);
        op_buffer_put(out, block, OP_MIN(used, limit - length));
        length += used;
        if (used < size && length <= limit)
            return !out->failed;
    }
    memory->failed = true;
    return false;
}
