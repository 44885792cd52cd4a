#include "libproc/proc.h"

#include <errno.h>

#include "libkernel/perf/cpus.h"
#include "libkernel/perf/support.h"
#include "libproc/moved_text.h"
#include "tests/unit/kernel_root.h"

static void list_mapping(void *context, const struct op_mmap *mapping)
{
    op_buffer_printf(context, "%lx-%lx@%lx %u:%u %lu <%s>;", mapping->start, mapping->end,
                     mapping->offset, mapping->major, mapping->minor, mapping->inode,
                     mapping->path);
}

static void assert_maps(const struct fake_root *root, const char *expected)
{
    struct op_buffer found = {0};
    assert_int_equal(op_proc_maps(root->fd, 7, list_mapping, &found), 0);
    assert_string_equal(op_buffer_text(&found), expected);
    op_buffer_free(&found);
}

static void maps_give_executable_mappings_with_any_path(void **state)
{
    fake_root_write(*state, "proc/7/maps",
                    "1000-2000 r--p 00000000 fe:01 12    /data\n"
                    "2000-3000 r-xp 00001000 fe:01 12    /a  b\\012c (deleted)\n"
                    "garbage\n"
                    "3000-4000 rwxp 00000000 00:00 0 \n"
                    "5000-6000 r-xp 00000000 00:00 0     [vdso]");
    assert_maps(*state, "2000-3000@1000 254:1 12 </a  b\nc (deleted)>;3000-4000@0 0:0 0 <>;"
                        "5000-6000@0 0:0 0 <[vdso]>;");
}

static void an_overlong_line_costs_only_itself(void **state)
{
    struct op_buffer text = {0};
    op_buffer_printf(&text, "1000-2000 r-xp 0 0:0 0 /%040000d\n3000-4000 r-xp 0 0:0 0 /b\n", 0);
    fake_root_write(*state, "proc/7/maps", op_buffer_text(&text));
    assert_maps(*state, "3000-4000@0 0:0 0 </b>;");
    op_buffer_free(&text);
}

static void maps_outlive_the_first_thread(void **state)
{
    fake_root_write(*state, "proc/7/maps", "");
    fake_root_write(*state, "proc/7/task/7/maps", "");
    fake_root_write(*state, "proc/7/task/9/maps", "1000-2000 r-xp 0 0:0 0 /a\n");
    assert_maps(*state, "1000-2000@0 0:0 0 </a>;");
}

static void a_command_may_look_like_the_rest_of_stat(void **state)
{
    const struct fake_root *root = *state;
    struct op_proc_stat stat;
    fake_root_write(root, "proc/7/stat",
                    "7 (a) Z 1\n(b) S 3 7 7 0 -1 2097216 0 0 0 0 0 0 0 0 20 0 1 0 4242 0 0 "
                    "18446744073709551615 1 2 3 0\n");
    assert_int_equal(op_proc_stat(root->fd, 7, 0, &stat), 0);
    assert_string_equal(stat.command, "a) Z 1\n(b");
    assert_int_equal(stat.state, 'S');
    assert_int_equal(stat.parent_pid, 3);
    assert_int_equal(stat.start_ticks, 4242);
    assert_true(stat.kernel_thread);
    fake_root_write(root, "proc/7/stat", "7 (a) S 3");
    assert_int_equal(op_proc_stat(root->fd, 7, 0, &stat), -EBADMSG);
    assert_int_equal(op_proc_stat(root->fd, 8, 0, &stat), -ENOENT);
}

static void assert_cgroup(const struct fake_root *root, const char *file, const char *expected)
{
    struct op_buffer path = {0};
    fake_root_write(root, "proc/7/cgroup", file);
    assert_int_equal(op_proc_cgroup(root->fd, 7, &path), 0);
    assert_string_equal(op_buffer_text(&path), expected);
    op_buffer_free(&path);
}

