/* Compiling call frame information, whole and damaged, and looking rules up. */
#include "tests/unit/unit.h"

#include <dwarf.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/auxv.h>

#include "libimage/elf/elf.h"
#include "libimage/unwind/compile.h"
#include "libimage/unwind/table.h"
#include "libutil/io.h"

enum {
    RBP = 6,
    RSP = 7,
    R9 = 9,
    RIP = 16,
    CODE_SIZE = 64,
    INDEX_SIZE = 20
};

#define BYTES(...) (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__})

/* A jitdump's unwinding record with one FDE, whose address is off by `misplacement`. */
static struct op_buffer make_record(int32_t misplacement, const uint8_t *program, size_t size)
{
    static const uint8_t cie[] = {18,
                                  0,
                                  0,
                                  0,
                                  0,
                                  0,
                                  0,
                                  0,
                                  1,
                                  'z',
                                  'R',
                                  0,
                                  1,
                                  0x78,
                                  RIP,
                                  1,
                                  DW_EH_PE_pcrel | DW_EH_PE_sdata4,
                                  DW_CFA_def_cfa,
                                  RSP,
                                  8,
                                  DW_CFA_offset | RIP,
                                  1};
    struct op_buffer record = {0};
    op_buffer_u64(&record, sizeof cie + 17 + size + INDEX_SIZE);
    op_buffer_u64(&record, INDEX_SIZE);
    op_buffer_u64(&record, 0);
    op_buffer_put(&record, cie, sizeof cie);
    op_buffer_u32(&record, 13 + size);
    op_buffer_u32(&record, sizeof cie + 4);
    op_buffer_u32(&record, misplacement - (CODE_SIZE + sizeof cie + 8));
    op_buffer_u32(&record, CODE_SIZE);
    op_buffer_u8(&record, 0);
    op_buffer_put(&record, program, size);
    op_buffer_put(&record, (uint8_t[INDEX_SIZE]){1}, INDEX_SIZE);
    return record;
}

static struct op_buffer compile_at(int32_t misplacement, const uint8_t *program, size_t size)
{
    struct op_buffer record = make_record(misplacement, program, size), table = {0};
    assert_int_equal(
        op_unwind_compile_jitdump(EM_X86_64, record.data, record.size, CODE_SIZE, &table, NULL), 0);
    op_buffer_free(&record);
    return table;
}

static struct op_unwind_rule rule_at(const struct op_buffer *table, uint64_t offset)
{
    struct op_unwind_rule rule;
    op_unwind_table_find(table->data, table->size, &op_unwind_x86_64, offset, &rule);
    return rule;
}

