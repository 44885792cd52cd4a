/*
 * V8 exports some offsets as v8dbg_ symbols, but their names change from version to version, and
 * many that we need are missing. So the offsets are listed here, and tests/runtimes tries each row
 * on the real Node. One release line of Node keeps one version of V8.
 */
#include "libruntime/js/versions.h"

#include <elf.h>
#include <stdio.h>

#include "libutil/array.h"

_Static_assert(sizeof(struct op_v8_file) <= sizeof((struct op_runtime_file){0}.words), "it fits");

/* clang-format off */
#define SINCE_V8_13 \
     .function_shared = 32, .shared_scope = 24, .shared_script = 40, .shared_index = 60, \
     .scope_locals = 48, .scope_start = 32, .bytecode_positions = 24, .bytecode_data = 64, \
     .code_data = 8, .code_positions = 16, .code_flags = 52, .code_size = 56, .instructions = 32, \
     .deopt_literals = 3, .deopt_id = 6, .page_metadata = 8, .page_heap = 64, \
     .builtin_entry_size = 12, .names_have_column = true

static const struct op_v8_version versions[] = {
    {.major = 10, .minor = 2, .node = 18,
     .function_shared = 24, .shared_scope = 16, .shared_script = 32, .shared_index = 52,
     .scope_locals = 32, .bytecode_positions = 32, .bytecode_data = 56,
     .code_data = 16, .code_positions = 24, .code_flags = 48, .code_size = 40, .instructions = 128,
     .deopt_literals = 2, .deopt_id = 5, .page_heap = 16,
     .builtin_entry_size = 28, .position_flag_bits = 1, .regexp_kind = 3},
    {.major = 11, .minor = 3, .node = 20,
     .function_shared = 24, .shared_scope = 16, .shared_script = 32, .shared_index = 52,
     .scope_locals = 32, .bytecode_positions = 32, .bytecode_data = 54,
     .code_data = 16, .code_positions = 24, .code_flags = 48, .code_size = 56, .instructions = 16,
     .deopt_literals = 2, .deopt_id = 5, .page_heap = 16,
     .builtin_entry_size = 32, .position_flag_bits = 1, .regexp_kind = 3,
     .names_have_column = true},
    {.major = 12, .minor = 4, .node = 22,
     .function_shared = 32, .shared_scope = 16, .shared_script = 32, .shared_index = 52,
     .scope_locals = 32, .bytecode_positions = 24, .bytecode_data = 64,
     .code_data = 8, .code_positions = 16, .code_flags = 48, .code_size = 52, .instructions = 32,
     .deopt_literals = 2, .deopt_id = 5, .page_heap = 24,
     .builtin_entry_size = 12, .position_flag_bits = 1, .regexp_kind = 3,
     .names_have_column = true},
    {.major = 13, .minor = 6, .node = 24, SINCE_V8_13, .position_flag_bits = 1, .regexp_kind = 3},
    {.major = 14, .minor = 1, .node = 25, SINCE_V8_13, .position_flag_bits = 2, .regexp_kind = 3},
    {.major = 14, .minor = 6, .node = 26, SINCE_V8_13, .position_flag_bits = 2, .regexp_kind = 4},
};
/* clang-format on */

/* The symbols are looked up all at once, because Node has over 100,000. The constants come first.
 */
enum symbol {
    MAJOR = OP_V8_CONSTANT_COUNT,
    MINOR,
    TAGGED_SIZE,
    BYTECODE_SIZES,
    /* Each of these local variables is followed by the function that returns it, which a stripped
     * library exports up to Node 22. */
    BLOB_CODE,
    BLOB_SIZE = BLOB_CODE + 2,
    BLOB_DATA = BLOB_SIZE + 2,
    BUILTIN_NAMES = BLOB_DATA + 2,
    SYMBOL_COUNT = BUILTIN_NAMES + 2
};

