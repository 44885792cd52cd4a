/*
 * Reads the objects that name a Ruby frame. The walker runs this code for the frame's cookie, and
 * once more for a new function, to copy all that the code reads. describe() then runs it on those
 * copies.
 */
#ifndef LIBRUNTIME_RUBY_WALK_NAMES_H
#define LIBRUNTIME_RUBY_WALK_NAMES_H

#include "libruntime/inspect/walk_text.h"
#include "libruntime/ruby/layout.h"

/* What a frame runs. */
struct op_ruby_function {
    uint64_t code;  /* the body of an iseq, or for a method in C its id, with the bit below */
    uint64_t owner; /* the class that defines the method, or 0 */
};
#define OP_RUBY_CODE_IS_ID ((uint64_t)1 << 47)

struct __attribute__((may_alias)) op_ruby_walk {
    uint32_t phase;
    uint32_t is_copying;
    uint64_t frame, stack_end; /* the next frame, and the end of the last */
    uint64_t pc, flags;        /* of the frame that is being added */
    struct op_ruby_function function;
    uint64_t path, path_hash, owner, owner_hash; /* the last ones, which the next frame may share */
};
_Static_assert(sizeof(struct op_ruby_walk) <= sizeof((struct op_walk *)0)->state, "too large");

OP_WALKER void op_ruby_copy_if_new(struct op_walk *walk, uint64_t address, uint64_t size)
{
    if (((const struct op_ruby_walk *)walk->state)->is_copying)
        op_walk_copy(walk, address, size);
}

OP_WALKER uint64_t op_ruby_word(struct op_walk *walk, uint64_t address)
{
    op_ruby_copy_if_new(walk, address, sizeof(uint64_t));
    return op_walk_word(walk, address);
}

/* Fetches an object into the second block. Returns its flags, or 0 if the value is no object. */
OP_WALKER uint64_t op_ruby_fetch_object(struct op_walk *walk, uint64_t value)
{
    if (value % sizeof(uint64_t) || value < OP_RUBY_OBJECT_SIZE)
        return 0;
    op_ruby_copy_if_new(walk, value, OP_RUBY_OBJECT_SIZE);
    op_walk_fetch(walk, &walk->blocks[1], value, OP_RUBY_OBJECT_SIZE);
    return op_walk_field(&walk->blocks[1], 0);
}

OP_WALKER uint64_t op_ruby_object_field(const struct op_walk *walk, uint32_t offset)
{
    return op_walk_field(&walk->blocks[1], offset);
}

/* The text's address is 0 if the value is no string. */
OP_WALKER struct op_walk_text op_ruby_text(struct op_walk *walk,
                                           const struct op_ruby_layout *layout, uint64_t string)
{
    uint64_t flags = op_ruby_fetch_object(walk, string);
    uint64_t length = op_ruby_object_field(walk, OP_RUBY_STRING_LENGTH);
    if ((flags & OP_RUBY_TYPE_MASK) != OP_RUBY_TYPE_STRING)
        return (struct op_walk_text){0, 0};
    if (flags & OP_RUBY_STRING_IS_APART)
        return (struct op_walk_text){op_ruby_object_field(walk, OP_RUBY_STRING_DATA), length};
    /* In 3.1 a short string has its length among the flags, and its text in the length's place. */
    if (layout->minor == 1)
        return (struct op_walk_text){string + OP_RUBY_STRING_LENGTH, flags >> 14 & 0x1f};
    return (struct op_walk_text){string + OP_RUBY_STRING_DATA, length};
}

/* Returns 0 if the value is no string. */
OP_WALKER uint64_t op_ruby_hash_string(struct op_walk *walk, const struct op_ruby_layout *layout,
                                       uint64_t string)
{
    struct op_walk_text text = op_ruby_text(walk, layout, string);
    if (!text.address)
        return 0;
    op_ruby_copy_if_new(walk, text.address, text.size);
    /* Such text, as "<main>", never changes. It is in a file's pages, and BPF cannot read those
     * that a forked process has not touched yet. */
    if (op_ruby_object_field(walk, 0) & OP_RUBY_STRING_IS_STATIC)
        return op_walk_mix(text.address, text.size) | 1;
    return op_walk_hash_text(walk, &walk->blocks[1], text);
}

