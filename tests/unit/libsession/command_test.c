#include "libsession/control/command.h"

#include <stdio.h>

#include "tests/unit/unit.h"

static struct op_command command;

static void parse(const char *line)
{
    struct op_error error;
    if (op_command_parse(line, strlen(line), &command, &error))
        fail_msg("'%s' was refused: %s", line, error.text);
}

static const char *formatted(struct op_buffer *text)
{
    op_buffer_clear(text);
    op_command_format(text, &command.range, &command.stamp);
    assert_int_equal(text->data[--text->size], '\n');
    return op_buffer_text(text);
}

static void reads_every_key(void **state)
{
    (void)state;
    parse(
        "add_mapping \"a \\\"b\\\" \\\\ \\n\" 0x1000 0x2000 pid=7 image=vm file=\"x y.js\" line=3 "
        "time=99");
    assert_int_equal(command.verb, OP_VERB_MAPPING);
    assert_int_equal(command.range.verb, OP_RANGE_ADD);
    assert_int_equal(command.range.scope, OP_SCOPE_PROCESS);
    assert_string_equal(command.range.label.name, "a \"b\" \\ \\n");
    assert_string_equal(command.range.label.image, "vm");
    assert_string_equal(command.range.label.file, "x y.js");
    assert_int_equal(command.range.label.line, 3);
    assert_int_equal(command.range.start, 0x1000);
    assert_int_equal(command.range.end, 0x2000);
    assert_int_equal(command.range.pid, 7);
    assert_true(command.has_time);
    assert_int_equal(command.range.time, 99);

    parse("move_mapping 0xffffffffc0002000 0x1000");
    assert_int_equal(command.range.verb, OP_RANGE_MOVE);
    assert_int_equal(command.range.scope, OP_SCOPE_GLOBAL);
    assert_int_equal(command.range.start, 0xffffffffc0002000);
    assert_null(command.range.label.name);
    assert_true(!command.has_time);
}

static void reads_other_verbs(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        enum op_verb verb;
    } cases[] = {{"", OP_VERB_NONE},           {" \t", OP_VERB_NONE},
                 {" # stop", OP_VERB_NONE},    {"Start", OP_VERB_START},
                 {"stop # now", OP_VERB_STOP}, {"dump", OP_VERB_DUMP},
                 {"do_jitconv", OP_VERB_DUMP}};
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        parse(cases[i].line);
        assert_int_equal(command.verb, cases[i].verb);
        assert_null(command.dump_id);
    }
    parse("DUMP ID=Mine");
    assert_string_equal(command.dump_id, "Mine");
}

static void spellings_mean_the_same(void **state)
{
    (void)state;
    static const char *const lines[] = {"add_mapping f 0xa000 0xb000 pid=16",
                                        "\t ADD_Mapping\tf   0XA000 0XB000 PID=16 \r",
                                        "add_mapping \"f\" a000 b000 pid=\"16\" # why",
                                        "add_mapping f 0x000000000000000000a000 B000 pid=0x10"};
    struct op_buffer text = {0};
    for (size_t i = 0; i < OP_COUNT_OF(lines); i++) {
        parse(lines[i]);
        assert_string_equal(formatted(&text), "add_mapping f 0xa000 0xb000 pid=16 time=0");
    }
    parse("add_mapping #private=1 1000 1a00");
    assert_string_equal(formatted(&text), "add_mapping #private=1 0x1000 0x1a00 time=0");
    parse("remove_mapping 0x1000 100001000");
    assert_string_equal(formatted(&text), "remove_mapping 0x1000 0x100001000 time=0");
    op_buffer_free(&text);
}

