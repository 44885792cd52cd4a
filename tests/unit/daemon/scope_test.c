/* What the collector takes from a stand-in for /proc: scopes, cgroups, and reads that hang. */
#include "tests/unit/collector_script.h"
#include "tests/unit/kernel_root.h"

enum {
    JIT = 0x70000000,
    JIT_END = JIT + 0x10000
};
#define ANON "anon (tgid:7 range:0x70000000-0x7000ffff)"

struct fixture {
    struct fake_root *root;
    struct script *script;
    struct findings findings;
    struct op_buffer heard; /* by an observer */
    int fifo;
};

static void hear_process(void *context, const struct op_process_news *news)
{
    static const char *const words[] = {"found", "fork", "exec", "exit"};
    op_buffer_printf(context, "%s %u;", words[news->what], news->pid);
}

static void hear_mapping(void *context, uint32_t pid, uint64_t time, const struct op_mmap *mapping)
{
    (void)time, (void)mapping;
    op_buffer_printf(context, "map %u;", pid);
}

static void put(const struct fixture *fixture, uint32_t pid, const char *file, const char *text)
{
    char path[64];
    snprintf(path, sizeof path, "proc/%u/%s", pid, file);
    fake_root_write(fixture->root, path, text);
}

static void add_to_proc(const struct fixture *fixture, uint32_t pid, const char *cgroup_file)
{
    char thread[32];
    snprintf(thread, sizeof thread, "task/%u/stat", pid);
    put(fixture, pid, "stat", "7 (vm) R 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 0 0 0 0 1 2 3\n");
    put(fixture, pid, thread, "");
    put(fixture, pid, "maps", "70000000-70010000 rwxp 00000000 00:00 0\n");
    put(fixture, pid, "cgroup", cgroup_file);
}

static int set_up(void **state)
{
    struct fixture *fixture = *state = calloc(1, sizeof *fixture);
    assert_non_null(fixture);
    void *root;
    assert_int_equal(fake_root_create(&root), 0);
    fixture->root = root;
    fake_root_write(root, "proc/uptime", "");
    struct script *script = fixture->script = script_create();
    script->root = fixture->root->fd;
    script->context = fixture;
    script->observer = (struct op_observer){
        .context = &fixture->heard, .process = hear_process, .mapping = hear_mapping};
    return 0;
}

static int set_up_cgroup(void **state)
{
    static const struct op_cgroup_path chosen = {.text = "/in"};
    set_up(state);
    ((struct fixture *)*state)->script->options.cgroup = &chosen;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    void *root = fixture->root;
    findings_free(&fixture->findings);
    script_destroy(fixture->script);
    op_buffer_free(&fixture->heard);
    free(fixture);
    return fake_root_destroy(&root);
}

static const struct findings *play(struct fixture *fixture)
{
    assert_int_equal(script_play(fixture->script), 0);
    if (fixture->script->counters.samples)
        fixture->findings = read_profile(fixture->script->scratch.path, 0, 0);
    return &fixture->findings;
}

static void assert_heard(struct fixture *fixture, const char *expected)
{
    assert_string_equal(op_buffer_text(&fixture->heard), expected);
}

static void only_the_cgroup_and_those_below_it_are_followed(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    add_to_proc(fixture, 5, "0::/in/below\n");
    add_to_proc(fixture, 6, "4:memory:/in\n0::/inner\n");
    say_mmap(script, 6, JIT, JIT_END, "//anon");
    say_fork(script, 6, 8, 8);
    say_fork(script, 5, 9, 9);
    say_exec(script, 6, "outsider");
    say_mmap(script, 6, JIT, JIT_END, "//anon");
    say_range(script, 6, "outsider's", JIT, JIT_END);
    say_range(script, 5, "insider's", JIT, JIT_END);
    say_exit(script, 6, 6);
    play(fixture);
    assert_heard(fixture, "found 5;map 5;fork 9;");
    assert_int_equal(script->counters.mappings, 1);
    assert_int_equal(script->counters.mappings_refused, 1);
    assert_int_equal(script->counters.processes, 2);
}

static void move_in(void *fixture)
{
    put(fixture, 7, "cgroup", "0::/in\n");
}

static void move_out(void *fixture)
{
    put(fixture, 7, "cgroup", "0::/out\n");
}

