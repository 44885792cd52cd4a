/* Reads a container's name from the JSON files that its runtime keeps. */
#ifndef SANDBOX_CONTAINER_SERVICE_H
#define SANDBOX_CONTAINER_SERVICE_H

#include "libutil/buffer.h"
#include "libutil/cursor.h"
#include "sandbox/protocol.h"

/* Appends the answer to OP_LOADER_CONTAINER. Returns 0, or -ENOENT if the file gives no name. */
int op_container_service_answer(int fd, struct op_cursor question, struct op_buffer *answer);

#endif
