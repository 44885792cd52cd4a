/* Tells the contents of files apart. These calls may hang with a file system. */
#ifndef DAEMON_HELPER_IDENTITY_H
#define DAEMON_HELPER_IDENTITY_H

#include <stdbool.h>
#include <sys/stat.h>

#include "sandbox/protocol.h"

/* Reads both ends of the file, which `status` describes. Returns false if it cannot be read. */
bool op_identify_file(int fd, const struct stat *status, struct op_file_identity *identity);
/* True if `status` is of this file, and nothing has happened to it since it was identified. */
bool op_identity_is_current(const struct op_file_identity *identity, const struct stat *status);

enum op_file_change {
    OP_FILE_UNCHANGED, /* it was at most renamed, linked, deleted or given another mode */
    OP_FILE_TOUCHED,   /* it has another modification time, but the same size and the same ends */
    OP_FILE_REWRITTEN,
};

enum op_file_change op_identity_compare(const struct op_file_identity *before,
                                        const struct op_file_identity *after);

#endif
