/*
 * Writes the calling process's jitdump. There is one for each library that this is built into. It
 * is created on first use, and anew in the child of a fork. Every function is thread-safe, and
 * returns 0 or a negative errno.
 */
#ifndef CLIENT_OPAGENT_DUMP_WRITER_H
#define CLIENT_OPAGENT_DUMP_WRITER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct op_dump_row {
    uint64_t address;
    uint32_t line;
    const char *file;     /* or NULL */
    const char *function; /* an inlined one; NULL for the code's own */
};

struct op_dump_source {
    bool announced_late; /* the code may have run already */
    const char *file;    /* where the function begins, or NULL */
    uint32_t line;
    /* By address. The rows of one address run from the innermost function outwards. */
    const struct op_dump_row *rows;
    size_t row_count;
};

int op_dump_open(void);
/* `code` and `source` may be NULL. Without a source, op_dump_add_source() can give one later. */
int op_dump_load(const char *name, uint64_t address, const void *code, uint32_t size,
                 const struct op_dump_source *source);
/* Describes the latest load that had this `code`, and does nothing if there was none. */
int op_dump_add_source(const void *code, const struct op_dump_source *source);
/* Does nothing if no load began at that address. */
int op_dump_unload(uint64_t address);

#endif
