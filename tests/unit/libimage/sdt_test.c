#include "tests/unit/unit.h"

#include <elf.h>
#include <fcntl.h>

#include "client/opprobe/opprobe.h"
#include "daemon/feeds/probes.h"
#include "libimage/sdt/pattern.h"
#include "libutil/io.h"

#define BIAS 0x70000
#define TABLE 0x4000
/* What register `number` holds in these tests. */
#define R(number) (UINT64_C(0x1100) * ((number) + 1))

static bool resolve(void *context, const char *name, size_t length, uint64_t *address)
{
    (void)context;
    *address = TABLE;
    return length == 5 && !memcmp(name, "table", 5);
}

static void operands_lead_to_their_places(void **state)
{
    (void)state;
    static const struct {
        unsigned machine;
        enum op_sdt_place place;
        const char *text, *type;
        uint64_t value;
    } cases[] = {
        {EM_X86_64, OP_SDT_REGISTER, "-4@%r15d", "int32", R(23)},
        {EM_X86_64, OP_SDT_REGISTER, "1@%dil", "uint8", R(5)},
        {EM_X86_64, OP_SDT_REGISTER, "1@%bh", "uint8", R(1) >> 8},
        {EM_X86_64, OP_SDT_REGISTER, "8f@%r8", "float64", R(16)},
        {EM_X86_64, OP_SDT_REGISTER, "2@cx", "uint16", R(2)},
        {EM_X86_64, OP_SDT_REGISTER, "%rdx", "int64", R(3)},
        {EM_X86_64, OP_SDT_CONSTANT, "4@$-1", "uint32", UINT64_MAX},
        {EM_X86_64, OP_SDT_CONSTANT, "8@$0x1F", "uint64", 31},
        {EM_X86_64, OP_SDT_CONSTANT, "8@$table+8", "uint64", BIAS + TABLE + 8},
        {EM_X86_64, OP_SDT_MEMORY, "8@(%rsp)", "uint64", R(7)},
        {EM_X86_64, OP_SDT_MEMORY, "1@-96(%rbp,%rax,8)", "uint8", R(6) + 8 * R(0) - 96},
        {EM_X86_64, OP_SDT_MEMORY, "-8@16(%rdi, %rsi)", "int64", R(5) + R(4) + 16},
        {EM_X86_64, OP_SDT_MEMORY, "-4@4+table(%rip)", "int32", BIAS + TABLE + 4},
        {EM_X86_64, OP_SDT_MEMORY, "-4@table-4(,%rbx,4)", "int32", BIAS + TABLE - 4 + 4 * R(1)},
        {EM_X86_64, OP_SDT_UNREADABLE, "8@%xmm0", "uint64", 0},
        {EM_X86_64, OP_SDT_UNREADABLE, "8f@.LC0(%rip)", "float64", 0},
        {EM_X86_64, OP_SDT_UNREADABLE, "8@%fs:16", "uint64", 0},
        {EM_X86_64, OP_SDT_UNREADABLE, "8@16(%rip)", "uint64", 0},
        {EM_X86_64, OP_SDT_UNREADABLE, "8@(%rax,%rbx,3)", "uint64", 0},
        {EM_X86_64, OP_SDT_UNREADABLE, "8@%r16", "uint64", 0},
        {EM_X86_64, OP_SDT_UNREADABLE, "16@%rax", "unknown", 0},
        {EM_386, OP_SDT_MEMORY, "-4@table@GOTOFF(%ebx)", "int32", BIAS + TABLE},
        {EM_386, OP_SDT_MEMORY, "-4@table", "int32", BIAS + TABLE},
        {EM_386, OP_SDT_UNREADABLE, "-8@%eax", "int64", 0},
        {EM_386, OP_SDT_UNREADABLE, "4@%r8d", "uint32", 0},
        {EM_AARCH64, OP_SDT_REGISTER, "-4@w3", "int32", R(3)},
        {EM_AARCH64, OP_SDT_CONSTANT, "-4@-7", "int32", (uint64_t)-7},
        {EM_AARCH64, OP_SDT_MEMORY, "8@[sp, 16]", "uint64", R(31) + 16},
        {EM_AARCH64, OP_SDT_MEMORY, "8@[x29, #-8]", "uint64", R(29) - 8},
        {EM_AARCH64, OP_SDT_MEMORY, "4@[x0, x1, lsl 2]", "uint32", R(0) + 4 * R(1)},
        {EM_AARCH64, OP_SDT_UNREADABLE, "8f@d0", "float64", 0},
        {EM_RISCV, OP_SDT_UNREADABLE, "-8@a0", "int64", 0},
    };
    uint64_t registers[OP_SDT_NO_REGISTER];
    for (size_t i = 0; i < OP_COUNT_OF(registers); i++)
        registers[i] = R(i);
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        struct op_sdt_argument argument[OP_SDT_MAX_ARGUMENTS];
        if (op_sdt_parse_arguments(cases[i].machine, cases[i].text, resolve, NULL, argument) != 1 ||
            argument->place != cases[i].place ||
            strcmp(op_sdt_type_name(argument), cases[i].type) != 0 ||
            (argument->place && op_sdt_evaluate(argument, registers, BIAS) != cases[i].value))
            fail_msg("misread %s", cases[i].text);
    }
}

