/* The CPU time that samples are compared with, from a stand-in for an event and for /proc/stat. */
#include "libkernel/perf/coverage.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libutil/clock.h"
#include "tests/unit/unit.h"

static void set_steal_time(int root, long seconds)
{
    int fd = openat(root, "proc/stat", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    dprintf(fd,
            "cpu  1 2 3 4 5 6 7 99999 0 0\ncpu0 1 2 3 4 5 6 7 99999 0 0\n"
            "cpu1 1 2 3 4 5 6 7 %ld 0 0\nintr 5\n",
            seconds * sysconf(_SC_CLK_TCK));
    close(fd);
}

static void time_that_the_host_took_is_not_cpu_time(void **state)
{
    (void)state;
    char path[] = "/tmp/coverage-XXXXXX";
    assert_non_null(mkdtemp(path));
    int root = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC), event[2];
    assert_int_equal(mkdirat(root, "proc", 0700), 0);
    assert_int_equal(pipe(event), 0);

    struct op_perf_support support = {0};
    struct op_streams streams = {.layout = {.support = &support, .count = 1}, .sampling = true};
    streams.layout.items[0] = (struct op_stream){
        .per_task = true, .attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK}};
    struct op_ring_reader reader = {.stream = streams.layout.items, .decoder.cpu = 1};
    struct op_ring_reader *readers[] = {&reader};
    reader.events.items = event;
    streams.merge.readers.items = readers;
    reader.events.count = streams.merge.readers.count = 1;
    struct op_coverage coverage;
    set_steal_time(root, 7000);
    op_coverage_init(&coverage, &streams, root);

    /* In 4000 s, the threads ran for 400 s, and the host took a quarter of their CPU's time. */
    struct op_event_totals totals = {.enabled = 400 * OP_SECOND, .running = 400 * OP_SECOND};
    assert_int_equal(write(event[1], &totals, sizeof totals), sizeof totals);
    coverage.measured_at -= 4000 * OP_SECOND;
    set_steal_time(root, 8000);
    op_coverage_measure(&coverage, &streams);
    assert_in_range(coverage.cpu_time, 299 * OP_SECOND, 301 * OP_SECOND);

    unlinkat(root, "proc/stat", 0);
    unlinkat(root, "proc", AT_REMOVEDIR);
    rmdir(path);
    close(event[0]);
    close(event[1]);
    close(root);
}

static void set_running_time(int event, uint64_t milliseconds)
{
    uint64_t time = milliseconds * OP_MILLISECOND;
    struct op_event_totals totals = {.enabled = time, .running = time};
    assert_int_equal(write(event, &totals, sizeof totals), sizeof totals);
}

static void a_counter_that_is_read_late_is_not_taken_for_multiplexed(void **state)
{
    (void)state;
    int changes[2], cycles[2];
    assert_int_equal(pipe(changes) || pipe(cycles), 0);
    struct op_perf_support support = {.uprobe_type = PERF_TYPE_MAX};
    struct op_streams streams = {.layout = {.support = &support, .count = 2}, .sampling = true};
    streams.layout.items[0] = (struct op_stream){
        .per_task = true, .attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY}};
    streams.layout.items[1] = (struct op_stream){.per_task = true, .attr.type = PERF_TYPE_HARDWARE};
    struct op_ring_reader timer = {.stream = &streams.layout.items[0]};
    struct op_ring_reader counter = {.stream = &streams.layout.items[1], .holds_samples = true};
    struct op_ring_reader *readers[] = {&timer, &counter};
    timer.events.items = changes;
    counter.events.items = cycles;
    timer.events.count = counter.events.count = 1;
    streams.merge.readers.items = readers;
    streams.merge.readers.count = 2;
    struct op_coverage coverage;
    op_coverage_init(&coverage, &streams, -1);

    /* The thread runs for 10 ms between the first two readings. Later it waits for the counter. */
    static const uint64_t readings[][3] = {{20, 30, 100}, {50, 50, 100}, {90, 70, 200}};
    for (size_t i = 0; i < OP_COUNT_OF(readings); i++) {
        set_running_time(changes[1], readings[i][0]);
        set_running_time(cycles[1], readings[i][1]);
        op_coverage_measure(&coverage, &streams);
        assert_int_equal((uint64_t)(counter.scale * 100), readings[i][2]);
    }
    assert_int_equal(coverage.unreported[0].enabled, 90 * OP_MILLISECOND);
    for (size_t i = 0; i < 2; i++) {
        close(changes[i]);
        close(cycles[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(time_that_the_host_took_is_not_cpu_time),
        cmocka_unit_test(a_counter_that_is_read_late_is_not_taken_for_multiplexed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
