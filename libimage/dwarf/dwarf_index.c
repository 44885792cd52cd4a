/*
 * The index has two levels. The first lookup reads the address ranges of each compilation unit
 * from the unit's first entry. .debug_aranges would be quicker, but clang leaves it out. A unit's
 * lines and scopes are decoded when an address first falls into it.
 */
#include "libimage/dwarf/dwarf_index.h"

#include <dwarf.h>
#include <setjmp.h>

#include "libimage/dwarf/line_table.h"
#include "libimage/dwarf/scope_table.h"
#include "libutil/sort.h"

/* Once the decoded units take more memory than this, all are dropped, to be decoded on demand. */
#define MAX_DECODED_BYTES (1 << 30)

struct unit {
    Dwarf_Die die;
    struct op_split_unit *split;
    bool has_sought_split, decoded;
    struct op_line_table lines;
    struct op_scope_table scopes;
};

struct op_dwarf_index {
    struct op_dwarf_file file, supplement;
    struct op_split_units split_units;
    const char *missing_file; /* the first that a skeleton named in vain */
    OP_ARRAY(struct unit) units;
    op_dwarf_ranges ranges; /* sorted and disjoint */
    struct op_intern paths;
    size_t decoded_bytes;
    bool listed;
    bool broken; /* libdw ran out of memory, and may be in any state */
};

/* libdw exits when memory runs out, unless its handler, which takes no argument, jumps away. */
static __thread jmp_buf *out_of_memory_target;

__attribute__((noreturn)) static void handle_out_of_memory(void)
{
    longjmp(*out_of_memory_target, 1);
}

static int add_unit(struct op_dwarf_index *index, Dwarf_Die *die)
{
    if (!op_dwarf_is_whole(die))
        return 0;
    int added = op_dwarf_add_ranges(&index->file, die, index->units.count, &index->ranges);
    return added <= 0 ? added : OP_ARRAY_APPEND(&index->units, (struct unit){.die = *die});
}

/* Every unit that instantiated a template may claim its code. The linker kept the first one's. */
static void cut_overlaps(struct op_dwarf_index *index)
{
    size_t kept = 0;
    uint64_t covered = 0;
    for (size_t i = 0; i < index->ranges.count; i++) {
        struct op_dwarf_range range = index->ranges.items[i];
        if (range.end <= covered)
            continue;
        range.start = OP_MAX(range.start, covered);
        covered = range.end;
        index->ranges.items[kept++] = range;
    }
    index->ranges.count = kept;
}

static int list_units(struct op_dwarf_index *index)
{
    Dwarf_CU *unit = NULL;
    Dwarf_Die die;
    uint8_t type;
    while (!dwarf_get_units(index->file.dwarf, unit, &unit, NULL, &type, &die, NULL))
        /* libdw takes a DWARF 4 skeleton that has children for a split unit. */
        if ((type == DW_UT_compile || type == DW_UT_skeleton || type == DW_UT_split_compile) &&
            add_unit(index, &die))
            return -ENOMEM;
    if (OP_SORT_BY_ADDRESS(&index->ranges))
        return -ENOMEM;
    cut_overlaps(index);
    return 0;
}

static void forget_unit(struct unit *unit)
{
    op_line_table_free(&unit->lines);
    op_scope_table_free(&unit->scopes);
    unit->decoded = false;
}

static void forget_units(struct op_dwarf_index *index)
{
    for (size_t i = 0; i < index->units.count; i++)
        forget_unit(&index->units.items[i]);
    index->decoded_bytes = 0;
}

static int decode_unit(struct op_dwarf_index *index, struct unit *unit)
{
    if (index->decoded_bytes > MAX_DECODED_BYTES)
        forget_units(index);
    const char *split_file = unit->has_sought_split ? NULL : op_split_file_name(&unit->die);
    if (split_file && op_split_units_find(&index->split_units, &unit->die, &unit->split))
        return -ENOMEM;
    unit->has_sought_split = true;
    if (!unit->split && !index->missing_file)
        index->missing_file = split_file;

    if (op_line_table_read(&index->file, &unit->die, &unit->lines) ||
        op_scope_table_read(&index->file, &unit->die, unit->split, &unit->scopes)) {
        forget_unit(unit);
        return -ENOMEM;
    }
    unit->decoded = true;
    index->decoded_bytes += unit->lines.rows.count * sizeof(struct op_line_row) +
                            unit->lines.files.count * sizeof(struct op_line_file) +
                            unit->scopes.scopes.count * sizeof(struct op_scope) +
                            unit->scopes.boundaries.count * sizeof(struct op_scope_boundary);
    return 0;
}

