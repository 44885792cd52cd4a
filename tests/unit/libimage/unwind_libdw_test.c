/*
 * Compares our unwind tables with libdw's reading of the same files, at every byte of every row.
 * With "--time FILE" it prints the seconds that each needs for all rows, and our table's size.
 * tests/slow/unwind.bats runs it with the libraries of other machines installed.
 */
#include "tests/unit/unit.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "libimage/elf/elf.h"
#include "libimage/unwind/compile.h"
#include "libimage/unwind/gaps.h"
#include "libimage/unwind/table.h"
#include "libutil/clock.h"

struct binary {
    struct op_elf *elf;
    Dwarf_CFI *cfi;
    const struct op_unwind_machine *machine;
    struct op_buffer table;
    struct op_unwind_text text;
    uint64_t context_root; /* as an offset */
    size_t rows, opaque;
};

static void open_binary(struct binary *binary, const char *path)
{
    *binary = (struct binary){0};
    int fd = open(path, O_RDONLY);
    assert_true(fd >= 0);
    assert_int_equal(op_elf_open(fd, &binary->elf, NULL), 0);
    close(fd);
    GElf_Ehdr header;
    assert_non_null(gelf_getehdr(op_elf_handle(binary->elf), &header));
    binary->machine = op_unwind_machine_of_elf(header.e_machine);
    binary->cfi = dwarf_getcfi_elf(op_elf_handle(binary->elf));
    assert_non_null(binary->machine);
    assert_non_null(binary->cfi);
    assert_int_equal(op_unwind_text_find(binary->elf, &binary->text), 0);
    binary->context_root = op_unwind_text_find_context_root(&binary->text, binary->machine);
}

static void close_binary(struct binary *binary)
{
    dwarf_cfi_end(binary->cfi);
    op_elf_close(binary->elf);
    op_buffer_free(&binary->table);
    OP_ARRAY_FREE(&binary->text.parts);
}

/* Both sides are evaluated in one made-up state, in which no two registers or words are alike. */

static uint64_t memory_at(uint64_t address)
{
    return test_random(&address);
}

static uint64_t register_value(uint64_t number)
{
    return memory_at(number + 1000);
}

static uint64_t evaluate_ours(const struct op_unwind_place *place, uint64_t cfa)
{
    assert_true(place->how != OP_UNWIND_UNKNOWN);
    uint64_t value = place->base == OP_UNWIND_CFA ? cfa : register_value(place->base);
    value += (uint64_t)(int64_t)place->offset;
    if (place->how == OP_UNWIND_INDEXED)
        value += 8 * register_value(place->index);
    return place->how == OP_UNWIND_VALUE ? value : memory_at(value);
}

struct frame_state {
    uint64_t cfa, pc, pc_register; /* the last counts only in a CFA's expression */
};

static uint64_t apply(uint8_t atom, uint64_t a, uint64_t b)
{
    switch (atom) {
    case DW_OP_plus:
        return a + b;
    case DW_OP_mul:
        return a * b;
    case DW_OP_and:
        return a & b;
    case DW_OP_ge:
        return a >= b;
    case DW_OP_shl:
        return a << (b & 63);
    default:
        fail_msg("we made a rule of an expression with operator %#x", atom);
        return 0;
    }
}

static uint64_t evaluate_theirs(const Dwarf_Op *ops, size_t count, struct frame_state state,
                                bool is_location)
{
    uint64_t stack[16] = {0};
    size_t top = 0;
    for (const Dwarf_Op *op = ops; op < ops + count; op++) {
        assert_true(top + 1 < OP_COUNT_OF(stack));
        if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31) {
            stack[++top] = op->atom - DW_OP_lit0;
        } else if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31) {
            uint64_t number = op->atom - DW_OP_breg0;
            stack[++top] =
                (number == state.pc_register ? state.pc : register_value(number)) + op->number;
        } else if (op->atom == DW_OP_bregx) {
            stack[++top] = register_value(op->number) + op->number2;
        } else if (op->atom == DW_OP_regx) {
            return register_value(op->number);
        } else if (op->atom == DW_OP_call_frame_cfa) {
            stack[++top] = state.cfa;
        } else if (op->atom == DW_OP_plus_uconst) {
            stack[top] += op->number;
        } else if (op->atom == DW_OP_deref) {
            stack[top] = memory_at(stack[top]);
        } else if (op->atom == DW_OP_stack_value) {
            is_location = false;
        } else {
            assert_true(top >= 2);
            top--;
            stack[top] = apply(op->atom, stack[top], stack[top + 1]);
        }
    }
    return is_location ? memory_at(stack[top]) : stack[top];
}

