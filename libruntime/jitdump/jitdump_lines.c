/*
 * The standard debug-info record cannot be read as it is specified. V8 and LLVM add 0x40 to each
 * address, which is the size of the ELF header that perf would put before the code. And Node may
 * write NULs into a path (see js/script_paths.h), so an entry ends not at the first NUL, but at the
 * first one that a plausible entry follows.
 */
#include "libruntime/jitdump/jitdump_lines.h"

#include "libutil/jitdump_format.h"

enum {
    ELF_HEADER_BIAS = 0x40,
    ENTRY_FIXED_SIZE = 16, /* an entry's address, line and discriminator */
    PADDING_LIMIT = 8,     /* the most that a writer adds after the last entry */
    TABLE_LIMIT = 1 << 20, /* a function with a larger line table keeps its name, but no lines */
};

struct entry {
    uint64_t offset;
    size_t order; /* in the record; of several entries for one offset, the last counts */
    uint32_t line;
    const char *file;
};

static bool is_garbled(const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)name[i] < ' ')
            return true;
    }
    return false;
}

static bool looks_like_entry(struct op_cursor rest, const struct op_range_op *load)
{
    return op_cursor_left(&rest) > ENTRY_FIXED_SIZE &&
           op_cursor_u64(&rest) - load->start <= load->end - load->start + ELF_HEADER_BIAS;
}

/* Steps over an entry's file name, and returns it with its length, which counts any NULs in it. */
static const char *take_name(struct op_cursor *body, bool last, const struct op_range_op *load,
                             size_t *length)
{
    const char *name = op_cursor_string(body);
    for (struct op_cursor rest = *body; !rest.failed; op_cursor_string(&rest)) {
        if (last ? op_cursor_left(&rest) <= PADDING_LIMIT : looks_like_entry(rest, load)) {
            *body = rest;
            break;
        }
        if ((const char *)rest.next - name > OP_JS_GARBLED_BYTES)
            break;
    }
    *length = body->failed ? 0 : (size_t)((const char *)body->next - name) - 1;
    return name;
}

static bool read_entries(const struct op_jitdump_lines *lines, struct op_cursor *body,
                         const struct op_range_op *load, struct entry *entries, size_t count)
{
    const char *file = NULL;
    for (size_t i = 0; i < count && !body->failed; i++) {
        entries[i].offset = op_cursor_u64(body) - load->start;
        entries[i].order = i;
        entries[i].line = op_cursor_u32(body);
        op_cursor_u32(body); /* the discriminator */
        size_t length, left = op_cursor_left(body);
        const char *name = take_name(body, i + 1 == count, load, &length);
        if (is_garbled(name, length)) {
            /* In the last entry, junk that ends in NULs looks like padding. */
            size_t longest = i + 1 == count ? OP_MIN(left - 1, length + PADDING_LIMIT) : length;
            for (file = NULL; !file && length <= longest; length++)
                file = op_js_script_paths_repair(&lines->scripts, name, length, load->label.file);
        } else if (strcmp(name, "\xff") != 0) { /* 0xff means the previous entry's file */
            file = *name && strcmp(name, "<unknown>") != 0 ? name : NULL;
        }
        entries[i].file = file;
    }
    return !body->failed;
}

static int by_offset(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return a->offset != b->offset ? OP_COMPARE(a->offset, b->offset)
                                  : OP_COMPARE(a->order, b->order);
}

/* Returns what the writer has added to each offset, given the first and the last of them. */
static uint64_t bias_of(bool from_v8, uint64_t first, uint64_t last, uint64_t code_size)
{
    bool biased =
        first == ELF_HEADER_BIAS || (first > ELF_HEADER_BIAS && (from_v8 || last > code_size));
    return biased ? ELF_HEADER_BIAS : 0;
}

