/*
 * libdw's own scope lookup walks the unit's tree for each address. This walks it once, and flattens
 * the nested ranges into boundaries for a binary search. Names and call sites are read on first
 * use.
 */
#include "libimage/dwarf/scope_table.h"

#include <dwarf.h>

#include "libutil/sort.h"

/* This bounds the recursion on a hostile file. Scopes that are nested deeper are not found. */
#define MAX_DEPTH 512

struct walk {
    struct op_scope_table *table;
    const struct op_split_unit *split; /* NULL for an ordinary unit */
    op_dwarf_ranges ranges;
    bool types_hold_code;
    int status;
};

/* Returns the new scope's number, or 0 if it has no code. */
static uint32_t add_scope(struct walk *walk, Dwarf_Die *die, uint32_t caller)
{
    uint32_t number = walk->table->scopes.count + 1;
    int added = walk->split ? op_split_unit_add_ranges(walk->split, die, number, &walk->ranges)
                            : op_dwarf_add_ranges(walk->table->file, die, number, &walk->ranges);
    struct op_scope scope = {.entry = die->addr, .caller = caller};
    walk->status = added <= 0 ? added : OP_ARRAY_APPEND(&walk->table->scopes, scope);
    return added && !walk->status ? number : 0;
}

/* Adds `die` if it is a scope, and sets `*scope` to it. Returns whether children may hold code. */
static bool visit(struct walk *walk, Dwarf_Die *die, uint32_t *scope)
{
    switch (dwarf_tag(die)) {
    case DW_TAG_subprogram:
        *scope = dwarf_hasattr(die, DW_AT_declaration) ? 0 : add_scope(walk, die, 0);
        return true;
    case DW_TAG_inlined_subroutine:
        /* Without a caller it lies in a discarded function, and its addresses mean nothing. */
        if (*scope)
            *scope = add_scope(walk, die, *scope) ?: *scope;
        return *scope != 0;
    case DW_TAG_structure_type:
    case DW_TAG_class_type:
    case DW_TAG_union_type:
    case DW_TAG_enumeration_type:
    case DW_TAG_interface_type:
        return walk->types_hold_code;
    case DW_TAG_lexical_block:
    case DW_TAG_namespace:
    case DW_TAG_module:
    case DW_TAG_try_block:
    case DW_TAG_catch_block:
    case DW_TAG_with_stmt:
        return true;
    default:
        return false;
    }
}

static void walk_children(struct walk *walk, Dwarf_Die *parent, uint32_t outer, unsigned depth)
{
    Dwarf_Die die;
    if (depth == MAX_DEPTH || dwarf_haschildren(parent) <= 0 || dwarf_child(parent, &die))
        return;
    do {
        uint32_t scope = outer;
        if (visit(walk, &die, &scope))
            walk_children(walk, &die, scope, depth + 1);
    } while (!walk->status && !dwarf_siblingof(&die, &die));
}

static int add_boundary(struct op_scope_table *table, uint64_t address, uint32_t scope)
{
    if (table->boundaries.count &&
        table->boundaries.items[table->boundaries.count - 1].address == address)
        table->boundaries.count--;
    return OP_ARRAY_APPEND(&table->boundaries, (struct op_scope_boundary){address, scope});
}

/*
 * The ranges are sorted, with callers first at one address. The range that began last holds
 * until it ends. Open ranges form a stack, which reuses the part of the array already read.
 */
static int flatten(struct op_scope_table *table, struct op_dwarf_range *ranges, size_t count)
{
    size_t open = 0;
    for (size_t i = 0; i <= count; i++) {
        uint64_t next = i < count ? ranges[i].start : UINT64_MAX;
        while (open && ranges[open - 1].end <= next) {
            uint64_t end = ranges[open - 1].end;
            while (open && ranges[open - 1].end <= end)
                open--;
            if (add_boundary(table, end, open ? ranges[open - 1].owner : 0))
                return -ENOMEM;
        }
        if (i < count) {
            if (add_boundary(table, next, ranges[i].owner))
                return -ENOMEM;
            ranges[open++] = ranges[i];
        }
    }
    return 0;
}

static bool is_c(int language)
{
    return language == DW_LANG_C || language == DW_LANG_C89 || language == DW_LANG_C99 ||
           language == DW_LANG_C11;
}