static void refusals_name_their_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"add_mappin f 0x1 0x2", "unknown command"},
        {"add_mapping", "missing"},
        {"add_mapping f 0x1", "missing"},
        {"add_mapping f 1000 2000", "ambiguous"},
        {"move_mapping 1000 2000", "ambiguous"},
        {"add_mapping f 0x2 0x2", "below END"},
        {"remove_mapping 0x3 0x2", "below END"},
        {"add_mapping f 0x0 0x100000001", "4 GiB"},
        {"add_mapping f 0x1 0x10000000000000000", "64-bit"},
        {"add_mapping f -0x1 0x2", "hexadecimal"},
        {"add_mapping two words 0x1 0x2", "double quotes"},
        {"add_mapping \"\" 0x1 0x2", "empty"},
        {"add_mapping \"f 0x1 0x2\\\"", "not closed"},
        {"add_mapping \"f\"g 0x1 0x2", "closing quote"},
        {"add_mapping f 0x1 0x2 0x3", "too many"},
        {"add_mapping f 0x1 0x2 colour=red", "'colour' is not a key"},
        {"remove_mapping 0x1 0x2 image=x", "'image' is not a key"},
        {"add_mapping f 0x1 0x2 pid=1 pid=1", "twice"},
        {"add_mapping f 0x1 0x2 pid=0", "process id"},
        {"add_mapping f 0x1 0x2 pid=", "process id"},
        {"add_mapping f 0x1 0x2 pid=4294967297", "process id"},
        {"add_mapping f 0x1 0x2 time=1.5", "nanoseconds"},
        {"add_mapping f 0x1 0x2 line=4294967296", "line number"},
        {"dump id=\xff", "ASCII"},
        {"remove_mapping 0x1 0x2 pid=1 born=5", "incomplete"},
        {"# note\rstop", "carriage return"},
        {"stop now", "too many"},
    };
    struct op_error error;
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        assert_int_equal(op_command_parse(cases[i][0], strlen(cases[i][0]), &command, &error),
                         -EINVAL);
        if (!strstr(error.text, cases[i][1]))
            fail_msg("'%s' gave: %s", cases[i][0], error.text);
    }
    assert_int_equal(op_command_parse("stop\0", 5, &command, &error), -EINVAL);
    assert_non_null(strstr(error.text, "binary"));
}

static void any_name_survives_storing(void **state)
{
    (void)state;
    static const char alphabet[] = "ab \t\"\\#=\x1b\xff";
    struct op_buffer text = {0};
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        char name[9] = "";
        for (size_t i = 1 + test_random(&seed) % (sizeof name - 1); i--;)
            name[i] = alphabet[test_random(&seed) % (sizeof alphabet - 1)];
        uint64_t start = test_random(&seed) >> (1 + round % 63);
        struct op_range_op op = {.pid = 5,
                                 .time = test_random(&seed) >> 1,
                                 .start = start,
                                 .end = start + 1,
                                 .label = {.name = name, .image = name, .file = name}};
        struct op_stamp stamp = {true, true, (uint32_t)start, test_random(&seed), start};
        op_buffer_clear(&text);
        op_command_format(&text, &op, &stamp);
        assert_int_equal(op_command_parse((char *)text.data, text.size - 1, &command, NULL), 0);
        assert_string_equal(command.range.label.name, name);
        assert_string_equal(command.range.label.image, name);
        assert_string_equal(command.range.label.file, name);
        assert_int_equal(command.range.start, start);
        assert_int_equal(command.range.time, op.time);
        assert_int_equal(command.stamp.boot, stamp.boot);
        assert_int_equal(command.stamp.start_ticks, stamp.start_ticks);
        assert_int_equal(command.stamp.layout, stamp.layout);
    }
    op_buffer_free(&text);
}

static void the_longest_line_fits_when_stored(void **state)
{
    (void)state;
    char line[OP_PIPE_LINE_LIMIT];
    memset(line, '"', sizeof line);
    memcpy(line, "add_mapping f", sizeof "add_mapping f" - 1); /* NOLINT(bugprone-not-null-*) */
    memcpy(line + sizeof line - sizeof " a b pid=1", " a b pid=1", sizeof " a b pid=1");
    parse(line);
    command.range.time = INT64_MAX;
    command.stamp = (struct op_stamp){true, true, UINT32_MAX, UINT64_MAX, UINT64_MAX};
    struct op_buffer text = {0};
    parse(formatted(&text));
    assert_true(text.size < OP_STORED_LINE_LIMIT);
    op_buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_key),
        cmocka_unit_test(reads_other_verbs),
        cmocka_unit_test(spellings_mean_the_same),
        cmocka_unit_test(refusals_name_their_cause),
        cmocka_unit_test(any_name_survives_storing),
        cmocka_unit_test(the_longest_line_fits_when_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