static bool attach_table(const struct op_jitdump_lines *lines, struct op_range_op *load)
{
    if (lines->table.failed || lines->table.size > TABLE_LIMIT)
        return false;
    load->details.lines = (struct op_bytes){lines->table.data, lines->table.size};
    return true;
}

bool op_jitdump_lines_from_debug_info(struct op_jitdump_lines *lines, struct op_cursor body,
                                      struct op_range_op *load)
{
    uint64_t address = op_cursor_u64(&body), count = op_cursor_u64(&body);
    if (body.failed || count > op_cursor_left(&body) / (ENTRY_FIXED_SIZE + 1))
        return false;
    if (address != load->start || !count)
        return true;
    struct entry *entries = calloc(count, sizeof *entries);
    if (!entries || !read_entries(lines, &body, load, entries, count)) {
        free(entries);
        return false;
    }
    qsort(entries, count, sizeof *entries, by_offset);

    uint64_t size = load->end - load->start;
    uint64_t bias = bias_of(lines->from_v8, entries[0].offset, entries[count - 1].offset, size);
    op_buffer_clear(&lines->table);
    for (size_t i = 0; i < count && lines->table.size <= TABLE_LIMIT; i++) {
        const struct entry *entry = &entries[i];
        if (entry->offset - bias >= size || (i + 1 < count && entry[1].offset == entry->offset))
            continue;
        struct op_range_line row = {
            .offset = (uint32_t)(entry->offset - bias), .line = entry->line, .file = entry->file};
        op_range_line_put(&lines->table, &row);
        if (!load->label.file) {
            load->label.file = row.file;
            load->label.line = row.line;
        }
    }
    free(entries);
    return attach_table(lines, load);
}

struct strings {
    const char **items; /* 0 stands for none */
    uint32_t count;
};

static const char *take_string(struct op_cursor *body, const struct strings *strings)
{
    uint32_t index = op_cursor_u32(body);
    if (index <= strings->count)
        return strings->items[index];
    op_cursor_fail(body);
    return NULL;
}

static bool read_rows(struct op_jitdump_lines *lines, struct op_cursor *body,
                      const struct strings *strings, uint64_t code_size)
{
    struct op_range_line row = {0};
    op_buffer_clear(&lines->table);
    uint32_t count = op_cursor_u32(body);
    for (uint32_t i = 0; i < count && !body->failed && lines->table.size <= TABLE_LIMIT; i++) {
        uint32_t offset = op_cursor_u32(body);
        if (offset < row.offset)
            return false;
        row.depth = i && offset == row.offset ? row.depth + 1 : 0;
        row.offset = offset;
        row.line = op_cursor_u32(body);
        row.file = take_string(body, strings);
        row.function = take_string(body, strings);
        if (offset < code_size)
            op_range_line_put(&lines->table, &row);
    }
    return !body->failed;
}

bool op_jitdump_lines_from_source(struct op_jitdump_lines *lines, struct op_cursor body,
                                  struct op_range_op *load)
{
    uint32_t version = op_cursor_u32(&body), flags = op_cursor_u32(&body);
    if (version != OP_JITDUMP_OWN_VERSION || op_cursor_u64(&body) != load->start)
        return !body.failed;
    if (flags & OP_JITDUMP_ANNOUNCED_LATE)
        load->label.flags &= ~(uint32_t)OP_RANGE_EXACT;

    struct strings strings = {.count = op_cursor_u32(&body)};
    if (strings.count > op_cursor_left(&body) ||
        !(strings.items = calloc(strings.count + 1, sizeof *strings.items)))
        return false;
    for (uint32_t i = 1; i <= strings.count; i++)
        strings.items[i] = op_cursor_string(&body);
    const char *file = take_string(&body, &strings);
    uint32_t line = op_cursor_u32(&body);
    if (file && !body.failed) {
        load->label.file = file;
        load->label.line = line;
    }
    bool intact = read_rows(lines, &body, &strings, load->end - load->start);
    free(strings.items);
    return intact && attach_table(lines, load);
}
