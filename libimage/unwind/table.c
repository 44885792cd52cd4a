/*
 * A large program has a million places where the rule changes, but only some thousand rules. So a
 * row is four bytes, an offset in a page and a rule's number, and a directory of pages leaves a
 * search of a few cache lines. A lookup checks the little that it reads, so that a table from the
 * loader needs neither trust nor a pass to verify it.
 *
 *   header  u32 magic, ELF machine; u64 offset of the first page; u32 page count, row count
 *   pages   u32 the first row of each, and then the row count
 *   rows    u32 offset in the page << RULE_BITS | rule; valid up to the next row
 *   rules   RULE_SIZE bytes each; number 0 is "no rule" and is not stored
 */
#include "libimage/unwind/table.h"

#include <endian.h>
#include <errno.h>

#include "libutil/cursor.h"

enum {
    MAGIC = 0x3157504f, /* "OPW1" */
    PAGE_BITS = 12,
    PAGE_MASK = (1 << PAGE_BITS) - 1,
    RULE_BITS = 32 - PAGE_BITS,
    RULE_MASK = (1 << RULE_BITS) - 1,
    PLACE_SIZE = 7,
    RULE_SIZE = 5 + (2 + OP_UNWIND_ANCHORS) * PLACE_SIZE,
    /* Together these keep a table under OP_UNWIND_TABLE_LIMIT. Past one, building fails. */
    PAGE_LIMIT = 1 << 20,
    RULE_LIMIT = 1 << 18,
    ROW_LIMIT = (OP_UNWIND_TABLE_LIMIT - (16 << 20)) / 4,
};

static inline uint32_t word_at(struct op_cursor words, uint64_t index)
{
    op_cursor_bytes(&words, index * 4);
    return op_cursor_u32(&words);
}

static inline void read_place(struct op_cursor *cursor, struct op_unwind_place *place)
{
    place->offset = (int32_t)op_cursor_u32(cursor);
    place->how = op_cursor_u8(cursor);
    place->base = op_cursor_u8(cursor);
    place->index = op_cursor_u8(cursor);
    if (place->how > OP_UNWIND_INDEXED || place->base > OP_UNWIND_CFA ||
        place->index >= OP_UNWIND_REGISTERS)
        op_cursor_fail(cursor);
}

static bool read_rule(struct op_cursor rules, uint64_t index, struct op_unwind_rule *rule)
{
    op_cursor_bytes(&rules, index * RULE_SIZE);
    rule->kind = op_cursor_u8(&rules);
    rule->cfa_addend = (int32_t)op_cursor_u32(&rules);
    read_place(&rules, &rule->cfa);
    read_place(&rules, &rule->return_address);
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++)
        read_place(&rules, &rule->anchors[i]);
    return !rules.failed && rule->kind < OP_UNWIND_KIND_COUNT;
}

void op_unwind_table_find(const void *table, size_t size, const struct op_unwind_machine *machine,
                          uint64_t offset, struct op_unwind_rule *rule)
{
    *rule = (struct op_unwind_rule){0};
    struct op_cursor cursor = op_cursor_over(table, size);
    if (op_cursor_u32(&cursor) != MAGIC || op_cursor_u32(&cursor) != machine->elf_machine)
        return;
    offset -= op_cursor_u64(&cursor);
    uint64_t page_count = op_cursor_u32(&cursor), row_count = op_cursor_u32(&cursor);
    struct op_cursor pages = op_cursor_take(&cursor, (page_count + 1) * 4);
    struct op_cursor rows = op_cursor_take(&cursor, row_count * 4);
    uint64_t page = offset >> PAGE_BITS;
    if (cursor.failed || page >= page_count)
        return;

    /* If no row of this page is low enough, the last one of an earlier page holds. */
    uint32_t key = (uint32_t)(offset & PAGE_MASK) << RULE_BITS | RULE_MASK;
    uint64_t low = word_at(pages, page), high = word_at(pages, page + 1);
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (word_at(rows, middle) <= key)
            low = middle + 1;
        else
            high = middle;
    }
    uint32_t number = low ? word_at(rows, low - 1) & RULE_MASK : 0;
    if (number && !read_rule(cursor, number - 1, rule))
        *rule = (struct op_unwind_rule){0};
}

