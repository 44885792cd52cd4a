/*
 * Walks the frames of a PHP process, which has only one thread that runs PHP code.
 *
 * Without opcache, all functions are freed at the end of each request, and the next request puts
 * others at the same addresses. A cookie is therefore made of the text of a function's names, and
 * the line is read here, at the moment of the sample.
 */
#ifndef LIBRUNTIME_PHP_WALKER_H
#define LIBRUNTIME_PHP_WALKER_H

#include "libruntime/inspect/walk_text.h"
#include "libruntime/php/layout.h"

enum {
    /* A build by GCC keeps the running frame in r14 and its instruction in r15. It saves the
     * instruction in the frame only before something that may fail or call out. */
    OP_PHP_FRAME_REGISTER = 14,
    OP_PHP_INSTRUCTION_REGISTER = 15,
};

struct __attribute__((may_alias)) op_php_walk {
    uint64_t frame; /* the next one */
    /* The frame that was read last. */
    uint64_t function, instruction, flags;
    /* In a chain of `yield from`: the generator that was added last, and the outermost one. */
    uint64_t generator, outer_generator;
    /* The last file and class, which the next frame often shares. */
    uint64_t file, file_hash, scope, scope_hash;
    uint8_t by_address; /* set only by describe() */
    uint8_t has_begun, has_passed_a_frame;
    uint8_t ends_loop;      /* the frame that was added last was called from C */
    uint8_t has_left_fiber; /* the remaining frames have their loops on other C stacks */
};
_Static_assert(sizeof(struct op_php_walk) <= sizeof((struct op_walk *)0)->state, "too large");

/*
 * BPF cannot read a page of opcache's shared memory that this worker has never touched. Nothing
 * there is freed before opcache restarts, so the address stands in for the text. The low bits of a
 * cookie say for which of its three texts, so that describe() can compute the same cookie.
 */
enum {
    OP_PHP_NAME_BY_ADDRESS = 1,
    OP_PHP_CLASS_BY_ADDRESS = 2,
    OP_PHP_FILE_BY_ADDRESS = 4,
    OP_PHP_BY_ADDRESS = 7,
};

/* Returns a hash without the bits above, or else `address` with the bit `which`. */
OP_WALKER uint64_t op_php_hash_string(struct op_walk *walk, uint64_t string, uint64_t address,
                                      uint64_t which)
{
    const struct op_php_walk *state = (const struct op_php_walk *)walk->state;
    struct op_walk_block *block = &walk->blocks[1];
    if (!address)
        return 0;
    if (state->by_address & which || !op_walk_fetch(walk, block, string, OP_PHP_STRING_DATA))
        return (address & ~(uint64_t)OP_PHP_BY_ADDRESS) | which;
    uint64_t hash = op_walk_field(block, OP_PHP_STRING_HASH);
    struct op_walk_text text = {string + OP_PHP_STRING_DATA,
                                op_walk_field(block, OP_PHP_STRING_LENGTH)};
    hash = hash ? op_walk_mix(hash, text.size) : op_walk_hash_text(walk, block, text);
    return hash & ~(uint64_t)OP_PHP_BY_ADDRESS;
}

/* Returns a field of the function that op_php_fetch_function() read last. */
OP_WALKER uint64_t op_php_function_field(const struct op_walk *walk, uint32_t offset)
{
    return op_walk_field(&walk->blocks[0], offset);
}

OP_WALKER bool op_php_is_internal(const struct op_walk *walk)
{
    return (uint8_t)op_php_function_field(walk, OP_PHP_FUNCTION_TYPE) == OP_PHP_TYPE_INTERNAL;
}

OP_WALKER uint64_t op_php_function_size(const struct op_php_layout *layout)
{
    return layout->function_first_line + sizeof(uint32_t);
}

OP_WALKER bool op_php_fetch_function(struct op_walk *walk, const struct op_php_layout *layout,
                                     uint64_t function)
{
    struct op_walk_block *block = &walk->blocks[0];
    if (!op_walk_fetch(walk, block, function, OP_PHP_FUNCTION_HEAD_SIZE))
        return false;
    uint8_t type = (uint8_t)op_walk_field(block, OP_PHP_FUNCTION_TYPE);
    if (type == OP_PHP_TYPE_USER || type == OP_PHP_TYPE_EVAL)
        return op_walk_fetch(walk, block, function, op_php_function_size(layout));
    return type == OP_PHP_TYPE_INTERNAL;
}

