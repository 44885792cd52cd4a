/*
 * Answers questions about ELF files. It caches what it has read of each, but keeps no descriptor
 * from one question to the next, so that the daemon alone decides for how long a file is held.
 */
#ifndef SANDBOX_FILE_SERVICE_H
#define SANDBOX_FILE_SERVICE_H

#include "libimage/dwarf/debug_file.h"
#include "libimage/unwind/compile.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "sandbox/protocol.h"

struct op_cached_file {
    struct op_file_identity identity;
    struct op_elf *elf;
    bool has_index, has_names, has_unwind;
    int unwind_status;
    struct op_buffer unwind;
    struct op_debug_link link; /* empty unless a debug file is wanted for the table */
    struct op_unwind_debug_file debug;
    bool is_recognised;
    struct op_buffer recognition; /* empty unless it is a runtime */
    uint64_t expires;
    uint64_t needed_until; /* earlier for a file that is kept only in case it runs again */
};

/* All zeroes is an empty cache. */
struct op_file_service {
    OP_ARRAY(struct op_cached_file) cache;
};

/* Borrows `fd`, which may be -1. Returns 0 or a negative errno, as protocol.h describes. */
int op_file_service_answer(struct op_file_service *service, const struct op_loader_request *request,
                           int fd, const uint64_t *offsets, struct op_buffer *answer);
/* Forgets the files that were not asked about lately. Returns when to call it again. */
uint64_t op_file_service_expire(struct op_file_service *service);

#endif
