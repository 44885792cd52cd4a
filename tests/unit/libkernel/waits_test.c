#include "tests/unit/unit.h"

#include <linux/perf_event.h>

#include "libkernel/perf/switches.h"
#include "libutil/clock.h"

#define PERIOD (10 * OP_MILLISECOND)
#define MICROSECOND UINT64_C(1000)

struct sums {
    uint64_t time, weight, kept;
};

static uint64_t add(struct op_wait_meter *meter, struct sums *sums, uint64_t length, uint64_t *seed)
{
    uint64_t weight = op_wait_meter_add(meter, length, PERIOD, test_random(seed)).weight;
    sums->time += length;
    sums->weight += weight;
    sums->kept += weight != 0;
    return weight;
}

static void assert_within_percent(uint64_t value, uint64_t truth, uint64_t percent)
{
    assert_in_range(value, truth - truth * percent / 100, truth + truth * percent / 100);
}

static void a_long_wait_among_short_ones_is_always_kept_as_it_is(void **state)
{
    (void)state;
    for (uint64_t run = 0, seed = 1; run < 50; run++) {
        struct op_wait_meter meter;
        struct sums sums = {0};
        op_wait_meter_start(&meter, PERIOD, run);
        for (uint64_t i = 0, place = test_random(&seed) % 100000; i < 100000; i++) {
            if (i == place)
                assert_int_equal(add(&meter, &sums, OP_SECOND, &seed), OP_SECOND);
            add(&meter, &sums, 1 + test_random(&seed) % (20 * MICROSECOND), &seed);
        }
        assert_within_percent(sums.weight, sums.time, 1);
    }
}

static void the_weights_follow_the_time_at_every_age_of_a_thread(void **state)
{
    (void)state;
    for (uint64_t longest = 10 * MICROSECOND, seed = 2; longest < 10 * PERIOD; longest *= 2) {
        struct op_wait_meter meter;
        struct sums sums = {0};
        op_wait_meter_start(&meter, PERIOD, longest);
        while (sums.time < 3 * OP_SECOND) {
            add(&meter, &sums, 1 + test_random(&seed) % longest, &seed);
            if (sums.time > 100 * OP_MILLISECOND)
                assert_within_percent(sums.weight, sums.time, 2);
        }
    }
}

/* The loops' lengths divide the period, which a fixed gap would lock on to. */
static void the_waits_of_a_loop_are_kept_in_proportion(void **state)
{
    (void)state;
    for (uint64_t unit = 10 * MICROSECOND, seed = 3; unit <= OP_MILLISECOND; unit *= 10) {
        struct op_wait_meter meter;
        struct sums small = {0}, large = {0};
        op_wait_meter_start(&meter, PERIOD, unit);
        while (large.time < 400 * OP_SECOND) {
            add(&meter, &small, 2 * unit, &seed);
            add(&meter, &large, 8 * unit, &seed);
        }
        assert_within_percent(small.weight, small.time, 3);
        assert_within_percent(large.weight, large.time, 1);
    }
}

static void a_thread_gives_a_bounded_number_of_stacks(void **state)
{
    (void)state;
    for (uint64_t length = 20 * MICROSECOND, seed = 4; length < 4 * PERIOD; length += length / 4) {
        struct op_wait_meter meter;
        struct sums young = {0}, old = {0};
        op_wait_meter_start(&meter, PERIOD, length);
        while (young.time < 2 * OP_SECOND)
            add(&meter, &young, length, &seed);
        while (old.time < OP_SECOND)
            add(&meter, &old, length, &seed);
        assert_in_range(young.kept, 1, 510);
        assert_in_range(old.kept, 1, OP_SECOND / PERIOD + 1);
    }
}

enum {
    TID = 7,
    SCHEDULER = 0x1000,
    IO_SCHEDULE = 0x1800,
    CALLER = 0x3000,
    USER = 0x400000
};

static struct op_switches create_switches(void)
{
    return (struct op_switches){.period = PERIOD,
                                .scheduler = {SCHEDULER, 0x2000},
                                .disk_waits = {{IO_SCHEDULE, IO_SCHEDULE + 0x100}}};
}

