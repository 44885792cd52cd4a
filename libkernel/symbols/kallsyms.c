/*
 * A daemon keeps some 150,000 names for as long as it runs, so an entry is 16 bytes and the names
 * lie end to end in one buffer. The file comes almost sorted, and is sorted only where it is not.
 */
#include "libkernel/symbols/kallsyms.h"

#include <errno.h>

#include "libkernel/symbols/bpf.h"
#include "libproc/lines.h"
#include "libutil/buffer.h"
#include "libutil/intern.h"
#include "libutil/sort.h"

enum {
    /* The bytes of all names, and the modules. A file with more is refused with -EFBIG. */
    NAME_BYTES_LIMIT = 1 << 28,
    OWNER_LIMIT = UINT16_MAX,
    SMALLEST_PAGE = 4096,
    BPF_ALLOCATION_UNIT = 64,
    PADDING_UNIT = 16,
};

struct entry {
    uint64_t address;
    uint32_t name;       /* offset in `names` */
    uint16_t owner;      /* index in `owners` plus one, or 0 for the core */
    uint8_t kind : 4;    /* 0 for data, which only ends the function before it */
    uint8_t padding : 4; /* PADDING_UNITs in front of it that belong to no function */
    uint8_t rank;        /* among the names of one address, the lowest wins */
};

struct op_kallsyms {
    OP_ARRAY(struct entry) entries;
    struct op_buffer names;
    struct op_intern owners;
    struct op_table bpf_lengths;
    uint64_t text_start, text_end;
};

struct reading {
    const struct op_kallsyms_options *options;
    struct op_kallsyms *table;
    size_t lines, visible;
    uint64_t padding_start;
    bool any_bpf;
};

static bool starts_with(const char *text, const char *prefix)
{
    return *text == *prefix && !strncmp(text, prefix, strlen(prefix));
}

static bool ends_with(const char *text, size_t length, const char *suffix)
{
    return length >= strlen(suffix) &&
           !memcmp(text + length - strlen(suffix), suffix, strlen(suffix));
}

/* Of the names at one address, a global one beats a local one, and then fewer underscores win. */
static uint8_t rank_of(const char *name, size_t length, char type)
{
    size_t underscores = 0;
    while (name[underscores] == '_')
        underscores++;
    if (underscores && (ends_with(name, length, "_start") || ends_with(name, length, "_end") ||
                        ends_with(name, length, "text")))
        return UINT8_MAX; /* the edge of a section */
    if (ends_with(name, length, "_module") &&
        (!strcmp(name, "init_module") || !strcmp(name, "cleanup_module")))
        return UINT8_MAX; /* every module's alias for a function with a better name */
    return (uint8_t)((type == 'T' ? 0 : type == 't' ? 16 : 32) + OP_MIN(underscores, 15));
}

static enum op_ksymbol_kind kind_of(const char *owner)
{
    if (!*owner)
        return OP_KSYMBOL_CORE;
    if (!strcmp(owner, "[bpf]"))
        return OP_KSYMBOL_BPF;
    return starts_with(owner, "[__builtin__") ? OP_KSYMBOL_GENERATED : OP_KSYMBOL_MODULE;
}

static void note_edge(struct op_kallsyms *table, const char *name, uint64_t address)
{
    if (name[0] != '_' || name[1] == '_')
        return;
    if (!strcmp(name, "_stext"))
        table->text_start = address;
    else if (!strcmp(name, "_etext"))
        table->text_end = address;
}

