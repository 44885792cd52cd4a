/*
 * What is known of one process's code, and the questions about it that are still open. It belongs
 * to the collector's thread.
 *
 * Memory is read after the sample, so code may have been replaced in between. A BPF walker's
 * question has a cookie from the sample's moment, which settles that for good. Any other answer
 * names a sample only once it has been confirmed at a time after that sample.
 */
#ifndef DAEMON_RUNTIMES_DESCRIPTIONS_H
#define DAEMON_RUNTIMES_DESCRIPTIONS_H

#include "libruntime/inspect/description.h"
#include "libutil/array.h"
#include "libutil/quota.h"

struct op_known_code;

/* Questions in the sandbox's protocol, and the entries that await their answers. */
struct op_questions {
    struct op_buffer bytes;
    OP_ARRAY(struct op_known_code *) entries;
};

/* Set the quota, the user and `have_cookies`, and zero the rest. */
struct op_descriptions {
    struct op_quota *quota; /* of memory */
    uint32_t user;
    bool have_cookies;

    struct op_table entries;
    struct op_questions unsent;
    uint64_t unreadable_until; /* samples up to this time need not wait for the process's memory */
    bool was_short_of_memory;
};

/* The lookups for one sample. */
struct op_lookup {
    uint64_t time; /* the sample's */
    bool may_wait;
    /* Set if the sample has to be walked again after the next answers. Until then, descriptions
     * that were returned may be out of date. */
    bool must_wait;
};

/*
 * Returns the description, which lasts until the next call of op_descriptions_take_answers() or
 * op_descriptions_expire(), or NULL. `copies` is saved memory that came with the sample.
 */
struct op_description *op_descriptions_find(struct op_descriptions *descriptions,
                                            const struct op_question *question, const void *copies,
                                            size_t copies_size, struct op_lookup *lookup);
/*
 * Takes the sandbox's answers, which it read at `time` or later, and frees the questions, which
 * have been moved out of `unsent`. The sandbox may have run out of time for the last ones. Those
 * with copies become unsent again, since only a function's first sample has any. The others are
 * asked again when a sample needs them.
 */
void op_descriptions_take_answers(struct op_descriptions *descriptions, struct op_questions *asked,
                                  struct op_cursor answers, uint64_t time);
/* The same where the process's memory could not be read at all. */
void op_descriptions_take_failure(struct op_descriptions *descriptions, struct op_questions *asked,
                                  uint64_t time);
/* Forgets what no sample has used since `time`. */
void op_descriptions_expire(struct op_descriptions *descriptions, uint64_t time);
/* No questions may be on their way. */
void op_descriptions_free(struct op_descriptions *descriptions);
void op_questions_free(struct op_questions *questions);

#endif