static const char *const symbol_names[SYMBOL_COUNT] = {
    [OP_V8_BYTECODE] = "v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE",
    [OP_V8_CODE] = "v8dbg_type_Code__CODE_TYPE",
    [OP_V8_DEBUG_INFO] = "v8dbg_type_DebugInfo__DEBUG_INFO_TYPE",
    [OP_V8_INTERPRETER_DATA] = "v8dbg_type_InterpreterData__INTERPRETER_DATA_TYPE",
    [OP_V8_SCOPE_INFO] = "v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE",
    [OP_V8_SCRIPT] = "v8dbg_type_Script__SCRIPT_TYPE",
    [OP_V8_SHARED] = "v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE",
    [OP_V8_WEAK_LIST] = "v8dbg_type_WeakArrayList__WEAK_ARRAY_LIST_TYPE",
    [OP_V8_BASELINE_KIND] = "v8dbg_CodeKindBaseline",
    [OP_V8_INSTRUCTIONS] = "v8dbg_type_InstructionStream__INSTRUCTION_STREAM_TYPE",
    [MAJOR] = "_ZN2v88internal7Version6major_E",
    [MINOR] = "_ZN2v88internal7Version6minor_E",
    [TAGGED_SIZE] = "v8dbg_TaggedSize",
    [BYTECODE_SIZES] = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE",
    [BLOB_CODE] = "v8_Default_embedded_blob_code_",
    [BLOB_CODE + 1] = "_ZN2v88internal23DefaultEmbeddedBlobCodeEv",
    [BLOB_SIZE] = "v8_Default_embedded_blob_code_size_",
    [BLOB_SIZE + 1] = "_ZN2v88internal27DefaultEmbeddedBlobCodeSizeEv",
    [BLOB_DATA] = "v8_Default_embedded_blob_data_",
    [BLOB_DATA + 1] = "_ZN2v88internal23DefaultEmbeddedBlobDataEv",
    [BUILTIN_NAMES] = "_ZN2v88internal12_GLOBAL__N_1L16builtin_metadataE",
    [BUILTIN_NAMES + 1] = "_ZN2v88internal8Builtins4nameENS0_7BuiltinE",
};

struct symbols {
    struct op_elf *elf;
    struct op_elf_symbol list[SYMBOL_COUNT]; /* the address is 0 if the file lacks it */
};

/* Returns the value of an int that the file defines, or 0. */
static uint32_t read_int(const struct symbols *symbols, size_t index)
{
    uint64_t address = symbols->list[index].address;
    uint32_t value;
    return address && op_inspect_file_bytes(symbols->elf, address, &value, sizeof value) ? value
                                                                                         : 0;
}

static int find_version(const struct symbols *symbols, struct op_runtime_file *file,
                        struct op_v8_file *v8, struct op_error *error)
{
    unsigned major = read_int(symbols, MAJOR);
    unsigned minor = read_int(symbols, MINOR);
    for (size_t i = 0; i < OP_COUNT_OF(versions); i++) {
        if (versions[i].major == major && versions[i].minor == minor) {
            v8->version = versions[i];
            snprintf(file->version, sizeof file->version, "%u (V8 %u.%u)", versions[i].node, major,
                     minor);
            return 0;
        }
    }
    if (!major)
        return op_fail(error, -ENOTSUP, "its file does not say which version of V8 it has");
    snprintf(file->version, sizeof file->version, "(V8 %u.%u)", major, minor);
    return op_fail(error, -ENOTSUP, "only the V8 of Node.js 18, 20, 22, 24, 25 and 26 is known");
}

static int read_constants(const struct symbols *symbols, struct op_v8_file *v8,
                          struct op_error *error)
{
    if (read_int(symbols, TAGGED_SIZE) != sizeof(uint64_t))
        return op_fail(error, -ENOTSUP, "it was built with compressed pointers");
    for (size_t i = 0; i < OP_V8_CONSTANT_COUNT; i++) {
        /* Up to V8 10, a Code object holds its machine code itself. */
        size_t source = i == OP_V8_INSTRUCTIONS && v8->version.major <= 10 ? OP_V8_CODE : i;
        v8->constants[i] = (uint16_t)read_int(symbols, source);
        if (!v8->constants[i])
            return op_fail(error, -ENOTSUP, "its file lacks the symbol %s", symbol_names[i]);
    }
    return 0;
}

