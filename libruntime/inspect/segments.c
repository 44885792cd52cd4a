#include "libruntime/inspect/segments.h"

#include <stdlib.h>

enum {
    /* No more of a file than this is searched. The largest builds of PHP have a third of it. */
    SEARCH_LIMIT = 128 << 20
};

bool op_copy_next_segment(const struct op_elf *elf, struct op_segment_copy *copy)
{
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    while (copy->next < count) {
        const struct op_elf_segment *segment = &segments[copy->next++];
        if (!segment->file_size || segment->file_size > SEARCH_LIMIT - copy->total_size)
            continue;
        free(copy->bytes);
        copy->size = segment->file_size;
        copy->total_size += copy->size;
        copy->address = segment->address;
        copy->is_code = segment->executable;
        copy->bytes = malloc(copy->size);
        if (copy->bytes && op_elf_read(elf, segment->offset, copy->bytes, copy->size))
            return true;
    }
    return false;
}
