#include "tests/unit/collector_script.h"
#include "tests/unit/kernel_root.h"

#include <dlfcn.h>

#define KERNEL_CODE UINT64_C(0xffffc90000400000)
enum {
    JIT = 0x70000000,
    JIT_END = JIT + 0x10000,
    PROGRAM = 0x10000000,
    PROGRAM_END = 0x20000000
};

struct fixture {
    struct script *script;
    struct findings findings;
    char *program;     /* this test's own file stands in for a profiled one */
    uint64_t function; /* where set_up() lies when that is mapped at PROGRAM */
};

static int set_up(void **state)
{
    struct fixture *fixture = *state = calloc(1, sizeof *fixture);
    assert_non_null(fixture);
    fixture->program = realpath("/proc/self/exe", NULL);
    Dl_info own;
    struct op_elf *elf;
    int fd = open("/proc/self/exe", O_RDONLY);
    assert_true(dladdr((void *)set_up, &own));
    assert_int_equal(op_elf_open(fd, &elf, NULL), 0);
    size_t count;
    uint64_t address =
        (uintptr_t)set_up - (uintptr_t)own.dli_fbase + op_elf_segments(elf, &count)->address;
    assert_true(op_elf_offset_of(elf, address, &fixture->function));
    fixture->function += PROGRAM;
    op_elf_close(elf);
    close(fd);

    fixture->script = script_create();
    say_exec(fixture->script, 1, "vm");
    say_mmap(fixture->script, 1, PROGRAM, PROGRAM_END, fixture->program);
    say_mmap(fixture->script, 1, JIT, JIT_END, "//anon");
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    findings_free(&fixture->findings);
    script_destroy(fixture->script);
    free(fixture->program);
    free(fixture);
    return 0;
}

static struct script *script_of(void **state)
{
    return ((struct fixture *)*state)->script;
}

static const struct findings *play(void **state)
{
    struct fixture *fixture = *state;
    assert_int_equal(script_play(fixture->script), 0);
    fixture->findings = read_profile(fixture->script->scratch.path, 0, 0);
    assert_int_equal(fixture->findings.warnings, 0);
    assert_int_equal(fixture->findings.samples, fixture->script->counters.samples);
    return &fixture->findings;
}

static void files_the_kernel_and_anonymous_memory_are_told_apart(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    say_samples(script, 1, fixture->function + 1, 1);
    say_samples(script, 1, KERNEL_CODE, 2);
    say_samples(script, 1, JIT + 8, 30);
    say_samples(script, 1, 0x5123, 4);
    add_record(script, OP_RECORD_LOST, 0)->lost =
        (__typeof__((struct op_record){0}.lost)){.count = 9, .samples = true};
    const struct findings *found = play(state);
    assert_int_equal(samples_in(found, 1, "set_up"), 1);
    assert_int_equal(samples_in(found, 1, "/no-vmlinux"), 2);
    assert_int_equal(samples_in(found, 1, "anon (tgid:1 range:0x70000000-0x7000ffff)"), 30);
    assert_int_equal(samples_in(found, 1, "anon (tgid:1 range:0x5000-0x5fff)"), 4);
    assert_string_equal(found->profile->threads.items[0].app, fixture->program);
    assert_string_equal(found->profile->threads.items[0].command, "vm");
    assert_int_equal(op_samples_lost(found->summary.counters), 9);
    assert_int_equal(script->counters.unknown, 34);
    assert_int_equal(script->misses, 4);
}

static void a_reused_address_has_each_name_for_its_time(void **state)
{
    struct script *script = script_of(state);
    say_range(script, 1, "A", JIT, JIT + 0x100);
    say_samples(script, 1, JIT + 8, 1000);
    say_range(script, 1, "B", JIT, JIT + 0x100);
    say_samples(script, 1, JIT + 8, 2000);
    const struct findings *found = play(state);
    assert_int_equal(samples_in(found, 1, "A"), 1000);
    assert_int_equal(samples_in(found, 1, "B"), 2000);
    assert_int_equal(script->counters.mappings, 1);
    assert_int_equal(script->misses, 0);
}

static void a_range_cuts_only_what_it_overlaps(void **state)
{
    struct script *script = script_of(state);
    say_range(script, 1, "outer", JIT, JIT + 0x300);
    say_range(script, 1, "inner", JIT + 0x100, JIT + 0x200);
    say_range(script, 1, NULL, JIT + 0x280, JIT + 0x290);
    say_samples(script, 1, JIT + 0xff, 1);
    say_samples(script, 1, JIT + 0x100, 2);
    say_samples(script, 1, JIT + 0x200, 4);
    say_samples(script, 1, JIT + 0x28f, 8);
    say_samples(script, 1, JIT + 0x290, 16);
    say_samples(script, 1, JIT + 0x300, 32);
    const struct findings *found = play(state);
    assert_int_equal(samples_in(found, 1, "outer"), 21);
    assert_int_equal(samples_in(found, 1, "inner"), 2);
    assert_int_equal(samples_in(found, 1, "anon"), 40);
}

