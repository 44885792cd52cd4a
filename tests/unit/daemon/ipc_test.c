/* The pipe thread on real FIFOs and files, with a plain array in the collector's place. */
#include "daemon/feeds/pipe/ipc.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

#include "libutil/io.h"
#include "tests/unit/unit.h"

#define BOOT "12345678-0000"
#define STAMP " time=5 boot=12345678"

enum {
    ADDRESSES = 1 << 16
};

static struct fixture {
    char path[64];
    struct op_session_dir dir;
    struct op_log *log;
    struct op_ipc *ipc;
    sem_t dumped;

    pthread_mutex_t lock;
    struct op_buffer logged;
    /* For each address, the number in the name of its range ("n7"), and where that range begins. */
    struct cell {
        uint32_t name, start;
    } cells[ADDRESSES];
    uint64_t operations, last_time;
} the;

static void fill(uint64_t start, uint64_t end, uint32_t name)
{
    if (end < ADDRESSES) {
        uint32_t cut = the.cells[end].start;
        for (uint64_t i = end; i < ADDRESSES && the.cells[i].name && the.cells[i].start == cut; i++)
            the.cells[i].start = (uint32_t)end;
    }
    for (uint64_t i = start; i < end && i < ADDRESSES; i++)
        the.cells[i] = (struct cell){name, (uint32_t)start};
}

static void take_range(void *context, const struct op_range_op *op)
{
    (void)context;
    pthread_mutex_lock(&the.lock);
    the.operations++;
    the.last_time = op->time;
    if (op->verb != OP_RANGE_MOVE) {
        fill(op->start, op->end, op->label.name ? strtoul(op->label.name + 1, NULL, 10) : 0);
    } else if (the.cells[op->start].name && the.cells[op->start].start == op->start) {
        uint32_t name = the.cells[op->start].name, size = 0;
        while (the.cells[op->start + size].name && the.cells[op->start + size].start == op->start)
            size++;
        fill(op->start, op->start + size, 0);
        fill(op->end, op->end + size, name);
    }
    pthread_mutex_unlock(&the.lock);
}

static void take_commit(void *context)
{
    (void)context;
}

static void take_control(void *context, enum op_verb verb, const char *id)
{
    (void)context, (void)id;
    if (verb == OP_VERB_DUMP)
        sem_post(&the.dumped);
}

static uint64_t no_live_ranges(void *context)
{
    (void)context;
    return 0;
}

static void take_log_line(void *context, const char *line)
{
    (void)context;
    op_buffer_printf(&the.logged, "%s\n", line);
}

static int open_entry(const char *name, int flags)
{
    int fd = openat(the.dir.fd, name, O_WRONLY | O_CLOEXEC | flags, 0600);
    assert_true(fd >= 0);
    return fd;
}

static void put(int fd, const char *text)
{
    /* Orders our looks at the cells before what the text does to them, as ThreadSanitizer sees it.
     */
    pthread_mutex_lock(&the.lock);
    pthread_mutex_unlock(&the.lock);
    assert_int_equal(op_write_all(fd, text, strlen(text)), 0);
}

static void write_entry(const char *name, int flags, const char *text)
{
    int fd = open_entry(name, flags);
    put(fd, text);
    close(fd);
}

static void dump(void)
{
    write_entry(OP_CONTROL_PIPE_NAME, 0, "dump\n");
    sem_wait(&the.dumped);
}

static void send_and_dump(const char *text)
{
    write_entry(OP_PIPE_NAME, 0, text);
    dump();
}

static void stop(void)
{
    op_ipc_destroy(the.ipc);
    the.ipc = NULL;
}

static void start_in(const char *boot_id, bool reset)
{
    stop();
    memset(the.cells, 0, sizeof the.cells);
    the.operations = 0;
    struct op_ipc_options options = {
        &the.dir,     the.dir.fd,     boot_id,
        reset,        the.log,        {.put = take_range, .flush = take_commit},
        take_control, no_live_ranges, NULL};
    assert_int_equal(op_ipc_start(&options, &the.ipc, NULL), 0);
    dump();
}

static void restart(void)
{
    start_in(BOOT, false);
}

static uint64_t stored_lines(void)
{
    struct op_buffer text = {0};
    assert_int_equal(op_read_file(the.dir.fd, OP_COMMANDS_NAME, SIZE_MAX / 2, &text), 0);
    uint64_t lines = 0;
    for (size_t i = 0; i < text.size; i++)
        lines += text.data[i] == '\n';
    op_buffer_free(&text);
    return lines;
}

static void assert_counted(uint64_t accepted, uint64_t rejected)
{
    uint64_t counts[2];
    op_ipc_counters(the.ipc, &counts[0], &counts[1]);
    assert_int_equal(counts[0], accepted);
    assert_int_equal(counts[1], rejected);
}