/* Returns the address of the elements, or 0 if the value is no array. */
OP_WALKER uint64_t op_ruby_elements(struct op_walk *walk, uint64_t array)
{
    uint64_t flags = op_ruby_fetch_object(walk, array);
    if ((flags & OP_RUBY_TYPE_MASK) != OP_RUBY_TYPE_ARRAY)
        return 0;
    return flags & OP_RUBY_ARRAY_IS_EMBEDDED ? array + OP_RUBY_ARRAY_EMBEDDED_DATA
                                             : op_ruby_object_field(walk, OP_RUBY_ARRAY_DATA);
}

/* Returns the string that names a symbol. */
OP_WALKER uint64_t op_ruby_id_name(struct op_walk *walk, const struct op_ruby_layout *layout,
                                   uint64_t id)
{
    uint64_t number = id > layout->last_operator_id ? id >> OP_RUBY_ID_SHIFT : id;
    uint64_t arrays =
        op_ruby_elements(walk, op_ruby_word(walk, layout->symbols + OP_RUBY_SYMBOLS_NAMES));
    uint64_t pairs = op_ruby_elements(
        walk, op_ruby_word(walk, arrays + number / OP_RUBY_SYMBOLS_IN_ARRAY * sizeof(uint64_t)));
    return op_ruby_word(walk, pairs + number % OP_RUBY_SYMBOLS_IN_ARRAY * 2 * sizeof(uint64_t));
}

/* A path is a string, or a pair: the path as it was given, and the absolute one or nil. */
OP_WALKER uint64_t op_ruby_path_string(struct op_walk *walk, uint64_t path)
{
    uint64_t pair = op_ruby_elements(walk, path);
    if (!pair)
        return path;
    uint64_t absolute = op_ruby_word(walk, pair + sizeof(uint64_t));
    return absolute >= OP_RUBY_OBJECT_SIZE ? absolute : op_ruby_word(walk, pair);
}

/* Returns the string that names a method's owner, or 0. A singleton class takes the name of the
 * class or module that it belongs to. */
OP_WALKER uint64_t op_ruby_owner_name(struct op_walk *walk, const struct op_ruby_layout *layout,
                                      uint64_t owner, bool *is_singleton)
{
    uint64_t flags = op_ruby_fetch_object(walk, owner);
    if ((flags & OP_RUBY_TYPE_MASK) == OP_RUBY_TYPE_INCLUDED_MODULE) {
        owner = op_ruby_object_field(walk, OP_RUBY_OBJECT_CLASS);
        flags = op_ruby_fetch_object(walk, owner);
    }
    *is_singleton =
        (flags & OP_RUBY_TYPE_MASK) == OP_RUBY_TYPE_CLASS && flags & layout->singleton_flag;
    if (*is_singleton) {
        owner = op_ruby_word(walk, owner + OP_RUBY_CLASS_ATTACHED);
        flags = op_ruby_fetch_object(walk, owner);
    }
    flags &= OP_RUBY_TYPE_MASK;
    return flags == OP_RUBY_TYPE_CLASS || flags == OP_RUBY_TYPE_MODULE
               ? op_ruby_word(walk, owner + OP_RUBY_CLASS_NAME)
               : 0;
}

/* Returns a field of the body that op_ruby_hash_function() read last. */
OP_WALKER uint64_t op_ruby_body_field(const struct op_walk *walk, uint32_t offset)
{
    return op_walk_field(&walk->blocks[0], offset);
}

