/* Recognises the file that holds Node's V8, and says how that version lays out its objects. */
#ifndef LIBRUNTIME_JS_VERSIONS_H
#define LIBRUNTIME_JS_VERSIONS_H

#include "libruntime/inspect/inspector.h"

/* What differs between versions. A name like `code_size` is the offset of a field in an object. */
struct op_v8_version {
    uint8_t major, minor, node;
    uint8_t function_shared;
    uint8_t shared_scope, shared_script, shared_index;
    uint8_t scope_locals, scope_start; /* `scope_start` is 0 if the field follows the names */
    uint8_t bytecode_positions, bytecode_data;
    uint8_t code_data, code_positions, code_flags, code_size;
    /* From the start of the object that holds machine code to its first instruction. */
    uint8_t instructions;
    /* Indexes into an optimised function's deoptimisation data. The compilation's id, the function
     * and the table of inlined calls are neighbours. */
    uint8_t deopt_literals, deopt_id;
    /* The pointer to the Heap is in a page's header or, if `page_metadata` is set, behind that. */
    uint8_t page_metadata, page_heap;
    uint8_t builtin_entry_size; /* in the table of the builtins' places */
    uint8_t position_flag_bits; /* beside the code offset in a table of source positions */
    uint8_t regexp_kind;        /* of machine code */
    bool names_have_column;     /* in the perf map, whose spelling we follow */
};

/* V8 numbers these anew in each version, and exports the numbers for debuggers. */
enum op_v8_constant {
    OP_V8_BYTECODE,
    OP_V8_CODE,
    OP_V8_DEBUG_INFO,
    OP_V8_INTERPRETER_DATA,
    OP_V8_SCOPE_INFO,
    OP_V8_SCRIPT,
    OP_V8_SHARED,
    OP_V8_WEAK_LIST,
    OP_V8_BASELINE_KIND, /* not a type of object but a kind of code; later kinds are optimised */
    OP_V8_INSTRUCTIONS,  /* the type of the object that holds machine code */
    OP_V8_CONSTANT_COUNT
};

/* A link-time address, from which `loads` pointers are followed in the process. */
struct op_v8_address {
    uint64_t address, loads;
};

struct op_v8_file {
    struct op_v8_version version;
    uint16_t constants[OP_V8_CONSTANT_COUNT];
    bool has_symbols;
    uint64_t start, end; /* of all its segments */
    struct op_v8_address builtin_code, builtin_size, builtin_places, builtin_names;
    uint64_t bytecode_sizes, bytecode_count; /* both 0 if the table was not found */
};

static inline const struct op_v8_file *op_v8_file_of(const struct op_runtime_file *file)
{
    return (const struct op_v8_file *)file->words;
}

int op_v8_recognise(struct op_elf *elf, struct op_runtime_file *file, struct op_error *error);

#endif
