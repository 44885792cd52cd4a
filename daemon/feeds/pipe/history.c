#include "daemon/feeds/pipe/history.h"

#include <search.h>

#include "daemon/feeds/pipe/tail.h"
#include "libutil/io.h"

#define NO_TIME UINT64_MAX

/* A stretch of addresses. Its label stays in the file, so that memory does not follow names. */
struct piece {
    uint64_t start, end;
    uint64_t time;        /* NO_TIME for a line that someone appended: file order decides */
    uint64_t line_offset; /* of the add that named it */
    uint32_t line_size;   /* 0 for a place that was emptied */
    uint32_t pid;
};

struct fold {
    struct op_history *history;
    void *tree;
    OP_ARRAY(struct piece) unplaced; /* in the end, those to visit */
    int status;
};

/* Pieces that overlap are equal. Those in the tree never do, so it is in order. */
static int compare_pieces(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;
    if (a->pid != b->pid)
        return OP_COMPARE(a->pid, b->pid);
    return a->end <= b->start ? -1 : a->start >= b->end;
}

static struct piece part_of(struct piece piece, uint64_t start, uint64_t end)
{
    piece.start = start;
    piece.end = end;
    return piece;
}

static void postpone(struct fold *fold, struct piece piece)
{
    if (piece.start >= piece.end)
        return;
    struct piece *slot = OP_ARRAY_PUSH(&fold->unplaced);
    if (slot)
        *slot = piece;
    else
        fold->status = -ENOMEM;
}

/* Returns the piece that is in the way, or NULL once this one is in the tree. */
static struct piece *try_to_insert(struct fold *fold, const struct piece *piece)
{
    struct piece *copy = malloc(sizeof *copy), **node = NULL;
    if (copy) {
        *copy = *piece;
        node = tsearch(copy, &fold->tree, compare_pieces);
    }
    if (node && *node == copy)
        return NULL; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
    free(copy);
    if (!node)
        fold->status = -ENOMEM;
    return node ? *node : NULL;
}

/* Settles each overlap in turn; what either side has left over is placed afterwards. */
static void place(struct fold *fold, struct piece first)
{
    postpone(fold, first);
    while (fold->unplaced.count && !fold->status) {
        struct piece piece = fold->unplaced.items[--fold->unplaced.count];
        struct piece *old = try_to_insert(fold, &piece);
        if (!old)
            continue;
        if (old->time != NO_TIME && old->time > piece.time) {
            postpone(fold, part_of(piece, piece.start, old->start));
            postpone(fold, part_of(piece, old->end, piece.end));
            continue;
        }
        postpone(fold, part_of(*old, old->start, piece.start));
        postpone(fold, part_of(*old, piece.end, old->end));
        if (old->start <= piece.start && old->end >= piece.end) {
            *old = piece;
        } else {
            tdelete(old, &fold->tree, compare_pieces);
            free(old);
            postpone(fold, piece);
        }
    }
}

static void move(struct fold *fold, const struct op_range_op *op, uint64_t time)
{
    struct piece key = {op->start, op->start + 1, .pid = op->pid};
    struct piece **node = key.end ? tfind(&key, &fold->tree, compare_pieces) : NULL;
    if (!node || (*node)->start != op->start || !(*node)->line_size)
        return;
    struct piece moved = **node;
    moved.time = time;
    place(fold, (struct piece){moved.start, moved.end, time, .pid = op->pid});
    place(fold, part_of(moved, op->end, op->end + (moved.end - moved.start)));
}