static void the_cgroup_is_the_unified_one_if_there_is_one(void **state)
{
    assert_cgroup(*state, "0::/\n", "/");
    assert_cgroup(*state, "4:memory:/a/long/one\n0::/a:b\n", "/a:b");
    assert_cgroup(*state, "5:cpu:/\n4:memory:/docker/1\n0::/\n", "/");
    assert_cgroup(*state, "5:cpu:/\n4:memory:/docker/1\n", "/docker/1");
}

static void the_owner_has_file_system_ids_and_the_inner_pid(void **state)
{
    const struct fake_root *root = *state;
    struct op_proc_owner owner;
    fake_root_write(root, "proc/7/status",
                    "Name:\tUid: 0\nUid:\t1\t2\t3\t4\nGid:\t5\t6\t7\t8\nNSpid:\t7\t30\t1\n");
    assert_int_equal(op_proc_owner(root->fd, 7, &owner), 0);
    assert_true(owner.uid == 4 && owner.gid == 8 && owner.inner_pid == 1);
    fake_root_write(root, "proc/7/status", "Uid:\t1\t2\t3\t4\nGid:\t5\t6\t7\t8\nNSpid:\t0\n");
    assert_int_equal(op_proc_owner(root->fd, 7, &owner), -ESRCH);
    fake_root_write(root, "proc/7/status", "Name:\ta\n");
    assert_int_equal(op_proc_owner(root->fd, 7, &owner), -EBADMSG);
}

static void the_real_proc_shows_this_process(void **state)
{
    (void)state;
    int root = open("/", O_RDONLY | O_DIRECTORY);
    uint32_t pid = (uint32_t)getpid();
    struct op_id_list ids = {0};
    struct op_buffer exe = {0}, maps = {0};
    struct op_proc_stat stat;
    assert_int_equal(op_proc_pids(root, &ids), 0);
    assert_true(op_id_list_has(&ids, pid));
    assert_int_equal(op_proc_stat(root, pid, pid, &stat), 0);
    assert_int_equal(stat.parent_pid, getppid());
    assert_int_equal(op_proc_exe(root, pid, &exe), 0);
    assert_int_equal(op_proc_maps(root, pid, list_mapping, &maps), 0);
    assert_non_null(strstr(op_buffer_text(&maps), op_buffer_text(&exe)));
    OP_ARRAY_FREE(&ids);
    op_buffer_free(&exe);
    op_buffer_free(&maps);
    close(root);
}

static void cpu_lists_may_be_sparse(void **state)
{
    (void)state;
    struct op_id_list cpus = {0};
    const uint32_t expected[] = {0, 2, 3, 4, 4095};
    assert_int_equal(op_cpus_parse("0,2-4,4095\n", &cpus), 0);
    assert_int_equal(cpus.count, OP_COUNT_OF(expected));
    assert_memory_equal(cpus.items, expected, sizeof expected);
    const char *bad[] = {"3-1", "1-", "x", "0-99999999999"};
    for (size_t i = 0; i < OP_COUNT_OF(bad); i++)
        assert_int_equal(op_cpus_parse(bad[i], &cpus), -EBADMSG);
    OP_ARRAY_FREE(&cpus);
}

static void each_kind_of_core_gets_its_own_events(void **state)
{
    const struct fake_root *root = *state;
    fake_root_write(root, "sys/bus/event_source/devices/cpu_core/type", "4\n");
    fake_root_write(root, "sys/bus/event_source/devices/cpu_core/cpus", "0-1\n");
    fake_root_write(root, "sys/bus/event_source/devices/cpu_atom/type", "10\n");
    fake_root_write(root, "sys/bus/event_source/devices/cpu_atom/cpus", "2-3\n");
    fake_root_write(root, "sys/bus/event_source/devices/software/type", "1\n");
    struct op_perf_support support = {0};
    assert_int_equal(op_core_pmus_read(root->fd, &support.core_pmus), 0);
    for (uint32_t cpu = 0; cpu < 4; cpu++) {
        struct perf_event_attr generic = {.type = PERF_TYPE_HARDWARE, .config = 1};
        struct perf_event_attr atom = {.type = 10}, timer = {.type = PERF_TYPE_SOFTWARE};
        assert_true(op_perf_support_fit_event(&support, cpu, &generic));
        assert_int_equal(generic.config, (cpu < 2 ? UINT64_C(4) : 10) << 32 | 1);
        assert_int_equal(op_perf_support_fit_event(&support, cpu, &atom), cpu >= 2);
        assert_true(op_perf_support_fit_event(&support, cpu, &timer) && !timer.config);
    }
    op_perf_support_free(&support);
}

