/* libutil and libkernel when memory runs out. */
#include "tests/unit/allocation.h"

#include "libkernel/perf/cpus.h"
#include "libkernel/perf/event_list.h"
#include "libkernel/symbols/kallsyms.h"
#include "libkernel/symbols/modules.h"
#include "libutil/intern.h"
#include "libutil/line_reader.h"
#include "libutil/log.h"
#include "libutil/range_map.h"
#include "tests/unit/kernel_root.h"

/* A refused entry leaves the pool as it was, so that trying again gives the same ids. */
static int intern_numbers(void *context, FILE *result)
{
    (void)context;
    struct op_intern pool = {0};
    for (int round = 0; round < 2; round++) {
        for (int64_t i = 0; i < 5000; i++) {
            int64_t id = op_intern_id(&pool, &i, sizeof i);
            assert_int_equal(id == -ENOMEM ? op_intern_id(&pool, &i, sizeof i) : id, i);
        }
    }
    fprintf(result, "%zu", pool.copies.count);
    op_intern_free(&pool);
    return 0;
}

static void a_pool_and_its_tables_stay_usable(void **state)
{
    (void)state;
    fail_each_allocation(intern_numbers, NULL, "5000");
}

enum {
    SPACE = 10000,
    CHANGES = 3000 /* enough for leaves to be packed */
};

static void never_destroyed(struct op_shared *shared)
{
    (void)shared;
    fail();
}

static void assert_nothing_stale(const struct op_range_map *map, void *const *model, bool complete)
{
    for (uint64_t address = 0; address < SPACE; address++) {
        struct op_range_entry entry;
        bool found = op_range_map_find(map, address, &entry);
        assert_true(found ? entry.value == model[address] : !complete || !model[address]);
    }
}

static int change_ranges(void *context, FILE *result)
{
    (void)context;
    struct op_shared values[CHANGES];
    void *model[SPACE] = {0}, *copy_model[SPACE];
    struct op_range_map map = {0}, copy = {0};
    uint64_t seed = 1;
    int status = 0;
    for (size_t i = 0; i < CHANGES; i++) {
        if (i % 1000 == 0) {
            op_range_map_free(&copy);
            copy = op_range_map_copy(&map);
            memcpy(copy_model, model, sizeof model);
        }
        values[i] = (struct op_shared){1, never_destroyed};
        uint64_t start = test_random(&seed) % (SPACE - 100);
        uint64_t end = start + 1 + test_random(&seed) % (i % 50 ? 6 : 100);
        void *value = i % 7 ? &values[i] : NULL;
        status = op_range_map_put(&map, start, end, value) ?: status;
        while (start < end)
            model[start++] = value;
    }
    assert_nothing_stale(&map, model, !status);
    assert_nothing_stale(&copy, copy_model, !status);
    op_range_map_free(&map);
    op_range_map_free(&copy);
    for (size_t i = 0; i < CHANGES; i++)
        assert_int_equal(values[i].references, 1);
    fputs("done", result);
    return status;
}

static void a_range_map_never_keeps_a_stale_range(void **state)
{
    (void)state;
    fail_each_allocation(change_ranges, NULL, "done");
}

/* A line that could not be held is delivered as overlong, and never as a shorter one. */
static int cut_lines(void *context, FILE *result)
{
    (void)context;
    struct op_line_reader reader = {.limit = 4096};
    struct op_line line;
    int status = 0;
    for (size_t i = 1; i <= 2000; i++) {
        op_line_reader_feed(&reader, i % 1000 ? "x" : "\n", 1);
        while (op_line_reader_next(&reader, &line)) {
            fprintf(result, "%zu ", line.length);
            status = line.overlong ? -ENOMEM : status;
        }
    }
    op_line_reader_free(&reader);
    return status;
}

static void print_line(void *context, const char *line)
{
    fputs(line, context);
}

static int log_a_line(void *context, FILE *result)
{
    (void)context;
    struct op_log *log = op_log_create(print_line, result);
    if (!log)
        return -ENOMEM;
    op_log(log, "a %s", "\nline");
    op_log_destroy(log);
    return 0;
}

