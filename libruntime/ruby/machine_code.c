#include "libruntime/ruby/machine_code.h"

#include "libruntime/inspect/segments.h"
#include "libutil/array.h"

enum {
    /* The access to the variable lies within so many bytes of the function's start. */
    ACCESS_SEARCH_SIZE = 48,
    CALL_OPCODE = 0xe8,
    CALL_SIZE = 5,
    /* More callers of the interpreter than this are ignored. A build has two to four. */
    CALLER_LIMIT = 16,
    /* More pointers into functions than this are ignored. A build has about a thousand. */
    LABEL_LIMIT = 1 << 16,
};

/* One of the sequences that the x86-64 ABI prescribes: bytes, a 32-bit operand, and more bytes. */
struct access {
    const char *before, *after;
    size_t before_size, after_size;
    enum op_ruby_tls_kind kind;
    int addend;
};
#define BYTES(before, after) before, after, sizeof(before) - 1, sizeof(after) - 1

static const struct access accesses[] = {
    /* In libruby.so: lea x@tlsgd(%rip), %rdi */
    {BYTES("\x66\x48\x8d\x3d", ""), OP_RUBY_TLS_IN_MODULE, 0},
    /* The same with descriptors, whose second word is the offset: lea x@tlsdesc(%rip), %rax */
    {BYTES("\x48\x8d\x05", "\xff\x10"), OP_RUBY_TLS_IN_TABLE, 8},
    /* mov x@gottpoff(%rip), %rax; mov %fs:(%rax), %rax */
    {BYTES("\x48\x8b\x05", "\x64\x48\x8b\x00"), OP_RUBY_TLS_IN_TABLE, 0},
    /* In an executable, a linker turns the sequences above into these two. */
    {BYTES("\x64\x48\x8b\x04\x25\0\0\0\0\x48\x8d\x80", ""), OP_RUBY_TLS_OFFSET, 0},
    {BYTES("\x48\xc7\xc0", ""), OP_RUBY_TLS_OFFSET, 0},
    /* mov %fs:x@tpoff, %rax */
    {BYTES("\x64\x48\x8b\x04\x25", ""), OP_RUBY_TLS_OFFSET, 0},
};

static bool take_bytes(struct op_cursor *code, const char *expected, size_t size)
{
    const void *bytes = op_cursor_bytes(code, size);
    return bytes && !memcmp(bytes, expected, size);
}

static bool decode_access(const struct access *access, struct op_cursor code, uint64_t address,
                          struct op_ruby_tls *tls)
{
    if (!take_bytes(&code, access->before, access->before_size))
        return false;
    int64_t operand = (int32_t)op_cursor_u32(&code);
    *tls = (struct op_ruby_tls){access->kind, (uint64_t)operand};
    if (access->kind != OP_RUBY_TLS_OFFSET)
        tls->value += address + access->before_size + sizeof(int32_t) + (uint64_t)access->addend;
    else if (operand >= 0) /* The C library's own fields are above the thread pointer. */
        return false;
    return take_bytes(&code, access->after, access->after_size);
}

bool op_ruby_find_tls(struct op_elf *elf, uint64_t entry, struct op_ruby_tls *tls)
{
    uint8_t code[ACCESS_SEARCH_SIZE];
    struct op_elf_function function;
    if (op_elf_function_at(elf, entry, &function))
        return false;
    size_t size = OP_MIN(sizeof code, function.end - entry);
    if (!op_inspect_file_bytes(elf, entry, code, size))
        return false;
    for (size_t at = 0; at < size; at++) {
        for (size_t i = 0; i < OP_COUNT_OF(accesses); i++) {
            if (decode_access(&accesses[i], op_cursor_over(code + at, size - at), entry + at, tls))
                return true;
        }
    }
    return false;
}

