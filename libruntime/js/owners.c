/*
 * Neither bytecode nor Sparkplug's machine code points back at its function. A frame has the
 * JSFunction, but that is often a young object which has moved by the time we look, and a sample
 * without a stack has no frame. So functions are found as V8 itself lists them: each isolate has a
 * list of scripts, and each script an array of functions.
 *
 * That way also proves that a function is alive. The collector leaves a dead object's bytes in
 * place, where they may point at the address of newer bytecode, but it clears the list's entries.
 */
#include "libruntime/js/owners.h"

#include "libruntime/js/functions.h"
#include "libutil/array.h"
#include "libutil/clock.h"

enum {
    HEAP_PAGE_SIZE = 256 << 10,
    SHARED_DATA = 8,
    SCRIPT_FUNCTIONS = 88,
    LIST_LENGTH = 16,
    LIST_DATA = 24,
    /* The Heap is a member of the Isolate, whose table of roots lies less than this before it. */
    ROOTS_DISTANCE_LIMIT = 96 << 10,
    BATCH = 512, /* the words that are read at once */

    /* One search ends after this many reads, and the next goes on from there. */
    SEARCH_READ_LIMIT = 24000,
    /* The functions and the heaps that are remembered. Past it, they are all forgotten. */
    PLACE_LIMIT = 1 << 16,
};
/* Searches may make one read in this time on average, which is about 3% of a CPU, and may be this
 * far ahead. Past it, code that has no usable JSFunction stays unnamed for a while. */
#define TIME_PER_READ 30000
#define SEARCH_CREDIT (4 * OP_SECOND)

struct search {
    struct op_v8_heap *heap;
    struct op_v8_owners *owners;
    uint64_t root, list;
    uint32_t script_count;
};

static uint64_t list_entry_address(uint64_t list, uint64_t index)
{
    return list - OP_V8_TAG + LIST_DATA + 8 * index;
}

static uint64_t read_weak(struct op_v8_heap *heap, uint64_t address)
{
    return op_memory_u64(heap->memory, address) & ~(uint64_t)OP_V8_WEAK_BIT;
}

static bool is_script_list(struct op_v8_heap *heap, uint64_t list)
{
    if (!op_v8_is(heap, list, OP_V8_WEAK_LIST))
        return false;
    /* The first scripts are Node's own, and some of them stay alive. */
    uint32_t length = op_v8_field(heap, list, LIST_LENGTH) >> 32;
    for (uint32_t i = 0; i < OP_MIN(length, 16U); i++) {
        if (op_v8_is(heap, read_weak(heap, list_entry_address(list, i)), OP_V8_SCRIPT))
            return true;
    }
    return false;
}

/* The index of the root differs between builds, so it is known by what it points at. */
static uint64_t find_root(struct op_v8_heap *heap, uint64_t v8_heap)
{
    uint64_t words[BATCH];
    uint64_t end = v8_heap & ~(sizeof words - 1);
    for (uint64_t at = end - sizeof words; end - at <= ROOTS_DISTANCE_LIMIT; at -= sizeof words) {
        if (!op_memory_read(heap->memory, at, words, sizeof words))
            break;
        for (size_t i = 0; i < BATCH; i++) {
            if (is_script_list(heap, words[i]))
                return at + 8 * i;
        }
    }
    return 0;
}

/* Each worker thread has its own heap, which the header of an object's page leads to. */
static bool open_list(struct search *search, uint64_t object)
{
    struct op_v8_heap *heap = search->heap;
    struct op_table *roots = &search->owners->roots;
    uint64_t page = object & ~(uint64_t)(HEAP_PAGE_SIZE - 1);
    if (heap->version->page_metadata)
        page = op_memory_u64(heap->memory, page + heap->version->page_metadata);
    uint64_t v8_heap = op_memory_u64(heap->memory, page + heap->version->page_heap);
    search->root = op_table_get(roots, v8_heap, 0);
    if (!search->root) {
        search->root = find_root(heap, v8_heap);
        if (roots->count == PLACE_LIMIT)
            op_table_clear(roots);
        if (!search->root || op_table_put(roots, v8_heap, 0, search->root))
            return false;
    }
    search->list = op_memory_u64(heap->memory, search->root);
    search->script_count = op_v8_field(heap, search->list, LIST_LENGTH) >> 32;
    return op_v8_is(heap, search->list, OP_V8_WEAK_LIST);
}

/* A place is the index of a script in the list, plus one, and that of a function in the script. */
static void remember(struct search *search, uint64_t bytecode, uint64_t script, uint32_t function)
{
    struct op_table *places = &search->owners->places;
    if (places->count == PLACE_LIMIT)
        op_table_clear(places);
    op_table_put(places, bytecode, 0, (script + 1) << 32 | function);
}