#define assert_place(place, expected_how, expected_base, expected_offset)                          \
    do {                                                                                           \
        assert_int_equal((place).how, OP_UNWIND_##expected_how);                                   \
        assert_int_equal((place).base, expected_base);                                             \
        assert_int_equal((place).offset, expected_offset);                                         \
    } while (0)

static void rows_change_at_their_exact_byte(void **state)
{
    (void)state;
    struct op_buffer table =
        compile_at(0, BYTES(DW_CFA_advance_loc | 1, DW_CFA_def_cfa_offset, 16, DW_CFA_offset | RBP,
                            2, DW_CFA_advance_loc | 3, DW_CFA_def_cfa_register, RBP,
                            DW_CFA_advance_loc1, 20, DW_CFA_remember_state, DW_CFA_def_cfa, RSP, 8,
                            DW_CFA_restore | RBP, DW_CFA_advance_loc | 1, DW_CFA_restore_state));
    assert_place(rule_at(&table, 0).cfa, VALUE, RSP, 8);
    assert_place(rule_at(&table, 0).return_address, SAVED, OP_UNWIND_CFA, -8);
    assert_place(rule_at(&table, 0).anchors[0], VALUE, RBP, 0);
    assert_place(rule_at(&table, 3).cfa, VALUE, RSP, 16);
    assert_place(rule_at(&table, 4).cfa, VALUE, RBP, 16);
    assert_place(rule_at(&table, 24).cfa, VALUE, RSP, 8);
    assert_place(rule_at(&table, 24).anchors[0], VALUE, RBP, 0);
    assert_place(rule_at(&table, 25).anchors[0], SAVED, OP_UNWIND_CFA, -16);
    assert_place(rule_at(&table, CODE_SIZE - 1).cfa, VALUE, RBP, 16);
    assert_int_equal(rule_at(&table, CODE_SIZE).kind, OP_UNWIND_NO_RULE);
    assert_int_equal(rule_at(&table, UINT64_MAX).kind, OP_UNWIND_NO_RULE);

    struct op_unwind_rule foreign;
    op_unwind_table_find(table.data, table.size, &op_unwind_i386, 0, &foreign);
    assert_int_equal(foreign.kind, OP_UNWIND_NO_RULE);
    op_buffer_free(&table);
}

static void the_threshold_of_a_plt_comes_from_its_expression(void **state)
{
    (void)state;
    for (uint8_t threshold = 9; threshold <= 11; threshold++) {
        struct op_buffer table =
            compile_at(0, BYTES(DW_CFA_def_cfa_expression, 11, DW_OP_breg7, 8, DW_OP_breg16, 0,
                                DW_OP_lit15, DW_OP_and, DW_OP_lit0 + threshold, DW_OP_ge,
                                DW_OP_lit3, DW_OP_shl, DW_OP_plus));
        for (unsigned at = 0; at < CODE_SIZE; at++)
            assert_place(rule_at(&table, at).cfa, VALUE, RSP, at % 16 < threshold ? 8 : 16);
        op_buffer_free(&table);
    }
}

static void what_cannot_be_followed_is_opaque(void **state)
{
    (void)state;
    const struct {
        const uint8_t *program;
        size_t size;
    } cases[] = {
        {BYTES(DW_CFA_advance_loc | 8, DW_CFA_restore_state)},
        {BYTES(DW_CFA_advance_loc | 8, DW_CFA_def_cfa, 99, 8)},
        {BYTES(DW_CFA_advance_loc | 8, DW_CFA_def_cfa_offset, 0x80, 0x80, 0x80, 0x80, 0x10)},
        {BYTES(DW_CFA_advance_loc | 8, DW_CFA_def_cfa_expression, 3, DW_OP_breg7, 8, DW_OP_neg)},
        {BYTES(DW_CFA_advance_loc | 8, DW_CFA_def_cfa_expression, 50, DW_OP_breg7)},
        {BYTES(DW_CFA_advance_loc | 8, DW_CFA_register, RSP, R9)},
        {BYTES(DW_CFA_advance_loc | 8, 0x3f, 0)},
    };
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        struct op_buffer table = compile_at(0, cases[i].program, cases[i].size);
        assert_int_equal(rule_at(&table, 7).kind, OP_UNWIND_CALLED);
        assert_int_equal(rule_at(&table, 8).kind, OP_UNWIND_OPAQUE);
        op_buffer_free(&table);
    }
}

static void a_lone_fde_describes_its_code_wherever_it_points(void **state)
{
    (void)state;
    for (int32_t misplacement = -16; misplacement <= 16; misplacement += 8) {
        struct op_buffer table =
            compile_at(misplacement, BYTES(DW_CFA_advance_loc | 4, DW_CFA_undefined, RIP));
        assert_int_equal(rule_at(&table, 3).kind, OP_UNWIND_CALLED);
        assert_int_equal(rule_at(&table, 4).kind, OP_UNWIND_ROOT);
        op_buffer_free(&table);
    }
}

static void records_without_rules_are_empty_or_refused(void **state)
{
    (void)state;
    uint8_t bare[24 + INDEX_SIZE] = {[0] = INDEX_SIZE, [8] = INDEX_SIZE};
    struct op_buffer table = {0};
    assert_int_equal(op_unwind_compile_jitdump(EM_X86_64, bare, sizeof bare, 9, &table, NULL), 0);
    assert_int_equal(op_unwind_compile_jitdump(EM_X86_64, bare, 30, 9, &table, NULL), -EINVAL);
    assert_int_equal(op_unwind_compile_jitdump(EM_VAX, bare, sizeof bare, 9, &table, NULL),
                     -ENOTSUP);
    assert_int_equal(table.size, 0);
    assert_int_equal(rule_at(&table, 0).kind, OP_UNWIND_NO_RULE);
}

