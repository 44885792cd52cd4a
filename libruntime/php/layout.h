/* Where PHP keeps what we read. BPF code includes this header too. */
#ifndef LIBRUNTIME_PHP_LAYOUT_H
#define LIBRUNTIME_PHP_LAYOUT_H

#include <stdint.h>

/* These offsets and values are the same in every version that we follow. */
enum {
    /* zend_execute_data */
    OP_PHP_FRAME_INSTRUCTION = 0,
    OP_PHP_FRAME_GENERATOR = 16, /* a generator's frame has it in place of the return value */
    OP_PHP_FRAME_FUNCTION = 24,
    OP_PHP_FRAME_OBJECT = 32,
    OP_PHP_FRAME_FLAGS = 40,
    OP_PHP_FRAME_CALLER = 48,
    OP_PHP_FRAME_SIZE = 56,
    OP_PHP_HAS_OBJECT = 8, /* the low byte of the flags */
    OP_PHP_CALLED_FROM_C = 1 << 17,
    OP_PHP_CALL_OF_GENERATOR = 1 << 24,

    /* zend_function */
    OP_PHP_FUNCTION_TYPE = 0,
    OP_PHP_FUNCTION_FLAGS = 4,
    OP_PHP_FUNCTION_NAME = 8,
    OP_PHP_FUNCTION_CLASS = 16,
    OP_PHP_FUNCTION_HEAD_SIZE = 24, /* as far as we read a function that is written in C */
    OP_PHP_TYPE_INTERNAL = 1,
    OP_PHP_TYPE_USER = 2,
    OP_PHP_TYPE_EVAL = 4,
    OP_PHP_IS_TRAMPOLINE = 1 << 18,

    OP_PHP_CLASS_NAME = 8,
    OP_PHP_INSTRUCTION_LINE = 24,
    OP_PHP_INSTRUCTION_SIZE = 32,
    OP_PHP_STRING_HASH = 8, /* 0 until PHP has needed it */
    OP_PHP_STRING_LENGTH = 16,
    OP_PHP_STRING_DATA = 24,

    /* zend_generator. PHP calls the generator that another one yields from its "parent". */
    OP_PHP_GENERATOR_FRAME = 56,
    OP_PHP_GENERATOR_PARENT = 152,
    OP_PHP_GENERATOR_CHILD_COUNT = 160,
};

struct op_php_layout {
    uint64_t current_frame; /* the address of executor_globals.current_execute_data */
    uint32_t function_instruction_count, function_instructions, function_file;
    uint32_t function_first_line; /* the highest of these offsets */
    uint32_t generator_child;
};

#endif
