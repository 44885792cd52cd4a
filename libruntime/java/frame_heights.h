/*
 * Makes an unwind table for a compiled method from its machine code.
 *
 * HotSpot records one frame size for a method, which is true only where it makes calls. A sample
 * may also hit the prologue, an epilogue, or a garbage collector's slow path that has pushed
 * registers. Guessing there gives false callers, because frames are full of old return addresses.
 */
#ifndef LIBRUNTIME_JAVA_FRAME_HEIGHTS_H
#define LIBRUNTIME_JAVA_FRAME_HEIGHTS_H

#include <stddef.h>

#include "libruntime/java/layout.h"
#include "libutil/buffer.h"

/* What is known beforehand about an offset in the code. 0 stands for nothing. */
enum op_hotspot_mark {
    OP_HOTSPOT_MARK_RECORDED = 1, /* the debug information has a record of it */
    OP_HOTSPOT_MARK_ENTRY,        /* the method is entered here, and has no frame yet */
};

struct op_hotspot_code {
    const uint8_t *bytes;
    const uint8_t *marks; /* one for each byte */
    size_t size;
    size_t stub_offset; /* where the stubs begin through which it calls interpreted methods */
    int32_t frame_size; /* with the return address */
};

/*
 * Appends the frame's states as struct op_hotspot_height, and the offsets to which a callee may
 * return as uint32_t, both in ascending order. Returns false if memory runs out.
 */
bool op_hotspot_find_heights(const struct op_hotspot_code *code, struct op_buffer *heights,
                             struct op_buffer *returns);

#endif
