/*
 * Derives the rules of real libraries from their instructions alone, and compares them at every
 * instruction with the unwind data that their compiler wrote.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "libimage/unwind/compile.h"
#include "libimage/unwind/gaps.h"
#include "libutil/x86_instruction.h"

struct score {
    uint64_t described, right, wrong; /* in instructions */
};

static bool is_comparable(const struct op_unwind_rule *rule)
{
    return rule->kind == OP_UNWIND_CALLED && rule->cfa.how == OP_UNWIND_VALUE;
}

/* For AArch64, gcc goes by the stack pointer where we go by the frame pointer, so the slots are
 * compared. In a prologue or an epilogue, the link register is both saved and intact. */
static void judge_aarch64(const struct op_unwind_rule *truth, const struct op_unwind_rule *derived,
                          struct score *score)
{
    if (!is_comparable(truth))
        return;
    score->described++;
    if (!is_comparable(derived))
        return;
    int32_t cfa =
        derived->cfa.base == truth->cfa.base ? truth->cfa.offset : -truth->anchors[0].offset;
    bool is_saved = truth->return_address.how == OP_UNWIND_SAVED &&
                    derived->return_address.how == OP_UNWIND_SAVED;
    bool is_right = derived->cfa.offset == cfa &&
                    (!is_saved || derived->return_address.offset == truth->return_address.offset);
    ++*(is_right ? &score->right : &score->wrong);
}

static void compare_aarch64(struct op_extent part, const struct op_buffer tables[2],
                            struct score *score)
{
    for (uint64_t offset = part.offset; offset < part.offset + part.size; offset += 4) {
        struct op_unwind_rule rules[2];
        for (size_t i = 0; i < 2; i++)
            op_unwind_table_find(tables[i].data, tables[i].size, &op_unwind_aarch64, offset,
                                 &rules[i]);
        judge_aarch64(&rules[0], &rules[1], score);
    }
}

/* An epilogue may be described by either register, so rules with different bases are not judged. */
static void judge(const struct op_unwind_rule *truth, const struct op_unwind_rule *derived,
                  struct score *score)
{
    if (!is_comparable(truth))
        return;
    score->described++;
    if (is_comparable(derived) && derived->cfa.base == truth->cfa.base)
        ++*(derived->cfa.offset == truth->cfa.offset ? &score->right : &score->wrong);
}

static void compare(const struct op_elf *elf, struct op_extent part,
                    const struct op_unwind_machine *machine, const struct op_buffer tables[2],
                    struct score *score)
{
    if (machine == &op_unwind_aarch64) {
        compare_aarch64(part, tables, score);
        return;
    }
    uint8_t *code;
    assert_int_equal(op_elf_load(elf, part, &code), 0);
    for (const uint8_t *at = code, *end = code + part.size; at < end;) {
        struct op_instruction instruction;
        bool is_valid = machine->word_size == 8 ? op_decode_instruction(at, end, &instruction)
                                                : op_decode_i386_instruction(at, end, &instruction);
        struct op_unwind_rule rules[2];
        for (size_t i = 0; i < 2; i++)
            op_unwind_table_find(tables[i].data, tables[i].size, machine,
                                 part.offset + (uint64_t)(at - code), &rules[i]);
        if (is_valid && instruction.opcode != 0x90 && instruction.opcode != 0x11f) /* padding */
            judge(&rules[0], &rules[1], score);
        at = is_valid ? instruction.next : at + 1;
    }
    free(code);
}

static void derived_rules_agree_with_the_compilers(void **state)
{
    const char *path = *state;
    struct op_elf *elf;
    if (op_elf_open_path(path, &elf, NULL)) {
        print_message("%s is not installed\n", path);
        skip();
    }
    const struct op_unwind_machine *machine = op_unwind_machine_of_elf(op_elf_machine(elf));
    struct op_buffer tables[2] = {0};
    struct op_unwind_text text;
    struct op_unwind_builder builder = {.machine = machine};
    assert_int_equal(op_unwind_compile(elf, &tables[0], NULL), 0);
    assert_int_equal(op_unwind_text_find(elf, &text), 0);
    op_unwind_text_describe(&text, 0, UINT64_MAX, &builder);
    assert_int_equal(op_unwind_builder_finish(&builder, &tables[1]), 0);

    struct score score = {0};
    for (size_t i = 0; i < text.parts.count; i++)
        compare(elf, text.parts.items[i], machine, tables, &score);
    print_message("%s: %.2f%% right, %.3f%% wrong\n", path,
                  100.0 * (double)score.right / (double)score.described,
                  100.0 * (double)score.wrong / (double)score.described);
    /* On AArch64, the cases of a switch and frames of over 4 KiB are left to the frame pointer. */
    assert_true(score.right > score.described * (machine == &op_unwind_aarch64 ? 75 : 85) / 100);
    /* Some of the differences are mistakes in the unwind data of glibc's assembly. */
    assert_true(score.wrong < score.described / 100);
    OP_ARRAY_FREE(&text.parts);
    op_buffer_free(&tables[0]);
    op_buffer_free(&tables[1]);
    op_elf_close(elf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(derived_rules_agree_with_the_compilers,
                                  (char[]){"/lib/x86_64-linux-gnu/libc.so.6"}),
        cmocka_unit_test_prestate(derived_rules_agree_with_the_compilers,
                                  (char[]){"/lib/x86_64-linux-gnu/libzstd.so.1"}),
        cmocka_unit_test_prestate(derived_rules_agree_with_the_compilers,
                                  (char[]){"/lib32/libc.so.6"}),
        cmocka_unit_test_prestate(derived_rules_agree_with_the_compilers,
                                  (char[]){"/usr/aarch64-linux-gnu/lib/libc.so.6"}),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
