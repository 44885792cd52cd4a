/* Reads vmprof profiles of versions 0 to 6, as 64-bit little-endian machines write them. */
#ifndef LIBRUNTIME_VMPROF_READER_H
#define LIBRUNTIME_VMPROF_READER_H

#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/cursor.h"
#include "libutil/error.h"
#include "libutil/table.h"

enum op_vmprof_flag {
    OP_VMPROF_MEMORY = 1,
    OP_VMPROF_LINES = 2,
    OP_VMPROF_NATIVE = 4,
    OP_VMPROF_RPYTHON = 8,
    OP_VMPROF_REAL_TIME = 16,
};

enum {
    OP_VMPROF_NATIVE_NAME = 8,        /* the marker of a record that names a native address */
    OP_VMPROF_SIZE_LIMIT = 2000 << 20 /* a profile is held in memory; a larger one is refused */
};

/* Offsets are into `bytes`. */
struct op_vmprof {
    struct op_buffer bytes; /* the file, unzipped */
    bool gzipped;
    unsigned version, flags;
    uint64_t period;     /* nanoseconds */
    uint64_t start_time; /* nanoseconds since 1970, or 0 */
    char interpreter[256];
    size_t records_end;          /* where the trailer begins, or else the last intact record ends */
    bool is_cut;                 /* it ends inside a record, or inside its gzip stream */
    struct op_cursor memory_map; /* the text in a version 0 trailer; else empty */

    OP_ARRAY(size_t) samples;
    struct op_table names; /* (id, 1 if native) -> the offset of its string */
};

#define OP_VMPROF_OPENING_SIZE 24

/* True if a file that begins so is a profile, or is gzipped and too little is here to tell. */
bool op_vmprof_recognize(const void *head, size_t size);
/* Takes the bytes of a file. Free the profile whether or not it fails. A cut file is no error. */
int op_vmprof_parse(struct op_buffer *file, struct op_vmprof *profile, struct op_error *error);
void op_vmprof_free(struct op_vmprof *profile);

enum op_vmprof_frame_kind {
    OP_VMPROF_FRAME_CODE,   /* an interpreted or compiled function, by its code id */
    OP_VMPROF_FRAME_NATIVE, /* by an address inside the function */
    OP_VMPROF_FRAME_TRACE,  /* machine code that the JIT says nothing else about */
    OP_VMPROF_FRAME_STATE,  /* the VM's own work; `id` is 2 (blackhole), 4 (tracing) or 5 (GC) */
};

struct op_vmprof_frame {
    enum op_vmprof_frame_kind kind;
    uint32_t line; /* the one being run, or 0 */
    uint64_t id;
};

/* Start with all zeroes and reuse it; free the frames with OP_ARRAY_FREE. */
struct op_vmprof_sample {
    uint64_t count, thread, resident_kb;
    OP_ARRAY(struct op_vmprof_frame) frames; /* leaf first, each activation once */
};

/* Returns 0 or -ENOMEM. */
int op_vmprof_sample(const struct op_vmprof *profile, size_t index,
                     struct op_vmprof_sample *sample);

/* The strings are NULL if unknown, and last until `space` changes. */
struct op_vmprof_name {
    const char *function, *file;
    uint32_t line;
};

/* False if the profile does not name the frame. */
bool op_vmprof_name(const struct op_vmprof *profile, const struct op_vmprof_frame *frame,
                    struct op_buffer *space, struct op_vmprof_name *name);

struct op_vmprof_ids {
    uint64_t *items;
    size_t count, capacity;
};

/* Appends the distinct ids of this kind that were sampled but never named. 0 or -ENOMEM. */
int op_vmprof_unnamed(const struct op_vmprof *profile, enum op_vmprof_frame_kind kind,
                      struct op_vmprof_ids *ids);

#endif