/* False if libdw calls it undefined. */
static bool their_register(Dwarf_Frame *frame, int number, uint64_t cfa, uint64_t *value)
{
    Dwarf_Op room[3], *ops;
    size_t count;
    assert_int_equal(dwarf_frame_register(frame, number, room, &ops, &count), 0);
    struct frame_state state = {.cfa = cfa, .pc_register = UINT64_MAX};
    *value = count ? evaluate_theirs(ops, count, state, true) : register_value(number);
    return count || !ops;
}

static bool agrees(const struct binary *binary, Dwarf_Frame *frame, uint64_t address,
                   const struct op_unwind_rule *rule)
{
    bool is_signal;
    int column = dwarf_frame_info(frame, NULL, NULL, &is_signal);
    Dwarf_Op *ops;
    size_t count;
    assert_int_equal(dwarf_frame_cfa(frame, &ops, &count), 0);
    struct frame_state state = {.pc = address, .pc_register = column};
    uint64_t cfa = evaluate_theirs(ops, count, state, false), value;

    /* Arm's rawmemchr returns through x15, which libdw takes for undefined unless told. */
    bool in_scratch_register = binary->machine == &op_unwind_aarch64 && column == 15;
    if (!their_register(frame, column, cfa, &value) && !in_scratch_register)
        return rule->kind == OP_UNWIND_ROOT;
    if (rule->kind != (is_signal ? OP_UNWIND_SIGNAL : OP_UNWIND_CALLED) ||
        evaluate_ours(&rule->cfa, 0) + rule->cfa_addend != cfa ||
        evaluate_ours(&rule->return_address, cfa) != value)
        return false;
    /* Some versions of libdw take a preserved register that is not mentioned for undefined. */
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++) {
        bool defined = their_register(frame, binary->machine->anchors[i], cfa, &value);
        if (rule->anchors[i].how ? evaluate_ours(&rule->anchors[i], cfa) != value : defined)
            return false;
    }
    return true;
}

static bool may_have_rule_of_ours(struct op_elf *elf, uint64_t address,
                                  const struct op_unwind_rule *rule)
{
    Elf *handle = op_elf_handle(elf);
    GElf_Ehdr file;
    assert_non_null(gelf_getehdr(handle, &file));
    if (rule->kind == OP_UNWIND_ROOT)
        return address - file.e_entry < 256;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(handle, section));)
        if (gelf_getshdr(section, &header) && address - header.sh_addr < header.sh_size)
            return strstr(elf_strptr(handle, file.e_shstrndx, header.sh_name), "plt");
    return false;
}

/* glibc describes the root of a coroutine as if it had a caller. */
static bool is_context_root(const struct binary *binary, uint64_t offset,
                            const struct op_unwind_rule *rule)
{
    return rule->kind == OP_UNWIND_BEFORE_ROOT
               ? offset + 1 == binary->context_root
               : rule->kind == OP_UNWIND_ROOT && offset - binary->context_root < 64;
}

/* Code for which libdw has no row may have only the rules that its instructions give. */
static uint64_t check_gap(struct binary *binary, uint64_t address, uint64_t to_offset)
{
    struct op_elf_code code;
    assert_true(op_elf_find_code(binary->elf, address, &code));
    Dwarf_Frame *frame = NULL;
    uint64_t end = address + 1;
    while (end < address + code.size && dwarf_cfi_addrframe(binary->cfi, end, &frame) != 0)
        end++;
    free(frame);
    struct op_unwind_builder builder = {.machine = binary->machine};
    struct op_buffer derived = {0};
    op_unwind_text_describe(&binary->text, address + to_offset, end + to_offset, &builder);
    assert_int_equal(op_unwind_builder_finish(&builder, &derived), 0);

    for (; address < end; address++) {
        uint64_t offset = address + to_offset;
        struct op_unwind_rule rule, expected;
        op_unwind_table_find(binary->table.data, binary->table.size, binary->machine, offset,
                             &rule);
        op_unwind_table_find(derived.data, derived.size, binary->machine, offset, &expected);
        if (rule.kind && rule.kind != expected.kind && !is_context_root(binary, offset, &rule) &&
            !may_have_rule_of_ours(binary->elf, address, &rule))
            fail_msg("libdw has no row at %#jx, where we have kind %d", (uintmax_t)address,
                     rule.kind);
    }
    op_buffer_free(&derived);
    return end;
}