/* The line table places the innermost frame. Each inlined call then places the frame around it. */
static int add_frames(struct op_dwarf_index *index, struct unit *unit, uint64_t address,
                      op_source_frame_array *frames)
{
    const struct op_line_row *row = op_line_table_find(&unit->lines, address);
    uint32_t number = op_scope_table_find(&unit->scopes, address);
    if (!row && !number)
        return 0;
    uint32_t file = row ? row->file : UINT32_MAX;
    struct op_source_frame place = {.line = row ? row->line : 0, .column = row ? row->column : 0};
    for (;;) {
        const struct op_scope *scope = number ? op_scope_table_get(&unit->scopes, number) : NULL;
        if (op_line_table_path(&unit->lines, file, &index->paths, &place.file))
            return -ENOMEM;
        place.file_md5 = place.file ? unit->lines.files.items[file].md5 : NULL;
        place.function = scope ? scope->name : NULL;
        place.first_line = scope ? scope->first_line : 0;
        int status = OP_ARRAY_APPEND(frames, place);
        if (status || !scope || !scope->caller)
            return status;
        number = scope->caller;
        file = scope->call_file;
        place = (struct op_source_frame){.line = scope->call_line, .column = scope->call_column};
    }
}

static int find(struct op_dwarf_index *index, uint64_t address, op_source_frame_array *frames)
{
    if (!index->listed) {
        index->units.count = index->ranges.count = 0;
        if (list_units(index))
            return -ENOMEM;
        index->listed = true;
    }
    size_t count = OP_COUNT_UP_TO(&index->ranges, address);
    if (!count || address >= index->ranges.items[count - 1].end)
        return 0;
    struct unit *unit = &index->units.items[index->ranges.items[count - 1].owner];
    int status = unit->decoded ? 0 : decode_unit(index, unit);
    return status ?: add_frames(index, unit, address, frames);
}

int op_dwarf_index_find(struct op_dwarf_index *index, uint64_t address,
                        op_source_frame_array *frames)
{
    if (index->broken)
        return -ENOMEM;
    if (!index->file.dwarf)
        return 0;
    jmp_buf here;
    out_of_memory_target = &here;
    if (setjmp(here)) {
        out_of_memory_target = NULL;
        index->broken = true;
        return -ENOMEM;
    }
    int status = find(index, address, frames);
    out_of_memory_target = NULL;
    return status;
}

int op_dwarf_index_open(const struct op_elf *elf, const struct op_elf *supplement,
                        const char *const *paths, const struct op_debug_search *search,
                        struct op_dwarf_index **index)
{
    struct op_dwarf_index *opened = calloc(1, sizeof *opened);
    if (!opened || op_dwarf_file_open(elf, &opened->file) ||
        (supplement && op_dwarf_file_open(supplement, &opened->supplement))) {
        op_dwarf_index_close(opened);
        return -ENOMEM;
    }
    opened->split_units =
        (struct op_split_units){.skeletons = &opened->file, .paths = paths, .search = search};
    opened->file.out_of_memory = handle_out_of_memory;
    if (opened->file.dwarf)
        dwarf_new_oom_handler(opened->file.dwarf, handle_out_of_memory);
    if (opened->file.dwarf && opened->supplement.dwarf) {
        dwarf_new_oom_handler(opened->supplement.dwarf, handle_out_of_memory);
        dwarf_setalt(opened->file.dwarf, opened->supplement.dwarf);
    }
    *index = opened;
    return 0;
}

const char *op_dwarf_index_missing_file(const struct op_dwarf_index *index)
{
    return index->missing_file;
}

void op_dwarf_index_close(struct op_dwarf_index *index)
{
    if (!index)
        return;
    forget_units(index);
    OP_ARRAY_FREE(&index->units);
    OP_ARRAY_FREE(&index->ranges);
    op_intern_free(&index->paths);
    /* libdw may have been left holding a lock or half a table, so its memory is given up. */
    if (!index->broken) {
        op_split_units_free(&index->split_units);
        op_dwarf_file_close(&index->file);
        op_dwarf_file_close(&index->supplement);
    }
    free(index);
}