/*
 * Finds the variable that a short function reads: the operand of its first `lea` or `mov` that is
 * relative to the instruction pointer.
 */
static bool decode_accessor(struct op_elf *elf, struct op_elf_symbol symbol,
                            struct op_v8_address *found)
{
    static const uint8_t load_through_rax[] = {0x48, 0x8b, 0x00};
    enum {
        LEA = 0x8d,
        MOV = 0x8b,
        INSTRUCTION_SIZE = 7
    };
    uint8_t code[32];
    if (!symbol.address || !op_inspect_file_bytes(elf, symbol.address, code, sizeof code))
        return false;
    for (size_t at = 0; at < OP_MIN(symbol.size, sizeof code); at++) {
        struct op_cursor in = op_cursor_over(code + at, sizeof code - at);
        uint8_t prefix = op_cursor_u8(&in), opcode = op_cursor_u8(&in), mode = op_cursor_u8(&in);
        int64_t distance = (int32_t)op_cursor_u32(&in);
        const void *next = op_cursor_bytes(&in, sizeof load_through_rax);
        if (next && prefix == 0x48 && (opcode == LEA || opcode == MOV) && (mode & 0xc7) == 5) {
            found->address = symbol.address + at + INSTRUCTION_SIZE + (uint64_t)distance;
            found->loads =
                (opcode == MOV) + !memcmp(next, load_through_rax, sizeof load_through_rax);
            return true;
        }
    }
    return false;
}

static bool find_variable(const struct symbols *symbols, enum symbol index, uint64_t loads,
                          struct op_v8_address *found)
{
    *found = (struct op_v8_address){symbols->list[index].address, loads};
    return found->address || decode_accessor(symbols->elf, symbols->list[index + 1], found);
}

static int find_builtins(const struct symbols *symbols, struct op_v8_file *v8,
                         struct op_error *error)
{
    uint64_t loads = v8->version.major <= 10; /* The symbols then name pointers to the blob. */
    if (!find_variable(symbols, BLOB_CODE, loads, &v8->builtin_code) ||
        !find_variable(symbols, BLOB_SIZE, 0, &v8->builtin_size) ||
        !find_variable(symbols, BLOB_DATA, loads, &v8->builtin_places) ||
        !find_variable(symbols, BUILTIN_NAMES, 0, &v8->builtin_names))
        return op_fail(error, -ENOTSUP,
                       "its file was stripped of the symbols that locate V8's builtins");
    v8->bytecode_sizes = symbols->list[BYTECODE_SIZES].address;
    /* The table has a row for each width of operands. */
    v8->bytecode_count = symbols->list[BYTECODE_SIZES].size / 3;
    return 0;
}

int op_v8_recognise(struct op_elf *elf, struct op_runtime_file *file, struct op_error *error)
{
    struct op_v8_file *v8 = (struct op_v8_file *)file->words;
    struct symbols symbols = {.elf = elf};
    op_elf_find_symbols(elf, symbol_names, SYMBOL_COUNT, symbols.list);
    int result = find_version(&symbols, file, v8, error);
    if (result)
        return result;
    if (op_elf_machine(elf) != EM_X86_64)
        return op_fail(error, -ENOTSUP, "V8's frames are known only on x86-64");
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    v8->start = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        v8->start = OP_MIN(v8->start, segments[i].address);
        v8->end = OP_MAX(v8->end, segments[i].address + segments[i].memory_size);
    }
    v8->has_symbols = op_elf_has_symtab(elf);
    return read_constants(&symbols, v8, error) ?: find_builtins(&symbols, v8, error);
}