static struct op_mmap parse_line(char *line)
{
    struct op_mmap mapping;
    assert_true(op_parse_maps_line(line, &mapping));
    return mapping;
}

static void moved_text_is_placed_only_where_its_neighbours_leave_no_doubt(void **state)
{
    (void)state;
    struct {
        char before[48], code[80], after[48];
        int64_t offset; /* -1 if the code is no file's */
    } cases[] = {
        {"100000-200000 r-xp 10000 8:1 5 /a", "200000-400000 r-xp 0 0:f 9 /anon_hugepage (deleted)",
         "400000-410000 r--p 300000 8:1 5 /a", 0x110000},
        {"100000-110000 r--p 0 8:1 5 /a", "200000-400000 r-xp 0 0:0 0 [anon:text]",
         "400000-410000 r-xp 2f0000 8:1 5 /a", 0xf0000},
        {"100000-110000 r--p 0 8:1 5 /a",
         "200000-400000 r-xp 0 0:2c 9 /h/libhugetlbfs.tmp.x (deleted)",
         "600000-610000 r--p 500000 8:1 5 /a", 0x100000},
        /* Generated code: between two files, between two loads of one, and in a shared file. */
        {"100000-200000 rw-p 10000 8:1 5 /a", "200000-400000 rwxp 0 0:0 0",
         "400000-410000 r--p 0 8:1 6 /b", -1},
        {"100000-200000 rw-p 10000 8:1 5 /a", "200000-400000 rwxp 0 0:0 0",
         "400000-410000 r-xp 0 8:1 5 /a", -1},
        {"100000-200000 rw-s 0 8:1 5 /a", "200000-400000 r-xp 0 0:0 0",
         "400000-410000 rw-s 300000 8:1 5 /a", -1},
        {"100000-200000 r--p 0 8:1 5 /a", "200000-400000 r-xp 0 0:0 0",
         "400000-410000 r--p 500000 8:1 5 /a", -1},
        {"100000-200000 r-xp 0 8:1 5 /a", "200000-400000 r-xp 0 0:0 0",
         "400000-410000 rw-p 0 0:0 0", -1},
    };
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        struct op_mmap before = parse_line(cases[i].before), code = parse_line(cases[i].code);
        struct op_mmap after = parse_line(cases[i].after);
        uint64_t offset;
        assert_true(op_may_be_moved_text(&code) && !op_may_be_moved_text(&before));
        bool is_placed = op_place_moved_text(&before, code.start, code.end, &after, &offset);
        assert_int_equal(is_placed ? (int64_t)offset : -1, cases[i].offset);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FAKE_ROOT_TEST(maps_give_executable_mappings_with_any_path),
        FAKE_ROOT_TEST(an_overlong_line_costs_only_itself),
        FAKE_ROOT_TEST(maps_outlive_the_first_thread),
        FAKE_ROOT_TEST(a_command_may_look_like_the_rest_of_stat),
        FAKE_ROOT_TEST(the_cgroup_is_the_unified_one_if_there_is_one),
        FAKE_ROOT_TEST(the_owner_has_file_system_ids_and_the_inner_pid),
        cmocka_unit_test(the_real_proc_shows_this_process),
        cmocka_unit_test(moved_text_is_placed_only_where_its_neighbours_leave_no_doubt),
        cmocka_unit_test(cpu_lists_may_be_sparse),
        FAKE_ROOT_TEST(each_kind_of_core_gets_its_own_events),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
