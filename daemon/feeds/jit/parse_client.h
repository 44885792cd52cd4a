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

/* A parser in that process. Set the format and zero the rest. */
struct op_remote_parser {
    enum op_loader_format format;
    uint64_t id;   /* 0 until it is first fed */
    size_t wanted; /* as in struct op_jit_parser */
};

struct op_parse_input {
    struct op_bytes bytes;
    /* Rising offsets in the bytes, at most OP_LOADER_OFFSET_LIMIT: the parser is fed up to each. */
    const uint64_t *cuts;
    size_t cut_count;
    bool finish; /* the writer has ended */
    /* Called with a cut's index before its operations. If it returns false, they are left out. */
    bool (*begin_cut)(void *context, size_t cut);
    void *context;
};

/*
 * Returns how many of the bytes the parser is done with. After an error the parser is gone, but
 * what the sink has got so far is valid. -ESTALE means that it ended with an earlier process,
 * -EAGAIN that none can be started now, any other that it failed on these bytes.
 */
ssize_t op_remote_parser_feed(struct op_parse_client *client, struct op_remote_parser *parser,
                              const struct op_parse_input *input, const struct op_range_sink *sink);
/* Ends the parser. Feeding it again starts a new one. */
void op_remote_parser_end(struct op_parse_client *client, struct op_remote_parser *parser);

#endif
