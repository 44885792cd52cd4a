/*
 * Keeps one user from using up what the others need. A share is a part of something that is held,
 * such as memory; an allowance is a part of something that is spent, such as time. Neither is
 * thread-safe.
 */
#ifndef DAEMON_MODEL_SHARES_H
#define DAEMON_MODEL_SHARES_H

#include <stdbool.h>
#include <sys/types.h>

#include "libutil/table.h"

/* A "user" below is a uid, or this for root and for the user that we run as. */
enum {
    OP_TRUSTED_USER = 0
};

uint32_t op_user_of(uid_t uid);

/*
 * A quarter of the limit is kept for the trusted user. Any other may hold as much as it leaves free
 * of the rest: 3/8 of the limit for the first who wants it all, half of that for the second, and so
 * on. Set the limit and zero the rest.
 */
struct op_shares {
    uint64_t limit, used;
    struct op_table by_user;
};

uint64_t op_shares_held(const struct op_shares *shares, uint32_t user);
bool op_shares_admit(const struct op_shares *shares, uint32_t user, uint64_t amount);
/* False, and nothing is taken, if it is not admitted or memory runs out. */
bool op_shares_take(struct op_shares *shares, uint32_t user, uint64_t amount);
void op_shares_return(struct op_shares *shares, uint32_t user, uint64_t amount);
void op_shares_free(struct op_shares *shares);

/*
 * Each user but the trusted one may spend `burst` at once, and earns `per_second` back. What is
 * overspent is a debt. Set those two and zero the rest. Times are in nanoseconds.
 */
struct op_allowance {
    uint64_t burst, per_second;
    struct op_table paid_until; /* by user */
    size_t next_purge;
};

bool op_allowance_is_left(const struct op_allowance *allowance, uint32_t user, uint64_t now);
/* Whether more is left than `reserve`, which is a part of the burst. */
bool op_allowance_exceeds(const struct op_allowance *allowance, uint32_t user, uint64_t reserve,
                          uint64_t now);
void op_allowance_spend(struct op_allowance *allowance, uint32_t user, uint64_t amount,
                        uint64_t now);
void op_allowance_free(struct op_allowance *allowance);

#endif