static void an_exec_follows_a_move_in_either_direction(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    add_to_proc(fixture, 7, "0::/out\n");
    say_call(script, move_in);
    say_exec(script, 7, "inside");
    say_mmap(script, 7, JIT, JIT_END, "//anon");
    say_call(script, move_out);
    say_exec(script, 7, "outside");
    say_mmap(script, 7, JIT, JIT_END, "//anon");
    play(fixture);
    assert_heard(fixture, "exec 7;map 7;exit 7;");
    assert_int_equal(script->counters.processes, 0);
}

static void a_sample_brings_in_a_process_that_is_gone_from_proc(void **state)
{
    struct fixture *fixture = *state;
    say_exec(fixture->script, 7, "short");
    say_mmap(fixture->script, 7, JIT, JIT_END, "//anon");
    say_samples(fixture->script, 7, JIT, 3);
    assert_int_equal(samples_in(play(fixture), 7, ANON), 3);
}

static void a_running_process_comes_in_goes_out_and_comes_back(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    add_to_proc(fixture, 7, "0::/out\n");
    say_call(script, move_in);
    say_samples(script, 7, JIT, 1);
    say_call(script, move_out);
    for (int i = 0; i < 2; i++) {
        script->time += 2 * OP_SECOND;
        add_record(script, OP_RECORD_THROTTLE, 0);
        say_call(script, move_out);
    }
    say_mmap(script, 7, JIT, JIT_END, "//anon");
    say_range(script, 7, "refused", JIT, JIT_END);
    say_call(script, move_in);
    say_samples(script, 7, JIT, 2);
    assert_int_equal(samples_in(play(fixture), 7, ANON), 3);
    assert_heard(fixture, "found 7;map 7;exit 7;found 7;map 7;");
    assert_int_equal(script->counters.mappings_refused, 1);
}

static void a_name_brings_in_a_process_that_was_just_moved(void **state)
{
    struct fixture *fixture = *state;
    add_to_proc(fixture, 7, "0::/out\n");
    say_exec(fixture->script, 7, "vm");
    say_call(fixture->script, move_in);
    say_range(fixture->script, 7, "early", JIT, JIT_END);
    say_samples(fixture->script, 7, JIT, 3);
    assert_int_equal(samples_in(play(fixture), 7, "early"), 3);
}

static void choose_pid(struct script *script, const uint32_t *pid)
{
    script->options.pids = pid;
    script->options.pid_count = 1;
}

static void with_pids_neither_a_name_nor_a_loss_brings_in_an_outsider(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    choose_pid(script, &(uint32_t){7});
    add_to_proc(fixture, 7, "0::/\n");
    add_to_proc(fixture, 8, "0::/\n");
    say_range(script, 8, "outsider's", JIT, JIT_END);
    add_record(script, OP_RECORD_LOST, 0)->lost.count = 1;
    play(fixture);
    assert_heard(fixture, "found 7;map 7;");
    assert_int_equal(script->counters.mappings_refused, 1);
}

static uint64_t samples_in_cgroup(const struct findings *found, const char *cgroup)
{
    uint64_t samples = 0;
    for (size_t i = 0; i < found->counts.count; i++) {
        const struct found_count *count = &found->counts.items[i];
        if (!strcmp(found->profile->threads.items[count->thread].cgroup, cgroup))
            samples += count->count.samples;
    }
    return samples;
}

static const char *path_of_cgroup(struct op_record_source *source, uint64_t id)
{
    (void)source;
    return id == 1 ? "/a" : id == 2 ? "/b" : NULL;
}

static void a_sample_belongs_to_the_cgroup_that_it_carries(void **state)
{
    struct fixture *fixture = *state;
    fixture->script->source.cgroup_path = path_of_cgroup;
    add_to_proc(fixture, 7, "0::/now\n");
    static const uint64_t ids[] = {1, 2, 2, 1, 2, 2, 3};
    for (size_t i = 0; i < OP_COUNT_OF(ids); i++)
        add_record(fixture->script, OP_RECORD_SAMPLE, 7)->sample =
            (struct op_sample){.ip = JIT, .cgroup = ids[i]};
    const struct findings *found = play(fixture);
    assert_int_equal(samples_in_cgroup(found, "/a"), 2);
    assert_int_equal(samples_in_cgroup(found, "/b"), 4);
    assert_int_equal(samples_in_cgroup(found, "/now"), 1);
}

