/*
 * Walks the frames of the fiber that the sampled Ruby thread runs.
 *
 * The fiber's context is found through Ruby's thread-local variable. That takes no search, needs
 * none of the large structures that change between patch releases, and also finds a thread that has
 * let go of the global lock or belongs to another ractor.
 */
#ifndef LIBRUNTIME_RUBY_WALKER_H
#define LIBRUNTIME_RUBY_WALKER_H

#include "libruntime/ruby/walk_names.h"

enum op_ruby_phase {
    OP_RUBY_START,
    OP_RUBY_FRAME,
    OP_RUBY_OWNER, /* one step for each block that lies between the frame and its method */
    OP_RUBY_NAME,
};

enum {
    /* The thread pointer leads to a table of the modules' thread-local blocks. */
    OP_RUBY_TLS_TABLE = 8,
    OP_RUBY_GLIBC_TLS_ENTRY_SIZE = 16,
    OP_RUBY_MUSL_TLS_ENTRY_SIZE = 8,
};

/* Takes the context that `variable` points to, if its thread points back to it. */
OP_WALKER bool op_ruby_enter_context(struct op_walk *walk, const struct op_ruby_layout *layout,
                                     uint64_t variable)
{
    struct op_ruby_walk *state = (struct op_ruby_walk *)walk->state;
    struct op_walk_block *block = &walk->blocks[1];
    uint64_t context = op_walk_word(walk, variable);
    if (!context || !op_walk_fetch(walk, block, context, OP_RUBY_CONTEXT_THREAD + sizeof(uint64_t)))
        return false;
    uint64_t thread = op_walk_field(block, OP_RUBY_CONTEXT_THREAD);
    uint64_t stack = op_walk_field(block, OP_RUBY_CONTEXT_STACK);
    state->stack_end = stack + op_walk_field(block, OP_RUBY_CONTEXT_STACK_WORDS) * sizeof(uint64_t);
    state->frame = op_walk_field(block, OP_RUBY_CONTEXT_FRAME);
    state->phase = OP_RUBY_FRAME;
    return stack && state->frame >= stack &&
           op_walk_word(walk, thread + layout->thread_context) == context;
}

OP_WALKER bool op_ruby_start(struct op_walk *walk, const struct op_ruby_layout *layout)
{
    if (!layout->tls_module)
        return op_ruby_enter_context(walk, layout, walk->thread_pointer + layout->tls_offset);
    uint64_t table = op_walk_word(walk, walk->thread_pointer + OP_RUBY_TLS_TABLE);
    uint64_t block = op_walk_word(walk, table + layout->tls_module * OP_RUBY_GLIBC_TLS_ENTRY_SIZE);
    if (op_ruby_enter_context(walk, layout, block + layout->tls_offset))
        return true;
    block = op_walk_word(walk, table + layout->tls_module * OP_RUBY_MUSL_TLS_ENTRY_SIZE);
    return op_ruby_enter_context(walk, layout, block + layout->tls_offset);
}

OP_WALKER bool op_ruby_fetch_environment(struct op_walk *walk, uint64_t environment)
{
    return op_walk_fetch(walk, &walk->blocks[0], environment - OP_RUBY_ENVIRONMENT_FLAGS,
                         OP_RUBY_ENVIRONMENT_FLAGS + sizeof(uint64_t));
}

/* Fetches the method of the environment in the first block, and takes its owner. */
OP_WALKER bool op_ruby_fetch_method(struct op_walk *walk, const struct op_ruby_layout *layout)
{
    struct op_ruby_walk *state = (struct op_ruby_walk *)walk->state;
    uint64_t flags =
        op_ruby_fetch_object(walk, op_walk_field(&walk->blocks[0], OP_RUBY_ENVIRONMENT_METHOD));
    /* Once a method has set $~ or $_, an object that holds them stands in between. */
    if ((flags & OP_RUBY_INTERNAL_TYPE_MASK) == OP_RUBY_TYPE_SPECIAL_VARIABLES)
        flags = op_ruby_fetch_object(walk,
                                     op_ruby_object_field(walk, OP_RUBY_SPECIAL_VARIABLES_METHOD));
    if ((flags & OP_RUBY_INTERNAL_TYPE_MASK) != OP_RUBY_TYPE_METHOD)
        return false;
    if (layout->singleton_flag)
        state->function.owner = op_ruby_object_field(walk, OP_RUBY_METHOD_CLASS);
    return true;
}

/* The first block holds an environment of the frame, or one that encloses it. */
OP_WALKER bool op_ruby_step_owner(struct op_walk *walk, const struct op_ruby_layout *layout)
{
    struct op_ruby_walk *state = (struct op_ruby_walk *)walk->state;
    const struct op_walk_block *block = &walk->blocks[0];
    if (!(op_walk_field(block, OP_RUBY_ENVIRONMENT_FLAGS) & OP_RUBY_IS_OUTERMOST_ENVIRONMENT)) {
        /* The low bits of the pointer are a tag. */
        uint64_t outer = op_walk_field(block, OP_RUBY_ENVIRONMENT_OUTER) & ~(uint64_t)3;
        if (op_ruby_fetch_environment(walk, outer))
            return true;
    } else if (op_ruby_fetch_method(walk, layout) && state->function.code & OP_RUBY_CODE_IS_ID) {
        uint64_t definition = op_ruby_object_field(walk, OP_RUBY_METHOD_DEFINITION);
        state->function.code |= op_walk_word(walk, definition + OP_RUBY_DEFINITION_ID);
    }
    state->phase = OP_RUBY_NAME;
    return true;
}

