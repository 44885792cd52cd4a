#include "libutil/quota.h"

#include <unistd.h>

#include "libutil/array.h"
#include "libutil/clock.h"

/* The most that one expense may cost, in bursts. The rest of it is forgiven. */
enum {
    DEBT_LIMIT = 2
};

uint32_t op_user_of(uid_t uid)
{
    return !uid || uid == geteuid() ? OP_TRUSTED_USER : uid;
}

uint64_t op_quota_held(const struct op_quota *quota, uint32_t user)
{
    return op_table_get(&quota->by_user, user, 0);
}

bool op_quota_admit(const struct op_quota *quota, uint32_t user, uint64_t amount)
{
    if (user == OP_TRUSTED_USER)
        return quota->used + amount <= quota->limit;
    uint64_t reserve = quota->limit / 4;
    reserve -= OP_MIN(reserve, op_quota_held(quota, OP_TRUSTED_USER));
    return quota->used + amount + reserve + op_quota_held(quota, user) + amount <= quota->limit;
}

bool op_quota_take(struct op_quota *quota, uint32_t user, uint64_t amount)
{
    if (amount &&
        (!op_quota_admit(quota, user, amount) || op_table_add(&quota->by_user, user, 0, amount)))
        return false;
    quota->used += amount;
    return true;
}

void op_quota_return(struct op_quota *quota, uint32_t user, uint64_t amount)
{
    if (!amount)
        return;
    struct op_table_entry *entry = op_table_probe(&quota->by_user, user, 0);
    if (entry->value > amount)
        entry->value -= amount;
    else
        op_table_remove(&quota->by_user, user, 0);
    quota->used -= amount;
}

void op_quota_free(struct op_quota *quota)
{
    op_table_free(&quota->by_user);
}

static uint64_t time_to_earn(const struct op_allowance *allowance, uint64_t amount)
{
    return (uint64_t)((double)amount / (double)allowance->per_second * (double)OP_SECOND);
}

bool op_allowance_exceeds(const struct op_allowance *allowance, uint32_t user, uint64_t reserve,
                          uint64_t now)
{
    return user == OP_TRUSTED_USER || op_table_get(&allowance->paid_until, user, 0) <
                                          now + time_to_earn(allowance, allowance->burst - reserve);
}

bool op_allowance_is_left(const struct op_allowance *allowance, uint32_t user, uint64_t now)
{
    return op_allowance_exceeds(allowance, user, 0, now);
}

static void forget_those_without_debt(struct op_allowance *allowance, uint64_t now)
{
    struct op_table *table = &allowance->paid_until;
    size_t position = 0;
    for (struct op_table_entry *entry; (entry = op_table_next(table, &position));) {
        if (entry->value <= now)
            op_table_remove_current(table, &position);
    }
    allowance->next_purge = 2 * table->count + 64;
}

void op_allowance_spend(struct op_allowance *allowance, uint32_t user, uint64_t amount,
                        uint64_t now)
{
    if (user == OP_TRUSTED_USER)
        return;
    if (allowance->paid_until.count >= allowance->next_purge)
        forget_those_without_debt(allowance, now);
    /* A day in which we were suspended must not become ten days of debt. */
    amount = OP_MIN(amount, DEBT_LIMIT * allowance->burst);
    uint64_t from = OP_MAX(op_table_get(&allowance->paid_until, user, 0), now);
    op_table_put(&allowance->paid_until, user, 0, from + time_to_earn(allowance, amount) + 1);
}

bool op_allowance_take(struct op_allowance *allowance, uint32_t user, uint64_t amount, uint64_t now)
{
    bool is_left = op_allowance_is_left(allowance, user, now);
    if (is_left)
        op_allowance_spend(allowance, user, amount, now);
    return is_left;
}

void op_allowance_free(struct op_allowance *allowance)
{
    op_table_free(&allowance->paid_until);
}