static void fold_line(void *context, const struct op_line *line, uint64_t start, uint64_t end)
{
    struct fold *fold = context;
    struct op_history *history = fold->history;
    struct op_intake *intake = history->intake;
    const struct op_command *command = &intake->command;
    history->lines++;
    bool valid = history->report_bad_lines
                     ? op_intake_parse(intake, line, OP_COMMANDS_NAME)
                     : !line->overlong &&
                           !op_command_parse(line->text, line->length, &intake->command, NULL);
    if (!valid || command->verb != OP_VERB_MAPPING)
        return;
    if (command->stamp.has_boot ? command->stamp.boot != intake->boot : history->stamped_only) {
        history->lines_of_other_boots++;
        return;
    }
    if (!op_intake_is_current(intake))
        return;

    const struct op_range_op *op = &command->range;
    uint64_t time = command->has_time ? op->time : NO_TIME;
    uint32_t size = op->verb == OP_RANGE_ADD ? (uint32_t)(end - start) : 0;
    if (op->verb == OP_RANGE_MOVE)
        move(fold, op, time);
    else
        place(fold, (struct piece){op->start, op->end, time, start, size, op->pid});
}

/* False if the file has been changed under us; it is then folded again anyway. */
static bool reread_add(struct op_history *history, const struct piece *piece)
{
    struct op_command *command = &history->intake->command;
    char text[OP_STORED_LINE_LIMIT];
    ssize_t got =
        op_pread_all(history->fd, text, OP_MIN(piece->line_size, sizeof text), piece->line_offset);
    struct op_line_reader reader = {.limit = sizeof text};
    struct op_line line;
    op_line_reader_feed(&reader, text, got > 0 ? (size_t)got : 0);
    bool found = (op_line_reader_next(&reader, &line) || op_line_reader_finish(&reader, &line)) &&
                 !op_command_parse(line.text, line.length, command, NULL) &&
                 command->range.label.name && command->range.pid == piece->pid;
    op_line_reader_free(&reader);
    return found;
}

static void visit_piece(struct op_history *history, const struct piece *piece)
{
    struct op_command *command = &history->intake->command;
    if (piece->line_size && !reread_add(history, piece))
        return;
    if (!piece->line_size) {
        command->stamp = (struct op_stamp){0};
        command->range =
            (struct op_range_op){.verb = OP_RANGE_REMOVE,
                                 .scope = piece->pid ? OP_SCOPE_PROCESS : OP_SCOPE_GLOBAL,
                                 .pid = piece->pid};
    }
    command->range.start = piece->start;
    command->range.end = piece->end;
    command->range.time = piece->time;
    command->has_time = piece->time != NO_TIME;
    op_intake_stamp(history->intake);
    history->visit(history->context, &command->range, &command->stamp);
}

static void list_node(const void *node, VISIT turn, void *context)
{
    struct fold *fold = context;
    const struct piece *piece = *(struct piece *const *)node;
    if ((turn == postorder || turn == leaf) && (piece->line_size || fold->history->with_removals))
        postpone(fold, *piece);
}

/* What the visitor makes of a million pieces is large too, so ours go as they are handed over. */
static void hand_over(struct fold *fold)
{
    while (fold->unplaced.count) {
        struct piece *pieces = fold->unplaced.items;
        size_t taken = fold->unplaced.count / 8 + 1, left = fold->unplaced.count - taken;
        for (size_t i = 0; i < taken; i++)
            visit_piece(fold->history, &pieces[i]);
        memmove(pieces, pieces + taken, left * sizeof *pieces);
        fold->unplaced.count = fold->unplaced.capacity = left;
        if (left && (pieces = realloc(pieces, left * sizeof *pieces)))
            fold->unplaced.items = pieces;
    }
}

int op_history_fold(struct op_history *history)
{
    struct fold fold = {.history = history};
    history->consumed = history->lines = history->lines_of_other_boots = 0;
    op_intake_arrive(history->intake);
    int status = op_tail_read(history->fd, &history->consumed, history->size, OP_LAST_LINE_IF_VALID,
                              fold_line, &fold);
    if (!status && !fold.status)
        twalk_r(fold.tree, list_node, &fold);
    tdestroy(fold.tree, free);
    if (!status && !fold.status)
        hand_over(&fold);
    OP_ARRAY_FREE(&fold.unplaced);
    return status ? status : fold.status;
}
