/* Finds a symbol by its name. Callers ask only a few times, so it scans and keeps no index. */
#include <ctype.h>

#include "libimage/elf/demangle.h"
#include "libimage/elf/go_table.h"
#include "libimage/elf/symbol_table.h"

enum {
    VERSION_HIDDEN = 0x8000
};

enum match {
    NO_MATCH,
    MATCH_OLD_VERSION,
    MATCH_LOCAL,
    MATCH_EXPORTED,
};

struct name_list {
    const char *const *names;
    size_t count;
    uint64_t found;
    struct op_elf_symbol *symbols; /* optional: the first match of each name */
};

struct query {
    const char *name;
    size_t length;
    bool (*accepts)(const struct query *query, const char *symbol);
    char last_word[64]; /* an identifier that every match contains, or empty */
    enum match best;
    struct name_list *list; /* for a search that looks at every symbol */
    struct op_elf_symbol *result;
};

static bool has_address(const GElf_Sym *symbol)
{
    unsigned type = GELF_ST_TYPE(symbol->st_info);
    return symbol->st_shndx != SHN_UNDEF && symbol->st_shndx != SHN_ABS &&
           (type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_OBJECT || type == STT_NOTYPE);
}

static bool is_old_version(const struct op_elf *elf, const struct op_symbol_table *table,
                           uint64_t index, const char *suffix)
{
    uint8_t bytes[2];
    if (*suffix)
        return suffix[1] != '@';
    if (index >= table->versions.size / 2 ||
        !op_elf_read(elf, table->versions.offset + 2 * index, bytes, sizeof bytes))
        return false;
    struct op_cursor version = op_elf_cursor(elf, bytes, sizeof bytes);
    return op_cursor_u16(&version) & VERSION_HIDDEN;
}

static struct op_elf_symbol describe_symbol(const GElf_Sym *symbol)
{
    return (struct op_elf_symbol){symbol->st_value, symbol->st_size,
                                  GELF_ST_BIND(symbol->st_info) == STB_LOCAL,
                                  GELF_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC};
}

static void note_listed_name(struct name_list *list, const char *name, const GElf_Sym *symbol)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->found >> i & 1 || !list->names[i] || *list->names[i] != *name ||
            strcmp(list->names[i], name) != 0)
            continue;
        list->found |= UINT64_C(1) << i;
        if (list->symbols)
            list->symbols[i] = describe_symbol(symbol);
    }
}

static int search_table(const struct op_elf *elf, enum op_symbol_table_kind kind,
                        struct query *query)
{
    struct op_symbol_table table = op_symbol_table_locate(elf, kind);
    uint8_t *strings = NULL;
    int status = table.status ?: op_elf_load(elf, table.strings, &strings);
    if (!strings)
        return status;

    struct op_elf_table_reader reader;
    op_symbol_table_start(elf, &table, &reader);
    GElf_Sym symbol;
    for (uint64_t i = 0; query->best != MATCH_EXPORTED && op_symbol_table_next(&reader, &symbol);
         i++) {
        if (!has_address(&symbol) || symbol.st_name >= table.strings.size)
            continue;
        const char *name = (const char *)strings + symbol.st_name;
        if (query->list) {
            note_listed_name(query->list, name, &symbol);
            continue;
        }
        errno = 0;
        if (!query->accepts(query, name)) {
            status = errno == ENOMEM ? -ENOMEM : status; /* it could not be demangled */
            continue;
        }
        bool local = GELF_ST_BIND(symbol.st_info) == STB_LOCAL;
        enum match match = local ? MATCH_LOCAL : MATCH_EXPORTED;
        if (is_old_version(elf, &table, i, name + op_symbol_name_length(name)))
            match = MATCH_OLD_VERSION;
        if (match > query->best) {
            query->best = match;
            *query->result = describe_symbol(&symbol);
        }
    }
    free(strings);
    return status;
}

static int search(const struct op_elf *elf, struct query *query)
{
    int status = query->length ? search_table(elf, OP_DYNSYM, query) : -ENOENT;
    if (!status && query->best != MATCH_EXPORTED)
        status = search_table(elf, OP_SYMTAB, query);
    return status ?: query->best == NO_MATCH ? -ENOENT : 0;
}

static bool has_raw_name(const struct query *query, const char *symbol)
{
    return !strncmp(symbol, query->name, query->length) &&
           op_symbol_name_length(symbol) == query->length;
}

int op_elf_find_symbol(struct op_elf *elf, const char *name, struct op_elf_symbol *symbol)
{
    struct query query = {
        .name = name, .length = strlen(name), .accepts = has_raw_name, .result = symbol};
    return search(elf, &query);
}