static uint8_t *write_word(uint8_t *next, int32_t value)
{
    uint32_t word = htole32((uint32_t)value);
    return mempcpy(next, &word, sizeof word);
}

static uint8_t *write_place(uint8_t *next, const struct op_unwind_place *place)
{
    next = write_word(next, place->offset);
    *next++ = place->how;
    *next++ = place->base;
    *next++ = place->index;
    return next;
}

static uint32_t intern_rule(struct op_unwind_builder *builder, const struct op_unwind_rule *rule)
{
    uint8_t bytes[RULE_SIZE] = {rule->kind};
    uint8_t *next = write_word(bytes + 1, rule->cfa_addend);
    next = write_place(next, &rule->cfa);
    next = write_place(next, &rule->return_address);
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++)
        next = write_place(next, &rule->anchors[i]);

    int64_t id = op_intern_id(&builder->rules, bytes, sizeof bytes);
    if (id < 0 || id >= RULE_LIMIT)
        builder->status = id < 0 ? -ENOMEM : -EFBIG;
    return (uint32_t)(id + 1);
}

static void add_row(struct op_unwind_builder *builder, uint64_t offset, uint32_t rule)
{
    if (builder->status || rule == builder->last_rule)
        return;
    uint64_t page = (offset - builder->base) >> PAGE_BITS;
    if (page >= PAGE_LIMIT || builder->rows.count >= ROW_LIMIT) {
        builder->status = -EFBIG;
        return;
    }
    if (OP_ARRAY_RESERVE(&builder->pages, page + 1) ||
        OP_ARRAY_RESERVE(&builder->rows, builder->rows.count + 1)) {
        builder->status = -ENOMEM;
        return;
    }
    while (builder->pages.count <= page)
        builder->pages.items[builder->pages.count++] = (uint32_t)builder->rows.count;
    builder->rows.items[builder->rows.count++] = (uint32_t)(offset & PAGE_MASK) << RULE_BITS | rule;
    builder->last_rule = rule;
}

void op_unwind_builder_add(struct op_unwind_builder *builder, uint64_t start, uint64_t end,
                           const struct op_unwind_rule *rule)
{
    start = OP_MAX(start, builder->end);
    if (builder->status || start >= end)
        return;
    if (!builder->rows.count)
        builder->base = start & ~(uint64_t)PAGE_MASK;
    else if (start > builder->end)
        add_row(builder, builder->end, 0);
    add_row(builder, start, intern_rule(builder, rule));
    builder->end = end;
}

static void write_table(const struct op_unwind_builder *builder, struct op_buffer *table)
{
    op_buffer_u32(table, MAGIC);
    op_buffer_u32(table, builder->machine->elf_machine);
    op_buffer_u64(table, builder->base);
    op_buffer_u32(table, (uint32_t)builder->pages.count);
    op_buffer_u32(table, (uint32_t)builder->rows.count);
    for (size_t i = 0; i < builder->pages.count; i++)
        op_buffer_u32(table, builder->pages.items[i]);
    op_buffer_u32(table, (uint32_t)builder->rows.count);
    for (size_t i = 0; i < builder->rows.count; i++)
        op_buffer_u32(table, builder->rows.items[i]);
    for (size_t i = 0; i < builder->rules.copies.count; i++)
        op_buffer_put(table, builder->rules.copies.items[i], RULE_SIZE);
}

int op_unwind_builder_finish(struct op_unwind_builder *builder, struct op_buffer *table)
{
    add_row(builder, builder->end, 0);
    if (!builder->status && builder->rows.count)
        write_table(builder, table);
    OP_ARRAY_FREE(&builder->pages);
    OP_ARRAY_FREE(&builder->rows);
    op_intern_free(&builder->rules);
    if (builder->status)
        return builder->status;
    return table->failed ? -ENOMEM : 0;
}
