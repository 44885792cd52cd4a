/* The follower, on real files below a stand-in root, with this file in the collector's place. */
#include "tests/unit/unit.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/feeds/jit/follower.h"
#include "daemon/feeds/jit/watcher.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/jitdump_format.h"
#include "libutil/queue.h"

#define MAP "tmp/perf-100.map"

struct text_batch {
    struct op_range_batch batch; /* only its count is used */
    struct op_buffer text;
    uint64_t last_time;
};

struct op_inbox {
    struct op_observer observer;
    pthread_mutex_t lock;
    struct op_buffer names, logged;
    size_t count;
    uint64_t last_time;

    char folder[32];
    int root;
    struct op_log *log;
    struct op_jit_follower *follower;
};

struct op_range_batch *op_range_batch_create(void)
{
    struct text_batch *whole = calloc(1, sizeof *whole);
    return (struct op_range_batch *)whole;
}

void op_range_batch_destroy(struct op_range_batch *batch)
{
    op_buffer_free(&((struct text_batch *)batch)->text);
    free(batch);
}

int op_range_batch_add(struct op_range_batch *batch, const struct op_range_op *op)
{
    struct text_batch *whole = (struct text_batch *)batch;
    op_buffer_printf(&whole->text, "%u:%s ", op->pid, op->label.name);
    batch->changes.count++;
    whole->last_time = op->time;
    return 0;
}

int op_inbox_submit(struct op_inbox *inbox, struct op_range_batch *batch)
{
    const struct text_batch *whole = (const struct text_batch *)batch;
    pthread_mutex_lock(&inbox->lock);
    op_buffer_put(&inbox->names, whole->text.data, whole->text.size);
    inbox->count += batch->changes.count;
    inbox->last_time = whole->last_time;
    pthread_mutex_unlock(&inbox->lock);
    op_range_batch_destroy(batch);
    return 0;
}

int op_observers_add(struct op_observers *observers, const struct op_observer *observer)
{
    ((struct op_inbox *)observers)->observer = *observer;
    return 0;
}

static bool queue_is_full;

__typeof__(op_queue_push) __wrap_op_queue_push, __real_op_queue_push;
int __wrap_op_queue_push(struct op_queue *queue, void *item, bool wait)
{
    return queue_is_full ? -EAGAIN : __real_op_queue_push(queue, item, wait);
}

static void keep_line(void *context, const char *line)
{
    struct op_inbox *test = context;
    pthread_mutex_lock(&test->lock);
    op_buffer_printf(&test->logged, "%s\n", line);
    pthread_mutex_unlock(&test->lock);
}

static void write_file(const struct op_inbox *test, const char *path, int flags, const char *text)
{
    int fd = openat(test->root, path, O_WRONLY | O_CREAT | flags, 0644);
    assert_true(fd >= 0);
    assert_int_equal(op_write_all(fd, text, strlen(text)), 0);
    close(fd);
}

static void tell_at(struct op_inbox *test, int what, uint32_t pid, uint64_t time)
{
    test->observer.process(test->observer.context, &(struct op_process_news){what, pid, 1, time});
}

static void tell(struct op_inbox *test, int what, uint32_t pid)
{
    tell_at(test, what, pid, op_now());
}

/* Files are stamped by the coarse clock. After this, every write gets a stamp later than `time`. */
static void await_file_clock(uint64_t time)
{
    while (op_clock_read(CLOCK_MONOTONIC_COARSE) <= time)
        usleep(1000);
}

/* The earliest time that the follower can give to a write that has yet to be made. */
static uint64_t earliest_write_time(void)
{
    return op_clock_read(CLOCK_MONOTONIC_COARSE) - OP_JIT_BACKDATING_LIMIT - OP_JIT_WAKE_UP;
}

/* Ends a process without telling the follower, and returns when that was. */
static uint64_t end_process(struct op_inbox *test, uint32_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "proc/%u/root", pid);
    assert_int_equal(unlinkat(test->root, path, 0), 0);
    uint64_t death = op_now();
    await_file_clock(op_now() + OP_MILLISECOND);
    return death;
}