/* The session directory doubles as the root under which proc/ is read. */
static void pretend_process(int start_ticks, int code_address)
{
    mkdirat(the.dir.fd, "proc", 0700);
    mkdirat(the.dir.fd, "proc/42", 0700);
    int fd = open_entry("proc/42/stat", O_CREAT | O_TRUNC);
    dprintf(fd, "42 (vm) S 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 1 0 %d 0 0 0 %d %d 99 0 0 0 0 0 0 0 0\n",
            start_ticks, code_address, code_address + 1);
    close(fd);
}

static int set_up(void **state)
{
    (void)state;
    memset(&the, 0, sizeof the);
    snprintf(the.path, sizeof the.path, "/tmp/ipc_test.XXXXXX");
    sem_init(&the.dumped, 0, 0);
    the.log = op_log_create(take_log_line, NULL);
    return !mkdtemp(the.path) ||
           op_session_dir_open(&the.dir, the.path, OP_NO_GROUP, OP_NO_GROUP, 0, NULL);
}

static int tear_down(void **state)
{
    (void)state;
    stop();
    op_session_dir_close(&the.dir);
    op_log_destroy(the.log);
    op_buffer_free(&the.logged);
    return op_entry_remove(AT_FDCWD, the.path);
}

static void bad_lines_cost_only_themselves(void **state)
{
    (void)state;
    restart();
    int fd = open_entry(OP_PIPE_NAME, 0);
    dprintf(fd,
            "\xef\xbb\xbf"
            "add_mapping n1 0x1 0x2\r\n\n# note\nnonsense \x1b[2J\n%c%c\n",
            0, 1);
    dprintf(fd, "add_mapping n2%*s 0x2 0x3\n", OP_PIPE_LINE_LIMIT - 23, "");
    dprintf(fd, "add_mapping n3%*s 0x3 0x4\n", OP_PIPE_LINE_LIMIT - 22, "");
    put(fd, "add_mapping n4 0x4 0x5 time=1800000000000000000\nadd_mapping n5 0x5 0x6");
    close(fd);
    dump();
    assert_counted(3, 4);
    assert_true(the.cells[1].name == 1 && the.cells[2].name == 2 && the.cells[5].name == 5);
    assert_int_equal(stored_lines(), 3);
    stop();
    const char *logged = op_buffer_text(&the.logged);
    assert_non_null(strstr(logged, "'nonsense \\x1b[2J': unknown command"));
    assert_non_null(strstr(logged, "'\\x00\\x01': the line is binary"));
    assert_non_null(strstr(logged, "too long"));
    assert_non_null(strstr(logged, "in the future"));
}

static void a_stalled_writer_holds_up_nothing(void **state)
{
    (void)state;
    restart();
    int fd = open_entry(OP_PIPE_NAME, 0);
    for (const char *next = "add_mapping n1 0x1 0x20\n"; *next; next++) {
        assert_int_equal(the.operations, 0);
        put(fd, (char[]){*next, 0});
        dump();
    }
    assert_int_equal(the.cells[0x1f].name, 1);
    put(fd, "add_mapping n2 0x1 0x2");
    stop();
    assert_int_equal(the.operations, 1);
    close(fd);
}

static void *write_and_leave(void *first)
{
    for (uintptr_t i = (uintptr_t)first; i < (uintptr_t)first + 2000; i++) {
        /* Without a reader, this open would fail instead of waiting. */
        int fd = openat(the.dir.fd, OP_PIPE_NAME, O_WRONLY | O_NONBLOCK);
        fcntl(fd, F_SETFL, 0);
        dprintf(fd, "add_mapping n%zu 0x%zx 0x%zx\n", i, i, i + 1);
        close(fd);
    }
    return NULL;
}

static void writers_come_and_go_at_once(void **state)
{
    (void)state;
    restart();
    pthread_t writers[4];
    for (uintptr_t i = 0; i < OP_COUNT_OF(writers); i++)
        pthread_create(&writers[i], NULL, write_and_leave, (void *)(1 + 2000 * i));
    for (size_t i = 0; i < OP_COUNT_OF(writers); i++)
        pthread_join(writers[i], NULL);
    dump();
    assert_counted(8000, 0);
    assert_int_equal(stored_lines(), 8000);
}