static void leave(struct op_switches *switches, uint64_t time, uint64_t through, bool preempted)
{
    uint64_t chain[] = {PERF_CONTEXT_KERNEL, SCHEDULER,         through, CALLER,
                        CALLER + 8,          PERF_CONTEXT_USER, USER};
    struct op_record sample = {.type = OP_RECORD_SAMPLE, .pid = TID, .tid = TID, .time = time};
    struct op_record out = sample;
    sample.sample = (struct op_sample){.chain = chain, .chain_length = OP_COUNT_OF(chain)};
    out.type = OP_RECORD_SWITCH;
    out.context_switch.is_out = true;
    out.context_switch.is_preemption = preempted;
    assert_false(op_switches_take(switches, &sample));
    assert_false(op_switches_take(switches, &out));
}

static bool resume(struct op_switches *switches, uint64_t time, struct op_record *record)
{
    *record = (struct op_record){.type = OP_RECORD_SWITCH, .pid = TID, .tid = TID, .time = time};
    return op_switches_take(switches, record);
}

static void switches_become_waits_with_their_cause_and_without_the_scheduler(void **state)
{
    (void)state;
    static const struct {
        uint64_t through;
        bool preempted;
        enum op_wait_cause cause;
    } cases[] = {{SCHEDULER + 8, false, OP_WAIT_SLEEP},
                 {IO_SCHEDULE + 8, false, OP_WAIT_DISK},
                 {SCHEDULER + 8, true, OP_WAIT_RUNNABLE}};
    const uint64_t chain[] = {PERF_CONTEXT_KERNEL, CALLER, CALLER + 8, PERF_CONTEXT_USER, USER};
    struct op_switches switches = create_switches();
    struct op_record record;
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        leave(&switches, (i + 1) * OP_SECOND, cases[i].through, cases[i].preempted);
        assert_true(resume(&switches, (i + 1) * OP_SECOND + 3 * PERIOD, &record));
        assert_int_equal(record.type, OP_RECORD_WAIT);
        assert_int_equal(record.wait.news, OP_WAIT_ENDED);
        assert_int_equal(record.wait.cause, cases[i].cause);
        assert_int_equal(record.sample.weight, 3 * PERIOD);
        assert_int_equal(record.sample.chain_length, OP_COUNT_OF(chain));
        assert_memory_equal(record.sample.chain, chain, sizeof chain);
    }
    /* The records of its leaving were lost, and the last wait must not be taken for this one. */
    assert_false(resume(&switches, 9 * OP_SECOND, &record));
    op_switches_clear(&switches);
    assert_int_equal(switches.bytes, 0);
}

static void count_record(void *count, const struct op_record *record)
{
    assert_int_equal(record->wait.news, OP_WAIT_GOES_ON);
    assert_int_equal(record->wait.start, OP_SECOND);
    ++*(int *)count;
}

static void a_wait_that_goes_on_is_reported_ever_more_rarely_until_its_thread_ends(void **state)
{
    (void)state;
    struct op_switches switches = create_switches();
    int count = 0;
    leave(&switches, OP_SECOND, SCHEDULER, false);
    op_switches_find_blocked(&switches, OP_SECOND - 1, count_record, &count);
    assert_int_equal(count, 0);
    for (uint64_t second = 2; second < 3600; second++)
        op_switches_find_blocked(&switches, second * OP_SECOND, count_record, &count);
    assert_int_equal(count, 11);
    op_switches_take(&switches, &(struct op_record){.type = OP_RECORD_EXIT, .tid = TID});
    op_switches_find_blocked(&switches, UINT64_MAX, count_record, &count);
    assert_int_equal(count, 11);
    op_switches_clear(&switches);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_wait_among_short_ones_is_always_kept_as_it_is),
        cmocka_unit_test(the_weights_follow_the_time_at_every_age_of_a_thread),
        cmocka_unit_test(the_waits_of_a_loop_are_kept_in_proportion),
        cmocka_unit_test(a_thread_gives_a_bounded_number_of_stacks),
        cmocka_unit_test(switches_become_waits_with_their_cause_and_without_the_scheduler),
        cmocka_unit_test(a_wait_that_goes_on_is_reported_ever_more_rarely_until_its_thread_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
