#include "libruntime/ruby/lines.h"

#include "libruntime/ruby/layout.h"

enum {
    COUNT_BITS = 7,
    /* A block of the index begins with sums of its bits, which only serve to look up one word. */
    BLOCK_HEADER_SIZE = 16,
};

struct decoder {
    struct op_description_writer *out;
    struct op_cursor entries;
    uint32_t entries_taken, line;
};

static void take_entry(struct decoder *decoder, uint32_t word)
{
    struct op_cursor entry = op_cursor_take(&decoder->entries, OP_RUBY_LINE_ENTRY_SIZE);
    int32_t signed_line = (int32_t)op_cursor_u32(&entry);
    uint32_t line = signed_line > 0 ? (uint32_t)signed_line : 0; /* eval may count from below 1 */
    decoder->entries_taken++;
    if (!decoder->entries.failed && line != decoder->line)
        op_description_add_row(decoder->out, word + 1, 0, line);
    decoder->line = line;
}

/* The index has a count for each of the first words, and then a bit for each word. */
void op_ruby_add_lines(struct op_description_writer *out, struct op_cursor entries,
                       struct op_cursor index)
{
    struct decoder decoder = {.out = out, .entries = entries};
    uint32_t word = 0;
    if (op_cursor_left(&entries) == OP_RUBY_LINE_ENTRY_SIZE) {
        take_entry(&decoder, 0);
        return;
    }
    while (word < OP_RUBY_INDEX_HEAD_POSITIONS && op_cursor_left(&index)) {
        uint64_t counts = op_cursor_u64(&index);
        for (unsigned i = 0; i < OP_RUBY_INDEX_POSITIONS_IN_WORD; i++, word++) {
            if ((counts >> i * COUNT_BITS & ((1U << COUNT_BITS) - 1)) > decoder.entries_taken)
                take_entry(&decoder, word);
        }
    }
    while (op_cursor_left(&index)) {
        struct op_cursor block = op_cursor_take(&index, OP_RUBY_INDEX_BLOCK_SIZE);
        op_cursor_bytes(&block, BLOCK_HEADER_SIZE);
        for (; op_cursor_left(&block); word += 64) {
            for (uint64_t bits = op_cursor_u64(&block); bits; bits &= bits - 1)
                take_entry(&decoder, word + (uint32_t)__builtin_ctzll(bits));
        }
    }
}