static void takes_files_left_in_the_pipes_place(void **state)
{
    (void)state;
    write_entry(OP_PIPE_NAME, O_CREAT, "add_mapping n1 0x1 0x2\ndump\nadd_mapping n2 0x2 0x3");
    write_entry(OP_PIPE_LINK_NAME, O_CREAT, "add_mapping n3 0x3 0x4\n");
    restart();
    write_entry(OP_PIPE_LINK_NAME, 0, "add_mapping n4 0x4 0x5\n");
    dump();
    assert_counted(4, 0);
    restart();
    for (uint32_t i = 1; i <= 4; i++)
        assert_int_equal(the.cells[i].name, i);
}

static void applies_appended_lines_once(void **state)
{
    (void)state;
    restart();
    send_and_dump("add_mapping n1 0x1 0x2\n");
    write_entry(OP_COMMANDS_NAME, O_APPEND, "add_mapping n2 0x2 0x3\ndump\nadd_mapping n3 0x3");
    dump();
    assert_counted(2, 0);
    write_entry(OP_COMMANDS_NAME, O_APPEND, " 0x4");
    dump();
    send_and_dump("add_mapping n4 0x4 0x5\n");
    op_ipc_note_miss(the.ipc);
    dump();
    assert_int_equal(the.operations, 4);
    assert_int_equal(stored_lines(), 5);
    assert_int_equal(sem_trywait(&the.dumped), -1);
    restart();
    for (uint32_t i = 1; i <= 4; i++)
        assert_int_equal(the.cells[i].name, i);
    assert_int_equal(stored_lines(), 5);
}

static void copes_with_an_edited_replaced_or_deleted_file(void **state)
{
    (void)state;
    restart();
    send_and_dump("add_mapping n1 0x1 0x2\nadd_mapping n2 0x2 0x3\n");
    write_entry(OP_COMMANDS_NAME, O_TRUNC, "add_mapping n3 0x3 0x4\n");
    dump();
    assert_int_equal(the.cells[3].name, 3);

    write_entry(OP_COMMANDS_NAME, 0, "add_mapping n4 0x4 0x5\nremove_mapping 0x2 0x3\n");
    dump();
    assert_true(the.cells[4].name == 4 && !the.cells[2].name);

    write_entry("edited", O_CREAT, "add_mapping n5 0x5 0x6\n");
    assert_int_equal(renameat(the.dir.fd, "edited", the.dir.fd, OP_COMMANDS_NAME), 0);
    dump();
    assert_int_equal(the.cells[5].name, 5);

    assert_int_equal(unlinkat(the.dir.fd, OP_COMMANDS_NAME, 0), 0);
    send_and_dump("add_mapping n6 0x6 0x7\n");
    assert_int_equal(the.cells[1].name, 1);
    restart();
    assert_int_equal(the.operations, 1);
    assert_int_equal(the.cells[6].name, 6);
}

static void reads_a_file_whose_lines_end_in_cr(void **state)
{
    (void)state;
    /* The file fills a page exactly, as one does whose last line a kill has torn. */
    int fd = open_entry(OP_COMMANDS_NAME, O_CREAT);
    dprintf(fd, "%-4072s\radd_mapping n2 0x2 0x3\r", "# a note\radd_mapping n1 0x1 0x2");
    assert_int_equal(lseek(fd, 0, SEEK_CUR), 4096);
    close(fd);
    restart();
    assert_true(the.cells[1].name == 1 && the.cells[2].name == 2);
    write_entry(OP_COMMANDS_NAME, O_APPEND, "add_mapping n3 0x3 0x4\radd_mapping n4 0x4 0x5\r\n");
    send_and_dump("add_mapping n5 0x5 0x6\n");
    assert_counted(3, 0);
    restart();
    for (uint32_t i = 1; i <= 5; i++)
        assert_int_equal(the.cells[i].name, i);
}

static void replays_only_for_the_same_boot_and_program(void **state)
{
    (void)state;
    pretend_process(100, 0x1000);
    restart();
    send_and_dump(
        "add_mapping n1 0x1 0x2 pid=42 time=77 # a note\nadd_mapping n2 0x2 0x3 pid=43\n");
    assert_int_equal(the.operations, 2);
    restart();
    assert_true(the.operations == 1 && the.cells[1].name == 1 && the.last_time == 77);

    pretend_process(101, 0x1000);
    restart();
    assert_int_equal(the.operations, 0);
    pretend_process(100, 0x2000);
    restart();
    assert_int_equal(the.operations, 0);

    send_and_dump("add_mapping n3 0x3 0x4\n");
    start_in("87654321-0000", false);
    assert_int_equal(the.operations, 0);
    assert_int_equal(stored_lines(), 0);

    send_and_dump("add_mapping n4 0x4 0x5\n");
    start_in("87654321-0000", true);
    assert_true(the.operations == 1 && !the.cells[4].name); /* its removal */
    start_in("87654321-0000", false);
    assert_int_equal(the.operations, 0);
}

