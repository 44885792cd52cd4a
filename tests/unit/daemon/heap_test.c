/* Plays reports of libopheap.so to a collector, and reads the live heap back. */
#include "tests/unit/collector_script.h"

#include <glob.h>
#include <limits.h>

#include "libkernel/perf/heap_events.h"

enum {
    ALLOC_EVENT,
    FREE_EVENT,
    PID = 100,
    CODE = 0x10000
};

struct test {
    struct script *script;
    uint64_t registers[64][4];
    size_t reports;
    char notices[512];
};

static int set_up(void **state)
{
    static const struct op_event_info events[] = {{"alloc", "", "bytes", 0, 0, 0},
                                                  {"heap", "", "bytes", 0, 0, 0}};
    struct test *test = *state = calloc(1, sizeof *test);
    assert_non_null(test);
    test->script = script_create();
    test->script->options.run = (struct op_run_info){.events = events, .event_count = 2};
    say_exec(test->script, PID, "service");
    say_mmap(test->script, PID, CODE, CODE + 0x1000, "//anon");
    say_range(test->script, PID, "first", CODE, CODE + 0x100);
    say_range(test->script, PID, "second", CODE + 0x100, CODE + 0x200);
    return 0;
}

static int tear_down(void **state)
{
    script_destroy(((struct test *)*state)->script);
    free(*state);
    return 0;
}

/* Returns its registers. A weight of 0 makes it a free. */
static uint64_t *say_report(struct test *test, uint32_t block, uint64_t weight, uint64_t caller)
{
    uint64_t *registers = test->registers[test->reports++];
    memcpy(registers, (uint64_t[]){OP_HEAP_MARK, block, weight, caller + 1},
           sizeof *test->registers);
    add_record(test->script, OP_RECORD_SAMPLE, PID)->sample =
        (struct op_sample){.event = weight ? ALLOC_EVENT : FREE_EVENT,
                           .register_mask = OP_HEAP_REGISTERS,
                           .registers = registers};
    return registers;
}

/* Lets some seconds pass, and returns a time among them. */
static uint64_t pause_script(struct test *test)
{
    test->script->time += 4 * OP_SECOND;
    return WALL + test->script->time - 2 * OP_SECOND;
}

struct reading {
    struct findings findings;
    struct test *test;
};

static void keep_notice(void *context, uint32_t pid, const char *text)
{
    struct test *test = ((struct reading *)context)->test;
    size_t length = strlen(test->notices);
    snprintf(test->notices + length, sizeof test->notices - length, "%u %s\n", pid, text);
}

static uint64_t bytes_of(struct test *test, bool live, uint64_t until, const char *function)
{
    struct reading reading = {{.profile = op_profile_create(OP_KEEP_SYMBOLS)}, test};
    struct op_profile_visitor visitor = {.until = until,
                                         .live_heap = live,
                                         .context = &reading,
                                         .group = keep_group,
                                         .notice = keep_notice};
    *test->notices = '\0';
    struct findings *found = &reading.findings;
    assert_int_equal(
        op_profile_read(found->profile, test->script->scratch.path, &visitor, NULL, NULL), 0);
    uint64_t bytes = 0;
    for (size_t i = 0; i < found->counts.count; i++) {
        const struct found_count *one = &found->counts.items[i];
        assert_string_equal(found->profile->events.items[one->event].name, live ? "heap" : "alloc");
        if (!strcmp(leaf_of(found, one->count.stack)->name, function))
            bytes += one->count.weight;
    }
    findings_free(found);
    return bytes;
}

#define ASSERT_LIVE(until, function, bytes)                                                        \
    assert_int_equal(bytes_of(test, true, until, function), bytes)

static void a_block_keeps_its_name_after_its_code_and_its_segment_are_gone(void **state)
{
    struct test *test = *state;
    say_report(test, 1, 1000, CODE);
    say_report(test, 2, 200, CODE);
    say_range(test->script, PID, "replacement", CODE, CODE + 0x100);
    say_report(test, 3, 30, CODE);
    uint64_t before = pause_script(test);
    say_report(test, 4, 4, CODE + 0x100);
    say_reopen(test->script);
    say_report(test, 2, 0, 0);
    say_reopen(test->script);
    say_report(test, 4, 0, 0);
    assert_int_equal(script_play(test->script), 0);

    assert_int_equal(test->script->counters.samples, 4);
    assert_int_equal(bytes_of(test, false, 0, "first"), 1200);
    ASSERT_LIVE(before, "first", 1200);
    for (uint32_t segment = 1; segment <= 2; segment++)
        assert_int_equal(unlinkat(test->script->scratch.folder, op_segment_name(segment).text, 0),
                         0);
    ASSERT_LIVE(0, "first", 1000);
    ASSERT_LIVE(0, "replacement", 30);
    ASSERT_LIVE(0, "second", 0);
    assert_string_equal(test->notices, "");
}

static uint32_t one_bucket(void *context, const struct op_profile_group *group)
{
    (void)context, (void)group;
    return 1;
}

static int add_weights(void *context, const struct op_profile_sum *sums, size_t count)
{
    for (size_t i = 0; i < count; i++)
        *(uint64_t *)context += sums[i].weight;
    return 0;
}

/* Returns whether there were any. */
static bool remove_files(const struct test *test, const char *names)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/%s", test->script->scratch.path, names);
    glob_t found;
    bool has_some = glob(pattern, 0, NULL, &found) == 0;
    for (size_t i = 0; has_some && i < found.gl_pathc; i++)
        assert_int_equal(unlink(found.gl_pathv[i]), 0);
    globfree(&found);
    return has_some;
}

