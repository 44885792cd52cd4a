/*
 * Has perf maps and jitdumps parsed by a loader process of their own, which is started for the
 * first of them. The daemon reads the bytes and knows when they were written; the process gets
 * nothing else. Every function is thread-safe.
 */
#ifndef DAEMON_FEEDS_JIT_PARSE_CLIENT_H
#define DAEMON_FEEDS_JIT_PARSE_CLIENT_H

#include <pthread.h>

#include "daemon/helper/client.h"
#include "libruntime/common/parser.h"

struct op_parse_client {
    pthread_mutex_t lock;
    struct op_loader_client loader;
    uint64_t last_id;
};

int op_parse_client_open(struct op_parse_client *client, struct op_error *error);
void op_parse_client_close(struct op_parse_client *client);

/* A parser over there. Set the format and zero the rest. */
struct op_remote_parser {
    enum op_loader_format format;
    uint64_t id;   /* 0 until it is first fed */
    size_t wanted; /* as in struct op_jit_parser */
};

struct op_parse_order {
    struct op_bytes bytes;
    /* Rising offsets in the bytes, at most OP_LOADER_OFFSET_LIMIT: the parser is fed up to each. */
    const uint64_t *cuts;
    size_t cut_count;
    bool finish; /* the writer has ended */
    /* Called with a cut's index before its operations. False has them left out. */
    bool (*reach)(void *context, size_t cut);
    void *context;
};

/*
 * Returns how many of the bytes the parser is done with. After an error it is gone, and the sink
 * has got nothing that it should not have: -ESTALE means that it ended with an earlier process,
 * -EAGAIN that none can be started now, any other that it failed on these bytes.
 */
ssize_t op_remote_parser_feed(struct op_parse_client *client, struct op_remote_parser *parser,
                              const struct op_parse_order *order, const struct op_range_sink *sink);
/* It can then be fed anew. */
void op_remote_parser_end(struct op_parse_client *client, struct op_remote_parser *parser);

#endif
