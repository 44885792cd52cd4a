/* oprofiled.status: the daemon's counters, and the dumps that it has answered. */
#ifndef LIBSESSION_CONTROL_STATUS_H
#define LIBSESSION_CONTROL_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    /* The bytes in a dump's id. A command with a longer one is rejected. */
    OP_DUMP_ID_LIMIT = 64,
    /* The answers that are listed. Past it the oldest is dropped, which keeps the file small, and
     * a client that has not seen its answer by then waits in vain. */
    OP_DUMPS_KEPT = 256
};

struct op_dump_answer {
    char id[OP_DUMP_ID_LIMIT + 1];
    bool failed;
};

struct op_status {
    bool sampling;
    char boot_id[40];
    uint64_t pid;
    uint64_t samples, unknown, lost, processes;
    uint64_t mappings, mappings_refused;
    uint64_t files_refused;
    uint64_t commands_accepted, commands_rejected;
    struct op_dump_answer dumps[OP_DUMPS_KEPT]; /* oldest first */
    size_t dump_count;
};

/* Forgets the oldest answer if there is no room. `id` must be valid UTF-8. */
void op_status_add_dump(struct op_status *status, const char *id, bool failed);
/* Forgets all but the newest `count` answers. */
void op_status_keep_dumps(struct op_status *status, size_t count);
/* Returns NULL if that dump has not been answered. */
const struct op_dump_answer *op_status_find_dump(const struct op_status *status, const char *id);

/* These return 0 or a negative errno. */
int op_status_write(int directory, const struct op_status *status);
int op_status_read(int directory, struct op_status *status);

#endif