static void a_bad_argument_spoils_only_itself(void **state)
{
    (void)state;
    struct op_sdt_argument arguments[OP_SDT_MAX_ARGUMENTS];
    assert_int_equal(
        op_sdt_parse_arguments(EM_X86_64, " 8@(%rax -1@%bl  @ 4@$3 ", NULL, NULL, arguments), 4);
    assert_int_equal(arguments[0].place, OP_SDT_UNREADABLE);
    assert_int_equal(op_sdt_integer(&arguments[1], 0x12ff), UINT64_MAX);
    assert_int_equal(arguments[2].place, OP_SDT_UNREADABLE);
    assert_int_equal(arguments[3].offset, 3);
}

static void random_text_gives_valid_arguments(void **state)
{
    (void)state;
    static const char *const pieces[] = {"8@", "-1@", "4f@", "%rax", "%r9", "%rip",
                                         "(",  ")",   "[",   "]",    ",",   " ",
                                         "$",  "-",   "+",   "8",    "x1",  "table"};
    static const unsigned machines[] = {EM_X86_64, EM_386, EM_AARCH64};
    uint64_t seed = 1;
    for (int round = 0; round < 30000; round++) {
        struct op_buffer text = {0};
        for (uint64_t left = test_random(&seed) % 40; left; left--)
            op_buffer_printf(&text, "%s", pieces[test_random(&seed) % OP_COUNT_OF(pieces)]);
        struct op_sdt_argument arguments[OP_SDT_MAX_ARGUMENTS];
        size_t count = op_sdt_parse_arguments(machines[round % 3], op_buffer_text(&text), resolve,
                                              NULL, arguments);
        for (size_t i = 0; i < OP_MIN(count, OP_SDT_MAX_ARGUMENTS); i++) {
            assert_true(arguments[i].base <= OP_SDT_NO_REGISTER);
            assert_true(arguments[i].index <= OP_SDT_NO_REGISTER);
            assert_true(!arguments[i].place || __builtin_popcount(arguments[i].size) == 1);
        }
        op_buffer_free(&text);
    }
}

