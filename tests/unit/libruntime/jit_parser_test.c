/* The parsers of perf maps, PyPy logs and jitdumps, each fed whole and in every size of piece. */
#include "tests/unit/unit.h"

#include <inttypes.h>

#include "libruntime/jitdump/jitdump.h"
#include "libruntime/js/js.h"
#include "libruntime/perf_map/perf_map.h"
#include "libruntime/pypy/pypy.h"
#include "libruntime/runtimes.h"
#include "libutil/cursor.h"
#include "libutil/java_name.h"
#include "libutil/jitdump_format.h"

typedef struct op_jit_parser *parser_maker(void);

static void print_operation(void *context, const struct op_range_op *op)
{
    struct op_buffer *out = context;
    op_buffer_printf(out, "%c%" PRIx64 "-%" PRIx64, "+->"[op->verb], op -> start, op -> end);
    if (op->time)
        op_buffer_printf(out, " @%" PRIu64 "%s", op->time,
                         op->label.flags & OP_RANGE_EXACT ? "!" : "");
    if (op->label.name)
        op_buffer_printf(out, " %s", op->label.name);
    if (op->label.file)
        op_buffer_printf(out, " <%s:%u>", op->label.file, op->label.line);
    if (op->details.code.size)
        op_buffer_printf(out, " code=%zu", op->details.code.size);
    struct op_cursor table = op_cursor_over(op->details.lines.data, op->details.lines.size);
    for (struct op_range_line row; op_range_line_next(&table, &row);)
        op_buffer_printf(out, " [%u/%u %s:%u%s%s]", row.offset, row.depth,
                         row.file ? row.file : "?", row.line, row.function ? " " : "",
                         row.function ? row.function : "");
    op_buffer_u8(out, '\n');
}

static void print_refusal(void *context, const char *reason)
{
    assert_true(*reason);
    op_buffer_printf(context, "refused\n");
}

static void parse(parser_maker *create, const void *input, size_t size, size_t piece,
                  struct op_buffer *out)
{
    struct op_range_sink sink = {out, print_operation, print_refusal, NULL};
    struct op_jit_parser *parser = create();
    assert_non_null(parser);
    op_buffer_clear(out);
    for (size_t used = 0, offered = 0; offered < size;) {
        offered = OP_MIN(offered + piece, size);
        if (offered - used >= parser->wanted)
            used += parser->feed(parser, (const char *)input + used, offered - used, &sink);
        assert_true(used <= offered);
    }
    if (parser->finish)
        parser->finish(parser, &sink);
    parser->destroy(parser);
}

static void expect(parser_maker *create, const void *input, size_t size, const char *expected)
{
    struct op_buffer out = {0};
    for (size_t piece = 1; piece < 3 * size; piece = piece * 3 / 2 + 1) {
        parse(create, input, size, piece, &out);
        assert_string_equal(op_buffer_text(&out), expected);
    }
    op_buffer_free(&out);
}

static void expect_map(const char *input, const char *expected)
{
    expect(op_perf_map_parser_create, input, strlen(input), expected);
}

static void a_map_is_read_in_all_its_spellings(void **state)
{
    (void)state;
    expect_map("10 8 f\n0x0020 0X00A int a.B.c(int, long)\n",
               "+10-18 f\n+20-2a int a.B.c(int, long)\n");
    expect_map("\xef\xbb\xbf 10\t8   f g \r\n\r\n# note\nAB 1 last", "+10-18 f g\n+ab-ac last\n");
    expect_map("10 8 f\r20 8 g\r", "+10-18 f\n+20-28 g\n");
    expect(op_perf_map_parser_create, "\0\0\00010 8 f\n", 10, "+10-18 f\n");
}

static void a_bad_line_costs_only_itself(void **state)
{
    (void)state;
    expect_map("zz 8 f\n10 8\n10 0 empty\n10 100000001 huge\nffffffffffffffff 2 wraps\n20 1 ok\n",
               "refused\nrefused\nrefused\nrefused\n+20-21 ok\n");
    struct op_buffer input = {0};
    op_buffer_printf(&input, "10 8 %09000d\n20 1 ok\n", 0);
    expect_map(op_buffer_text(&input), "refused\n+20-21 ok\n");
    op_buffer_free(&input);
}