static void lines_are_whole_or_known_not_to_be(void **state)
{
    (void)state;
    fail_each_allocation(cut_lines, NULL, "999 999 ");
    fail_each_allocation(log_a_line, NULL, "a \\x0aline");
}

static int read_kernel(void *context, FILE *result)
{
    int root = ((const struct fake_root *)context)->fd;
    struct op_kallsyms *table;
    struct op_module_list modules = {0};
    int status = op_kallsyms_load(
        &(struct op_kallsyms_options){.root = root, .kinds = OP_KSYMBOL_ALL}, &table);
    for (int round = 0; !status && round < 2; round++) {
        struct op_ksymbol symbol;
        for (size_t position = 0; op_kallsyms_next(table, &position, &symbol);)
            fprintf(result, "%s/%s ", symbol.module ?: "", symbol.name);
        op_kallsyms_keep_core(table);
    }
    status = status ?: op_modules_read(root, &modules);
    for (size_t i = 0; i < modules.count; i++)
        fputs(modules.items[i].name, result);
    OP_ARRAY_FREE(&modules);
    op_kallsyms_destroy(table);
    return status;
}

static void kernel_symbols_are_all_there_or_refused(void **state)
{
    fake_root_write(*state, "proc/kallsyms",
                    "1000 T _stext\n1010 T f\n2000 T _etext\n9000 t g\t[one]\n8000 t h\t[two]\n");
    fake_root_write(*state, "proc/modules", "one 4096 0 - Live 0x9000\ntwo 4096 0 - Live 0x8000\n");
    fail_each_allocation(read_kernel, *state, "/_stext /f two/h one/g /_stext /f onetwo");
}

static int read_machine(void *context, FILE *result)
{
    int root = ((const struct fake_root *)context)->fd;
    struct op_id_list pids = {0}, tids = {0}, cpus = {0};
    struct op_buffer program = {0}, cgroup = {0};
    struct op_core_pmus pmus = {0};
    struct op_event_list events;
    int status = op_event_list_parse("cycles:1000,cpu-clock", &events, NULL);
    status = status ?: op_proc_pids(root, &pids) ?: op_proc_tids(root, 7, &tids);
    status = status ?: op_proc_exe(root, 7, &program) ?: op_proc_cgroup(root, 7, &cgroup);
    status = status ?: op_cpus_online(root, &cpus) ?: op_core_pmus_read(root, &pmus);
    allocations_stop_failing();
    fprintf(result, "%zu %zu %zu %s %s %zu %zu", events.count, pids.count, tids.count,
            op_buffer_text(&program), op_buffer_text(&cgroup), cpus.count, pmus.count);
    op_event_list_free(&events);
    op_core_pmus_free(&pmus);
    op_buffer_free(&program);
    op_buffer_free(&cgroup);
    OP_ARRAY_FREE(&pids);
    OP_ARRAY_FREE(&tids);
    OP_ARRAY_FREE(&cpus);
    return status;
}

static void processes_and_cpus_are_all_there_or_refused(void **state)
{
    const struct fake_root *root = *state;
    fake_root_write(root, "proc/7/task/7/stat", "");
    fake_root_write(root, "proc/7/task/8/stat", "");
    fake_root_write(root, "proc/7/cgroup", "1:cpu:/old\n0::/new\n");
    assert_int_equal(symlinkat("/bin/app", root->fd, "proc/7/exe"), 0);
    fake_root_write(root, "sys/devices/system/cpu/online", "0-99\n");
    fake_root_write(root, "sys/bus/event_source/devices/cpu_core/type", "4\n");
    fake_root_write(root, "sys/bus/event_source/devices/cpu_core/cpus", "0-49\n");
    fake_root_write(root, "sys/bus/event_source/devices/cpu_atom/type", "8\n");
    fake_root_write(root, "sys/bus/event_source/devices/cpu_atom/cpus", "50-99\n");
    fail_each_allocation(read_machine, *state, "2 1 2 /bin/app /new 100 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pool_and_its_tables_stay_usable),
        cmocka_unit_test(a_range_map_never_keeps_a_stale_range),
        cmocka_unit_test(lines_are_whole_or_known_not_to_be),
        FAKE_ROOT_TEST(kernel_symbols_are_all_there_or_refused),
        FAKE_ROOT_TEST(processes_and_cpus_are_all_there_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
