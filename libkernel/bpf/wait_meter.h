/*
 * Chooses which of a thread's waits get a stack, once the length of each is known. BPF code
 * includes this header too.
 *
 * A wait that reaches the thread's limit is always kept, and weighs its own length. The shorter
 * ones are laid end to end, and marks are set along them about one limit apart. A wait that holds a
 * mark is kept, and weighs half of the two gaps around that mark. So short waits are kept in
 * proportion to their length, and unlike with independent draws, the weights never stray from the
 * true sum by more than a gap. The gaps vary, so that they cannot lock on to a loop.
 *
 * The limit begins at a tenth of the period, and grows to the period with the sum of the thread's
 * waits, so that a gap stays a small part of that sum in a thread that does not live long. From
 * then on a thread gives at most two stacks in a period, and as a rule less than one.
 */
#ifndef LIBKERNEL_BPF_WAIT_METER_H
#define LIBKERNEL_BPF_WAIT_METER_H

#include <stdint.h>

enum {
    OP_WAIT_FIRST_LIMIT_DIVISOR = 10,
    OP_WAIT_SUM_DIVISOR = 128,
};

/* Why a thread does not run. */
enum op_wait_cause {
    OP_WAIT_SLEEP,
    OP_WAIT_DISK,
    OP_WAIT_RUNNABLE,
};

struct op_wait_meter {
    uint64_t limit;
    uint64_t left; /* until the next mark */
    uint64_t gap;  /* between the last mark and the next */
    uint64_t sum;  /* of the gaps and the long waits so far */
};

struct op_wait_choice {
    uint64_t weight; /* 0 if the wait is not kept */
    uint64_t mark;   /* how far into a short wait its mark lies; 0 for a long wait */
};

/* Returns a number below `bound`, which depends on all bits of `noise`. */
static inline uint64_t op_wait_draw(uint64_t noise, uint64_t bound)
{
    noise *= 0x9e3779b97f4a7c15;
    noise = (noise ^ noise >> 32) * 0xd6e8feb86659fd93;
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the loader sets the period, which is not 0
    return (noise ^ noise >> 32) % bound;
}

/* All times are nanoseconds, and `period` is at least 100. The clock will do for `noise`. */
static inline void op_wait_meter_start(struct op_wait_meter *meter, uint64_t period, uint64_t noise)
{
    meter->limit = period / OP_WAIT_FIRST_LIMIT_DIVISOR;
    meter->gap = meter->limit + meter->limit / 4;
    meter->left = 1 + op_wait_draw(noise, meter->gap);
    meter->sum = 0;
}

static inline void op_wait_meter_grow(struct op_wait_meter *meter, uint64_t time, uint64_t period)
{
    meter->sum += time;
    uint64_t grown = meter->sum / OP_WAIT_SUM_DIVISOR;
    if (grown > meter->limit)
        meter->limit = grown < period ? grown : period;
}

static inline struct op_wait_choice op_wait_meter_add(struct op_wait_meter *meter, uint64_t length,
                                                      uint64_t period, uint64_t noise)
{
    if (length >= meter->limit) {
        op_wait_meter_grow(meter, length, period);
        return (struct op_wait_choice){length, 0};
    }
    if (length < meter->left) {
        meter->left -= length;
        return (struct op_wait_choice){0, 0};
    }
    uint64_t gap_before = meter->gap, mark = meter->left;
    op_wait_meter_grow(meter, gap_before, period);
    meter->gap = meter->limit + op_wait_draw(noise, meter->limit / 2);
    meter->left = meter->gap - (length - mark);
    return (struct op_wait_choice){(gap_before + meter->gap) / 2, mark};
}

/* The daemon may have lacked an unwind table or a runtime when it got the stack of a wait that goes
 * on. So that stack is sent again, ever more rarely. This returns when. */
static inline uint64_t op_wait_next_report(uint64_t start, uint64_t now)
{
    return start + 2 * (now - start) + 400000000;
}

#endif