static void a_moved_range_leaves_its_old_place(void **state)
{
    struct script *script = script_of(state);
    say_range(script, 1, "moved", JIT, JIT + 0x100);
    say_samples(script, 1, JIT, 1);
    say_range(script, 1, NULL, JIT, JIT + 0x80)->verb = OP_RANGE_MOVE;
    say_range(script, 1, NULL, JIT + 0x4000, JIT)->verb = OP_RANGE_MOVE;
    say_samples(script, 1, JIT, 2);
    say_samples(script, 1, JIT + 0x17f, 4);
    const struct findings *found = play(state);
    assert_int_equal(samples_in(found, 1, "moved"), 5);
    assert_int_equal(samples_in(found, 1, "anon"), 2);
    assert_int_equal(script->counters.mappings_refused, 1);
}

static void a_late_name_reaches_an_ended_process_in_an_earlier_segment(void **state)
{
    struct script *script = script_of(state);
    say_samples(script, 1, JIT, 5);
    say_exit(script, 1, 1);
    say_reopen(script);
    script->time += 60 * OP_SECOND;
    say_samples(script, 2, KERNEL_CODE, 1);
    say_range(script, 1, "late", JIT, JIT + 1);
    assert_int_equal(samples_in(play(state), 1, "late"), 5);
}

static void an_earlier_time_stamp_corrects_a_name_already_given(void **state)
{
    struct script *script = script_of(state);
    say_range(script, 1, "first", JIT, JIT + 0x10);
    say_samples(script, 1, JIT, 1);
    uint64_t replaced = script->time + 1;
    say_samples(script, 1, JIT, 2);
    say_range(script, 1, "third", JIT, JIT + 0x10);
    say_range(script, 1, "second", JIT, JIT + 0x10)->time = replaced;
    say_reopen(script);
    say_samples(script, 1, JIT, 4);
    const struct findings *found = play(state);
    assert_int_equal(samples_in(found, 1, "first"), 1);
    assert_int_equal(samples_in(found, 1, "second"), 2);
    assert_int_equal(samples_in(found, 1, "third"), 4);
}

static void fork_inherits_and_exec_and_a_reused_pid_do_not(void **state)
{
    struct script *script = script_of(state);
    say_range(script, 1, "inherited", JIT, JIT + 0x10);
    for (uint32_t pid = 2; pid < 10; pid++)
        say_fork(script, pid - 1, pid, pid);
    say_range(script, 1, "parent's", JIT, JIT + 0x10);
    say_samples(script, 2, JIT, 1);
    say_samples(script, 9, JIT, 2);
    say_exec(script, 2, "other");
    say_samples(script, 2, JIT, 4);
    say_exit(script, 3, 3);
    say_fork(script, 2, 3, 3);
    say_samples(script, 3, JIT, 8);
    const struct findings *found = play(state);
    assert_int_equal(samples_in(found, 2, "inherited"), 1);
    assert_int_equal(samples_in(found, 9, "inherited"), 2);
    assert_int_equal(samples_in(found, 0, "anon"), 12);
}

static void a_process_lasts_as_long_as_its_last_thread(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    say_fork(script, 1, 1, 7);
    say_exit(script, 1, 1);
    script->time += 60 * OP_SECOND;
    say_samples(script, 1, fixture->function, 1);
    script->steps.items[script->steps.count - 1].record.tid = 7;
    const struct findings *found = play(state);
    assert_int_equal(samples_in(found, 1, "set_up"), 1);
    assert_int_equal(found->profile->threads.items[0].tid, 7);
    assert_string_equal(found->profile->threads.items[0].command, "vm");
}

static void a_pid_wins_over_none_and_only_a_file_ends_a_range(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    say_range(script, 1, "own", JIT, JIT + 0x10);
    say_range(script, 0, "everyone's", JIT, JIT + 0x20);
    say_mmap(script, 1, JIT, JIT_END, "/memfd:code (deleted)");
    say_samples(script, 1, JIT, 1);
    say_samples(script, 1, JIT + 0x10, 2);
    say_range(script, 0, NULL, JIT, JIT + 0x20);
    say_mmap(script, 1, JIT, JIT + 0x1000000, fixture->program);
    say_samples(script, 1, JIT, 4);
    const struct findings *found = play(state);
    assert_int_equal(samples_in(found, 1, "own"), 1);
    assert_int_equal(samples_in(found, 1, "everyone's"), 2);
    assert_int_equal(samples_in(found, 1, fixture->program), 4);
}