/* Returns the function at the place that is remembered for the bytecode, if that is still right. */
static uint64_t recall(struct search *search, uint64_t bytecode, struct op_description_writer *out)
{
    struct op_v8_heap *heap = search->heap;
    uint64_t place = op_table_get(&search->owners->places, bytecode, 0);
    if (!place || place >> 32 > search->script_count)
        return 0;
    uint64_t entry = list_entry_address(search->list, (place >> 32) - 1);
    uint64_t script = read_weak(heap, entry);
    if (!op_v8_is(heap, script, OP_V8_SCRIPT))
        return 0;
    uint64_t id = op_v8_field(heap, script, OP_V8_SCRIPT_ID);
    uint64_t functions = op_v8_field(heap, script, SCRIPT_FUNCTIONS);
    uint64_t shared = op_v8_element(heap, functions, (uint32_t)place);
    uint64_t data =
        op_v8_is(heap, shared, OP_V8_SHARED) ? op_v8_field(heap, shared, SHARED_DATA) : 0;
    if (op_v8_bytecode_of(heap, data) != bytecode)
        return 0;
    op_description_add_guard(out, search->root, 8, search->list);
    op_description_add_guard(out, entry, 8, script | OP_V8_WEAK_BIT);
    op_description_add_guard(out, script - OP_V8_TAG + OP_V8_SCRIPT_ID, 8, id);
    op_description_add_guard(out, op_v8_element_address(functions, (uint32_t)place), 8,
                             shared | OP_V8_WEAK_BIT);
    op_description_add_guard(out, shared - OP_V8_TAG + SHARED_DATA, 8, data);
    return shared;
}

static uint64_t bytecode_of_function(struct op_v8_heap *heap, uint64_t shared)
{
    uint64_t head[2];
    bool is_function = op_v8_is_object(shared) &&
                       op_memory_read(heap->memory, shared - OP_V8_TAG, head, sizeof head) &&
                       op_v8_map_is(heap, head[0], OP_V8_SHARED);
    return is_function ? op_v8_bytecode_of(heap, head[SHARED_DATA / 8]) : 0;
}

/* The JSFunction's own type is not checked, because one that was moved still has its fields. */
static bool follow_hint(struct search *search, uint64_t bytecode, uint64_t hint)
{
    struct op_v8_heap *heap = search->heap;
    uint64_t shared =
        op_v8_is_object(hint) ? op_v8_field(heap, hint, heap->version->function_shared) : 0;
    if (bytecode_of_function(heap, shared) != bytecode)
        return false;
    uint64_t script = op_v8_script_of(heap, shared) | OP_V8_WEAK_BIT, entries[BATCH];
    uint32_t function =
        op_memory_u32(heap->memory, shared - OP_V8_TAG + heap->version->shared_index);
    for (uint64_t first = 0; first < search->script_count; first += BATCH) {
        size_t count = OP_MIN(search->script_count - first, (uint64_t)BATCH);
        if (!op_memory_read(heap->memory, list_entry_address(search->list, first), entries,
                            8 * count))
            break;
        for (size_t i = 0; i < count; i++) {
            if (entries[i] == script) {
                remember(search, bytecode, first + i, function);
                return true;
            }
        }
    }
    return false;
}

/* Remembers all compiled functions of one script. Returns true if one of them has this bytecode. */
static bool search_script(struct search *search, uint32_t index, uint64_t wanted)
{
    struct op_v8_heap *heap = search->heap;
    uint64_t script = read_weak(heap, list_entry_address(search->list, index)), entries[BATCH];
    if (!op_v8_is(heap, script, OP_V8_SCRIPT))
        return false;
    uint64_t functions = op_v8_field(heap, script, SCRIPT_FUNCTIONS);
    uint64_t length = op_v8_length(heap, functions);
    bool found = false;
    for (uint64_t first = 0; first < length; first += BATCH) {
        size_t count = OP_MIN(length - first, (uint64_t)BATCH);
        if (!op_memory_read(heap->memory, op_v8_element_address(functions, first), entries,
                            8 * count))
            break;
        for (size_t i = 0; i < count; i++) {
            uint64_t bytecode = bytecode_of_function(heap, entries[i] & ~(uint64_t)OP_V8_WEAK_BIT);
            if (bytecode)
                remember(search, bytecode, index, (uint32_t)(first + i));
            found |= bytecode == wanted;
        }
    }
    return found;
}

/* Goes backwards from the script of the last find, since a program's scripts follow Node's own. */
static bool search_scripts(struct search *search, uint64_t bytecode)
{
    struct op_v8_owners *owners = search->owners;
    const struct op_memory *memory = search->heap->memory;
    uint64_t now = op_now(), reads_before = memory->reads;
    if (owners->rested > now + SEARCH_CREDIT)
        return false;
    bool found = false;
    for (uint32_t left = search->script_count; left && !found && memory->reads < SEARCH_READ_LIMIT;
         left--) {
        if (!owners->next_script || owners->next_script > search->script_count)
            owners->next_script = search->script_count;
        found = search_script(search, owners->next_script - 1, bytecode);
        owners->next_script -= !found || memory->reads >= OP_MEMORY_READ_LIMIT;
    }
    owners->rested = OP_MAX(owners->rested, now) + (memory->reads - reads_before) * TIME_PER_READ;
    return found;
}

uint64_t op_v8_find_owner(struct op_v8_heap *heap, struct op_v8_owners *owners, uint64_t bytecode,
                          uint64_t hint, struct op_description_writer *out)
{
    struct search search = {.heap = heap, .owners = owners};
    if (!op_v8_is(heap, bytecode, OP_V8_BYTECODE) || !open_list(&search, bytecode))
        return 0;
    uint64_t shared = recall(&search, bytecode, out);
    if (!shared && (follow_hint(&search, bytecode, hint) || search_scripts(&search, bytecode)))
        shared = recall(&search, bytecode, out);
    return shared;
}

void op_v8_owners_free(struct op_v8_owners *owners)
{
    op_table_free(&owners->roots);
    op_table_free(&owners->places);
}
