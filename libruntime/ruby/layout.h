/* Where Ruby keeps what we read. BPF code includes this header too. */
#ifndef LIBRUNTIME_RUBY_LAYOUT_H
#define LIBRUNTIME_RUBY_LAYOUT_H

#include <stdint.h>

/* These offsets and values are the same in every version that we follow. */
enum {
    /* rb_execution_context_t, of which each fiber has one */
    OP_RUBY_CONTEXT_STACK = 0,
    OP_RUBY_CONTEXT_STACK_WORDS = 8,
    OP_RUBY_CONTEXT_FRAME = 16,
    OP_RUBY_CONTEXT_THREAD = 48,

    /* rb_control_frame_t */
    OP_RUBY_FRAME_PC = 0,
    OP_RUBY_FRAME_ISEQ = 16,
    OP_RUBY_FRAME_ENVIRONMENT = 32,

    /* A frame points to the last of these three words, which follow its local variables. */
    OP_RUBY_ENVIRONMENT_METHOD = 0,
    OP_RUBY_ENVIRONMENT_OUTER = 8,
    OP_RUBY_ENVIRONMENT_FLAGS = 16,
    OP_RUBY_IS_OUTERMOST_ENVIRONMENT = 0x2,
    OP_RUBY_CALLED_FROM_C = 0x20,
    OP_RUBY_FRAME_KIND_MASK = 0x7fff0001,
    OP_RUBY_FRAME_OF_C_METHOD = 0x55550001,
    OP_RUBY_FRAME_OF_C_BLOCK = 0x66660001,
    OP_RUBY_FRAME_OF_NOTHING = 0x79990001,

    /* An "iseq" is the bytecode of one method, block or file. These are in its body. */
    OP_RUBY_ISEQ_BODY = 16,
    OP_RUBY_BODY_WORD_COUNT = 4,
    OP_RUBY_BODY_WORDS = 8,
    OP_RUBY_BODY_PATH = 64,
    OP_RUBY_BODY_LABEL = 80,
    OP_RUBY_BODY_FIRST_LINE = 88,
    /* These three are relative to `body_lines`; lines.h describes the two tables. */
    OP_RUBY_LINES_ENTRIES = 0,
    OP_RUBY_LINES_COUNT = 16,
    OP_RUBY_LINES_INDEX = 24,
    OP_RUBY_LINE_ENTRY_SIZE = 12,
    OP_RUBY_INDEX_HEAD_POSITIONS = 54,
    OP_RUBY_INDEX_POSITIONS_IN_WORD = 9,
    OP_RUBY_INDEX_BLOCK_POSITIONS = 512,
    OP_RUBY_INDEX_BLOCK_SIZE = 80,

    /* Every object begins with its flags, and has at least this size. */
    OP_RUBY_OBJECT_SIZE = 40,
    OP_RUBY_OBJECT_CLASS = 8,
    OP_RUBY_TYPE_MASK = 0x1f,
    OP_RUBY_TYPE_CLASS = 0x02,
    OP_RUBY_TYPE_MODULE = 0x03,
    OP_RUBY_TYPE_STRING = 0x05,
    OP_RUBY_TYPE_ARRAY = 0x07,
    OP_RUBY_TYPE_INCLUDED_MODULE = 0x1c,
    /* The interpreter's own objects share a type, and have four more bits that tell them apart. */
    OP_RUBY_INTERNAL_TYPE_MASK = 0xf01f,
    OP_RUBY_TYPE_SPECIAL_VARIABLES = 0x201a,
    OP_RUBY_TYPE_METHOD = 0x601a,
    OP_RUBY_TYPE_ISEQ = 0x701a,

    OP_RUBY_STRING_IS_APART = 0x2000,
    OP_RUBY_STRING_IS_STATIC = 1 << 30,
    OP_RUBY_STRING_LENGTH = 16,
    OP_RUBY_STRING_DATA = 24,
    OP_RUBY_ARRAY_IS_EMBEDDED = 0x2000,
    OP_RUBY_ARRAY_EMBEDDED_DATA = 16,
    OP_RUBY_ARRAY_DATA = 32,
    OP_RUBY_SPECIAL_VARIABLES_METHOD = 8,
    OP_RUBY_METHOD_CLASS = 8,
    OP_RUBY_METHOD_DEFINITION = 16,
    OP_RUBY_DEFINITION_ID = 32,
    /* From 3.3 on. Before that, a class keeps its name among its instance variables. */
    OP_RUBY_CLASS_ATTACHED = 128,
    OP_RUBY_CLASS_NAME = 152,

    /* The names of symbols are in an array of arrays, each beside the symbol itself. */
    OP_RUBY_SYMBOLS_NAMES = 16,
    OP_RUBY_SYMBOLS_IN_ARRAY = 512,
    OP_RUBY_ID_SHIFT = 4,
};

struct op_ruby_layout {
    /* The thread-local variable ruby_current_ec is at this offset in the block of this module, or
     * from the thread pointer if the module is 0. */
    uint64_t tls_module, tls_offset;
    uint64_t symbols; /* the address of ruby_global_symbols */
    uint32_t minor;   /* 3 for 3.3 */
    uint32_t thread_context;
    uint32_t frame_size;
    uint32_t body_lines;
    uint32_t last_operator_id; /* the ids up to this one are not shifted */
    uint32_t singleton_flag;   /* 0 where the names of classes are not read */
};

#endif