static void a_range_without_a_pid_covers_files_only_in_running_processes(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    say_samples(script, 1, fixture->function, 1);
    say_range(script, 0, "patched", fixture->function, fixture->function + 4);
    say_samples(script, 1, fixture->function, 2);
    say_exec(script, 2, "later");
    say_mmap(script, 2, PROGRAM, PROGRAM_END, fixture->program);
    say_samples(script, 2, fixture->function, 4);
    say_range(script, 0, NULL, fixture->function, fixture->function + 4);
    say_samples(script, 1, fixture->function, 8);
    const struct findings *found = play(state);
    assert_int_equal(samples_in(found, 1, "set_up"), 9);
    assert_int_equal(samples_in(found, 1, "patched"), 2);
    assert_int_equal(samples_in(found, 2, "set_up"), 4);
}

static void a_segment_stands_alone(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    struct op_range_op *op = say_range(script, 1, "old", JIT, JIT + 0x10);
    op->details.code = (struct op_bytes){"\xeb\xfe", 2};
    say_samples(script, 1, fixture->function, 1);
    say_reopen(script);
    say_samples(script, 1, JIT, 2);
    say_samples(script, 1, fixture->function, 4);
    assert_int_equal(script_play(script), 0);
    assert_int_equal(unlinkat(script->scratch.folder, op_segment_name(1).text, 0), 0);
    const struct findings *found = &fixture->findings;
    fixture->findings = read_profile(script->scratch.path, 0, 0);
    assert_int_equal(samples_in(found, 1, "old"), 2);
    assert_int_equal(samples_in(found, 1, "set_up"), 4);
    const struct op_profile_symbol *old =
        leaf_of(found, found->counts.items[found->counts.count - 1].count.stack);
    assert_int_equal(old->code.size, 2);
    assert_memory_equal(old->code.data, "\xeb\xfe", 2);
}

static void a_sample_during_exec_belongs_to_the_new_program(void **state)
{
    struct fixture *fixture = *state;
    say_exec(fixture->script, 2, "new");
    say_samples(fixture->script, 2, KERNEL_CODE, 1);
    say_mmap(fixture->script, 2, PROGRAM, PROGRAM_END, fixture->program);
    assert_string_equal(play(state)->profile->threads.items[0].app, fixture->program);
}

static void another_file_at_the_path_gives_no_names(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    say_exec(script, 2, "stranger");
    say_mmap(script, 2, PROGRAM, PROGRAM_END, fixture->program);
    script->steps.items[script->steps.count - 1].record.mmap.inode++;
    say_samples(script, 2, fixture->function, 3);
    assert_int_equal(samples_in(play(state), 2, fixture->program), 3);
}

static void ended_processes_are_forgotten(void **state)
{
    struct script *script = script_of(state);
    for (uint32_t i = 0; i < 20000; i++) {
        uint32_t pid = 2 + i % 500;
        say_fork(script, 1, pid, pid);
        say_range(script, pid, "short", JIT, JIT + 1);
        say_samples(script, pid, JIT, 1);
        say_exit(script, pid, pid);
    }
    script->time += 10 * OP_SECOND;
    say_samples(script, 1, JIT, 1);
    assert_int_equal(samples_in(play(state), 0, "short"), 20000);
    assert_int_equal(script->counters.processes, 1);
    assert_int_equal(script->counters.mappings, 0);
}

static void a_name_that_follows_a_lost_exec_is_the_new_programs(void **state)
{
    void *fake;
    assert_int_equal(fake_root_create(&fake), 0);
    struct fake_root *root = fake;
    fake_root_write(root, "proc/7/stat",
                    "7 (new) R 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 0 0 0 0 1 2 3\n");
    fake_root_write(root, "proc/7/task/7/stat", "");
    assert_int_equal(symlinkat("/new", root->fd, "proc/7/exe"), 0);

    struct script *script = script_of(state);
    script->root = root->fd;
    say_exec(script, 7, "old");
    say_mmap(script, 7, 0x1000, 0x2000, "/old");
    add_record(script, OP_RECORD_LOST, 0)->lost.count = 1;
    uint64_t written = script->time += OP_MILLISECOND;
    add_record(script, OP_RECORD_THROTTLE, 0);
    say_range(script, 7, "meanwhile", JIT, JIT + 16)->time = written;
    say_samples(script, 7, JIT, 3);
    assert_int_equal(samples_in(play(state), 7, "meanwhile"), 3);
    assert_int_equal(fake_root_destroy(&fake), 0);
}

