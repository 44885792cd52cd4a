/* The collector's slices are the script's whole seconds, and the script begins in second 10. */
#include "tests/unit/collector_script.h"

#define AT(milliseconds) ((milliseconds)*OP_MILLISECOND)
enum {
    PID = 1,
    CODE = 0x70000000,
    SECONDS = 64
};

struct fixture {
    struct script *script;
    uint64_t weights[SECONDS][OP_STATE_COUNT]; /* by the second that holds a slice's middle */
    uint64_t total;
};

static int set_up(void **state)
{
    struct fixture *fixture = *state = calloc(1, sizeof *fixture);
    assert_non_null(fixture);
    fixture->script = script_create();
    say_exec(fixture->script, PID, "waiter");
    say_mmap(fixture->script, PID, CODE, CODE + 0x1000, "//anon");
    return 0;
}

static int tear_down(void **state)
{
    script_destroy(((struct fixture *)*state)->script);
    free(*state);
    return 0;
}

/* A live source moves the clock at least once a second, and so do these records. */
static void pass_time(struct fixture *fixture, uint64_t until)
{
    struct script *script = fixture->script;
    while (script->time + OP_MILLISECOND < until) {
        script->time = OP_MIN(script->time + AT(250), until - OP_MILLISECOND) - OP_MILLISECOND;
        add_record(script, OP_RECORD_TIMES, 0);
    }
}

static struct op_record *say_wait(struct fixture *fixture, uint64_t time, struct op_wait wait)
{
    pass_time(fixture, time);
    struct op_record *record = add_record(fixture->script, OP_RECORD_WAIT, PID);
    record->sample.ip = CODE;
    record->wait = wait;
    return record;
}

static void goes_on(struct fixture *fixture, uint64_t time, uint64_t start)
{
    say_wait(fixture, time, (struct op_wait){OP_WAIT_GOES_ON, OP_WAIT_SLEEP, start, 0, 0});
}

static void ends(struct fixture *fixture, uint64_t start, uint64_t end, uint64_t runnable)
{
    say_wait(fixture, end, (struct op_wait){OP_WAIT_ENDED, OP_WAIT_SLEEP, start, end, runnable});
}

static int add_group(void *context, const struct op_profile_group *group)
{
    struct fixture *fixture = context;
    uint64_t second = (group->time + group->duration / 2 - WALL) / OP_SECOND;
    assert_true(second < SECONDS);
    for (size_t i = 0; i < group->count; i++) {
        fixture->weights[second][group->state] += group->counts[i].weight;
        fixture->total += group->counts[i].weight;
    }
    return 0;
}

static void play(struct fixture *fixture, uint64_t until)
{
    pass_time(fixture, until + OP_MILLISECOND);
    assert_int_equal(script_play(fixture->script), 0);
    struct op_profile *profile = op_profile_create(OP_KEEP_SYMBOLS);
    struct op_profile_visitor visitor = {.context = fixture, .group = add_group};
    struct op_profile_summary summary;
    assert_int_equal(
        op_profile_read(profile, fixture->script->scratch.path, &visitor, &summary, NULL), 0);
    op_profile_destroy(profile);
}

static void assert_spread(struct fixture *fixture)
{
    play(fixture, AT(16000));
    assert_int_equal(fixture->weights[11][OP_STATE_SLEEP], AT(700));
    assert_int_equal(fixture->weights[12][OP_STATE_SLEEP], AT(1000));
    assert_int_equal(fixture->weights[13][OP_STATE_SLEEP], AT(1000));
    assert_int_equal(fixture->weights[14][OP_STATE_SLEEP], AT(350));
    assert_int_equal(fixture->weights[14][OP_STATE_RUNNABLE], AT(50));
    assert_int_equal(fixture->total, AT(3100));
}

static void a_wait_is_counted_in_each_second_while_it_lasts(void **state)
{
    goes_on(*state, AT(11990), AT(11300));
    goes_on(*state, AT(13500), AT(11300));
    ends(*state, AT(11300), AT(14400), AT(50));
    assert_spread(*state);
}

static void a_wait_that_is_found_late_is_spread_all_the_same(void **state)
{
    goes_on(*state, AT(13500), AT(11300));
    ends(*state, AT(11300), AT(14400), AT(50));
    assert_spread(*state);
}

static void so_is_one_that_is_known_only_from_its_end(void **state)
{
    ends(*state, AT(11300), AT(14400), AT(50));
    assert_spread(*state);
}

static void a_sweep_that_is_out_of_date_adds_nothing(void **state)
{
    goes_on(*state, AT(11990), AT(11300));
    say_wait(*state, AT(13100), (struct op_wait){.news = OP_WAIT_UNKNOWN});
    ends(*state, AT(11300), AT(14400), AT(50));
    goes_on(*state, AT(14500), AT(11300));
    assert_spread(*state);
}

static void a_wait_goes_on_in_the_next_segment_and_up_to_the_end(void **state)
{
    struct fixture *fixture = *state;
    goes_on(fixture, AT(11990), AT(11300));
    pass_time(fixture, AT(12600));
    say_reopen(fixture->script);
    play(fixture, AT(14200));
    assert_int_equal(fixture->weights[12][OP_STATE_SLEEP], AT(1000));
    assert_int_equal(fixture->total, AT(2900));
}

static void a_wait_whose_end_was_lost_stops_at_the_news_of_that(void **state)
{
    struct fixture *fixture = *state;
    goes_on(fixture, AT(11990), AT(11300));
    say_wait(fixture, AT(13100), (struct op_wait){.news = OP_WAIT_UNKNOWN});
    play(fixture, AT(20000));
    assert_int_equal(fixture->total, AT(1700));
}

static void or_at_the_end_of_its_thread(void **state)
{
    struct fixture *fixture = *state;
    goes_on(fixture, AT(11990), AT(11300));
    pass_time(fixture, AT(13100));
    say_exit(fixture->script, PID, PID);
    play(fixture, AT(20000));
    assert_int_equal(fixture->total, AT(1700));
}

static void a_very_late_wait_loses_no_time(void **state)
{
    struct fixture *fixture = *state;
    ends(fixture, AT(11000), AT(60500), 0);
    play(fixture, AT(62000));
    assert_int_equal(fixture->total, AT(49500));
    for (size_t second = 0; second < SECONDS; second++)
        assert_true(fixture->weights[second][OP_STATE_SLEEP] <= AT(5000));
}

static void a_short_wait_stands_for_its_weight(void **state)
{
    struct fixture *fixture = *state;
    struct op_wait wait = {OP_WAIT_SAMPLED, OP_WAIT_DISK, AT(11499), AT(11500), 0};
    say_wait(fixture, wait.end, wait)->sample.weight = AT(12);
    play(fixture, AT(12000));
    assert_int_equal(fixture->weights[11][OP_STATE_DISK], AT(12));
    assert_int_equal(fixture->script->counters.samples, 12);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_wait_is_counted_in_each_second_while_it_lasts),
        TEST(a_wait_that_is_found_late_is_spread_all_the_same),
        TEST(so_is_one_that_is_known_only_from_its_end),
        TEST(a_sweep_that_is_out_of_date_adds_nothing),
        TEST(a_wait_goes_on_in_the_next_segment_and_up_to_the_end),
        TEST(a_wait_whose_end_was_lost_stops_at_the_news_of_that),
        TEST(or_at_the_end_of_its_thread),
        TEST(a_very_late_wait_loses_no_time),
        TEST(a_short_wait_stands_for_its_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