static void summaries_and_threads_change_neither_event(void **state)
{
    struct test *test = *state;
    for (uint32_t block = 1; block <= 4; block++) {
        say_report(test, block, UINT64_C(1) << block, CODE);
        say_reopen(test->script);
        say_report(test, block - 1, 0, 0);
    }
    assert_int_equal(script_play(test->script), 0);

    for (unsigned round = 0; round < 8; round++) {
        uint64_t bytes = 0;
        struct op_profile *profile = op_profile_create(OP_KEEP_SYMBOLS);
        struct op_profile_visitor visitor = {
            .live_heap = round & 1,
            .omits = OP_WITHOUT_CPU | OP_WITHOUT_TID | OP_WITHOUT_PROCESS | OP_WITHOUT_COMPILATION,
            .step = OP_ONE_STEP,
            .method = {round < 2 ? OP_DERIVED_IGNORE : OP_DERIVED_UPDATE, 2, .is_eager = true},
            .context = &bytes,
            .bucket = one_bucket,
            .sums = add_weights};
        assert_int_equal(op_profile_read(profile, test->script->scratch.path, &visitor, NULL, NULL),
                         0);
        assert_int_equal(bytes, visitor.live_heap ? 16 : 2 + 4 + 8 + 16);
        op_profile_destroy(profile);
    }
    assert_true(remove_files(test, "*.opstacks") && remove_files(test, "*.opidx"));
}

static void lost_frees_are_told_of_in_every_later_segment(void **state)
{
    struct test *test = *state;
    say_report(test, 1, 1000, CODE);
    say_report(test, 2, 200, CODE);
    struct op_record *loss = add_record(test->script, OP_RECORD_LOST, 0);
    loss->lost.count = 2;
    loss->lost.samples = true;
    loss->lost.event = FREE_EVENT;
    say_report(test, 1, 30, CODE + 0x100); /* The number's earlier block must be gone. */
    say_reopen(test->script);
    say_report(test, 3, 4, CODE + 0x100);
    assert_int_equal(script_play(test->script), 0);

    ASSERT_LIVE(0, "first", 200);
    ASSERT_LIVE(0, "second", 34);
    assert_string_equal(
        test->notices, "100 event:heap may show false leaks, because records of frees were lost\n");
}

/* A full ring is reported after its last record, while the other rings go on. */
static void a_loss_concerns_the_processes_that_began_before_its_end(void **state)
{
    struct test *test = *state;
    struct op_record *loss = add_record(test->script, OP_RECORD_LOST, 0);
    loss->lost.samples = true;
    loss->lost.event = FREE_EVENT;
    loss->lost.until = test->script->time + OP_SECOND;
    say_exec(test->script, PID, "during");
    say_report(test, 1, 1000, CODE);
    uint64_t during = pause_script(test);
    say_exec(test->script, PID, "after");
    say_reopen(test->script);
    say_report(test, 1, 1000, CODE);
    assert_int_equal(script_play(test->script), 0);

    bytes_of(test, true, during, "");
    assert_non_null(strstr(test->notices, "false leaks"));
    bytes_of(test, true, 0, "");
    assert_string_equal(test->notices, "");
}

static void what_is_no_report_or_cannot_be_followed_is_not_live(void **state)
{
    struct test *test = *state;
    say_report(test, 1, 1000, CODE)[0] = 0;
    say_report(test, OP_HEAP_BLOCK_LIMIT + 1, 1000, CODE);
    say_report(test, 2, UINT64_MAX, CODE);
    say_report(test, 3, 0, 0);
    say_report(test, OP_HEAP_BLOCK_LIMIT, 50, CODE);
    assert_int_equal(script_play(test->script), 0);

    assert_int_equal(bytes_of(test, false, 0, "first"), 50);
    ASSERT_LIVE(0, "first", 0);
    assert_non_null(strstr(test->notices, "too many blocks"));
}

static void an_exit_frees_all(void **state)
{
    struct test *test = *state;
    say_report(test, 1, 1000, CODE);
    uint64_t before = pause_script(test);
    say_exit(test->script, PID, PID);
    assert_int_equal(script_play(test->script), 0);
    ASSERT_LIVE(before, "first", 1000);
    ASSERT_LIVE(0, "first", 0);
}

static void a_chosen_process_keeps_what_it_never_freed(void **state)
{
    struct test *test = *state;
    test->script->options.pids = &(uint32_t){PID};
    test->script->options.pid_count = 1;
    say_report(test, 1, 1000, CODE);
    say_exit(test->script, PID, PID);
    test->script->time += 600 * OP_SECOND;
    say_exec(test->script, PID + 1, "other");
    say_reopen(test->script);
    say_exit(test->script, PID + 1, PID + 1);
    assert_int_equal(script_play(test->script), 0);
    ASSERT_LIVE(0, "first", 1000);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_block_keeps_its_name_after_its_code_and_its_segment_are_gone),
        TEST(summaries_and_threads_change_neither_event),
        TEST(lost_frees_are_told_of_in_every_later_segment),
        TEST(a_loss_concerns_the_processes_that_began_before_its_end),
        TEST(what_is_no_report_or_cannot_be_followed_is_not_live),
        TEST(an_exit_frees_all),
        TEST(a_chosen_process_keeps_what_it_never_freed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