/* Computes the cookie of the function that was fetched last. */
OP_WALKER uint64_t op_php_cookie(struct op_walk *walk, const struct op_php_layout *layout)
{
    struct op_php_walk *state = (struct op_php_walk *)walk->state;
    uint64_t scope = op_php_function_field(walk, OP_PHP_FUNCTION_CLASS);
    if (scope != state->scope) {
        state->scope = scope;
        uint64_t string = scope ? op_walk_word(walk, scope + OP_PHP_CLASS_NAME) : 0;
        state->scope_hash = op_php_hash_string(walk, string, scope, OP_PHP_CLASS_BY_ADDRESS);
    }
    uint64_t name = op_php_function_field(walk, OP_PHP_FUNCTION_NAME);
    uint64_t name_hash = op_php_hash_string(walk, name, name, OP_PHP_NAME_BY_ADDRESS);
    uint64_t cookie = op_walk_mix(op_walk_mix(0, name_hash), state->scope_hash);
    uint64_t bits = name_hash | state->scope_hash;

    if (!op_php_is_internal(walk)) {
        uint64_t file = op_php_function_field(walk, layout->function_file);
        if (file != state->file) {
            state->file = file;
            state->file_hash = op_php_hash_string(walk, file, file, OP_PHP_FILE_BY_ADDRESS);
        }
        cookie = op_walk_mix(op_walk_mix(cookie, state->file_hash),
                             (uint32_t)op_php_function_field(walk, layout->function_first_line));
        bits |= state->file_hash;
    }
    return (cookie & ~(uint64_t)OP_PHP_BY_ADDRESS) | (bits & OP_PHP_BY_ADDRESS);
}

OP_WALKER void op_php_copy_string(struct op_walk *walk, uint64_t string)
{
    if (string)
        op_walk_copy(walk, string,
                     OP_PHP_STRING_DATA + op_walk_word(walk, string + OP_PHP_STRING_LENGTH));
}

OP_WALKER void op_php_copy_function(struct op_walk *walk, const struct op_php_layout *layout,
                                    uint64_t function)
{
    uint64_t scope = op_php_function_field(walk, OP_PHP_FUNCTION_CLASS);
    op_php_copy_string(walk, op_php_function_field(walk, OP_PHP_FUNCTION_NAME));
    if (scope) {
        op_walk_copy(walk, scope + OP_PHP_CLASS_NAME, sizeof(uint64_t));
        op_php_copy_string(walk, op_walk_word(walk, scope + OP_PHP_CLASS_NAME));
    }
    if (op_php_is_internal(walk)) {
        op_walk_copy(walk, function, OP_PHP_FUNCTION_HEAD_SIZE);
    } else {
        op_walk_copy(walk, function, op_php_function_size(layout));
        op_php_copy_string(walk, op_php_function_field(walk, layout->function_file));
    }
}

OP_WALKER bool op_php_owns_instruction(const struct op_walk *walk,
                                       const struct op_php_layout *layout, uint64_t instruction)
{
    uint64_t offset = instruction - op_php_function_field(walk, layout->function_instructions);
    uint32_t count = (uint32_t)op_php_function_field(walk, layout->function_instruction_count);
    return offset % OP_PHP_INSTRUCTION_SIZE == 0 && offset / OP_PHP_INSTRUCTION_SIZE < count;
}

/* Returns 0 if the frame has saved no instruction yet, and still holds an earlier call's. */
OP_WALKER uint32_t op_php_line(struct op_walk *walk, const struct op_php_layout *layout,
                               uint64_t frame)
{
    const struct op_php_walk *state = (const struct op_php_walk *)walk->state;
    uint64_t instruction = walk->registers[OP_PHP_INSTRUCTION_REGISTER];
    if (op_php_is_internal(walk))
        return 0;
    if (walk->registers[OP_PHP_FRAME_REGISTER] != frame ||
        !op_php_owns_instruction(walk, layout, instruction))
        instruction = state->instruction;
    return op_php_owns_instruction(walk, layout, instruction)
               ? (uint32_t)op_walk_word(walk, instruction + OP_PHP_INSTRUCTION_LINE)
               : 0;
}

