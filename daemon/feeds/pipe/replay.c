#include "daemon/feeds/pipe/replay.h"

#include <malloc.h>

#include "libsession/format/range_rule.h"
#include "libutil/io.h"

/* After this many ranges or lines, free memory goes back to the system. The
 * collector could not reuse it, because malloc keeps it for this thread. */
#define TRIM_INTERVAL (1 << 16)

/* What a line did to its addresses. A name stays in the file, so that it takes no memory here. */
struct change {
    struct op_timed_value timed;
    uint64_t line_offset; /* of the add that has the name */
    uint32_t line_size;   /* 0 for a removal */
    bool has_time;
};

struct state {
    struct op_replay *replay;
    struct op_table maps; /* a struct op_timed_map for each pid, and for 0 */
    struct op_pool changes;
    uint64_t line_offset; /* of the next line */
    int status;
};

/* Returns NULL when memory runs out. */
static struct op_timed_map *map_of(struct state *state, uint32_t pid)
{
    struct op_timed_map *ranges = op_table_get_pointer(&state->maps, pid, 0);
    if (ranges || !(ranges = calloc(1, sizeof *ranges)) ||
        !op_table_put(&state->maps, pid, 0, (uintptr_t)ranges))
        return ranges;
    free(ranges);
    return NULL;
}

/* Gives [start, end) to the add at that place in the file, at the time of the current command. */
static void put(struct state *state, struct op_timed_map *ranges, uint64_t start, uint64_t end,
                uint64_t line_offset, uint32_t line_size)
{
    /* For a line without a time, the order in the file decides: it replaces all that came before
     * it, and all that comes after it replaces it. */
    const struct op_command *command = &state->replay->reader->command;
    uint64_t time = command->has_time ? command->range.time : 0;
    struct change *change = op_pool_create(&state->changes, sizeof *change);
    if (change)
        *change = (struct change){
            {change->timed.pooled, {.time = time}}, line_offset, line_size, command->has_time};
    if (!change || op_timed_map_put(ranges, start, end, command->has_time ? time : ranges->latest,
                                    change, NULL, NULL))
        state->status = -ENOMEM;
    op_shared_release(change);
}

static void move(struct state *state, struct op_timed_map *ranges, uint64_t from, uint64_t to)
{
    struct op_range_entry old;
    if (!op_range_map_find(&ranges->map, from, &old) || old.start != from)
        return;
    struct change add = *(struct change *)old.value;
    uint64_t end = to + (old.end - old.start);
    if (add.line_size)
        put(state, ranges, old.start, old.end, 0, 0);
    if (add.line_size && to < end)
        put(state, ranges, to, end, add.line_offset, add.line_size);
}

static void replay_line(void *context, const struct op_line *line)
{
    struct state *state = context;
    struct op_replay *replay = state->replay;
    struct op_command_reader *reader = replay->reader;
    const struct op_command *command = &reader->command;
    uint64_t offset = state->line_offset;
    state->line_offset = replay->consumed;
    replay->lines++;
    if (!op_command_reader_parse(reader, line,
                                 replay->report_bad_lines ? OP_COMMANDS_NAME : NULL) ||
        command->verb != OP_VERB_MAPPING)
        return;
    if (command->stamp.has_boot ? command->stamp.boot != reader->boot : replay->stamped_only) {
        replay->lines_of_other_boots++;
        return;
    }
    if (!op_command_reader_is_current(reader))
        return;

    const struct op_range_op *op = &command->range;
    struct op_timed_map *ranges = map_of(state, op->pid);
    if (!ranges)
        state->status = -ENOMEM;
    else if (op->verb == OP_RANGE_MOVE)
        move(state, ranges, op->start, op->end);
    else
        put(state, ranges, op->start, op->end, offset,
            op->verb == OP_RANGE_ADD ? (uint32_t)(replay->consumed - offset) : 0);
}

/* Returns false if the file has changed meanwhile, in which case it is replayed again anyway. */
static bool reread_add(struct op_replay *replay, uint32_t pid, const struct change *add)
{
    struct op_command *command = &replay->reader->command;
    char text[OP_STORED_LINE_LIMIT];
    ssize_t got =
        op_pread_all(replay->fd, text, OP_MIN(add->line_size, sizeof text), add->line_offset);
    struct op_line_reader lines = {.limit = sizeof text};
    struct op_line line;
    op_line_reader_feed(&lines, text, got > 0 ? (size_t)got : 0);
    bool found = (op_line_reader_next(&lines, &line) || op_line_reader_finish(&lines, &line)) &&
                 !op_command_parse(line.text, line.length, command, NULL) &&
                 command->range.label.name && command->range.pid == pid;
    op_line_reader_free(&lines);
    return found;
}

static void pass_on_range(struct op_replay *replay, uint32_t pid,
                          const struct op_range_entry *range)
{
    struct op_command *command = &replay->reader->command;
    const struct change *change = range->value;
    if (change->line_size ? !reread_add(replay, pid, change) : !replay->with_removals)
        return;
    if (!change->line_size) {
        command->stamp = (struct op_stamp){0};
        command->range = (struct op_range_op){
            .verb = OP_RANGE_REMOVE, .scope = pid ? OP_SCOPE_PROCESS : OP_SCOPE_GLOBAL, .pid = pid};
    }
    command->range.start = range->start;
    command->range.end = range->end;
    command->range.time = change->timed.order.time;
    command->has_time = change->has_time;
    op_command_reader_stamp(replay->reader);
    replay->sink.put(replay->sink.context, &command->range);
}

/* Passes the ranges on by rising address, and frees them as it goes to make room for the sink's. */
static int pass_on(struct op_replay *replay, uint32_t pid, struct op_range_map *map)
{
    for (struct op_range_entry lowest; op_range_map_first(map, &lowest);) {
        pass_on_range(replay, pid, &lowest);
        if (op_range_map_put(map, lowest.start, lowest.end, NULL))
            return -ENOMEM;
        if (map->count && map->count % TRIM_INTERVAL == 0)
            malloc_trim(0);
    }
    return 0;
}

int op_replay_run(struct op_replay *replay)
{
    struct state state = {.replay = replay};
    op_command_reader_begin(replay->reader);
    int status = op_read_command_lines(replay->fd, &replay->consumed, replay->size,
                                       OP_LAST_LINE_IF_VALID, replay_line, &state);
    if (!status)
        status = state.status;
    size_t position = 0;
    for (struct op_table_entry *entry; (entry = op_table_next(&state.maps, &position));) {
        struct op_timed_map *ranges = (void *)(uintptr_t)entry->value;
        if (!status)
            status = pass_on(replay, (uint32_t)entry->a, &ranges->map);
        op_range_map_free(&ranges->map);
        free(ranges);
    }
    op_table_free(&state.maps);
    if (replay->lines >= TRIM_INTERVAL)
        malloc_trim(0);
    return status;
}
