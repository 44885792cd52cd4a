#include "libkernel/perf/event_list.h"

#include "libkernel/perf/native_events.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "tests/unit/unit.h"

static void assert_parsed(const char *text, const char *expected)
{
    struct op_event_list list;
    struct op_buffer found = {0};
    assert_int_equal(op_event_list_parse(text, &list, NULL), 0);
    for (const struct op_event_spec *spec = list.items; spec < list.items + list.count; spec++) {
        op_buffer_printf(&found, "%s %lu %lu%s %s%s", spec->name, spec->count, spec->mask,
                         spec->mask_name ? spec->mask_name : "", spec->kernel ? "k" : "",
                         spec->user ? "u" : "");
        if (spec->has_code)
            op_buffer_printf(&found, " code %lu", spec->code);
        if (spec->is_tracepoint || spec->function)
            op_buffer_printf(&found, " %s", spec->function ? spec->function : "tracepoint");
        op_buffer_printf(&found, "%s;", spec->probe ? spec->probe : "");
    }
    assert_string_equal(op_buffer_text(&found), expected);
    op_buffer_free(&found);
    op_event_list_free(&list);
}

static void every_form_is_told_apart(void **state)
{
    (void)state;
    assert_parsed(NULL, "default 0 0 ku;");
    assert_parsed(" , ", "default 0 0 ku;");
    assert_parsed("cycles:u,faults:k,cs:uk", "cycles 0 0 u;faults 0 0 k;cs 0 0 ku;");
    assert_parsed("A:100,B:0x10:0x41,C:5:any:0,D:5:0:1:0,E:7:u",
                  "A 100 0 ku;B 16 65 ku;C 5 0any u;D 5 0 k;E 7 0 u;");
    assert_parsed("CPU_CLK_UNHALTED:0x3c:0:100000:010:0:1,",
                  "CPU_CLK_UNHALTED 100000 8 u code 60;");
    assert_parsed("skl::INST_RETIRED.ANY_P:9,F::2", "skl::INST_RETIRED.ANY_P 9 0 ku;F 0 2 ku;");
    assert_parsed(" Wall ,cs", "cpu-clock 0 0 ku;off-cpu 0 0 ku;cs 0 0 ku;");
    assert_parsed("wall:5000000", "cpu-clock 5000000 0 ku;off-cpu 0 0 ku;");
    assert_parsed("SDT:/a:b/c:p:n", "sdt:/a:b/c:p:n 0 0 ku/a:b/c:p:n;");
}

static void tracepoints_and_functions_are_told_apart(void **state)
{
    (void)state;
    assert_parsed("kmem:kfree,9p:9p_client_req:7,block:*:k,a:b:5:k",
                  "kmem:kfree 0 0 ku tracepoint;9p:9p_client_req 7 0 ku tracepoint;"
                  "block:* 0 0 k tracepoint;a:b 5 0 k tracepoint;");
    assert_parsed("UPROBE:libc:mmap,uprobe:/a:b/c:vm::run:9",
                  "uprobe:libc:mmap 0 0 ku mmap;uprobe:/a:b/c:vm::run 9 0 ku vm::run;");
    assert_parsed("uprobe:a:f<int, long>(int, char),uprobe:a:operator<,cs",
                  "uprobe:a:f<int, long>(int, char) 0 0 ku f<int, long>(int, char);"
                  "uprobe:a:operator< 0 0 ku operator<;cs 0 0 ku;");
}

static void blanks_and_marks_change_nothing(void **state)
{
    (void)state;
    assert_parsed("\xef\xbb\xbf cycles : U ,\tfaults: 0X10 \r\n", "cycles 0 0 u;faults 16 0 ku;");
    assert_parsed(" sched : sched_switch : 3 , uprobe: libc : mmap : 2\r\n",
                  "sched:sched_switch 3 0 ku tracepoint;uprobe:libc:mmap 2 0 ku mmap;");
}

static void a_mistake_is_named(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"cycles:x", "neither a count"},
        {"a:b:c", "neither a count"},
        {"a:b:1:0", "SUBSYSTEM:NAME[:COUNT]"},
        {"uprobe:", "uprobe:FILE:FUNCTION"},
        {"uprobe:mmap", "uprobe:FILE:FUNCTION"},
        {"uprobe:libc:", "uprobe:FILE:FUNCTION"},
        {"uprobe:libc:5", "uprobe:FILE:FUNCTION"},
        {"uprobe: :mmap", "uprobe:FILE:FUNCTION"},
        {"a:-1", "neither a count"},
        {"a:99999999999999999999", "neither a count"},
        {"a:1:2z", "unit mask"},
        {"a:1:0:2", "0 or 1"},
        {"a:1:0:0:0", "count nothing"},
        {"a:1:0:1:1:1", "6 fields"},
        {"a:1:1:1:1:1:1:1:1", "9 fields"},
        {"a:x:0:1:0:1:1", "CODE"},
        {":1", "no name"},
        {"sdt:file:name", "sdt:FILE:PROVIDER:NAME"},
        {"sdt:file::name", "sdt:FILE:PROVIDER:NAME"},
        {"a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a", "at most 32"},
    };
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        struct op_event_list list;
        struct op_error error;
        assert_true(op_event_list_parse(cases[i][0], &list, &error) < 0);
        if (!strstr(error.text, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], error.text);
        op_event_list_free(&list);
    }
}

/* The numbers are those of Intel's manual. */
static void native_names_are_encoded(void **state)
{
    (void)state;
#if !defined(HAVE_LIBPFM) || !defined(__x86_64__)
    print_message("this build has no libpfm4 with x86 tables\n");
    skip();
#endif
    setenv("LIBPFM_FORCE_PMU", "skl", 1);
    struct op_native_events *library = op_native_events_open();
    struct op_native_event event;
    struct op_event_code codes[2];
    assert_non_null(library);
    assert_int_equal(op_native_event_codes(library, "mem_load_retired", "l1_miss", 0, codes, 2), 1);
    assert_int_equal(codes[0].config, 0x08d1);
    assert_int_equal(op_native_event_codes(library, "no_such_event", NULL, 0, codes, 2), 0);
    assert_int_equal(op_native_event_find(library, "mem_load_retired.l1_miss", NULL, 0, &event), 0);
    assert_int_equal(event.config & 0xffff, 0x08d1);
    assert_int_equal(op_native_event_find(library, "MEM_LOAD_RETIRED", "L2_MISS", 0, &event), 0);
    assert_int_equal(event.config & 0xffff, 0x10d1);
    assert_int_equal(op_native_event_find(library, "MEM_LOAD_RETIRED", NULL, 0x20, &event), 0);
    assert_int_equal(event.config & 0xffff, 0x20d1);
    assert_int_equal(op_native_event_find(library, "MEM_LOAD_RETIRED", "NO", 0, &event), -EINVAL);
    assert_int_equal(op_native_event_find(library, "NO_SUCH_EVENT", NULL, 0, &event), -ENOENT);
    op_native_events_close(library);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_is_told_apart),
        cmocka_unit_test(tracepoints_and_functions_are_told_apart),
        cmocka_unit_test(blanks_and_marks_change_nothing),
        cmocka_unit_test(a_mistake_is_named),
        cmocka_unit_test(native_names_are_encoded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