static void add_recorded(void *context, uint32_t run, uint64_t time, uint64_t duration)
{
    (void)run, (void)time;
    *(uint64_t *)context += duration;
}

static int skip_group(void *context, const struct op_profile_group *group)
{
    (void)context, (void)group;
    return 0;
}

static uint64_t recorded_between(const struct fixture *fixture, uint64_t since, uint64_t until)
{
    uint64_t recorded = 0;
    struct op_profile_summary summary = {0};
    struct op_profile_visitor visitor = {.since = since,
                                         .until = until,
                                         .context = &recorded,
                                         .group = skip_group,
                                         .recorded = add_recorded};
    assert_int_equal(op_profile_read(fixture->findings.profile, fixture->script->scratch.path,
                                     &visitor, &summary, NULL),
                     0);
    return recorded;
}

static void the_slices_cover_idle_time_once_and_without_holes(void **state)
{
    struct script *script = script_of(state);
    static const unsigned pauses_ms[] = {0, 1300, 5400, 700, 20000, 2000000, 1500};
    for (size_t i = 0; i < OP_COUNT_OF(pauses_ms); i++) {
        script->time += pauses_ms[i] * OP_MILLISECOND;
        say_samples(script, 1, JIT, 3);
    }
    const struct op_profile_summary *summary = &play(state)->summary;
    assert_int_equal(summary->last_time, WALL + script->time);
    assert_int_equal(recorded_between(*state, 0, 0), summary->last_time - summary->first_time);
    uint64_t second = summary->first_time - summary->first_time % OP_SECOND;
    assert_int_equal(recorded_between(*state, second + 10 * OP_SECOND, second + 13 * OP_SECOND),
                     3 * OP_SECOND);
}

static void each_sample_of_a_group_is_named_as_it_would_be_alone(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    uint64_t in_range = PROGRAM_END + fixture->function - PROGRAM;
    say_mmap(script, 1, PROGRAM_END, 2 * PROGRAM_END - PROGRAM, fixture->program);
    say_range(script, 1, "patch", in_range, in_range + 1);
    say_range(script, 1, "generated", JIT, JIT + 16);
    const uint64_t addresses[] = {fixture->function, JIT, in_range, in_range + 1,
                                  fixture->function + 1};
    struct op_grouped_sample samples[OP_GROUP_LIMIT - 6];
    for (size_t i = 0; i < OP_COUNT_OF(samples); i++)
        samples[i] = (struct op_grouped_sample){.time = script->time + OP_MILLISECOND + i,
                                                .ip = addresses[i % 5],
                                                .weight = OP_MILLISECOND};
    struct op_sample_group group = {samples, OP_COUNT_OF(samples)};
    /* Ten groups are enough for the slice to count them in an array. */
    for (int i = 0; i < 10; i++)
        add_record(script, OP_RECORD_SAMPLE, 1)->sample =
            (struct op_sample){.ip = JIT, .group = &group};
    const struct findings *found = play(state);
    assert_int_equal(found->samples, 2510);
    assert_int_equal(samples_in(found, 1, "set_up"), 1500);
    assert_int_equal(samples_in(found, 1, "patch"), 500);
    assert_int_equal(samples_in(found, 1, "generated"), 510);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(files_the_kernel_and_anonymous_memory_are_told_apart),
        TEST(a_reused_address_has_each_name_for_its_time),
        TEST(a_range_cuts_only_what_it_overlaps),
        TEST(a_moved_range_leaves_its_old_place),
        TEST(a_late_name_reaches_an_ended_process_in_an_earlier_segment),
        TEST(an_earlier_time_stamp_corrects_a_name_already_given),
        TEST(fork_inherits_and_exec_and_a_reused_pid_do_not),
        TEST(a_process_lasts_as_long_as_its_last_thread),
        TEST(a_pid_wins_over_none_and_only_a_file_ends_a_range),
        TEST(a_range_without_a_pid_covers_files_only_in_running_processes),
        TEST(a_segment_stands_alone),
        TEST(a_sample_during_exec_belongs_to_the_new_program),
        TEST(another_file_at_the_path_gives_no_names),
        TEST(a_name_that_follows_a_lost_exec_is_the_new_programs),
        TEST(each_sample_of_a_group_is_named_as_it_would_be_alone),
        TEST(ended_processes_are_forgotten),
        TEST(the_slices_cover_idle_time_once_and_without_holes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
