/* What each address was called at each time, from the stored range operations of one boot. */
#ifndef LIBSESSION_READ_HISTORY_H
#define LIBSESSION_READ_HISTORY_H

#include "libsession/format/frame.h"
#include "libsession/format/model.h"
#include "libsession/format/range_rule.h"
#include "libutil/intern.h"
#include "libutil/range_op.h"

struct op_range_history;

struct op_history_op {
    struct op_range_order order;
    uint64_t start, end;
    uint64_t origin, size; /* the whole of the code; a size of 0 marks a removal */
    struct op_range_label label;
    uint32_t resolved; /* the resolver's cache of the symbol's id plus one; 0 at first */
};

/* Names and details are kept in `strings`, which must outlive the history. */
struct op_range_history *op_history_create(struct op_intern *strings);
void op_history_destroy(struct op_range_history *history);

/* Adds a ranges or repeats frame whose boot id has been read. Returns 0, -EBADMSG or -ENOMEM. */
int op_history_load(struct op_range_history *history, struct op_frame *frame);
/* Call this between the last load and the first question. */
void op_history_seal(struct op_range_history *history);

/* False if no range ever covered an address in [first, last], in any process. */
bool op_history_touches(const struct op_range_history *history, uint64_t first, uint64_t last);

struct op_history_question {
    const struct op_process_def *process;
    struct op_range_site site;
    uint64_t time;
    bool has_name; /* a symbol names it, so that no later range does */
};

struct op_history_answer {
    struct op_history_op *range; /* or NULL */
    bool late;                   /* the range came after the question's time */
    uint64_t from, until;        /* the answer is the same for all times in [from, until) */
};

/* Returns 0 or -ENOMEM. */
int op_history_ask(struct op_range_history *history, const struct op_history_question *question,
                   struct op_history_answer *answer);
struct op_range_details op_history_details(const struct op_range_history *history,
                                           const struct op_history_op *range);

#endif
