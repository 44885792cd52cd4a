/* When the collector wakes, and the watches that let it leave files alone. */
#include "daemon/pace.h"

#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/helper/file_watch.h"
#include "libutil/array.h"
#include "libutil/clock.h"

#define START (100 * OP_SECOND)

static uint64_t milliseconds_to_wait(struct op_pace *pace, uint32_t changes, uint64_t now,
                                     uint64_t last_urgent)
{
    pace->changes = changes;
    struct op_wait_plan plan = op_pace_plan_wait(pace, now, now + OP_SECOND, last_urgent);
    assert_false(plan.wakes_for_changes);
    return (plan.deadline - now) / OP_MILLISECOND;
}

static void changes_wait_long_only_if_an_alarm_stands_guard_and_nothing_was_urgent(void **state)
{
    (void)state;
    struct op_pace with = {.has_alarm = true}, without = {0};
    assert_int_equal(milliseconds_to_wait(&with, 1, START, 0), 40);
    assert_int_equal(milliseconds_to_wait(&without, 1, START, 0), 8);
    assert_int_equal(milliseconds_to_wait(&with, 1000, START, 0), 8);
    assert_int_equal(milliseconds_to_wait(&with, 1, START, START - OP_SECOND), 8);
    assert_int_equal(milliseconds_to_wait(&with, 1, START, START - 6 * OP_SECOND), 40);
}

static void
without_changes_it_wakes_at_the_end_of_each_slice_or_if_idle_of_every_other(void **state)
{
    (void)state;
    struct op_pace pace = {.changes = 1};
    uint64_t batch_end = op_pace_plan_wait(&pace, START, START + OP_SECOND, 0).deadline;
    assert_int_equal(op_pace_plan_wait(&pace, START + 1, START + OP_SECOND, 0).deadline, batch_end);
    struct op_wait_plan soon =
        op_pace_plan_wait(&pace, START + OP_SECOND, START + 2 * OP_SECOND, 0);
    assert_true(soon.wakes_for_changes && soon.deadline == START + 2 * OP_SECOND);
    struct op_wait_plan late =
        op_pace_plan_wait(&pace, START + 8 * OP_SECOND, START + 9 * OP_SECOND, 0);
    assert_true(late.wakes_for_changes && late.deadline == START + 10 * OP_SECOND);
}

static void a_flood_of_new_programs_wakes_no_more_often_than_the_short_interval(void **state)
{
    (void)state;
    struct op_pace pace = {.has_alarm = true};
    unsigned alarms = 0;
    for (uint64_t now = START; now < START + OP_SECOND;) {
        pace.changes = 1;
        struct op_wait_plan plan = op_pace_plan_wait(&pace, now, now + OP_SECOND, 0);
        now = plan.wakes_for_alarm ? now + OP_MILLISECOND / 10 : plan.deadline;
        if (plan.wakes_for_alarm)
            op_pace_note_alarm(&pace, now);
        alarms += plan.wakes_for_alarm;
    }
    assert_in_range(alarms, 100, 135);
}

static void write_in_place(const char *path)
{
    int fd = open(path, O_WRONLY);
    assert_int_equal(write(fd, "b", 1), 1);
    close(fd);
}

static void write_through_a_mapping(const char *path)
{
    int fd = open(path, O_RDWR);
    char *bytes = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0);
    *bytes = 'b';
    munmap(bytes, 1);
    close(fd);
}

static void touch(const char *path)
{
    assert_int_equal(utimensat(AT_FDCWD, path, NULL, 0), 0);
}

static void delete_file(const char *path)
{
    assert_int_equal(unlink(path), 0);
}

static void a_watch_is_quiet_until_its_file_changes_in_any_way(void **state)
{
    (void)state;
    void (*const changes[])(const char *) = {write_in_place, write_through_a_mapping, touch,
                                             delete_file};
    struct op_file_watcher *watcher = op_file_watcher_create(0);
    assert_non_null(watcher);
    for (size_t i = 0; i < OP_COUNT_OF(changes); i++) {
        char path[] = "/tmp/watched-XXXXXX", byte;
        int fd = mkstemp(path);
        assert_int_equal(write(fd, "a", 1), 1);
        close(fd);
        fd = open(path, O_RDONLY);
        struct op_file_watch *first = op_file_watch_begin(watcher, fd);
        struct op_file_watch *second = op_file_watch_begin(watcher, fd);
        op_file_watch_end(first);
        assert_int_equal(read(fd, &byte, 1), 1);
        close(fd);
        assert_true(op_file_watch_is_quiet(second, UINT64_MAX));
        changes[i](path);
        assert_false(op_file_watch_is_quiet(second, op_now() + 1));
        op_file_watch_end(second);
        unlink(path);
    }
    int elsewhere = open("/proc/self/status", O_RDONLY);
    assert_null(op_file_watch_begin(watcher, elsewhere));
    close(elsewhere);
    op_file_watcher_destroy(watcher);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_wait_long_only_if_an_alarm_stands_guard_and_nothing_was_urgent),
        cmocka_unit_test(
            without_changes_it_wakes_at_the_end_of_each_slice_or_if_idle_of_every_other),
        cmocka_unit_test(a_flood_of_new_programs_wakes_no_more_often_than_the_short_interval),
        cmocka_unit_test(a_watch_is_quiet_until_its_file_changes_in_any_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