/* Starts a process that maps anonymous code. */
static void start_process(struct op_inbox *test, uint32_t pid, uint32_t inner_pid, uid_t uid,
                          const char *root)
{
    char path[64], status[128];
    snprintf(path, sizeof path, "proc/%u", pid);
    mkdirat(test->root, path, 0755);
    snprintf(path, sizeof path, "proc/%u/root", pid);
    unlinkat(test->root, path, 0);
    assert_int_equal(symlinkat(root, test->root, path), 0);
    snprintf(path, sizeof path, "proc/%u/status", pid);
    snprintf(status, sizeof status,
             "Name:\tjit\nUid:\t%u\t%u\t%u\t%u\nGid:\t0\t0\t0\t%u\nNSpid:\t%u\t%u\n", uid, uid, uid,
             uid, getegid(), pid, inner_pid);
    write_file(test, path, O_TRUNC, status);
    tell(test, OP_PROCESS_FORK, pid);
    test->observer.mapping(test->observer.context, pid, op_now(),
                           &(struct op_mmap){.path = "//anon"});
}

static void start_100(struct op_inbox *test)
{
    start_process(test, 100, 100, geteuid(), "../..");
}

static void expect_names(struct op_inbox *test, const char *expected)
{
    op_jit_follower_catch_up(test->follower);
    pthread_mutex_lock(&test->lock);
    char names[256];
    snprintf(names, sizeof names, "%s", op_buffer_text(&test->names));
    op_buffer_clear(&test->names);
    pthread_mutex_unlock(&test->lock);
    assert_string_equal(names, expected);
}

static void expect_refusal(struct op_inbox *test, const char *reason)
{
    expect_names(test, "");
    pthread_mutex_lock(&test->lock);
    const char *log = op_buffer_text(&test->logged);
    bool explained = strstr(log, reason), quoted = strstr(log, "secret");
    pthread_mutex_unlock(&test->lock);
    assert_true(explained && !quoted);
}

static void await_count(struct op_inbox *test, size_t count)
{
    uint64_t deadline = op_now() + 60 * OP_SECOND;
    for (bool reached = false; !reached; usleep(1000)) {
        assert_true(op_now() < deadline);
        pthread_mutex_lock(&test->lock);
        reached = test->count >= count;
        pthread_mutex_unlock(&test->lock);
    }
}

