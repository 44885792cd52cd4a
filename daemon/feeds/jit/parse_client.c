#include "daemon/feeds/jit/parse_client.h"

#include <string.h>

enum {
    /* An answer with a longer reason, or that asks for more bytes, is taken to be corrupt. */
    REASON_LIMIT = 200,
    WANTED_LIMIT = 16 << 20,
};

int op_parse_client_open(struct op_parse_client *client, struct op_error *error)
{
    *client = (struct op_parse_client){.lock = PTHREAD_MUTEX_INITIALIZER};
    return op_loader_client_open(&client->loader, false, error);
}

void op_parse_client_close(struct op_parse_client *client)
{
    op_loader_client_close(&client->loader);
}

static const char *take_text(struct op_cursor *answer, size_t limit)
{
    const char *text = op_cursor_string(answer);
    answer->failed |= strlen(text) > limit;
    return *text ? text : NULL;
}

static struct op_bytes take_bytes(struct op_cursor *answer)
{
    uint64_t size = op_cursor_u64(answer);
    return (struct op_bytes){op_cursor_bytes(answer, size), size};
}

/* The sandbox is not trusted, so it cannot choose the scope, the pid or the image. */
static struct op_range_op take_operation(struct op_cursor *answer)
{
    struct op_range_op op = {.scope = OP_SCOPE_PROCESS, .label.image = OP_JIT_IMAGE};
    uint8_t verb = op_cursor_u8(answer);
    op.verb = verb == OP_RANGE_ADD    ? OP_RANGE_ADD
              : verb == OP_RANGE_MOVE ? OP_RANGE_MOVE
                                      : OP_RANGE_REMOVE;
    op.time = op_cursor_u64(answer);
    op.start = op_cursor_u64(answer);
    op.end = op_cursor_u64(answer);
    op.label.flags = op_cursor_u8(answer) & OP_RANGE_EXACT;
    op.label.line = op_cursor_u32(answer);
    op.label.name = take_text(answer, (size_t)2 * OP_JIT_LINE_LIMIT);
    op.label.file = take_text(answer, (size_t)2 * OP_JIT_LINE_LIMIT);
    op.details.lines = take_bytes(answer);
    op.details.code = take_bytes(answer);
    op.details.unwind = take_bytes(answer);
    answer->failed |=
        op.verb != OP_RANGE_MOVE && (op.start >= op.end || op.end - op.start > OP_RANGE_SIZE_LIMIT);
    return op;
}

static ssize_t take_answer(struct op_cursor *answer, struct op_remote_parser *parser,
                           const struct op_parse_input *input, const struct op_range_sink *sink)
{
    bool is_wanted = true;
    size_t cut = 0;
    for (uint8_t item; (item = op_cursor_u8(answer)) != OP_PARSED_END && !answer->failed;) {
        if (item == OP_PARSED_CUT && cut < input->cut_count) {
            is_wanted = input->begin_cut(input->context, cut++);
        } else if (item == OP_PARSED_OPERATION) {
            struct op_range_op op = take_operation(answer);
            if (is_wanted && !answer->failed)
                sink->put(sink->context, &op);
        } else if (item == OP_PARSED_REFUSAL) {
            const char *reason = take_text(answer, REASON_LIMIT);
            if (is_wanted && reason && !answer->failed)
                sink->refuse(sink->context, reason);
        } else {
            return -EBADMSG;
        }
    }
    uint64_t used = op_cursor_u64(answer), wanted = op_cursor_u64(answer);
    if (answer->failed || used > input->bytes.size || wanted > WANTED_LIMIT)
        return -EBADMSG;
    parser->wanted = wanted;
    return (ssize_t)used;
}

ssize_t op_remote_parser_feed(struct op_parse_client *client, struct op_remote_parser *parser,
                              const struct op_parse_input *input, const struct op_range_sink *sink)
{
    struct op_loader_request request = {.question = OP_LOADER_PARSE,
                                        .offset_count = (uint32_t)input->cut_count,
                                        .parse = {.format = parser->format,
                                                  .is_new = !parser->id,
                                                  .finish = input->finish,
                                                  .size = input->bytes.size}};
    struct op_cursor answer = op_cursor_over("", 0);
    pthread_mutex_lock(&client->lock);
    if (!parser->id)
        parser->id = ++client->last_id;
    request.parse.id = parser->id;
    ssize_t result =
        op_loader_client_parse(&client->loader, &request, input->cuts, input->bytes.data, &answer);
    /* The answer is taken out of the client, because the sink may wait for a long time. */
    struct op_buffer storage = client->loader.answer;
    client->loader.answer = (struct op_buffer){0};
    pthread_mutex_unlock(&client->lock);

    if (!result)
        result = take_answer(&answer, parser, input, sink);
    op_buffer_free(&storage);
    if (result < 0)
        op_remote_parser_end(client, parser);
    return result;
}

void op_remote_parser_end(struct op_parse_client *client, struct op_remote_parser *parser)
{
    if (parser->id) {
        struct op_loader_request request = {.question = OP_LOADER_END_PARSE,
                                            .parse.id = parser->id};
        pthread_mutex_lock(&client->lock);
        op_loader_client_tell(&client->loader, &request);
        pthread_mutex_unlock(&client->lock);
    }
    *parser = (struct op_remote_parser){.format = parser->format};
}
