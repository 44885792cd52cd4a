/*
 * samples/oprofiled.runtimes: the runtimes that run now, and whether each is followed. It names
 * other users' programs, so it lies beside the profile, and not in the status that all may read.
 */
#ifndef LIBSESSION_CONTROL_RUNTIME_LIST_H
#define LIBSESSION_CONTROL_RUNTIME_LIST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Running processes that have the same runtime, program and reason. All text is printable UTF-8. */
struct op_runtime_group {
    char language[8]; /* as --runtimes spells it */
    char title[24], version[48], program[256];
    char reason[256]; /* why they are not followed; "" if they are */
    uint32_t processes;
    uint32_t pids[8]; /* of the first of them */
};

struct op_runtimes_status {
    /* Processes that fit none of this many groups are counted in `unlisted`. */
    struct op_runtime_group groups[48];
    size_t count;
    uint64_t unlisted; /* the processes of further groups, which are only counted */
};

bool op_runtime_lists_are_equal(const struct op_runtimes_status *a,
                                const struct op_runtimes_status *b);
/* Writes the file into the folder samples/, or removes it if there is no runtime. */
int op_runtime_list_write(int samples, const struct op_runtimes_status *runtimes);
/* Returns the file's JSON object, which has the keys "runtimes" and "runtimes_unlisted". Both are
 * null if the caller may not read it. Returns NULL if memory runs out. */
struct json_t *op_runtime_list_read(int session_dir);

#endif