static void a_name_gives_its_file_and_line(void **state)
{
    (void)state;
    expect_map("1 1 JS:*get x /my app/a.js:3:9\n",
               "+1-2 JS:*get x /my app/a.js:3:9 </my app/a.js:3>\n");
    expect_map("1 1 JS:^f node:fs:30:9\n", "+1-2 JS:^f node:fs:30:9 <node:fs:30>\n");
    expect_map("1 1 JS:*f :1:20\n", "+1-2 JS:*f :1:20\n");
    expect_map("1 1 py::K.f:/a.py\n", "+1-2 py::K.f:/a.py </a.py:0>\n");
    expect_map("1 1 RegExp:a b:1:2\n", "+1-2 RegExp:a b:1:2\n");
}

static void a_pypy_log_gives_loops_and_bridges(void **state)
{
    (void)state;
    const char *log =
        "[b2] {jit-backend-addr\n"
        "Loop 1 (f;/a-b.py:2-4~#12 FOR_ITER) has address 0x15 to 0x18 (bootstrap 0x10)\n"
        "   gc table: 0x8\n   function: 0x10\n   resops: 0x15\n   end: 0x20\n"
        "[b3] jit-backend-addr}\n"
        "bridge out of Guard 0x7f has address 0x30 to 0x38\r\n"
        "jump target: 0x30\r\nend: 0x40\r\n"
        "end: 0x50\n"
        "Loop 2 (re Match (x)) has address 0x65 to 0x68\nfunction: 0x60\nend: 0x70\n";
    expect(op_pypy_log_parser_create, log, strlen(log),
           "+10-20 pypy:f /a-b.py:4 </a-b.py:4>\n+30-40 pypy:bridge from guard 0x7f\n"
           "+60-70 pypy:re Match (x)\n");
}

struct dump {
    struct op_buffer bytes, body;
    bool big_endian;
};

static void put32(const struct dump *dump, struct op_buffer *out, uint32_t value)
{
    op_buffer_u32(out, dump->big_endian ? __builtin_bswap32(value) : value);
}

static void put64(const struct dump *dump, struct op_buffer *out, uint64_t value)
{
    op_buffer_u64(out, dump->big_endian ? __builtin_bswap64(value) : value);
}

#define FIELDS(bits, dump, ...)                                                                    \
    for (size_t i = 0; i < OP_COUNT_OF(((uint64_t[]){__VA_ARGS__})); i++)                          \
    put##bits(dump, &(dump)->body, (uint64_t[]){__VA_ARGS__}[i])

static void header(struct dump *dump, uint32_t padding)
{
    const uint32_t fields[] = {OP_JITDUMP_MAGIC, 1, 48, 62, padding, 1, 2, 3, ~0U, ~0U, 0, 0};
    for (size_t i = 0; i < OP_COUNT_OF(fields); i++)
        put32(dump, &dump->bytes, fields[i]);
}

static void end_record(struct dump *dump, uint32_t type, uint64_t time)
{
    put32(dump, &dump->bytes, type);
    put32(dump, &dump->bytes, (uint32_t)dump->body.size + OP_JITDUMP_PREFIX_SIZE);
    put64(dump, &dump->bytes, time);
    op_buffer_put(&dump->bytes, dump->body.data, dump->body.size);
    op_buffer_clear(&dump->body);
}

static void load(struct dump *dump, uint64_t time, uint64_t start, uint64_t size, const char *name,
                 bool with_code)
{
    FIELDS(64, dump, 0, 0, start, size, 0);
    op_buffer_string(&dump->body, name);
    for (uint64_t at = 0; with_code && at < size; at++)
        op_buffer_u8(&dump->body, 0x90);
    end_record(dump, OP_JITDUMP_LOAD, time);
}

static void entry(struct dump *dump, uint64_t address, uint32_t line, const char *file, size_t size)
{
    FIELDS(64, dump, address);
    FIELDS(32, dump, line, 0);
    op_buffer_put(&dump->body, file, size);
}

#define ENTRY(dump, address, line, file) entry(dump, address, line, file, sizeof(file))

static void expect_dump(struct dump *dump, const char *expected)
{
    expect(op_jitdump_parser_create, dump->bytes.data, dump->bytes.size, expected);
    op_buffer_free(&dump->bytes);
    op_buffer_free(&dump->body);
}