static void lookups_agree_with_a_plain_array(void **state)
{
    (void)state;
    enum {
        SPAN = 200000
    };
    const uint64_t base = UINT64_C(0x500000123);
    static int32_t expected[SPAN];
    struct op_unwind_builder builder = {.machine = &op_unwind_x86_64};
    uint64_t seed = 1;
    for (uint64_t at = 0, size; at < SPAN - 10000; at += size) {
        size = 1 + test_random(&seed) % (test_random(&seed) % 200 ? 20 : 9999);
        int32_t frame = (int32_t)(test_random(&seed) % 5) * 8;
        struct op_unwind_rule rule =
            op_unwind_bare_frame(builder.machine, frame, (struct op_unwind_place){0});
        if (frame)
            op_unwind_builder_add(&builder, base + at, base + at + size, &rule);
        for (uint64_t i = 0; i < size; i++)
            expected[at + i] = frame;
    }
    struct op_buffer table = {0};
    assert_int_equal(op_unwind_builder_finish(&builder, &table), 0);
    assert_int_equal(rule_at(&table, base - 1).kind, OP_UNWIND_NO_RULE);
    for (uint64_t at = 0; at < SPAN; at++)
        assert_int_equal(rule_at(&table, base + at).cfa.offset, expected[at]);
    op_buffer_free(&table);
}

static void code_spread_too_far_is_refused(void **state)
{
    (void)state;
    struct op_unwind_builder builder = {.machine = &op_unwind_x86_64};
    const struct op_unwind_rule root = {.kind = OP_UNWIND_ROOT};
    op_unwind_builder_add(&builder, 0, 1, &root);
    op_unwind_builder_add(&builder, UINT64_C(1) << 40, UINT64_MAX, &root);
    struct op_buffer table = {0};
    assert_int_equal(op_unwind_builder_finish(&builder, &table), -EFBIG);
    assert_int_equal(table.size, 0);
}

static void assert_rules_are_safe(const struct op_buffer *table, uint64_t span, uint64_t stride)
{
    for (uint64_t at = 0; at < span; at += stride) {
        struct op_unwind_rule rule = rule_at(table, at);
        const struct op_unwind_place places[] = {rule.cfa, rule.return_address, rule.anchors[0],
                                                 rule.anchors[1]};
        assert_true(rule.kind < OP_UNWIND_KIND_COUNT);
        for (size_t i = 0; i < OP_COUNT_OF(places); i++)
            assert_true(places[i].base <= OP_UNWIND_CFA && places[i].index < OP_UNWIND_REGISTERS);
    }
}

/* An exact allocation, so that a sanitizer sees any read past it. */
static struct op_buffer damaged(const struct op_buffer *whole, unsigned changes, uint64_t *seed)
{
    struct op_buffer copy = {.size = whole->size};
    if (test_random(seed) % 8 == 0)
        copy.size = 1 + test_random(seed) % whole->size;
    copy.data = malloc(copy.size);
    assert_non_null(copy.data);
    memcpy(copy.data, whole->data, copy.size);
    while (changes--)
        copy.data[test_random(seed) % copy.size] = test_random(seed) % 4 ? test_random(seed) : 0xff;
    return copy;
}