static void samples_without_a_cgroup_follow_proc_within_a_second(void **state)
{
    struct fixture *fixture = *state;
    add_to_proc(fixture, 7, "4:memory:/version/1\n0::/\n");
    say_samples(fixture->script, 7, JIT, 1000);
    say_call(fixture->script, move_in);
    say_samples(fixture->script, 7, JIT, 3000);
    const struct findings *found = play(fixture);
    assert_int_equal(samples_in_cgroup(found, "/"), 1000);
    assert_int_equal(samples_in_cgroup(found, "/in"), 3000);
}

/* The reader's thread blocks on the file until release_maps(). */
static void hang_maps(void *context)
{
    struct fixture *fixture = context;
    assert_int_equal(unlinkat(fixture->root->fd, "proc/7/maps", 0), 0);
    assert_int_equal(mkfifoat(fixture->root->fd, "proc/7/maps", 0600), 0);
}

static void await_reader(void *context)
{
    struct fixture *fixture = context;
    fixture->fifo = openat(fixture->root->fd, "proc/7/maps", O_WRONLY);
    assert_true(fixture->fifo >= 0);
}

static void release_maps(void *context)
{
    struct fixture *fixture = context;
    assert_int_equal(renameat(fixture->root->fd, "proc/7", fixture->root->fd, "gone"), 0);
    op_close(&fixture->fifo);
}

static void play_live(struct fixture *fixture)
{
    struct op_record_source *source = &fixture->script->source;
    source->live = true;
    source->samples_fd = open("/dev/null", O_RDONLY); /* always readable */
    play(fixture);
    op_close(&source->samples_fd);
}

static void a_read_that_hangs_does_not_stop_the_counting(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    script->time = op_now();
    add_to_proc(fixture, 7, "0::/\n");
    say_call(script, hang_maps);
    say_exec(script, 7, "vm");
    say_samples(script, 7, 0x5000, 5);
    say_call(script, await_reader);
    say_call(script, release_maps);
    play_live(fixture);
    assert_int_equal(script->counters.samples, 5);
}

static void a_late_answer_does_not_bring_back_a_process_that_has_exited(void **state)
{
    struct fixture *fixture = *state;
    struct script *script = fixture->script;
    script->time = op_now();
    choose_pid(script, &(uint32_t){7});
    add_to_proc(fixture, 7, "0::/\n");
    add_record(script, OP_RECORD_LOST, 0)->lost.count = 1;
    say_call(script, hang_maps);
    say_call(script, await_reader);
    say_exit(script, 7, 7);
    say_call(script, release_maps);
    say_reopen(script);
    play_live(fixture);
    assert_heard(fixture, "found 7;map 7;exit 7;");
    assert_int_equal(script->counters.processes, 0);
}

static void every_observer_is_called(void **state)
{
    struct fixture *fixture = *state;
    struct op_observers observers = {0};
    for (int i = 0; i < 20; i++)
        assert_int_equal(op_observers_add(&observers, &fixture->script->observer), 0);
    op_notify_mapping(&observers, 7, 0, NULL);
    assert_int_equal(fixture->heard.size, 20 * strlen("map 7;"));
    OP_ARRAY_FREE(&observers.list);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define CGROUP_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_cgroup, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CGROUP_TEST(only_the_cgroup_and_those_below_it_are_followed),
        CGROUP_TEST(an_exec_follows_a_move_in_either_direction),
        CGROUP_TEST(a_sample_brings_in_a_process_that_is_gone_from_proc),
        CGROUP_TEST(a_running_process_comes_in_goes_out_and_comes_back),
        CGROUP_TEST(a_name_brings_in_a_process_that_was_just_moved),
        TEST(with_pids_neither_a_name_nor_a_loss_brings_in_an_outsider),
        TEST(a_sample_belongs_to_the_cgroup_that_it_carries),
        TEST(samples_without_a_cgroup_follow_proc_within_a_second),
        TEST(a_read_that_hangs_does_not_stop_the_counting),
        TEST(a_late_answer_does_not_bring_back_a_process_that_has_exited),
        TEST(every_observer_is_called),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
