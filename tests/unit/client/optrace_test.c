/* The parts of the call tracer that are plain functions: globs, and the reading of machine code. */
#include "tests/unit/unit.h"

#include <capstone.h>
#include <fnmatch.h>
#include <link.h>
#include <string.h>

#include "client/optrace/analysis.h"
#include "client/optrace/selection.h"

static void random_text(char *text, size_t length, const char *letters, uint64_t *seed)
{
    for (size_t i = 0; i < length; i++)
        text[i] = letters[test_random(seed) % strlen(letters)];
}

static void globs_match_as_fnmatch_does(void **state)
{
    (void)state;
    static const char *const pieces[] = {"a", "b", "c", "*", "?", "[ab]", "[!a]", "[b-c]", "[]a]"};
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        char glob[32] = "", name[8] = "", *end = glob;
        for (int i = 0; i <= round % 5; i++)
            end = stpcpy(end, pieces[test_random(&seed) % 9]);
        random_text(name, test_random(&seed) % 6, "abc", &seed);
        assert_int_equal(op_globs_match(glob, name, "libz.so"), !fnmatch(glob, name, 0));
    }
}

static void only_library_globs_match_libraries(void **state)
{
    (void)state;
    assert_true(op_globs_match("libm\0", "sin", "libm.so.6"));
    assert_true(op_globs_match("x\0*m.so*\0", "sin", "libm.so.6"));
    assert_true(op_globs_match("/usr/lib/libm.so.6\0", "sin", "libm.so.6"));
    assert_true(op_globs_match("s*@libm\0", "sin", "libm.so.6"));
    assert_true(op_globs_match("@python*\0", "PyList_New", "python3.11"));
    assert_false(op_globs_match("libm\0", "f", "libmount.so.1"));
    assert_false(op_globs_match("l*\0*alloc*\0", "f", "libjemalloc.so.2"));
    assert_false(op_globs_match("cos@libm\0sin@libc\0", "sin", "libm.so.6"));
    assert_false(op_globs_match("[\0", "sin", "libm.so.6"));
}

#ifdef __x86_64__
struct comparison {
    csh capstone;
    size_t instructions;
};

static void compare_function(struct comparison *comparison, const struct op_code_range *range)
{
    cs_insn *theirs = cs_malloc(comparison->capstone);
    const uint8_t *code = range->start;
    size_t left = (size_t)(range->end - code);
    uint64_t address = 0;
    while (left) {
        struct op_instruction ours;
        bool is_fwait = *code == 0x9b; /* capstone may join it to the next instruction */
        bool decoded = op_decode_instruction(code, range->end, &ours);
        if (!cs_disasm_iter(comparison->capstone, &code, &left, &address, theirs) || is_fwait)
            break;
        assert_true(decoded);
        assert_ptr_equal(ours.next, code);
        comparison->instructions++;
    }
    cs_free(theirs, 1);
}

static int compare_library(struct dl_phdr_info *library, size_t size, void *comparison)
{
    (void)size;
    struct op_layout layout = {library->dlpi_addr, library->dlpi_phdr, library->dlpi_phnum, 0};
    struct op_code code = {0};
    for (int i = 0; strstr(library->dlpi_name, "/libc.so") && i < library->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &library->dlpi_phdr[i];
        const uint8_t *start = (const uint8_t *)(library->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_GNU_EH_FRAME) {
            layout.unwind_index = (uintptr_t)start;
        } else if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            code.start = start;
            code.end = start + segment->p_filesz;
        }
    }
    for (const uint8_t *next = code.start; next < code.end; next++) {
        struct op_code_range range;
        /* The signal trampoline's range starts a byte early, and has no frame of its own. */
        if (op_find_code_range(&layout, next, &range)) {
            if ((uintptr_t)range.start % 16 != 15)
                compare_function(comparison, &range);
            next = range.end - 1;
        }
    }
    return 0;
}

static void instruction_lengths_agree_with_capstone_on_libc(void **state)
{
    (void)state;
    struct comparison comparison = {0};
    assert_int_equal(cs_open(CS_ARCH_X86, CS_MODE_64, &comparison.capstone), CS_ERR_OK);
    dl_iterate_phdr(compare_library, &comparison);
    cs_close(&comparison.capstone);
    assert_true(comparison.instructions > 100000);
}