uint64_t op_elf_find_symbols(struct op_elf *elf, const char *const *names, size_t count,
                             struct op_elf_symbol *symbols)
{
    struct name_list list = {.names = names, .count = count, .symbols = symbols};
    struct query query = {.list = &list};
    /* A full table has the exported symbols too. */
    search_table(elf, op_elf_has_symtab(elf) ? OP_SYMTAB : OP_DYNSYM, &query);
    return list.found;
}

uint64_t op_elf_exports(struct op_elf *elf, const char *const *names, size_t count)
{
    struct name_list list = {.names = names, .count = count};
    struct query query = {.list = &list};
    bool is_static = !op_symbol_table_locate(elf, OP_DYNSYM).symbols.size;
    search_table(elf, is_static ? OP_SYMTAB : OP_DYNSYM, &query);
    return list.found;
}

/* Link-time optimisation renames static functions. Other suffixes mark parts or clones. */
static bool is_renaming(const char *suffix)
{
    return (!strncmp(suffix, ".lto_priv.", 10) || !strncmp(suffix, ".llvm.", 6)) &&
           !strchr(strchr(suffix + 1, '.') + 1, '.');
}

static bool has_source_name(const struct query *query, const char *symbol)
{
    if (!strncmp(symbol, query->name, query->length) && is_renaming(symbol + query->length))
        return true;
    if (symbol[0] != '_' || !strstr(symbol, query->last_word) || strstr(symbol, ".cold") ||
        strstr(symbol, ".part."))
        return false;
    bool same = false;
    for (int style = OP_DEMANGLE_NORMAL; !same && style <= OP_DEMANGLE_PLAIN; style++) {
        char *readable = op_demangle(symbol, style);
        same = readable && has_raw_name(query, readable);
        free(readable);
    }
    return same;
}

static bool is_word_letter(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_';
}

static int list_go_functions(const struct op_elf *elf, op_elf_function_visitor *visit,
                             void *context)
{
    struct op_elf_go_table go;
    int status = op_elf_go_table_load(elf, false, &go);
    for (uint64_t i = 0; !status && i < go.table.function_count; i++) {
        struct op_go_function function;
        if (op_go_function_get(&go.table, i, &function))
            status = visit(context, op_go_name(&go.table, function.name),
                           &(struct op_elf_symbol){.address = function.start,
                                                   .size = function.end - function.start,
                                                   .local = true});
    }
    op_elf_go_table_free(&go);
    return status;
}

static int take_if_named(void *context, const char *name, const struct op_elf_symbol *symbol)
{
    const struct query *query = context;
    if (strcmp(name, query->name) != 0)
        return 0;
    *query->result = *symbol;
    return 1;
}

static int find_go_function(const struct op_elf *elf, struct query *query)
{
    int found = list_go_functions(elf, take_if_named, query);
    return found > 0 ? 0 : found ?: -ENOENT;
}

int op_elf_find_source_name(struct op_elf *elf, const char *name, struct op_elf_symbol *symbol)
{
    struct query query = {
        .name = name, .length = strlen(name), .accepts = has_source_name, .result = symbol};
    /* Demangling is slow, so only symbols that hold the function's own identifier are tried. */
    size_t end = strcspn(name, "<("), start = end;
    while (start && is_word_letter(name[start - 1]))
        start--;
    if (!strstr(name, "operator") && !strchr(name, '<'))
        memcpy(query.last_word, name + start, OP_MIN(end - start, sizeof query.last_word - 1));
    int status = search(elf, &query);
    return status == -ENOENT ? find_go_function(elf, &query) : status;
}

static int list_table(const struct op_elf *elf, enum op_symbol_table_kind kind,
                      op_elf_function_visitor *visit, void *context)
{
    struct op_symbol_table table = op_symbol_table_locate(elf, kind);
    uint8_t *strings = NULL;
    int status = table.status ?: op_elf_load(elf, table.strings, &strings);
    if (!strings)
        return status;

    struct op_elf_table_reader reader;
    op_symbol_table_start(elf, &table, &reader);
    for (GElf_Sym symbol; !status && op_symbol_table_next(&reader, &symbol);) {
        unsigned type = GELF_ST_TYPE(symbol.st_info);
        if (!has_address(&symbol) || (type != STT_FUNC && type != STT_GNU_IFUNC) ||
            symbol.st_name >= table.strings.size)
            continue;
        char *name = (char *)strings + symbol.st_name;
        name[op_symbol_name_length(name)] = '\0';
        struct op_elf_symbol described = describe_symbol(&symbol);
        status = visit(context, name, &described);
    }
    free(strings);
    return status;
}

int op_elf_list_functions(struct op_elf *elf, op_elf_function_visitor *visit, void *context)
{
    return list_table(elf, OP_DYNSYM, visit, context)
               ?: op_elf_has_symtab(elf) ? list_table(elf, OP_SYMTAB, visit, context)
                                         : list_go_functions(elf, visit, context);
}