OP_WALKER bool op_ruby_step_frame(struct op_walk *walk, const struct op_ruby_layout *layout)
{
    struct op_ruby_walk *state = (struct op_ruby_walk *)walk->state;
    struct op_walk_block *block = &walk->blocks[1];
    if (state->frame >= state->stack_end)
        return false;
    if (!op_walk_fetch(walk, block, state->frame, OP_RUBY_FRAME_ENVIRONMENT + sizeof(uint64_t)) ||
        !op_ruby_fetch_environment(walk, op_walk_field(block, OP_RUBY_FRAME_ENVIRONMENT)))
        return op_walk_give_up(walk);
    state->frame += layout->frame_size;
    state->pc = op_walk_field(block, OP_RUBY_FRAME_PC);
    state->flags = op_walk_field(&walk->blocks[0], OP_RUBY_ENVIRONMENT_FLAGS);

    uint64_t kind = state->flags & OP_RUBY_FRAME_KIND_MASK;
    if (kind == OP_RUBY_FRAME_OF_C_BLOCK || kind == OP_RUBY_FRAME_OF_NOTHING)
        return true;
    state->function = (struct op_ruby_function){OP_RUBY_CODE_IS_ID, 0};
    state->phase = OP_RUBY_OWNER;
    if (kind == OP_RUBY_FRAME_OF_C_METHOD)
        return true;
    uint64_t flags = op_ruby_fetch_object(walk, op_walk_field(block, OP_RUBY_FRAME_ISEQ));
    state->function.code = (flags & OP_RUBY_INTERNAL_TYPE_MASK) == OP_RUBY_TYPE_ISEQ
                               ? op_ruby_object_field(walk, OP_RUBY_ISEQ_BODY)
                               : 0;
    if (!layout->singleton_flag)
        state->phase = OP_RUBY_NAME;
    return true;
}

/*
 * Returns the number of the word that the frame's pc points to, which is the first one after the
 * running instruction, and at least 1. It is 0 where compiled code has not saved the pc.
 */
OP_WALKER uint32_t op_ruby_position(const struct op_walk *walk)
{
    const struct op_ruby_walk *state = (const struct op_ruby_walk *)walk->state;
    uint64_t word = (state->pc - op_ruby_body_field(walk, OP_RUBY_BODY_WORDS)) / sizeof(uint64_t);
    if (state->function.code & OP_RUBY_CODE_IS_ID ||
        word > (uint32_t)op_ruby_body_field(walk, OP_RUBY_BODY_WORD_COUNT))
        return 0;
    return word ? (uint32_t)word : 1;
}

/* Adds the frame. If its function is new, this step is taken again, to make the copies. */
OP_WALKER bool op_ruby_step_name(struct op_walk *walk, const struct op_ruby_layout *layout)
{
    struct op_ruby_walk *state = (struct op_ruby_walk *)walk->state;
    uint64_t hash = op_ruby_hash_function(walk, layout);
    if (!state->is_copying) {
        /* A frame whose objects the collector is just moving stays in the stack, without a name. */
        uint64_t address = hash ? op_ruby_question_address(state->function, hash) : 0;
        uint64_t cookie = hash ? op_ruby_question_cookie(state->function, hash) : 0;
        if (!op_walk_add_frame(walk, address, cookie, op_ruby_position(walk)))
            return false;
        if (hash && op_walk_is_new(walk, address, cookie)) {
            state->is_copying = true;
            return true;
        }
    } else if (!(state->function.code & OP_RUBY_CODE_IS_ID)) {
        struct op_walk_text table = op_ruby_line_entries(walk, layout);
        op_walk_copy(walk, table.address, table.size);
        table = op_ruby_line_index(walk, layout);
        op_walk_copy(walk, table.address, table.size);
    }
    state->is_copying = false;
    state->phase = OP_RUBY_FRAME;
    return !(state->flags & OP_RUBY_CALLED_FROM_C) || op_walk_leave_loop(walk, 0);
}

OP_WALKER bool op_ruby_step(struct op_walk *walk, const struct op_ruby_layout *layout)
{
    switch (((const struct op_ruby_walk *)walk->state)->phase) {
    case OP_RUBY_START:
        return op_ruby_start(walk, layout);
    case OP_RUBY_FRAME:
        return op_ruby_step_frame(walk, layout);
    case OP_RUBY_OWNER:
        return op_ruby_step_owner(walk, layout);
    default:
        return op_ruby_step_name(walk, layout);
    }
}

#endif