static int visit_symbol(void *context, char *line)
{
    struct reading *reading = context;
    struct op_kallsyms *table = reading->table;
    if (++reading->lines % 1000 == 0 && reading->options->meanwhile)
        reading->options->meanwhile(reading->options->context);

    struct entry entry = {0};
    if (!op_take_hex(&line, &entry.address))
        return 0;
    char type = *op_take_word(&line);
    const char *name = op_take_word(&line), *owner = op_take_word(&line);
    if (!entry.address)
        return strcmp(name, "_stext") != 0 ? 0 : -EPERM;
    reading->visible++;
    enum op_ksymbol_kind kind = kind_of(owner);
    if (kind == OP_KSYMBOL_CORE)
        note_edge(table, name, entry.address);
    /* "$x" and ".L1" are the assembler's marks inside a function. */
    if (!(kind & reading->options->kinds) || !*name || *name == '$' || starts_with(name, ".L"))
        return 0;

    if (type == 't' || type == 'T' || type == 'w' || type == 'W') {
        size_t length = strlen(name);
        if (table->names.size + length >= NAME_BYTES_LIMIT)
            return -EFBIG;
        entry.kind = (uint8_t)kind;
        entry.rank = rank_of(name, length, type);
        entry.name = (uint32_t)table->names.size;
        /* Entries for the padding in front of each function would double the table. */
        if (starts_with(name, "__pfx_") || starts_with(name, "__cfi_")) {
            reading->padding_start = entry.address;
            return 0;
        }
        uint64_t padding = (entry.address - reading->padding_start) / PADDING_UNIT;
        entry.padding = padding < 16 ? padding & 15 : 0;
        reading->padding_start = 0;
        op_buffer_put(&table->names, name, length + 1);
    } else if (kind == OP_KSYMBOL_CORE) {
        return 0;
    }
    if (kind == OP_KSYMBOL_MODULE) {
        const char *bare = owner + (*owner == '[');
        int64_t id = op_intern_id(&table->owners, bare, strcspn(bare, "]"));
        if (id < 0 || id >= OWNER_LIMIT)
            return id < 0 ? -ENOMEM : -EFBIG;
        entry.owner = (uint16_t)(id + 1);
    }
    reading->any_bpf |= kind == OP_KSYMBOL_BPF;
    struct entry *item = OP_ARRAY_PUSH(&table->entries);
    if (!item || table->names.failed)
        return -ENOMEM;
    *item = entry;
    return 0;
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return a->address != b->address ? OP_COMPARE(a->address, b->address)
                                    : OP_COMPARE(a->name, b->name);
}

static void sort_entries(struct op_kallsyms *table)
{
    struct entry *entries = table->entries.items;
    size_t count = table->entries.count, sorted = 1;
    while (sorted < count && entries[sorted - 1].address <= entries[sorted].address)
        sorted++;
    uint64_t lowest = UINT64_MAX;
    for (size_t i = sorted; i < count; i++)
        lowest = OP_MIN(lowest, entries[i].address);
    if (sorted >= count)
        return;
    while (sorted && entries[sorted - 1].address > lowest)
        sorted--;
    qsort(entries + sorted, count - sorted, sizeof *entries, compare_entries);
}

int op_kallsyms_load(const struct op_kallsyms_options *options, struct op_kallsyms **result)
{
    struct op_kallsyms *table = calloc(1, sizeof *table);
    *result = NULL;
    if (!table)
        return -ENOMEM;
    struct reading reading = {.options = options, .table = table};
    int status = op_visit_lines(options->root, "proc/kallsyms", visit_symbol, &reading);
    if (!status && !reading.visible)
        status = reading.lines ? -EPERM : -ENODATA;
    if (status) {
        op_kallsyms_destroy(table);
        return status;
    }
    sort_entries(table);
    if (reading.any_bpf)
        op_bpf_function_lengths(&table->bpf_lengths);
    *result = table;
    return 0;
}

static int match_symbol(void *context, char *line)
{
    struct op_ksymbol *wanted = context;
    op_take_hex(&line, &wanted->start);
    op_take_word(&line);
    return !strcmp(op_take_word(&line), wanted->name);
}

uint64_t op_kallsyms_address_of(int root, const char *name)
{
    struct op_ksymbol wanted = {.name = name};
    return op_visit_lines(root, "proc/kallsyms", match_symbol, &wanted) == 1 ? wanted.start : 0;
}

void op_kallsyms_destroy(struct op_kallsyms *table)
{
    if (!table)
        return;
    OP_ARRAY_FREE(&table->entries);
    op_buffer_free(&table->names);
    op_intern_free(&table->owners);
    op_table_free(&table->bpf_lengths);
    free(table);
}

bool op_kallsyms_text(const struct op_kallsyms *table, uint64_t *start, uint64_t *end)
{
    *start = table->text_start;
    *end = table->text_end;
    return *start && *start < *end;
}

/* The index of the first entry above `address`. */
static size_t first_above(const struct op_kallsyms *table, uint64_t address)
{
    return op_count_up_to(table->entries.items, table->entries.count, sizeof(struct entry),
                          address);
}

static uint64_t end_of_unit(uint64_t address, uint64_t unit)
{
    uint64_t end = (address | (unit - 1)) + 1;
    return end ? end : UINT64_MAX;
}

