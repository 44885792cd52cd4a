/* The collector, the store's writer and its reader when memory runs out. */
#include "tests/unit/allocation.h"

#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/auxv.h>

#include "tests/unit/collector_script.h"

enum {
    JIT = 0x70000000,
    PROGRAM = 0x10000000,
    PAGE = 4096,
    SAMPLES = 31
};

/* Each name has an address of its own, but for "old" and "new", which have theirs in turn. */
static int set_up(void **state)
{
    struct script *script = *state = script_create();
    static char program[PATH_MAX];
    assert_non_null(realpath("/proc/self/exe", program));
    uint64_t entry_offset = getauxval(AT_ENTRY) - getauxval(AT_PHDR) / PAGE * PAGE;
    say_exec(script, 1, "vm");
    say_mmap(script, 1, PROGRAM, 2 * PROGRAM, program);
    say_mmap(script, 1, JIT, JIT + 0x10000, "//anon");
    say_samples(script, 1, PROGRAM + entry_offset, 1);
    say_range(script, 1, "old", JIT, JIT + 16);
    say_samples(script, 1, JIT, 2);
    say_fork(script, 1, 2, 2);
    say_range(script, 2, "new", JIT, JIT + 16);
    say_samples(script, 2, JIT, 4);
    say_reopen(script);
    say_range(script, 0, "global", JIT + 32, JIT + 48);
    say_samples(script, 1, JIT + 32, 8);
    say_samples(script, 2, JIT + 64, 16);
    say_exit(script, 2, 2);
    say_range(script, 2, "late", JIT + 64, JIT + 80)->time -= 2 * OP_MILLISECOND;
    return 0;
}

static int tear_down(void **state)
{
    script_destroy(*state);
    return 0;
}

static const struct {
    const char *name;
    uint32_t pid;
    uint64_t samples;
} truth[] = {{"_start", 1, 1}, {"old", 1, 2}, {"new", 2, 4}, {"global", 1, 8}, {"late", 2, 16}};

static void print_samples(const struct findings *found, FILE *result)
{
    for (size_t i = 0; i < OP_COUNT_OF(truth); i++)
        fprintf(result, "%" PRIu64 " ", samples_in(found, truth[i].pid, truth[i].name));
}

static int read_session(void *context, FILE *result)
{
    struct findings found;
    int status = try_reading(((struct script *)context)->scratch.path, 0, 0, &found);
    if (!status) {
        print_samples(&found, result);
        assert_int_equal(found.warnings, 0);
    }
    findings_free(&found);
    return status;
}

static void the_reader_gives_everything_or_an_error(void **state)
{
    assert_int_equal(script_play(*state), 0);
    fail_each_allocation(read_session, *state, "1 2 4 8 16 ");
}

static uint32_t one_bucket(void *context, const struct op_profile_group *group)
{
    (void)context;
    (void)group;
    return 1;
}

static int keep_sums(void *context, const struct op_profile_sum *sums, size_t count)
{
    struct findings *found = context;
    int status = 0;
    for (size_t i = 0; !status && i < count; i++)
        status = OP_ARRAY_APPEND(
            &found->counts, (struct found_count){.count = {sums[i].stack, sums[i].samples, 0}});
    return status;
}

static int read_sums(const struct script *script, FILE *result)
{
    struct findings found = {.profile = op_profile_create(OP_KEEP_SYMBOLS)};
    struct op_profile_visitor visitor = {.omits = OP_WITHOUT_CPU | OP_WITHOUT_TID |
                                                  OP_WITHOUT_PROCESS | OP_WITHOUT_COMPILATION,
                                         .step = OP_ONE_STEP,
                                         .method = {OP_DERIVED_UPDATE, 1, true},
                                         .context = &found,
                                         .bucket = one_bucket,
                                         .sums = keep_sums};
    int status = found.profile
                     ? op_profile_read(found.profile, script->scratch.path, &visitor, NULL, NULL)
                     : -ENOMEM;
    for (size_t i = 0; !status && i < OP_COUNT_OF(truth); i++)
        fprintf(result, "%" PRIu64 " ", samples_in(&found, 0, truth[i].name));
    findings_free(&found);
    return status;
}

/* The second read has enough memory, and shows whether the first has left a wrong summary. */
static int summarize_and_read(void *context, FILE *result)
{
    const struct script *script = context;
    int status = read_sums(script, result);
    allocations_stop_failing();
    char text[64] = "", pattern[PATH_MAX];
    FILE *again = fmemopen(text, sizeof text, "w");
    assert_int_equal(read_sums(script, again), 0);
    fclose(again);
    assert_string_equal(text, "1 2 4 8 16 ");

    glob_t derived = {0};
    snprintf(pattern, sizeof pattern, "%s/*.op??[!g]*", script->scratch.path);
    assert_int_equal(glob(pattern, 0, NULL, &derived), 0);
    for (size_t i = 0; i < derived.gl_pathc; i++)
        unlink(derived.gl_pathv[i]);
    globfree(&derived);
    return status;
}

static void a_summary_is_right_or_is_not_written(void **state)
{
    assert_int_equal(script_play(*state), 0);
    fail_each_allocation(summarize_and_read, *state, "1 2 4 8 16 ");
}

/* A collector goes on. It may lose a name, or samples that it counts, but gives no wrong name. */
static int collect(void *context, FILE *result)
{
    struct script *script = context;
    script->scratch = scratch_create();
    int status = script_play(script);
    allocations_stop_failing();
    if (!status) {
        struct findings found = read_profile(script->scratch.path, 0, 0);
        print_samples(&found, result);
        assert_int_equal(found.warnings, 0);
        assert_int_equal(found.samples + op_samples_lost(found.summary.counters), SAMPLES);
        for (size_t i = 0; i < OP_COUNT_OF(truth); i++)
            assert_in_range(samples_in(&found, 0, truth[i].name), 0, truth[i].samples);
        findings_free(&found);
    }
    scratch_remove(&script->scratch);
    return an_allocation_failed() ? -ENOMEM : status;
}

static void the_collector_accounts_for_every_sample(void **state)
{
    fail_each_allocation(collect, *state, "1 2 4 8 16 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_reader_gives_everything_or_an_error, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_summary_is_right_or_is_not_written, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_collector_accounts_for_every_sample, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