/* Leaves the frame's other fields in the second block. */
OP_WALKER bool op_php_fetch_frame(struct op_walk *walk, uint64_t frame)
{
    struct op_php_walk *state = (struct op_php_walk *)walk->state;
    struct op_walk_block *block = &walk->blocks[1];
    if (!op_walk_fetch(walk, block, frame, OP_PHP_FRAME_SIZE))
        return false;
    state->function = op_walk_field(block, OP_PHP_FRAME_FUNCTION);
    state->instruction = op_walk_field(block, OP_PHP_FRAME_INSTRUCTION);
    state->flags = op_walk_field(block, OP_PHP_FRAME_FLAGS);
    return true;
}

/* Adds the frame that was fetched last, unless it is one that PHP's own backtraces leave out. */
OP_WALKER bool op_php_add_frame(struct op_walk *walk, const struct op_php_layout *layout,
                                uint64_t frame)
{
    struct op_php_walk *state = (struct op_php_walk *)walk->state;
    uint64_t function = state->function;
    bool is_innermost = !state->has_passed_a_frame;
    state->has_passed_a_frame = true;
    /* The code of an included file is freed a moment before its frame is left. */
    if (!op_php_fetch_function(walk, layout, function))
        return is_innermost || op_walk_give_up(walk);
    if (!op_php_is_internal(walk)) {
        state->ends_loop |= (state->flags & OP_PHP_CALLED_FROM_C) != 0;
    } else if (!op_php_function_field(walk, OP_PHP_FUNCTION_NAME)) {
        /* Only the first frame of a fiber has a function in C without a name. */
        state->has_left_fiber = true;
        return true;
    }
    if (op_php_function_field(walk, OP_PHP_FUNCTION_FLAGS) & OP_PHP_IS_TRAMPOLINE)
        return true;

    uint32_t line = op_php_line(walk, layout, frame);
    uint64_t cookie = op_php_cookie(walk, layout);
    if (!op_walk_add(walk, OP_WALK_FRAME_AT_LINE, function, cookie, line))
        return false;
    if (op_walk_is_new(walk, function, cookie))
        op_php_copy_function(walk, layout, function);
    return true;
}

/* Moves to the generator that yields from the last one, and returns its frame, or 0. */
OP_WALKER uint64_t op_php_next_generator(struct op_walk *walk, const struct op_php_layout *layout)
{
    struct op_php_walk *state = (struct op_php_walk *)walk->state;
    uint64_t inner = state->generator, outer = state->outer_generator;
    if ((uint32_t)op_walk_word(walk, inner + OP_PHP_GENERATOR_CHILD_COUNT) == 1)
        outer = op_walk_word(walk, inner + layout->generator_child);
    if (op_walk_word(walk, outer + OP_PHP_GENERATOR_PARENT) != inner)
        return 0;
    state->generator = outer;
    if (outer == state->outer_generator)
        state->generator = state->outer_generator = 0;
    return op_walk_word(walk, outer + OP_PHP_GENERATOR_FRAME);
}

OP_WALKER bool op_php_leave_loop(struct op_walk *walk)
{
    struct op_php_walk *state = (struct op_php_walk *)walk->state;
    bool ends_loop = state->ends_loop && !state->has_left_fiber;
    state->ends_loop = false;
    return !ends_loop || op_walk_leave_loop(walk, 0);
}

OP_WALKER bool op_php_step(struct op_walk *walk, const struct op_php_layout *layout)
{
    struct op_php_walk *state = (struct op_php_walk *)walk->state;
    const struct op_walk_block *block = &walk->blocks[1];
    if (!state->has_begun) {
        state->has_begun = true;
        state->frame = op_walk_word(walk, layout->current_frame);
        return true;
    }

    bool is_delegating = state->outer_generator;
    uint64_t frame = is_delegating ? op_php_next_generator(walk, layout) : state->frame;
    if (!frame && !is_delegating) {
        op_php_leave_loop(walk);
        return false;
    }
    if (!op_php_fetch_frame(walk, frame))
        return op_walk_give_up(walk);
    if (!is_delegating) {
        state->frame = op_walk_field(block, OP_PHP_FRAME_CALLER);
        /* After a generator's frame, one without a function stands for all that yield from it. */
        if (!state->function) {
            if (state->generator && (uint8_t)state->flags == OP_PHP_HAS_OBJECT)
                state->outer_generator = op_walk_field(block, OP_PHP_FRAME_OBJECT);
            return true;
        }
        state->generator = state->flags & OP_PHP_CALL_OF_GENERATOR
                               ? op_walk_field(block, OP_PHP_FRAME_GENERATOR)
                               : 0;
        if (!op_php_leave_loop(walk))
            return false;
    }
    return op_php_add_frame(walk, layout, frame);
}

#endif
