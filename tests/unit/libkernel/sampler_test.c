/* The live source against the real kernel, sampling this test's own children. */
#include "libkernel/perf/sampler.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libkernel/perf/cgroup_paths.h"
#include "libkernel/perf/support.h"
#include "libutil/clock.h"
#include "tests/unit/unit.h"

enum {
    PAGES = 200,
    THREADS = 100,
    ROUNDS = 40, /* of a race that a single round seldom meets */
    FLOOD = 300000
};

struct run {
    struct op_record_source *source;
    uint32_t child;
    int gate;
    uint64_t samples[2], in_pages, lost_samples, lost_changes, mappings;
    uint64_t forks, exits, gaps;
};

/* The page faults of this function are the tests' exact workload. */
static __attribute__((noinline, section("toucher"), no_sanitize("address", "thread"))) void
touch(volatile char *page)
{
    *page = 1;
}

extern const char __start_toucher[], __stop_toucher[];

static void fault(int times)
{
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* Fetching its code must not be one of its faults. */
    for (const volatile char *code = __start_toucher; code < __stop_toucher; code++)
        (void)*code;
    for (int i = 0; i < times; i++) {
        touch(page);
        madvise(page, 1, MADV_DONTNEED);
    }
    munmap(page, 1);
}

static void count(void *context, const struct op_record *record)
{
    struct run *run = context;
    if (record->type == OP_RECORD_SAMPLE) {
        const char *ip = (const char *)(uintptr_t)record->sample.ip;
        run->samples[record->sample.event]++;
        run->in_pages += !record->sample.event && ip >= __start_toucher && ip < __stop_toucher;
    }
    if (record->type == OP_RECORD_LOST)
        *(record->lost.samples ? &run->lost_samples : &run->lost_changes) += record->lost.count;
    run->gaps += record->type == OP_RECORD_LOST && !record->lost.samples;
    run->mappings += record->type == OP_RECORD_MMAP;
    run->forks += record->type == OP_RECORD_FORK;
    run->exits += record->type == OP_RECORD_EXIT;
}

static struct op_perf_support need_sampling(void)
{
    struct op_perf_support support;
    struct op_error error;
    int root = open("/", O_RDONLY | O_DIRECTORY);
    int status = op_perf_support_probe(root, &support, &error);
    close(root);
    op_perf_support_free(&support);
    if (status && !geteuid())
        fail_msg("%s", error.text);
    if (status) {
        print_message("%s\n", error.text);
        skip();
    }
    return support;
}

static void wait_at(int gate)
{
    char byte;
    while (read(gate, &byte, 1) > 0)
        continue;
}

/* Tells the test that no more threads or children will start before the gate opens. */
static void arrive_at(int gate)
{
    shutdown(gate, SHUT_WR);
}

/* The child's work waits at a gate, which go() opens. */
static void spawn(struct run *run, void (*work)(int gate))
{
    int gate[2];
    need_sampling();
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, gate), 0);
    *run = (struct run){.child = (uint32_t)fork(), .gate = gate[1]};
    if (!run->child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(gate[1]);
        work(gate[0]);
        _exit(0);
    }
    close(gate[0]);
}

static void attach(struct run *run, const char *events)
{
    struct op_sampler_options options = {.events = events, .pids = &run->child, .pid_count = 1};
    struct op_error error;
    if (op_sampler_open(&options, &run->source, &error))
        fail_msg("%s", error.text);
}

static void begin(struct run *run, const char *events, void (*work)(int gate))
{
    spawn(run, work);
    attach(run, events);
}

/* Reads as a collector does until the child has arrived, and once more. */
static void open_gate(struct run *run)
{
    struct pollfd news[] = {{run->gate, POLLIN, 0}, {run->source->changes_fd, POLLIN, 0}};
    do {
        assert_true(poll(news, 2, 60000) > 0);
        assert_int_equal(run->source->drain(run->source, UINT64_MAX, count, run), 0);
    } while (!news[0].revents);
    close(run->gate);
}

static void go(struct run *run)
{
    assert_int_equal(run->source->set_sampling(run->source, true), 0);
    open_gate(run);
}

static void finish(struct run *run)
{
    struct op_record_source *source = run->source;
    struct pollfd news[] = {{source->samples_fd, POLLIN, 0}, {source->changes_fd, POLLIN, 0}};
    int status;
    while (!(status = source->drain(source, UINT64_MAX, count, run)))
        poll(news, 2, 1000);
    assert_int_equal(status, 1);
    source->destroy(source);
    waitpid((pid_t)run->child, NULL, 0);
}

static void *fault_after_gate(void *gate)
{
    wait_at((int)(intptr_t)gate);
    fault(PAGES);
    return NULL;
}