static void patterns_split_from_the_right(void **state)
{
    (void)state;
    struct op_sdt_pattern pattern;
    assert_int_equal(op_sdt_pattern_parse(" /a:b/lib.so:app:t*\r\n", &pattern, NULL), 0);
    assert_string_equal(pattern.file, "/a:b/lib.so");
    assert_true(op_sdt_matches(&pattern, &(struct op_sdt_site){.provider = "app", .name = "tick"}));
    assert_false(op_sdt_matches(&pattern, &(struct op_sdt_site){.provider = "ap", .name = "tick"}));
    op_sdt_pattern_free(&pattern);
    static const char *const bad[] = {"", "a", "a:", ":b", "f::b", ":a:b"};
    for (size_t i = 0; i < OP_COUNT_OF(bad); i++)
        assert_int_equal(op_sdt_pattern_parse(bad[i], &pattern, NULL), -EINVAL);
    assert_true(op_sdt_names_file("z", "/lib/libz.so.1"));
    assert_true(op_sdt_names_file("libz.so.1", "/lib/libz.so.1.2.13"));
    assert_false(op_sdt_names_file("libz", "/lib/libzstd.so.1"));
}

static void the_finder_finds_sites_or_says_why_not(void **state)
{
    (void)state;
    OP_PROBE(unit, plain, state);
    OP_PROBE(unit, plain, 2);
    OP_PROBE_LAZY(unit, lazy);
    struct op_probes probes = {0};
    struct op_error error;
    const struct op_uprobe_site *sites;
    size_t count;
    assert_int_equal(op_probes_find(&probes, "/proc/self/exe:unit:*", &sites, &count, &error), 0);
    assert_int_equal(count, 3);
    assert_true(sites[0].semaphore_offset && !sites[1].semaphore_offset);
    assert_true(sites[1].offset < sites[2].offset);

    assert_int_equal(op_probes_find(&probes, "/proc/self/exe:unit:plan", &sites, &count, &error),
                     -ENOENT);
    assert_non_null(strstr(error.text, "nearest: unit:plain"));
    assert_int_equal(op_probes_find(&probes, "libelf:a:b", &sites, &count, &error), -ENOENT);
    assert_non_null(strstr(error.text, "/libelf"));
    assert_int_equal(op_probes_find(&probes, "unit:plain", &sites, &count, &error), -EINVAL);
    op_probes_free(&probes);
}

/* Whatever a note says, a site that is reported is one of the real ones, or at least a nop. */
static void damaged_notes_never_point_into_an_instruction(void **state)
{
    (void)state;
    struct op_buffer file = {0};
    assert_int_equal(op_read_file(AT_FDCWD, "/proc/self/exe", 1 << 28, &file), 0);
    uint8_t *notes_start = NULL;
    for (size_t i = 12; i + 8 < file.size && !notes_start; i += 4)
        if (!memcmp(file.data + i, "stapsdt", 8) && file.data[i - 12] == 8 && file.data[i - 4] == 3)
            notes_start = file.data + i - 12;
    assert_non_null(notes_start);
    uint64_t seed = 2;
    for (size_t i = 0; i < 120; i++) {
        uint8_t original = notes_start[i];
        notes_start[i] ^= (uint8_t)(test_random(&seed) | 1);
        struct op_elf *elf;
        struct op_sdt_notes notes;
        assert_int_equal(op_elf_open_memory(file.data, file.size, &elf, NULL), 0);
        assert_int_equal(op_sdt_read(elf, "self", NULL, &notes), 0);
        assert_in_range(notes.sites.count, 2, 3);
        for (size_t j = 0; j < notes.sites.count; j++) {
            uint8_t code = file.data[notes.sites.items[j].offset];
            assert_true(code == 0x90 || code == 0x0f || code == 0x66 || code == 0x1f);
        }
        op_sdt_free(&notes);
        op_elf_close(elf);
        notes_start[i] = original;
    }
    op_buffer_free(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operands_lead_to_their_places),
        cmocka_unit_test(a_bad_argument_spoils_only_itself),
        cmocka_unit_test(random_text_gives_valid_arguments),
        cmocka_unit_test(patterns_split_from_the_right),
        cmocka_unit_test(the_finder_finds_sites_or_says_why_not),
        cmocka_unit_test(damaged_notes_never_point_into_an_instruction),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
