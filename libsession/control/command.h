/* The grammar of the pipe and of the commands file (doc/pipe.md). */
#ifndef LIBSESSION_CONTROL_COMMAND_H
#define LIBSESSION_CONTROL_COMMAND_H

#include "libutil/buffer.h"
#include "libutil/error.h"
#include "libutil/range_op.h"

enum {
    /* The bytes in a line with its newline. A write of this size (PIPE_BUF) is never mixed with
     * another. A longer line is rejected. */
    OP_PIPE_LINE_LIMIT = 4096,
    /* Room for any line from the pipe once it is quoted and stamped. */
    OP_STORED_LINE_LIMIT = 2 * OP_PIPE_LINE_LIMIT + 256,
};

enum op_verb {
    OP_VERB_NONE, /* a blank line or a comment */
    OP_VERB_MAPPING,
    OP_VERB_DUMP,
    OP_VERB_START,
    OP_VERB_STOP,
};

/* What the daemon adds to a mapping, so that a replay can tell whether it still applies. */
struct op_stamp {
    bool has_boot, has_process;
    uint32_t boot;        /* the first 32 bits of the boot id */
    uint64_t start_ticks; /* tells the process from later ones with its pid */
    uint64_t layout;      /* tells the process from itself after an exec */
};

struct op_command {
    enum op_verb verb;
    struct op_range_op range; /* for a mapping */
    bool has_time;
    struct op_stamp stamp;
    const char *dump_id;                /* or NULL */
    const char *text_end;               /* in the line: after its last word, before any comment */
    char strings[OP_STORED_LINE_LIMIT]; /* what the label and the id point into */
};

/* `text` is one line without its ending. Returns 0, or -EINVAL with the reason. */
int op_command_parse(const char *text, size_t length, struct op_command *command,
                     struct op_error *error);
/* Appends a mapping as one line, with its time and its newline, that parses to the same. */
void op_command_format(struct op_buffer *out, const struct op_range_op *range,
                       const struct op_stamp *stamp);
/* Appends only the end of such a line: the time, unless that is NULL, the stamp and the newline. */
void op_stamp_format(struct op_buffer *out, const uint64_t *time, const struct op_stamp *stamp);

#endif