static void random_bytes_are_never_read_past_their_end(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int round = 0; round < 100000; round++) {
        size_t size = 1 + round % 20;
        uint8_t *bytes = malloc(size);
        assert_non_null(bytes);
        for (size_t i = 0; i < size; i++)
            bytes[i] = (uint8_t)test_random(&seed);
        struct op_instruction instruction;
        if (op_decode_instruction(bytes, bytes + size, &instruction))
            assert_true(instruction.next > bytes && instruction.next <= bytes + size);
        free(bytes);
    }
}

/* Assembles `text` into data, and yields it as a segment without unwind data. */
#define CODE(text)                                                                                 \
    ({                                                                                             \
        struct op_code code = {0};                                                                 \
        __asm__(".pushsection .rodata; 8: " text "; 9: .popsection\n"                              \
                "lea 8b(%%rip), %0; lea 9b(%%rip), %1"                                             \
                : "=r"(code.start), "=r"(code.end));                                               \
        code;                                                                                      \
    })

static bool is_only_called(struct op_code code)
{
    struct op_instruction load;
    assert_true(op_decode_instruction(code.start, code.end, &load));
    return op_is_only_called(&(struct op_code_range){.start = code.start, .end = code.end}, &load);
}

#define AFTER_LOAD(text) is_only_called(CODE("mov 0(%%rip), %%r14; " text))

static void a_loaded_function_is_followed_through_branches_and_copies(void **state)
{
    (void)state;
    assert_true(AFTER_LOAD("1: call *%%r14; dec %%ebx; jnz 1b; pop %%r14; ret"));
    assert_true(AFTER_LOAD("jz 1f; pop %%r14; ret; 1: call *%%r14; ret"));
    assert_true(AFTER_LOAD("mov %%r14, %%rax; pop %%r14; jmp *%%rax"));
    assert_true(AFTER_LOAD("call *%%r14; mov %%eax, %%r14d; mov %%r14, (%%rbx); ret"));
    assert_true(AFTER_LOAD("movaps %%xmm14, (%%rbx); call *%%r14; ret"));
}

static void an_address_that_escapes_is_left_alone(void **state)
{
    (void)state;
    assert_false(AFTER_LOAD("ret"));
    assert_false(AFTER_LOAD("call *%%r14; cmp %%r14, (%%rbx); ret"));
    assert_false(AFTER_LOAD("call *%%r14; jz 1f; pop %%r14; ret; 1: mov %%r14, (%%rbx); ret"));
    assert_false(AFTER_LOAD("mov %%r14, %%rsi; call *%%r14; ret"));
    assert_false(AFTER_LOAD("call *%%r14; mov %%r14, %%rax; ret"));
    assert_false(AFTER_LOAD("call *%%r14; push %%r14; ret"));
    assert_false(AFTER_LOAD("call *%%r14; movq %%r14, %%xmm0; ret"));
    assert_false(AFTER_LOAD("call *%%r14; cmove %%r14, %%rbx; ret"));
    assert_false(AFTER_LOAD("call *%%r14; mov (%%r14), %%eax; ret"));
}

static bool reads_caller(struct op_code code)
{
    return op_reads_return_address(&code, code.start);
}

static void the_return_address_is_found_without_unwind_data(void **state)
{
    (void)state;
    assert_true(reads_caller(CODE("mov (%%rsp), %%rax; ret")));
    assert_true(reads_caller(CODE("push %%rbx; sub $400, %%rsp; mov 408(%%rsp), %%rdi; ret")));
    assert_true(reads_caller(CODE("push %%rbp; mov %%rsp, %%rbp; push 8(%%rbp); ret")));
    assert_true(reads_caller(CODE("jmp 1f; ret; 1: mov (%%rsp), %%rax; ret")));
    assert_false(reads_caller(CODE("push %%rbx; mov (%%rsp), %%rax; mov 16(%%rsp), %%rax; ret")));
    assert_false(reads_caller(CODE("1: jmp 1b")));
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_match_as_fnmatch_does),
        cmocka_unit_test(only_library_globs_match_libraries),
#ifdef __x86_64__
        cmocka_unit_test(instruction_lengths_agree_with_capstone_on_libc),
        cmocka_unit_test(random_bytes_are_never_read_past_their_end),
        cmocka_unit_test(a_loaded_function_is_followed_through_branches_and_copies),
        cmocka_unit_test(an_address_that_escapes_is_left_alone),
        cmocka_unit_test(the_return_address_is_found_without_unwind_data),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
