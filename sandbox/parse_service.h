/* The loader process's parsers of perf maps and jitdumps. All zeroes has none. */
#ifndef SANDBOX_PARSE_SERVICE_H
#define SANDBOX_PARSE_SERVICE_H

#include "libutil/buffer.h"
#include "libutil/table.h"
#include "sandbox/protocol.h"

struct op_parse_service {
    struct op_table parsers; /* by id */
};

/* Appends the answer to OP_LOADER_PARSE. Returns 0, -ESTALE for an unknown parser, or -ENOMEM. */
int op_parse_service_feed(struct op_parse_service *service, const struct op_loader_request *request,
                          const uint64_t *cuts, const uint8_t *bytes, struct op_buffer *answer);
void op_parse_service_end(struct op_parse_service *service, uint64_t id);

#endif