static void damaged_records_and_tables_yield_safe_rules(void **state)
{
    (void)state;
    static const uint8_t program[] = {DW_CFA_advance_loc | 1,
                                      DW_CFA_remember_state,
                                      DW_CFA_def_cfa_expression,
                                      3,
                                      DW_OP_breg6,
                                      0x78,
                                      DW_OP_deref,
                                      DW_CFA_expression,
                                      RBP,
                                      2,
                                      DW_OP_breg6,
                                      0,
                                      DW_CFA_advance_loc2,
                                      9,
                                      0,
                                      DW_CFA_restore_state};
    struct op_buffer record = make_record(0, program, sizeof program);
    struct op_buffer table = compile_at(0, program, sizeof program);
    uint64_t seed = 2;
    for (unsigned round = 0; round < 20000; round++) {
        struct op_buffer bad = damaged(&record, 1 + round % 4, &seed), compiled = {0};
        int status = op_unwind_compile_jitdump(EM_X86_64, bad.data, bad.size, 64, &compiled, NULL);
        assert_true(status == 0 || status == -EINVAL);
        assert_rules_are_safe(&compiled, 70, 5);
        op_buffer_free(&compiled);
        op_buffer_free(&bad);

        bad = damaged(&table, 1 + round % 4, &seed);
        assert_rules_are_safe(&bad, 70, 5);
        op_buffer_free(&bad);
    }
    op_buffer_free(&record);
    op_buffer_free(&table);
}

static int compile_image(const struct op_buffer *image, struct op_buffer *table)
{
    struct op_elf *elf;
    if (op_elf_open_memory(image->data, image->size, &elf, NULL))
        return -ENOEXEC;
    int status = op_unwind_compile(elf, table, NULL);
    op_elf_close(elf);
    return status;
}

static void a_file_without_section_headers_has_the_same_rules(void **state)
{
    (void)state;
    struct op_buffer image = {0}, whole = {0}, bare = {0};
    assert_int_equal(op_read_file(AT_FDCWD, "/proc/self/exe", 1 << 28, &image), 0);
    assert_int_equal(compile_image(&image, &whole), 0);
    Elf64_Ehdr *header = (Elf64_Ehdr *)image.data;
    header->e_shoff = header->e_shnum = header->e_shstrndx = 0;
    assert_int_equal(compile_image(&image, &bare), 0);

    const struct op_unwind_machine *machine = op_unwind_machine_of_elf(header->e_machine);
    size_t described = 0;
    for (uint64_t at = header->e_entry; at < header->e_entry + 8192; at++) {
        struct op_unwind_rule a, b;
        op_unwind_table_find(whole.data, whole.size, machine, at, &a);
        op_unwind_table_find(bare.data, bare.size, machine, at, &b);
        assert_int_equal(a.kind, b.kind);
        assert_int_equal(a.cfa.offset, b.cfa.offset);
        described += a.kind == OP_UNWIND_CALLED;
    }
    assert_true(described > 4096);
    op_buffer_free(&image);
    op_buffer_free(&whole);
    op_buffer_free(&bare);
}

static void damaged_images_yield_safe_rules(void **state)
{
    (void)state;
    const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (!vdso) {
        print_message("skipped: this kernel has no vdso\n");
        skip();
        return;
    }
    const struct op_buffer image = {.data = (uint8_t *)vdso,
                                    .size = vdso->e_shoff + vdso->e_shnum * sizeof(Elf64_Shdr)};
    uint64_t seed = 3, compiled = 0;
    for (unsigned round = 0; round < 3000; round++) {
        struct op_buffer bad = damaged(&image, round % 100, &seed), table = {0};
        compiled += compile_image(&bad, &table) == 0;
        assert_rules_are_safe(&table, image.size, 97);
        op_buffer_free(&table);
        op_buffer_free(&bad);
    }
    assert_true(compiled > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_change_at_their_exact_byte),
        cmocka_unit_test(the_threshold_of_a_plt_comes_from_its_expression),
        cmocka_unit_test(what_cannot_be_followed_is_opaque),
        cmocka_unit_test(a_lone_fde_describes_its_code_wherever_it_points),
        cmocka_unit_test(records_without_rules_are_empty_or_refused),
        cmocka_unit_test(lookups_agree_with_a_plain_array),
        cmocka_unit_test(code_spread_too_far_is_refused),
        cmocka_unit_test(damaged_records_and_tables_yield_safe_rules),
        cmocka_unit_test(a_file_without_section_headers_has_the_same_rules),
        cmocka_unit_test(damaged_images_yield_safe_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