/* `next` is the first entry at a higher address, or NULL. */
static uint64_t end_of(const struct op_kallsyms *table, const struct entry *entry,
                       const struct entry *next)
{
    uint64_t start = entry->address, bound;
    if (entry->kind == OP_KSYMBOL_CORE) {
        bound = start >= table->text_start ? table->text_end : start;
    } else if (entry->kind == OP_KSYMBOL_MODULE) {
        /* Anyone's code may lie past the function's last page. The limit on the distance keeps a
         * function from reaching to the module's init text, which is allocated elsewhere. */
        bool more_text = next && next->kind == entry->kind && next->owner == entry->owner &&
                         next->address - start <= 64 * SMALLEST_PAGE;
        bound = more_text ? next->address : end_of_unit(start, SMALLEST_PAGE);
    } else {
        /* Filters without a name are packed between these functions, so one of unknown length is
         * taken to fill only the smallest allocation that it can have. */
        uint64_t length = op_table_get(&table->bpf_lengths, start, 0);
        bound = length ? start + length
                       : end_of_unit(start,
                                     start % SMALLEST_PAGE ? BPF_ALLOCATION_UNIT : SMALLEST_PAGE);
    }
    return next ? OP_MIN(bound, next->address - next->padding * PADDING_UNIT) : bound;
}

static bool describe(const struct op_kallsyms *table, const struct entry *entry, size_t above,
                     struct op_ksymbol *symbol)
{
    if (!entry->kind)
        return false;
    *symbol = (struct op_ksymbol){
        .start = entry->address,
        .end = end_of(table, entry,
                      above < table->entries.count ? &table->entries.items[above] : NULL),
        .name = (const char *)table->names.data + entry->name,
        .module = entry->owner ? table->owners.copies.items[entry->owner - 1] : NULL,
        .kind = entry->kind,
    };
    return symbol->start < symbol->end;
}

/* Describes the best of the entries that share the last address before index `above`. */
static bool describe_best(const struct op_kallsyms *table, size_t above, struct op_ksymbol *symbol)
{
    const struct entry *entries = table->entries.items, *best = &entries[above - 1];
    for (size_t i = above - 1; i-- > 0 && entries[i].address == best->address;)
        if (entries[i].kind && (!best->kind || entries[i].rank <= best->rank))
            best = &entries[i];
    return describe(table, best, above, symbol);
}

bool op_kallsyms_at(const struct op_kallsyms *table, uint64_t address, struct op_ksymbol *symbol)
{
    size_t above = first_above(table, address);
    return above && describe_best(table, above, symbol) && address < symbol->end;
}

bool op_kallsyms_named(const struct op_kallsyms *table, const char *name, struct op_ksymbol *symbol)
{
    for (size_t i = 0; i < table->entries.count; i++) {
        const struct entry *entry = &table->entries.items[i];
        if (entry->kind && !strcmp((const char *)table->names.data + entry->name, name) &&
            describe(table, entry, first_above(table, entry->address), symbol))
            return true;
    }
    return false;
}

bool op_kallsyms_next(const struct op_kallsyms *table, size_t *position, struct op_ksymbol *symbol)
{
    while (*position < table->entries.count) {
        uint64_t address = table->entries.items[*position].address;
        while (*position < table->entries.count &&
               table->entries.items[*position].address == address)
            ++*position;
        if (describe_best(table, *position, symbol))
            return true;
    }
    return false;
}

size_t op_kallsyms_seek(const struct op_kallsyms *table, uint64_t address)
{
    return address ? first_above(table, address - 1) : 0;
}

/* Returns the block, moved or not. */
static void *shrink(void *block, size_t size)
{
    void *smaller = block ? realloc(block, OP_MAX(size, 1)) : NULL;
    return smaller ? smaller : block;
}

void op_kallsyms_keep_core(struct op_kallsyms *table)
{
    size_t count = 0, last_name = 0;
    for (size_t i = 0; i < table->entries.count; i++) {
        struct entry entry = table->entries.items[i];
        if (entry.kind == OP_KSYMBOL_CORE) {
            table->entries.items[count++] = entry;
            last_name = OP_MAX(last_name, entry.name);
        }
    }
    table->entries.items = shrink(table->entries.items, count * sizeof(struct entry));
    table->entries.count = table->entries.capacity = count;
    /* The file lists the core first, so the core's names are at the start of the buffer. */
    size_t size = count ? last_name + strlen((const char *)table->names.data + last_name) + 1 : 0;
    table->names.data = shrink(table->names.data, size);
    table->names.size = table->names.capacity = size;
    op_intern_free(&table->owners);
    memset(&table->owners, 0, sizeof table->owners);
}
