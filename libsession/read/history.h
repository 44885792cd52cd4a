/* What each address was called at each time, from the range operations that concern one segment. */
#ifndef LIBSESSION_READ_HISTORY_H
#define LIBSESSION_READ_HISTORY_H

#include "libsession/read/stored_range.h"
#include "libutil/intern.h"

struct op_range_history;

/* Names and details are kept in `strings`, which must outlive the history. */
struct op_range_history *op_history_create(struct op_intern *strings);
void op_history_destroy(struct op_range_history *history);

/* Returns 0 or -ENOMEM. */
int op_history_add(struct op_range_history *history, struct op_stored_range range);
/* Returns a copy that lasts as long as the history, but is no part of it; or NULL. */
struct op_history_op *op_history_keep(struct op_range_history *history,
                                      struct op_stored_range range);

/* After `end`, a history lacks adds outside files. It asks for them when an address has no name. */
struct op_history_sequel {
    uint64_t end;
    /* Returns the first such add at the address, from op_history_keep(); or NULL. */
    struct op_history_op *(*first_add)(void *context, enum op_range_scope kind,
                                       struct op_process_key process, uint64_t address);
    void *context;
};

/* Call this between the last add and the first question. Returns 0 or -ENOMEM. */
int op_history_seal(struct op_range_history *history, struct op_history_sequel sequel);

/* False if no range that was added covers an address in [first, last], in any process. */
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