/* Returns the end of libdw's row. */
static uint64_t check_row(struct binary *binary, uint64_t address, uint64_t to_offset)
{
    Dwarf_Frame *frame = NULL;
    Dwarf_Addr end;
    if (dwarf_cfi_addrframe(binary->cfi, address, &frame) != 0)
        return check_gap(binary, address, to_offset);
    dwarf_frame_info(frame, NULL, &end, NULL);

    struct op_unwind_rule rule = {0};
    for (; address < end; address++) {
        op_unwind_table_find(binary->table.data, binary->table.size, binary->machine,
                             address + to_offset, &rule);
        if (rule.kind != OP_UNWIND_OPAQUE && !agrees(binary, frame, address, &rule) &&
            !is_context_root(binary, address + to_offset, &rule))
            fail_msg("libdw differs at %#jx, where we have kind %d", (uintmax_t)address, rule.kind);
    }
    binary->rows++;
    binary->opaque += rule.kind == OP_UNWIND_OPAQUE;
    free(frame);
    return end;
}

static uint64_t skip_row(struct binary *binary, uint64_t address, uint64_t to_offset)
{
    (void)to_offset;
    Dwarf_Frame *frame = NULL;
    Dwarf_Addr end = (address | 15) + 1;
    if (dwarf_cfi_addrframe(binary->cfi, address, &frame) == 0)
        dwarf_frame_info(frame, NULL, &end, NULL);
    free(frame);
    return end;
}

static void visit_rows(struct binary *binary,
                       uint64_t (*visit)(struct binary *, uint64_t, uint64_t))
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(op_elf_handle(binary->elf), section));) {
        if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_EXECINSTR))
            continue;
        for (uint64_t address = header.sh_addr; address < header.sh_addr + header.sh_size;)
            address = visit(binary, address, header.sh_offset - header.sh_addr);
    }
}

static void every_row_agrees(void **state)
{
    glob_t found;
    if (glob(*state, GLOB_BRACE, NULL, &found) != 0) {
        print_message("skipped: there is no %s\n", (const char *)*state);
        skip();
    }
    struct binary binary;
    open_binary(&binary, found.gl_pathv[0]);
    assert_int_equal(op_unwind_compile(binary.elf, &binary.table, NULL), 0);
    visit_rows(&binary, check_row);
    print_message("%s: %zu rows, %zu opaque\n", found.gl_pathv[0], binary.rows, binary.opaque);
    assert_true(binary.rows > 1000);
    assert_true(binary.opaque < binary.rows / 200);
    close_binary(&binary);
    globfree(&found);
}

static int print_times(const char *path)
{
    struct binary binary;
    open_binary(&binary, path);
    uint64_t start = op_clock_read(CLOCK_PROCESS_CPUTIME_ID);
    int status = op_unwind_compile(binary.elf, &binary.table, NULL);
    uint64_t middle = op_clock_read(CLOCK_PROCESS_CPUTIME_ID);
    visit_rows(&binary, skip_row);
    uint64_t end = op_clock_read(CLOCK_PROCESS_CPUTIME_ID);
    printf("%f %f %zu\n", (double)(middle - start) / OP_SECOND, (double)(end - middle) / OP_SECOND,
           binary.table.size);
    close_binary(&binary);
    return status != 0;
}

#define FILE_TEST(name, pattern)                                                                   \
    {                                                                                              \
        name, every_row_agrees, NULL, NULL, (void *)(pattern)                                      \
    }
#define NATIVE(file) "{/usr/lib/{x86_64,aarch64}-linux-gnu,/lib/*-linux-gnu,/usr/lib64}/" file

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "--time") == 0)
        return print_times(argv[2]);
    const struct CMUnitTest tests[] = {
        FILE_TEST("libc_agrees_with_libdw", NATIVE("libc.so.6")),
        FILE_TEST("dynamic_linker_agrees_with_libdw", NATIVE("ld-linux-*")),
        FILE_TEST("libstdcxx_agrees_with_libdw", NATIVE("libstdc++.so.6")),
        FILE_TEST("libpython_agrees_with_libdw", NATIVE("libpython3.*.so.1.0")),
        FILE_TEST("libcrypto_agrees_with_libdw", NATIVE("libcrypto.so.*")),
        FILE_TEST("i386_libc_agrees_with_libdw", "/usr/lib32/libc.so.6"),
        FILE_TEST("aarch64_libc_agrees_with_libdw", "/usr/aarch64-linux-gnu/lib/libc.so.6"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