static int set_up(void **state)
{
    struct op_inbox *test = *state = calloc(1, sizeof *test);
    assert_non_null(test);
    pthread_mutex_init(&test->lock, NULL);
    snprintf(test->folder, sizeof test->folder, "/tmp/jit-follower-XXXXXX");
    assert_non_null(mkdtemp(test->folder));
    umask(022);
    chmod(test->folder, 0755);
    test->root = open(test->folder, O_PATH | O_DIRECTORY);
    static const char *const folders[] = {"proc", "tmp", "box", "box/tmp"};
    for (size_t i = 0; i < OP_COUNT_OF(folders); i++)
        assert_int_equal(mkdirat(test->root, folders[i], 0755), 0);
    test->log = op_log_create(keep_line, test);
    return op_jit_follower_start(test, (struct op_observers *)test, test->root, test->log,
                                 &test->follower, NULL);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int tear_down(void **state)
{
    struct op_inbox *test = *state;
    op_jit_follower_stop(test->follower);
    op_log_destroy(test->log);
    op_buffer_free(&test->names);
    op_buffer_free(&test->logged);
    close(test->root);
    int status = nftw(test->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(test);
    return status;
}

static void lines_arrive_unasked_with_the_time_of_their_write(void **state)
{
    struct op_inbox *test = *state;
    start_100(test);
    for (size_t count = 1; count <= 3; count++) {
        await_file_clock(op_now() + OP_JIT_BACKDATING_LIMIT + OP_JIT_WAKE_UP);
        uint64_t earliest = earliest_write_time();
        write_file(test, MAP, O_APPEND, "10 8 f\n");
        await_count(test, count);
        assert_in_range(test->last_time, earliest, op_now());
    }
    expect_names(test, "100:f 100:f 100:f ");
}

static void a_map_is_noticed_and_timed_among_a_builds_temporary_files(void **state)
{
    struct op_inbox *test = *state;
    uint64_t birth = op_now();
    tell_at(test, OP_PROCESS_FORK, 100, birth);
    for (int i = 0; i < 100; i++) {
        write_file(test, "tmp/cc.s", 0, "");
        assert_int_equal(unlinkat(test->root, "tmp/cc.s", 0), 0);
        usleep(1000); /* Each is to wake the watcher, until it reads them in batches. */
    }
    /* The first line is dated back to the start of its batch, and the next one is timed. */
    write_file(test, MAP, O_APPEND, "10 8 f\n");
    await_count(test, 1);
    assert_in_range(test->last_time, birth, op_now());
    await_file_clock(op_now() + OP_JIT_BACKDATING_LIMIT + OP_JIT_WAKE_UP);
    uint64_t earliest = earliest_write_time();
    write_file(test, MAP, O_APPEND, "10 8 f\n");
    await_count(test, 2);
    assert_in_range(test->last_time, earliest, op_now());
}

static void a_line_that_is_read_late_has_the_time_of_its_write(void **state)
{
    struct op_inbox *test = *state;
    uint64_t before = op_now();
    struct timespec stamp, tick;
    clock_gettime(CLOCK_REALTIME, &stamp);
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    stamp.tv_sec -= 2;
    tell_at(test, OP_PROCESS_FORK, 100, before - 3 * OP_SECOND);
    write_file(test, "tmp/new", 0, "10 8 f\n");
    assert_int_equal(utimensat(test->root, "tmp/new", (struct timespec[]){stamp, stamp}, 0), 0);
    assert_int_equal(renameat(test->root, "tmp/new", test->root, MAP), 0);
    await_count(test, 1);
    /* The follower allows for a stamp that is two ticks early. */
    assert_in_range(test->last_time + 2 * OP_SECOND - 2 * op_nanoseconds(tick), before, op_now());
}

static void a_new_map_of_an_old_process_is_not_backdated(void **state)
{
    struct op_inbox *test = *state;
    tell(test, OP_PROCESS_FOUND, 100);
    await_file_clock(op_now() + OP_JIT_BACKDATING_LIMIT + OP_JIT_WAKE_UP);
    uint64_t earliest = earliest_write_time();
    write_file(test, "tmp/new", 0, "10 8 f\n");
    assert_int_equal(renameat(test->root, "tmp/new", test->root, MAP), 0);
    await_count(test, 1);
    assert_true(test->last_time >= earliest);
}

static void a_last_line_waits_for_its_newline_or_the_exit(void **state)
{
    struct op_inbox *test = *state;
    start_100(test);
    write_file(test, MAP, O_APPEND, "10 8 fi");
    expect_names(test, "");
    write_file(test, MAP, O_APPEND, "rst\n20 8 last");
    expect_names(test, "100:first ");
    unlinkat(test->root, MAP, 0);
    tell(test, OP_PROCESS_EXIT, 100);
    expect_names(test, "100:last ");
}

static void a_map_is_read_again_however_it_is_rewritten(void **state)
{
    struct op_inbox *test = *state;
    start_100(test);
    write_file(test, MAP, O_TRUNC, "10 8 first\n");
    expect_names(test, "100:first ");
    write_file(test, MAP, 0, "10 8 longer\n");
    expect_names(test, "100:longer ");
    write_file(test, MAP, O_TRUNC, "10 8 s\n");
    expect_names(test, "100:s ");
    write_file(test, "tmp/new", 0, "10 8 moved\n");
    assert_int_equal(renameat(test->root, "tmp/new", test->root, MAP), 0);
    expect_names(test, "100:moved ");

    char blanks[5000] = "";
    memset(blanks, '\n', sizeof blanks - 1);
    write_file(test, MAP, O_APPEND, blanks);
    expect_names(test, "");
    await_file_clock(op_now());
    write_file(test, MAP, 0, "10 8 equal\n");
    expect_names(test, "100:equal ");
}

static void what_an_earlier_owner_of_the_pid_wrote_is_ignored(void **state)
{
    struct op_inbox *test = *state;
    write_file(test, MAP, 0, "10 8 stale\n");
    struct timespec earlier = {.tv_sec = time(NULL) - 2};
    assert_int_equal(utimensat(test->root, MAP, (struct timespec[]){earlier, earlier}, 0), 0);
    start_100(test);
    expect_names(test, "");
    write_file(test, MAP, O_APPEND, "20 8 own\n");
    expect_names(test, "100:own ");

    tell(test, OP_PROCESS_EXIT, 100);
    expect_names(test, "");
    start_100(test);
    expect_names(test, "");
    write_file(test, MAP, O_APPEND, "30 8 next\n");
    expect_names(test, "100:next ");
}

static void a_container_has_its_own_map_even_after_its_end(void **state)
{
    struct op_inbox *test = *state;
    start_process(test, 200, 1, geteuid(), "../../box");
    expect_names(test, "");
    assert_int_equal(renameat(test->root, "box", test->root, "gone"), 0);
    write_file(test, "tmp/perf-1.map", 0, "10 8 host\n");
    write_file(test, "tmp/perf-200.map", 0, "10 8 host\n");
    write_file(test, "gone/tmp/perf-1.map", 0, "10 8 inner\n");
    tell(test, OP_PROCESS_EXIT, 200);
    expect_names(test, "200:inner ");
}

#define BOX_MAP "box/tmp/perf-1.map"

static void an_ended_container_does_not_open_a_later_ones_map(void **state)
{
    struct op_inbox *test = *state;
    start_process(test, 200, 1, geteuid(), "../../box");
    expect_names(test, "");
    tell_at(test, OP_PROCESS_EXIT, 200, end_process(test, 200));
    start_process(test, 201, 1, geteuid(), "../../box");
    write_file(test, BOX_MAP, 0, "10 8 later\n");
    expect_names(test, "201:later ");
}

/* The later container is outside the scope here, and writes before the news of the exit comes. */
static void an_ended_container_does_not_read_on_in_its_map(void **state)
{
    struct op_inbox *test = *state;
    static const int ways[] = {O_APPEND, O_TRUNC};
    for (uint32_t i = 0; i < OP_COUNT_OF(ways); i++) {
        start_process(test, 200 + i, 1, geteuid(), "../../box");
        write_file(test, BOX_MAP, O_EXCL, "10 8 own\n");
        expect_names(test, i ? "201:own " : "200:own ");
        uint64_t death = end_process(test, 200 + i);
        write_file(test, BOX_MAP, ways[i], "20 8 secret\n");
        expect_names(test, "");
        tell_at(test, OP_PROCESS_EXIT, 200 + i, death);
        expect_refusal(test, "after the process had ended");
        assert_int_equal(unlinkat(test->root, BOX_MAP, 0), 0);
    }
}

static void write_dump(struct op_inbox *test, const char *name)
{
    struct op_buffer dump = {0};
    const uint32_t header[10] = {OP_JITDUMP_MAGIC, 1, OP_JITDUMP_HEADER_SIZE};
    const uint64_t load[] = {op_now(), 0, 0x10, 0x10, 8, 0};
    const uint32_t prefix[] = {OP_JITDUMP_LOAD, (uint32_t)(8 + sizeof load + strlen(name) + 1)};
    op_buffer_put(&dump, header, sizeof header);
    op_buffer_put(&dump, prefix, sizeof prefix);
    op_buffer_put(&dump, load, sizeof load);
    op_buffer_string(&dump, name);
    int fd = openat(test->root, "box/tmp/jit-1.dump", O_WRONLY | O_CREAT | O_TRUNC, 0644);
    assert_int_equal(op_write_all(fd, dump.data, dump.size), 0);
    close(fd);
    op_buffer_free(&dump);
}

static void an_ended_container_does_not_read_a_later_ones_jitdump(void **state)
{
    struct op_inbox *test = *state;
    write_dump(test, "own");
    start_process(test, 200, 1, geteuid(), "../../box");
    test->observer.mapping(test->observer.context, 200, op_now(),
                           &(struct op_mmap){.path = "/tmp/jit-1.dump"});
    expect_names(test, "200:own ");
    uint64_t death = end_process(test, 200);
    write_dump(test, "secret");
    expect_names(test, "");
    tell_at(test, OP_PROCESS_EXIT, 200, death);
    expect_refusal(test, "after the process had ended");
}

static void a_script_may_write_the_map_of_a_process_that_has_just_ended(void **state)
{
    struct op_inbox *test = *state;
    start_100(test);
    expect_names(test, "");
    uint64_t death = end_process(test, 100);
    write_file(test, MAP, 0, "10 8 late\n");
    tell_at(test, OP_PROCESS_EXIT, 100, death);
    expect_names(test, "100:late ");
}

static void no_map_of_a_process_outside_the_scope_is_opened_or_read(void **state)
{
    struct op_inbox *test = *state;
    char path[64], event[256];
    snprintf(path, sizeof path, "%s/tmp", test->folder);
    int reads = inotify_init1(IN_NONBLOCK);
    start_100(test);
    write_file(test, MAP, 0, "10 8 inside\n");
    expect_names(test, "100:inside ");

    /* The collector tells of a process that leaves the scope as if it had ended. */
    tell(test, OP_PROCESS_EXIT, 100);
    expect_names(test, "");
    await_file_clock(op_now());
    assert_true(inotify_add_watch(reads, path, IN_ACCESS | IN_CLOSE_NOWRITE) >= 0);
    write_file(test, "tmp/perf-300.map", 0, "10 8 never_inside\n");
    /* Creations are handled in order, so once this map is read, that one has been passed over. */
    tell(test, OP_PROCESS_FORK, 400);
    write_file(test, "tmp/perf-400.map", 0, "10 8 f\n");
    await_count(test, 2);
    expect_names(test, "400:f ");
    for (ssize_t size; (size = read(reads, event, sizeof event)) > 0;)
        assert_null(memmem(event, (size_t)size, "perf-300", 8));
    write_file(test, MAP, O_APPEND, "20 8 outside\n");
    expect_names(test, "");
    close(reads);
}

static void two_running_containers_with_one_map_are_warned_of(void **state)
{
    struct op_inbox *test = *state;
    start_process(test, 200, 1, geteuid(), "../../box");
    start_process(test, 201, 1, geteuid(), "../../box");
    write_file(test, BOX_MAP, 0, "");
    expect_refusal(test, "give each container a /tmp of its own");
}

static void dropped_events_are_logged_and_made_up_for(void **state)
{
    struct op_inbox *test = *state;
    start_100(test);
    write_file(test, MAP, 0, "10 8 unfinished");
    expect_names(test, "");

    queue_is_full = true;
    tell_at(test, OP_PROCESS_EXIT, 100, end_process(test, 100));
    start_process(test, 200, 1, geteuid(), "../../box");
    queue_is_full = false;
    /* A last line without its newline counts only once the exit is known. */
    expect_names(test, "100:unfinished ");
    expect_refusal(test, "came and went faster");

    write_dump(test, "dumped");
    write_file(test, "proc/200/maps", 0, "1000-2000 r-xp 00000000 00:00 7 /tmp/jit-1.dump\n");
    write_file(test, BOX_MAP, 0, "20 8 mapped\n");
    test->observer.miss(test->observer.context, 200, 0x10, op_now());
    expect_names(test, "200:dumped 200:mapped ");
}

static void a_link_for_tmp_stays_inside_the_root(void **state)
{
    struct op_inbox *test = *state;
    assert_int_equal(unlinkat(test->root, "box/tmp", AT_REMOVEDIR), 0);
    assert_int_equal(symlinkat("../tmp", test->root, "box/tmp"), 0);
    start_process(test, 200, 1, geteuid(), "../../box");
    write_file(test, "tmp/perf-1.map", 0, "10 8 host\n");
    expect_names(test, "");
}

static void only_a_regular_file_of_bounded_size_is_read(void **state)
{
    struct op_inbox *test = *state;
    start_100(test);
    assert_int_equal(mkfifoat(test->root, MAP, 0644), 0);
    expect_refusal(test, "not a regular file");

    write_file(test, "tmp/other", 0, "10 8 secret\n");
    assert_int_equal(symlinkat("other", test->root, "tmp/link"), 0);
    assert_int_equal(renameat(test->root, "tmp/link", test->root, MAP), 0);
    expect_refusal(test, "not a regular file");

    int fd = openat(test->root, "tmp/other", O_WRONLY);
    assert_int_equal(ftruncate(fd, INT64_C(1) << 32), 0);
    close(fd);
    assert_int_equal(renameat(test->root, "tmp/other", test->root, MAP), 0);
    expect_refusal(test, "too big");
}

static void a_file_must_be_its_users_or_roots_and_readable_to_it(void **state)
{
    struct op_inbox *test = *state;
    if (geteuid())
        skip();
    write_file(test, "tmp/other", 0, "10 8 secret\n");
    assert_int_equal(fchownat(test->root, "tmp/other", 1234, 0, 0), 0);
    start_process(test, 100, 100, 65534, "../..");
    assert_int_equal(renameat(test->root, "tmp/other", test->root, MAP), 0);
    expect_refusal(test, "neither the process's user nor root");

    assert_int_equal(fchmodat(test->root, MAP, 0600, 0), 0);
    assert_int_equal(fchownat(test->root, MAP, 0, 0, 0), 0);
    expect_refusal(test, "may not read it");

    write_file(test, "tmp/other", 0, "10 8 own\n");
    assert_int_equal(fchownat(test->root, "tmp/other", 65534, 0, 0), 0);
    assert_int_equal(renameat(test->root, "tmp/other", test->root, MAP), 0);
    expect_names(test, "100:own ");
}

static void a_map_of_many_turns_is_read_in_full(void **state)
{
    struct op_inbox *test = *state;
    struct op_buffer text = {0};
    for (unsigned i = 0; i < 100000; i++)
        op_buffer_printf(&text, "%x 8 %0100u\n", 8 * i, i);
    start_100(test);
    write_file(test, MAP, 0, op_buffer_text(&text));
    op_buffer_free(&text);
    op_jit_follower_catch_up(test->follower);
    assert_int_equal(test->count, 100000);
}

static void a_file_that_hangs_holds_up_only_its_own_process(void **state)
{
    struct op_inbox *test = *state;
    assert_int_equal(mkdirat(test->root, "proc/300", 0755), 0);
    assert_int_equal(mkfifoat(test->root, "proc/300/status", 0644), 0);
    int writer = openat(test->root, "proc/300/status", O_RDWR);
    tell(test, OP_PROCESS_FORK, 300);
    test->observer.miss(test->observer.context, 300, 0x10, op_now());
    start_100(test);
    write_file(test, MAP, 0, "10 8 f\n");
    await_count(test, 1);
    unlinkat(test->root, "proc/300/status", 0);
    close(writer);
    expect_names(test, "100:f ");
}

static void a_map_is_read_on_once_the_parsers_can_be_started(void **state)
{
    struct op_inbox *test = *state;
    start_100(test);
    int map = openat(test->root, MAP, O_WRONLY | O_CREAT, 0644);
    expect_names(test, "");
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max});
    op_write_all(map, "10 8 f\n", 7);
    op_jit_follower_catch_up(test->follower);
    setrlimit(RLIMIT_NOFILE, &usual);
    op_write_all(map, "20 8 g\n", 7);
    close(map);
    expect_names(test, "100:f 100:g ");
    expect_refusal(test, "cannot be started");
}