static void write_every_kind(struct dump *dump)
{
    header(dump, 0);
    FIELDS(64, dump, 0x1000, 3);
    ENTRY(dump, 0x1008, 9, "a.c");
    ENTRY(dump, 0x1000, 7, "\xff");
    ENTRY(dump, 0x1010, 2, "b.h");
    end_record(dump, OP_JITDUMP_DEBUG_INFO, 50);
    load(dump, 50, 0x1000, 0x21, "f", true);
    FIELDS(32, dump, 1, 2, 3);
    end_record(dump, 99, 1);
    load(dump, 40, 0x2000, 0, "empty", false);
    FIELDS(64, dump, 0, 0, 0x1000, 0x3000, 0x21, 0);
    end_record(dump, OP_JITDUMP_MOVE, 60);

    FIELDS(32, dump, 1, OP_JITDUMP_ANNOUNCED_LATE);
    FIELDS(64, dump, 0x4000);
    FIELDS(32, dump, 2);
    op_buffer_put(&dump->body, "A.java\0inner", 13);
    FIELDS(32, dump, 1, 5, 3, /* rows */ 0, 20, 1, 2, 0, 6, 1, 0, 4, 7, 0, 0);
    end_record(dump, OP_JITDUMP_SOURCE, 30);
    load(dump, 30, 0x4000, 8, "outer", false);
    for (uint32_t version = 1; version <= 2; version++) {
        FIELDS(32, dump, version, 0);
        FIELDS(64, dump, 0x4000, 8);
        end_record(dump, OP_JITDUMP_UNLOAD, 70);
    }
}

static void a_dump_is_read_in_either_byte_order(void **state)
{
    (void)state;
    for (int big_endian = 0; big_endian <= 1; big_endian++) {
        struct dump dump = {.big_endian = big_endian};
        write_every_kind(&dump);
        expect_dump(
            &dump,
            "+1000-1021 @50! f <a.c:7> code=33 [0/0 a.c:7] [8/0 a.c:9] [16/0 b.h:2]\n"
            ">1000-3000 @60\n"
            "+4000-4008 @30 outer <A.java:5> [0/0 A.java:20 inner] [0/1 A.java:6] [4/0 ?:7]\n"
            "-4000-4008 @70\n");
    }
}

static void the_quirks_of_node_are_undone(void **state)
{
    (void)state;
    struct dump dump = {0};
    header(&dump, 0xdeadbeef);
    load(&dump, 1, 0x500, 8, "JS:~g /srv/application/lib.js:1:1", false);
    FIELDS(64, &dump, 0x1000, 5);
    ENTRY(&dump, 0x1040, 3, "\x10\x32\x54\x76\x7f\x55\0\0\0\0\0\0\0\0\0\0/main.js");
    ENTRY(&dump, 0x1050, 40, "node:fs");
    ENTRY(&dump, 0x1060, 8, "\x10\x32\x54\x76\x7f\x55\0\0\1\2\3\4\5\6\7\x08/lib.js");
    ENTRY(&dump, 0x1070, 1, "<unknown>");
    ENTRY(&dump, 0x1080, 4, "\x10\x32\x54\x76\x7f\x55\0\0\0\0\0\0\0\0\0\0/main.js");
    op_buffer_put(&dump.body, "\0\0\0", 3);
    end_record(&dump, OP_JITDUMP_DEBUG_INFO, 2);
    load(&dump, 2, 0x1000, 0x50, "JS:*f /srv/application/main.js:2:9", false);
    FIELDS(64, &dump, 0x2000, 2);
    ENTRY(&dump, 0x2040, 3, "\x10\x32\x54\x76\x7f\x55\0\0\0");
    ENTRY(&dump, 0x2044, 4, "\x10\x32\x54\x76\x7f\x55\0\0\0");
    end_record(&dump, OP_JITDUMP_DEBUG_INFO, 3);
    load(&dump, 3, 0x2000, 8, "JS:*h /tmp/a.js:2:9", false);
    expect_dump(
        &dump,
        "+500-508 @1! JS:~g /srv/application/lib.js:1:1 </srv/application/lib.js:1>\n"
        "+1000-1050 @2! JS:*f /srv/application/main.js:2:9 </srv/application/main.js:2>"
        " [0/0 /srv/application/main.js:3] [16/0 node:fs:40]"
        " [32/0 /srv/application/lib.js:8] [48/0 ?:1] [64/0 /srv/application/main.js:4]\n"
        "+2000-2008 @3! JS:*h /tmp/a.js:2:9 </tmp/a.js:2> [0/0 /tmp/a.js:3] [4/0 /tmp/a.js:4]\n");
}