static void threads_and_children(int gate)
{
    pthread_t early, late;
    pthread_create(&early, NULL, fault_after_gate, (void *)(intptr_t)gate);
    arrive_at(gate);
    wait_at(gate);
    pthread_create(&late, NULL, fault_after_gate, (void *)(intptr_t)gate);
    pthread_join(early, NULL);
    pthread_join(late, NULL);
    pid_t child = fork();
    fault(PAGES);
    if (child)
        waitpid(child, NULL, 0);
}

static void threads_and_children_are_counted_exactly(void **state)
{
    (void)state;
    struct run run;
    begin(&run, "page-faults:1:u,major-faults:1000000:u", threads_and_children);
    go(&run);
    finish(&run);
    assert_int_equal(run.in_pages, 4 * PAGES);
    assert_int_equal(run.samples[1], 0);
    assert_true(run.forks >= 2 && run.exits >= 4);
}

static void *fault_once_after_gate(void *gate)
{
    wait_at((int)(intptr_t)gate);
    fault(1);
    return NULL;
}

static void *start_threads(void *gate)
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        pthread_create(&threads[i], NULL, fault_once_after_gate, gate);
    }
    arrive_at((int)(intptr_t)gate);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return NULL;
}

/* Threads that start while the sampler attaches may inherit events as well as get their own. */
static void ever_more_threads(int gate)
{
    start_threads((void *)(intptr_t)gate);
}

static void threads_that_start_during_the_attach_count_once(void **state)
{
    (void)state;
    for (int i = 0; i < ROUNDS; i++) {
        struct run run;
        begin(&run, "page-faults:1:u", ever_more_threads);
        go(&run);
        finish(&run);
        assert_int_equal(run.lost_samples, 0);
        assert_int_equal(run.in_pages, THREADS);
    }
}

/* Their parent has only inherited events, whose copying the kernel does not guard from a switch. */
static void threads_on_request(int gate)
{
    char request;
    pthread_t parent;
    if (read(gate, &request, 1) != 1)
        _exit(1);
    pthread_create(&parent, NULL, start_threads, (void *)(intptr_t)gate);
    pthread_join(parent, NULL);
}

static uint64_t samples_after_switching_among_forks(bool on, uint64_t *seed)
{
    struct run run;
    begin(&run, "page-faults:1:u", threads_on_request);
    assert_int_equal(write(run.gate, "", 1), 1);
    assert_int_equal(run.source->set_sampling(run.source, !on), 0);
    while (run.forks < THREADS / 4)
        assert_int_equal(run.source->drain(run.source, UINT64_MAX, count, &run), 0);
    /* A fork has just ended. The switch is to fall anywhere among the next ones. */
    for (uint64_t then = op_now() + test_random(seed) % (OP_MILLISECOND / 2); op_now() < then;)
        continue;
    assert_int_equal(run.source->set_sampling(run.source, on), 0);
    open_gate(&run);
    finish(&run);
    assert_int_equal(run.lost_samples, 0);
    return run.in_pages;
}

static void a_switch_reaches_threads_that_start_meanwhile(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < ROUNDS; i++) {
        assert_int_equal(samples_after_switching_among_forks(true, &seed), THREADS);
        assert_int_equal(samples_after_switching_among_forks(false, &seed), 0);
    }
}