static size_t count_descriptors(void)
{
    DIR *listing = opendir("/proc/self/fd");
    size_t count = 0;
    assert_non_null(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

static void files_are_closed_and_deleted_only_on_request(void **state)
{
    struct op_inbox *test = *state;
    size_t before = count_descriptors() + 1; /* the socket to the parsers stays */
    op_jit_follower_delete_files_of(test->follower, 100);
    start_100(test);
    start_process(test, 200, 1, geteuid(), "../../box");
    write_file(test, MAP, 0, "10 8 f\n");
    expect_names(test, "100:f ");
    write_file(test, "box/tmp/perf-1.map", 0, "10 8 g\n");
    expect_names(test, "200:g ");
    tell(test, OP_PROCESS_EXIT, 100);
    tell(test, OP_PROCESS_EXIT, 200);
    for (uint64_t deadline = op_now() + 60 * OP_SECOND; count_descriptors() > before; usleep(10000))
        assert_true(op_now() < deadline);
    assert_int_equal(faccessat(test->root, MAP, F_OK, 0), -1);
    assert_int_equal(faccessat(test->root, "box/tmp/perf-1.map", F_OK, 0), 0);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(lines_arrive_unasked_with_the_time_of_their_write),
        TEST(a_map_is_noticed_and_timed_among_a_builds_temporary_files),
        TEST(a_new_map_of_an_old_process_is_not_backdated),
        TEST(a_last_line_waits_for_its_newline_or_the_exit),
        TEST(a_map_is_read_again_however_it_is_rewritten),
        TEST(what_an_earlier_owner_of_the_pid_wrote_is_ignored),
        TEST(a_container_has_its_own_map_even_after_its_end),
        TEST(a_line_that_is_read_late_has_the_time_of_its_write),
        TEST(an_ended_container_does_not_open_a_later_ones_map),
        TEST(an_ended_container_does_not_read_on_in_its_map),
        TEST(an_ended_container_does_not_read_a_later_ones_jitdump),
        TEST(a_script_may_write_the_map_of_a_process_that_has_just_ended),
        TEST(no_map_of_a_process_outside_the_scope_is_opened_or_read),
        TEST(two_running_containers_with_one_map_are_warned_of),
        TEST(dropped_events_are_logged_and_made_up_for),
        TEST(a_link_for_tmp_stays_inside_the_root),
        TEST(only_a_regular_file_of_bounded_size_is_read),
        TEST(a_file_must_be_its_users_or_roots_and_readable_to_it),
        TEST(a_map_of_many_turns_is_read_in_full),
        TEST(a_file_that_hangs_holds_up_only_its_own_process),
        TEST(a_map_is_read_on_once_the_parsers_can_be_started),
        TEST(files_are_closed_and_deleted_only_on_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