static void a_later_time_wins_over_a_later_line(void **state)
{
    (void)state;
    write_entry(OP_COMMANDS_NAME, O_CREAT,
                "add_mapping n1 0x4 0x6 time=9 boot=12345678\n"
                "remove_mapping 0x7 0x8 time=9 boot=12345678\n"
                "add_mapping n2 0x3 0x9" STAMP "\n");
    restart();
    static const uint32_t names[] = {0, 0, 0, 2, 1, 1, 2, 0, 2, 0};
    for (size_t i = 0; i < OP_COUNT_OF(names); i++)
        assert_int_equal(the.cells[i].name, names[i]);
}

static void drops_a_line_torn_by_a_kill(void **state)
{
    (void)state;
    int fd = open_entry(OP_COMMANDS_NAME, O_CREAT);
    dprintf(fd, "%-4073s\nadd_mapping n2 0x2 0x3", "add_mapping n1 0x1 0x2" STAMP);
    assert_int_equal(lseek(fd, 0, SEEK_CUR), 4096);
    close(fd);
    restart();
    assert_true(the.cells[1].name == 1 && !the.cells[2].name);
}

static void put_random_commands(int fd, uint64_t *seed, int count)
{
    struct op_buffer text = {0};
    for (int i = 1; i <= count; i++) {
        unsigned start = test_random(seed) % 2000, end = start + 1 + test_random(seed) % 24;
        unsigned kind = test_random(seed) % 4, target = test_random(seed) % 2000;
        if (kind < 2)
            op_buffer_printf(&text, "add_mapping n%d 0x%x 0x%x\n", i, start, end);
        else if (kind == 2)
            op_buffer_printf(&text, "move_mapping 0x%x 0x%x\n", start, target);
        else
            op_buffer_printf(&text, "remove_mapping 0x%x 0x%x\n", start, end);
    }
    put(fd, op_buffer_text(&text));
    op_buffer_free(&text);
}

static void assert_restart_changes_nothing(void)
{
    static struct cell before[ADDRESSES];
    dump();
    memcpy(before, the.cells, sizeof before);
    restart();
    for (size_t i = 0; i < ADDRESSES; i++)
        assert_int_equal(the.cells[i].name, before[i].name);
}

static void a_replay_equals_the_commands_one_by_one(void **state)
{
    (void)state;
    uint64_t seed = 7;
    restart();
    for (int round = 0; round < 10; round++) {
        int fd = open_entry(OP_PIPE_NAME, 0);
        put_random_commands(fd, &seed, 1000);
        close(fd);
        assert_restart_changes_nothing();
    }
}

enum {
    FIRST_APPENDED = 10000,
    APPENDED = 3000
};

static void *append_lines(void *unused)
{
    for (unsigned i = FIRST_APPENDED; i < FIRST_APPENDED + APPENDED; i++) {
        int fd = openat(the.dir.fd, OP_COMMANDS_NAME, O_WRONLY | O_APPEND);
        usleep(50);
        dprintf(fd, "add_mapping n%u 0x%x 0x%x\n", i, i, i + 1);
        close(fd);
    }
    return unused;
}

static void compaction_loses_no_append(void **state)
{
    (void)state;
    uint64_t seed = 3;
    restart();
    int lingering = open_entry(OP_COMMANDS_NAME, O_APPEND), pipe = open_entry(OP_PIPE_NAME, 0);
    pthread_t appender;
    pthread_create(&appender, NULL, append_lines, NULL);
    put_random_commands(pipe, &seed, 350000);
    pthread_join(appender, NULL);
    dump();
    assert_true(stored_lines() < 170000);
    put(lingering, "add_mapping n9 0x9000 0x9001\n");
    close(lingering);
    close(pipe);

    assert_restart_changes_nothing();
    assert_int_equal(the.cells[0x9000].name, 9);
    for (unsigned i = FIRST_APPENDED; i < FIRST_APPENDED + APPENDED; i++)
        assert_int_equal(the.cells[i].name, i);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(bad_lines_cost_only_themselves),
        TEST(a_stalled_writer_holds_up_nothing),
        TEST(writers_come_and_go_at_once),
        TEST(takes_files_left_in_the_pipes_place),
        TEST(applies_appended_lines_once),
        TEST(copes_with_an_edited_replaced_or_deleted_file),
        TEST(reads_a_file_whose_lines_end_in_cr),
        TEST(replays_only_for_the_same_boot_and_program),
        TEST(a_later_time_wins_over_a_later_line),
        TEST(drops_a_line_torn_by_a_kill),
        TEST(a_replay_equals_the_commands_one_by_one),
        TEST(compaction_loses_no_append),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