static void damage_costs_as_little_as_it_can(void **state)
{
    (void)state;
    struct dump dump = {0};
    header(&dump, 0);
    FIELDS(64, &dump, 0x10, UINT64_MAX);
    end_record(&dump, OP_JITDUMP_DEBUG_INFO, 1);
    load(&dump, 1, 0x10, 1, "bad lines", false);
    end_record(&dump, OP_JITDUMP_LOAD, 2);
    op_buffer_put(&dump.bytes, "\0\0\0\0\7\0\0\0 and so on", 18);
    header(&dump, 0);
    load(&dump, 3, 0x20, 5 << 20, "huge", true);
    load(&dump, 4, 0x30, 1, "after", true);
    load(&dump, 5, 0x40, 1, "torn", true);
    dump.bytes.size--;
    expect_dump(&dump, "refused\n+10-11 @1! bad lines\nrefused\nrefused\n"
                       "+20-500020 @3! huge\nrefused\n+30-31 @4! after code=1\n");
    expect(op_jitdump_parser_create, "this is no jitdump at all", 25, "refused\n");
}

static void any_damage_reads_the_same_in_pieces(void **state)
{
    (void)state;
    struct dump dump = {0};
    struct op_buffer whole = {0}, pieces = {0};
    uint64_t seed = 4;
    for (int round = 0; round < 5000; round++) {
        op_buffer_clear(&dump.bytes);
        write_every_kind(&dump);
        for (int i = 0; i < 3; i++)
            dump.bytes.data[test_random(&seed) % dump.bytes.size] = (uint8_t)test_random(&seed);
        parse(op_jitdump_parser_create, dump.bytes.data, dump.bytes.size, dump.bytes.size, &whole);
        parse(op_jitdump_parser_create, dump.bytes.data, dump.bytes.size, 7, &pieces);
        assert_string_equal(op_buffer_text(&whole), op_buffer_text(&pieces));
    }
    op_buffer_free(&whole);
    op_buffer_free(&pieces);
    op_buffer_free(&dump.bytes);
    op_buffer_free(&dump.body);
}

static void java_names_are_spelled_as_hotspot_does(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"La/B$C;", "f", "([[JLx/Y;Z)[La/B;", "a.B[] a.B$C.f(long[][], x.Y, boolean)"},
        {"LK$$Lambda.0x01;", "<init>", "()V", "void K$$Lambda/0x01.<init>()"},
        {"", "f", "(Lcut", "? ?.f(cut)"},
    };
    struct op_buffer out = {0};
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        op_java_method_name(&out, cases[i][0], cases[i][1], cases[i][2]);
        assert_string_equal(op_buffer_text(&out), cases[i][3]);
        op_buffer_clear(&out);
    }
    op_java_source_path(&out, "La/b/C$D;", "C.java");
    assert_string_equal(op_buffer_text(&out), "a/b/C.java");
    op_buffer_free(&out);
}

static void a_runtime_is_known_by_its_program_and_its_tiers_by_their_marks(void **state)
{
    (void)state;
    assert_string_equal(op_runtime_of_program("python3.12")->name, "Python");
    assert_string_equal(op_runtime_of_program("nodejs")->name, "Node.js");
    assert_string_equal(op_runtime_of_program("pypy3")->name, "PyPy");
    assert_null(op_runtime_of_program("javac"));

    size_t offset;
    assert_int_equal(op_js_tier_marks("LazyCompile:*'f /a.js:1", &offset), 2);
    assert_int_equal(offset, strlen("LazyCompile:"));
    assert_int_equal(op_js_tier_marks("JS:o*'f /a.js:1:1", &offset), 3);
    assert_int_equal(op_js_tier_marks("JS:o+open /a.js:1:1", &offset), 2);
    assert_int_equal(op_js_tier_marks("JS:*open /a.js:1:1", &offset), 1);
    assert_int_equal(op_js_tier_marks("JS:open /a.js:1:1", &offset), 0);
    assert_int_equal(op_js_tier_marks("JS:f /a.js:1", &offset), 0);
    assert_int_equal(op_js_tier_marks("*f", &offset), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_is_read_in_all_its_spellings),
        cmocka_unit_test(a_bad_line_costs_only_itself),
        cmocka_unit_test(a_name_gives_its_file_and_line),
        cmocka_unit_test(a_pypy_log_gives_loops_and_bridges),
        cmocka_unit_test(a_dump_is_read_in_either_byte_order),
        cmocka_unit_test(the_quirks_of_node_are_undone),
        cmocka_unit_test(damage_costs_as_little_as_it_can),
        cmocka_unit_test(any_damage_reads_the_same_in_pieces),
        cmocka_unit_test(java_names_are_spelled_as_hotspot_does),
        cmocka_unit_test(a_runtime_is_known_by_its_program_and_its_tiers_by_their_marks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