static int compare_addresses(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Tables of small numbers seem to point into functions too, but they repeat a few values. So each
 * address counts once. */
static uint64_t find_function_with_most(struct op_elf *elf, uint64_t *labels, size_t count)
{
    struct op_elf_function function = {0};
    uint64_t best = 0;
    size_t inside = 0, most = 0;
    qsort(labels, count, sizeof *labels, compare_addresses);
    for (size_t i = 0; i < count; i++) {
        if (labels[i] >= function.end) {
            op_elf_function_at(elf, labels[i], &function);
            inside = 0;
        }
        if ((!i || labels[i] != labels[i - 1]) && ++inside > most) {
            best = function.start;
            most = inside;
        }
    }
    return best;
}

static struct op_code_span find_code(const struct op_elf *elf)
{
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    struct op_code_span code = {UINT64_MAX, 0};
    for (size_t i = 0; i < count; i++) {
        if (segments[i].executable) {
            code.start = OP_MIN(code.start, segments[i].address);
            code.end = OP_MAX(code.end, segments[i].address + segments[i].file_size);
        }
    }
    return code;
}

/*
 * The interpreter has a table with the address of its code for each instruction, of which there are
 * over 200. No other function has as many pointers into its middle. Depending on the linker they
 * are in the data, the relocations or both, so all of the file is searched.
 */
uint64_t op_ruby_find_interpreter(struct op_elf *elf)
{
    struct op_segment_copy segment = {0};
    uint64_t *labels = malloc(LABEL_LIMIT * sizeof *labels);
    size_t count = 0;
    if (!labels)
        return 0;
    struct op_code_span code = find_code(elf);
    while (op_copy_next_segment(elf, &segment)) {
        struct op_cursor words = op_cursor_over(segment.bytes, segment.size);
        op_cursor_bytes(&words, -segment.address % sizeof(uint64_t));
        while (op_cursor_left(&words) && count < LABEL_LIMIT) {
            uint64_t word = op_cursor_u64(&words);
            struct op_elf_function function;
            if (word >= code.start && word < code.end &&
                !op_elf_function_at(elf, word, &function) && word != function.start)
                labels[count++] = word;
        }
    }
    uint64_t interpreter = find_function_with_most(elf, labels, count);
    free(segment.bytes);
    free(labels);
    return interpreter;
}

/* Advances `*at` past the next bytes that look like a direct call, and returns their target or 0.
 */
static uint64_t next_call(const struct op_segment_copy *code, size_t *at)
{
    const uint8_t *call = memchr(code->bytes + *at, CALL_OPCODE, code->size - *at);
    if (!call)
        return 0;
    *at = (size_t)(call - code->bytes) + 1;
    struct op_cursor operand = op_cursor_over(call + 1, code->size - *at);
    int64_t distance = (int32_t)op_cursor_u32(&operand);
    return code->address + *at - 1 + CALL_SIZE + (uint64_t)distance;
}

/* Of the few functions that call the interpreter, vm_exec() is called from the most places. */
static uint64_t find_most_called_caller(struct op_elf *elf, const struct op_segment_copy *code,
                                        uint64_t interpreter)
{
    uint64_t callers[CALLER_LIMIT], target;
    size_t calls[CALLER_LIMIT] = {0}, count = 0, best = 0;
    for (size_t at = 0; count < CALLER_LIMIT && (target = next_call(code, &at));) {
        struct op_elf_function caller;
        if (target == interpreter && !op_elf_function_at(elf, code->address + at, &caller))
            callers[count++] = caller.start;
    }
    for (size_t at = 0; (target = next_call(code, &at));) {
        for (size_t i = 0; i < count; i++) {
            if (target == callers[i] && ++calls[i] > calls[best])
                best = i;
        }
    }
    return count ? callers[best] : 0;
}

uint64_t op_ruby_find_vm_exec(struct op_elf *elf, uint64_t interpreter)
{
    struct op_segment_copy segment = {0};
    uint64_t entry = 0;
    while (!entry && op_copy_next_segment(elf, &segment)) {
        if (segment.is_code)
            entry = find_most_called_caller(elf, &segment, interpreter);
    }
    free(segment.bytes);
    return entry;
}
