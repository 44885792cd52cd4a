/*
 * HotSpot keeps all generated code in its code cache, in blobs: compiled methods ("nmethods"),
 * stubs, and the interpreter. This finds the blob at an address, and reads its code.
 */
#ifndef LIBRUNTIME_JAVA_CODE_CACHE_H
#define LIBRUNTIME_JAVA_CODE_CACHE_H

#include "libruntime/inspect/description.h"
#include "libruntime/java/tables.h"

/* Fills in the heaps and the size of a segment. Returns false if there are none. */
bool op_hotspot_read_heaps(struct op_hotspot *vm, struct op_memory *memory);

/* Answers OP_HOTSPOT_SEGMENT. */
bool op_hotspot_describe_segment(const struct op_hotspot *vm, struct op_memory *memory,
                                 uint64_t address, struct op_description_writer *out);

bool op_hotspot_blob_is_in_use(const struct op_hotspot *vm, struct op_memory *memory,
                               uint64_t blob);
/* Appends the blob's name, such as "nmethod" or "vtable chunks". */
bool op_hotspot_read_blob_name(const struct op_hotspot *vm, struct op_memory *memory, uint64_t blob,
                               struct op_buffer *name);
/* Appends the blob's machine code and returns its address, or 0. */
uint64_t op_hotspot_read_code(const struct op_hotspot *vm, struct op_memory *memory, uint64_t blob,
                              struct op_buffer *code);
/* Returns the bytes of the blob's frame, with the return address, or 0 if it states none. */
int32_t op_hotspot_frame_size(const struct op_hotspot *vm, struct op_memory *memory, uint64_t blob);

#endif