int op_scope_table_read(const struct op_dwarf_file *file, Dwarf_Die *unit,
                        struct op_split_unit *split, struct op_scope_table *table)
{
    if (split)
        unit = op_split_unit_die(split);
    struct walk walk = {
        .table = table, .split = split, .types_hold_code = !is_c(dwarf_srclang(unit))};
    table->file = file;
    table->unit = unit->cu;
    walk_children(&walk, unit, 0, 0);
    int status = walk.status ?: OP_SORT_BY_ADDRESS(&walk.ranges);
    if (!status)
        status = flatten(table, walk.ranges.items, walk.ranges.count);
    OP_ARRAY_FREE(&walk.ranges);
    OP_ARRAY_TRIM(&table->scopes);
    OP_ARRAY_TRIM(&table->boundaries);
    return status;
}

void op_scope_table_free(struct op_scope_table *table)
{
    OP_ARRAY_FREE(&table->scopes);
    OP_ARRAY_FREE(&table->boundaries);
}

uint32_t op_scope_table_find(const struct op_scope_table *table, uint64_t address)
{
    size_t count = OP_COUNT_UP_TO(&table->boundaries, address);
    return count ? table->boundaries.items[count - 1].scope : 0;
}

struct description {
    struct op_scope *scope;
    const char *linkage_name;
    Dwarf_Attribute origin;
    bool is_concrete;
};

static int note_attribute(Dwarf_Attribute *attribute, void *context)
{
    struct description *description = context;
    struct op_scope *scope = description->scope;
    Dwarf_Word number;
    switch (attribute->code) {
    case DW_AT_name:
        scope->name = scope->name ?: dwarf_formstring(attribute);
        break;
    case DW_AT_linkage_name:
    case DW_AT_MIPS_linkage_name:
        description->linkage_name = dwarf_formstring(attribute);
        break;
    case DW_AT_abstract_origin:
    case DW_AT_specification:
        description->origin = *attribute;
        break;
    case DW_AT_call_file:
        if (description->is_concrete && !dwarf_formudata(attribute, &number))
            scope->call_file = OP_MIN(number, UINT32_MAX);
        break;
    case DW_AT_call_line:
        if (description->is_concrete && !dwarf_formudata(attribute, &number))
            scope->call_line = number;
        break;
    case DW_AT_decl_line:
        if (!scope->first_line && !dwarf_formudata(attribute, &number))
            scope->first_line = number;
        break;
    case DW_AT_call_column:
        if (description->is_concrete && !dwarf_formudata(attribute, &number))
            scope->call_column = number <= UINT16_MAX ? number : 0;
        break;
    default:
        break;
    }
    return DWARF_CB_OK;
}

/* libdw 0.188 takes DWARF 5's references into a supplement for references into the file itself. */
static bool follow(const struct op_dwarf_file *file, Dwarf_Attribute *reference, Dwarf_Die *die)
{
    bool is_long = reference->form == DW_FORM_ref_sup8;
    if (!is_long && reference->form != DW_FORM_ref_sup4)
        return dwarf_formref_die(reference, die);
    struct op_cursor value = op_cursor_over(reference->valp, is_long ? 8 : 4);
    value.swap = file->lines.swap;
    Dwarf *supplement = dwarf_getalt(file->dwarf);
    return supplement &&
           dwarf_offdie(supplement, is_long ? op_cursor_u64(&value) : op_cursor_u32(&value), die);
}

/* An instance points to its abstract function, and that to a declaration. Any may have the name. */
static void describe(const struct op_scope_table *table, struct op_scope *scope)
{
    Dwarf_Die die = {.addr = scope->entry, .cu = table->unit};
    struct description description = {.scope = scope};
    scope->call_file = UINT32_MAX;
    for (int hops = 0; hops < 16; hops++) {
        description.is_concrete = !hops;
        description.origin.code = 0;
        if (dwarf_getattrs(&die, note_attribute, &description, 0) < 0) {
            scope->name = description.linkage_name = NULL; /* they may run past the section */
            break;
        }
        if (description.linkage_name || !description.origin.code ||
            !follow(table->file, &description.origin, &die))
            break;
    }
    scope->name = description.linkage_name ?: scope->name;
    scope->described = true;
}

const struct op_scope *op_scope_table_get(struct op_scope_table *table, uint32_t number)
{
    struct op_scope *scope = &table->scopes.items[number - 1];
    if (!scope->described)
        describe(table, scope);
    return scope;
}