/* Hashes all that a function's description is made of. Returns 0 if it has no readable name. */
OP_WALKER uint64_t op_ruby_hash_function(struct op_walk *walk, const struct op_ruby_layout *layout)
{
    struct op_ruby_walk *state = (struct op_ruby_walk *)walk->state;
    if (state->function.owner != state->owner || state->is_copying) {
        bool is_singleton;
        state->owner = state->function.owner;
        uint64_t name = op_ruby_owner_name(walk, layout, state->owner, &is_singleton);
        state->owner_hash = is_singleton;
        state->owner_hash ^= op_ruby_hash_string(walk, layout, name);
    }

    uint64_t code = state->function.code, hash = op_walk_mix(0, state->owner_hash), label;
    if (code & OP_RUBY_CODE_IS_ID) {
        /* The id of a method is never given to another name, so a sample need not look it up. */
        if (!state->is_copying)
            return hash | 1;
        label = op_ruby_id_name(walk, layout, code - OP_RUBY_CODE_IS_ID);
    } else {
        uint64_t size = layout->body_lines + OP_RUBY_LINES_INDEX + sizeof(uint64_t);
        op_ruby_copy_if_new(walk, code, size);
        if (!op_walk_fetch(walk, &walk->blocks[0], code, size))
            return 0;
        uint64_t path = op_ruby_body_field(walk, OP_RUBY_BODY_PATH);
        if (path != state->path || state->is_copying) {
            state->path = path;
            state->path_hash = op_ruby_hash_string(walk, layout, op_ruby_path_string(walk, path));
        }
        hash = op_walk_mix(hash, state->path_hash);
        hash = op_walk_mix(hash, (uint32_t)op_ruby_body_field(walk, OP_RUBY_BODY_FIRST_LINE));
        hash = op_walk_mix(hash, (uint32_t)op_ruby_body_field(walk, OP_RUBY_BODY_WORD_COUNT));
        hash = op_walk_mix(hash, op_ruby_body_field(walk, layout->body_lines));
        label = op_ruby_body_field(walk, OP_RUBY_BODY_LABEL);
    }
    uint64_t label_hash = op_ruby_hash_string(walk, layout, label);
    return label_hash ? op_walk_mix(hash, label_hash) | 1 : 0;
}

/*
 * A function takes two addresses, and a question has only an address and a cookie. So each of those
 * two words has one address in its lower 48 bits, and 16 bits of the hash above them.
 */
#define OP_RUBY_ADDRESS_MASK (((uint64_t)1 << 48) - 1)

OP_WALKER uint64_t op_ruby_question_address(struct op_ruby_function function, uint64_t hash)
{
    return function.code | (hash & ~OP_RUBY_ADDRESS_MASK);
}

OP_WALKER uint64_t op_ruby_question_cookie(struct op_ruby_function function, uint64_t hash)
{
    return function.owner | (hash << 16 & ~OP_RUBY_ADDRESS_MASK);
}

/* Returns the bytes of the index of lines, for bytecode of this many words. */
OP_WALKER uint64_t op_ruby_index_size(uint64_t word_count)
{
    if (word_count < OP_RUBY_INDEX_HEAD_POSITIONS)
        return (word_count + OP_RUBY_INDEX_POSITIONS_IN_WORD - 1) /
               OP_RUBY_INDEX_POSITIONS_IN_WORD * sizeof(uint64_t);
    uint64_t rest = word_count - OP_RUBY_INDEX_HEAD_POSITIONS;
    return OP_RUBY_INDEX_HEAD_POSITIONS / OP_RUBY_INDEX_POSITIONS_IN_WORD * sizeof(uint64_t) +
           (rest + OP_RUBY_INDEX_BLOCK_POSITIONS - 1) / OP_RUBY_INDEX_BLOCK_POSITIONS *
               OP_RUBY_INDEX_BLOCK_SIZE;
}

/* These find the two tables of lines of the body that was read last. */
OP_WALKER struct op_walk_text op_ruby_line_entries(const struct op_walk *walk,
                                                   const struct op_ruby_layout *layout)
{
    uint64_t count = (uint32_t)op_ruby_body_field(walk, layout->body_lines + OP_RUBY_LINES_COUNT);
    return (struct op_walk_text){
        op_ruby_body_field(walk, layout->body_lines + OP_RUBY_LINES_ENTRIES),
        count * OP_RUBY_LINE_ENTRY_SIZE};
}

OP_WALKER struct op_walk_text op_ruby_line_index(const struct op_walk *walk,
                                                 const struct op_ruby_layout *layout)
{
    uint64_t index = op_ruby_body_field(walk, layout->body_lines + OP_RUBY_LINES_INDEX);
    uint32_t word_count = (uint32_t)op_ruby_body_field(walk, OP_RUBY_BODY_WORD_COUNT);
    return (struct op_walk_text){index, index ? op_ruby_index_size(word_count) : 0};
}

#endif