/* Each mapping has to be copied, so this fork takes longer than an attach. */
static void slow_fork(int gate)
{
    for (int i = 0; i < 30000; i++)
        if (mmap(NULL, 1, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
            MAP_FAILED)
            _exit(1);
    if (write(gate, "", 1) != 1)
        _exit(1);
    pid_t child = fork();
    if (child) {
        waitpid(child, NULL, 0);
        return;
    }
    arrive_at(gate);
    wait_at(gate);
    if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        _exit(1);
    fault(PAGES);
}

static void a_fork_under_way_at_the_attach_is_followed(void **state)
{
    (void)state;
    uint64_t followed = 0, gaps = 0;
    for (int i = 0; i < 200 && followed < 5; i++) {
        struct run run;
        char forking;
        spawn(&run, slow_fork);
        assert_int_equal(read(run.gate, &forking, 1), 1);
        attach(&run, "page-faults:1:u");
        go(&run);
        finish(&run);
        if (!run.forks)
            continue; /* it was over before the attach */
        assert_int_equal(run.in_pages, PAGES);
        assert_true(run.mappings >= 1);
        gaps += run.gaps;
        followed++;
    }
    assert_true(followed > 0);
    assert_true(gaps > 0); /* the child may have run another program before it was heard */
}

static void flood_then_map(int gate)
{
    arrive_at(gate);
    wait_at(gate);
    fault(FLOOD);
    if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        _exit(1);
}

static void wait_for_end_unread(const struct run *run)
{
    siginfo_t info;
    assert_int_equal(waitid(P_PID, run->child, &info, WEXITED | WNOWAIT), 0);
}

static void a_last_loss_is_counted_and_costs_no_mapping(void **state)
{
    (void)state;
    if (!need_sampling().counts_losses) {
        print_message("this kernel has no PERF_FORMAT_LOST\n");
        skip();
    }
    struct run run;
    begin(&run, "page-faults:1:u", flood_then_map);
    go(&run);
    wait_for_end_unread(&run);
    finish(&run);
    assert_true(run.lost_samples > 0);
    assert_in_range(run.samples[0] + run.lost_samples, FLOOD, FLOOD + 1000);
    assert_true(run.mappings >= 1 && !run.lost_changes);
}

static void map_then_fault(int gate)
{
    wait_at(gate);
    if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        _exit(1);
    fault(PAGES);
    pause();
}

static void changes_wake_the_reader_while_samples_are_paused(void **state)
{
    (void)state;
    struct run run;
    begin(&run, "page-faults:1:u", map_then_fault);
    close(run.gate);
    struct pollfd changes = {run.source->changes_fd, POLLIN, 0};
    assert_int_equal(poll(&changes, 1, 60000), 1);
    assert_int_equal(run.source->drain(run.source, 1, count, &run), 0);
    assert_int_equal(run.mappings, 0);
    while (!run.mappings) {
        assert_int_equal(poll(&changes, 1, 60000), 1);
        assert_int_equal(run.source->drain(run.source, UINT64_MAX, count, &run), 0);
    }
    kill((pid_t)run.child, SIGKILL);
    finish(&run);
    assert_int_equal(run.samples[0], 0);
}

static void fault_on_request(int gate)
{
    for (char request; read(gate, &request, 1) == 1 && (fault(PAGES), write(gate, "", 1) == 1);)
        continue;
}

static void fault_in_cgroup(const struct run *run, const char *folder)
{
    char path[PATH_MAX + 64], done;
    snprintf(path, sizeof path, "%s/cgroup.procs", folder);
    int procs = open(path, O_WRONLY);
    assert_true(dprintf(procs, "%u", run->child) > 0);
    close(procs);
    assert_int_equal(write(run->gate, "", 1), 1);
    assert_int_equal(read(run->gate, &done, 1), 1);
}

/* Counts the faults in the cgroups whose paths end in 0 and in 1. */
static void count_by_cgroup(void *context, const struct op_record *record)
{
    struct run *run = context;
    const char *ip = (const char *)(uintptr_t)record->sample.ip;
    if (record->type != OP_RECORD_SAMPLE || ip < __start_toucher || ip >= __stop_toucher)
        return;
    const char *path = run->source->cgroup_path(run->source, record->sample.cgroup);
    assert_non_null(path);
    assert_memory_equal(path, "/sampler_test.", 14);
    run->samples[path[strlen(path) - 1] == '1']++;
}

static void a_sample_has_the_cgroup_of_its_moment(void **state)
{
    (void)state;
    struct op_cgroup_paths paths;
    char folders[2][PATH_MAX + 32];
    op_cgroup_paths_init(&paths);
    for (int i = 0; i < 2; i++)
        snprintf(folders[i], sizeof folders[i], "%s/sampler_test.%d.%d", paths.mount, getpid(), i);
    if (!need_sampling().reports_cgroups || !paths.sees_root || mkdir(folders[0], 0755)) {
        print_message("this needs PERF_SAMPLE_CGROUP, and the right to create a cgroup\n");
        skip();
    }
    struct run run;
    begin(&run, "page-faults:1:u", fault_on_request);
    assert_int_equal(run.source->set_sampling(run.source, true), 0);
    /* The second cgroup comes and goes before any record is read. */
    assert_int_equal(mkdir(folders[1], 0755), 0);
    fault_in_cgroup(&run, folders[1]);
    fault_in_cgroup(&run, folders[0]);
    fault_in_cgroup(&run, folders[0]);
    assert_int_equal(rmdir(folders[1]), 0);
    assert_int_equal(run.source->drain(run.source, UINT64_MAX, count_by_cgroup, &run), 0);
    assert_int_equal(run.samples[0], 2 * PAGES);
    assert_int_equal(run.samples[1], PAGES);
    close(run.gate);
    finish(&run);
    assert_int_equal(rmdir(folders[0]), 0);
}

static void an_event_that_never_fires_is_found_out(void **state)
{
    (void)state;
    need_sampling();
    struct perf_event_attr mute = op_dummy_event();
    struct perf_event_attr timer = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK};
    assert_int_equal(op_event_try(&mute), 0);
    assert_false(op_event_interrupts(&mute));
    assert_true(op_event_interrupts(&timer));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_and_children_are_counted_exactly),
        cmocka_unit_test(threads_that_start_during_the_attach_count_once),
        cmocka_unit_test(a_switch_reaches_threads_that_start_meanwhile),
        cmocka_unit_test(a_fork_under_way_at_the_attach_is_followed),
        cmocka_unit_test(a_last_loss_is_counted_and_costs_no_mapping),
        cmocka_unit_test(changes_wake_the_reader_while_samples_are_paused),
        cmocka_unit_test(a_sample_has_the_cgroup_of_its_moment),
        cmocka_unit_test(an_event_that_never_fires_is_found_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
