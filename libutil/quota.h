/*
 * Limits that keep one user from using up what the others need. A quota divides something that is
 * held, such as memory. An allowance is a token bucket for something that is spent, such as time.
 * Neither is thread-safe.
 */
#ifndef LIBUTIL_QUOTA_H
#define LIBUTIL_QUOTA_H

#include <stdbool.h>
#include <sys/types.h>

#include "libutil/table.h"

/* A "user" is a uid, except that root and the user whom we run as are both this one. */
enum {
    OP_TRUSTED_USER = 0
};

uint32_t op_user_of(uid_t uid);

/*
 * A quarter of the limit is reserved for the trusted user. Any other user may hold half of what the
 * others have left of the rest: 3/8 of the limit for the first who wants it all, 3/16 for the
 * second, and so on. Set `limit` and zero the other members.
 */
struct op_quota {
    uint64_t limit, used;
    struct op_table by_user;
};

uint64_t op_quota_held(const struct op_quota *quota, uint32_t user);
bool op_quota_admit(const struct op_quota *quota, uint32_t user, uint64_t amount);
/* Returns false, and takes nothing, if the amount is not admitted or memory runs out. */
bool op_quota_take(struct op_quota *quota, uint32_t user, uint64_t amount);
void op_quota_return(struct op_quota *quota, uint32_t user, uint64_t amount);
void op_quota_free(struct op_quota *quota);

/*
 * Each user but the trusted one may spend `burst` at once, and earns `per_second` back. A user who
 * overspends must first earn back the debt. Set those two members and zero the others. Times are in
 * nanoseconds.
 */
struct op_allowance {
    uint64_t burst, per_second;
    struct op_table paid_until; /* for each user, when the whole burst is available again */
    size_t next_purge;
};

bool op_allowance_is_left(const struct op_allowance *allowance, uint32_t user, uint64_t now);
/* Returns whether the user has more left than `reserve`, which is a part of the burst. */
bool op_allowance_exceeds(const struct op_allowance *allowance, uint32_t user, uint64_t reserve,
                          uint64_t now);
void op_allowance_spend(struct op_allowance *allowance, uint32_t user, uint64_t amount,
                        uint64_t now);
/* Spends the amount if anything at all is left, and returns whether it was. */
bool op_allowance_take(struct op_allowance *allowance, uint32_t user, uint64_t amount,
                       uint64_t now);
void op_allowance_free(struct op_allowance *allowance);

#endif
