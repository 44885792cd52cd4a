#include "libquery/naming.h"

#include <stdio.h>

#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "libruntime/js/js.h"

struct op_naming {
    struct op_table apps;         /* (base name) to path */
    OP_ARRAY(const char *) paths; /* by the profile's image; NULL until it is needed */
    OP_ARRAY(uint32_t) by_symbol; /* the profile's; these four yield a function plus one */
    struct op_table by_address;   /* (the profile's image, address) */
    struct op_table by_name;      /* (image, name), for the first of each name */
    struct op_table nth_of_name;  /* (that first one, rank) */
    struct op_table by_source;    /* (that first one, source file); this yields one too */
    struct op_table interpreted;  /* (name) to 1, if an interpreted function has it */
    struct op_table ranks;        /* (that first one, the profile's image) to how many were met */
    OP_ARRAY(uint32_t) first_images; /* by function: the image, plus one, that `ranks` omits once */
    OP_ARRAY(const char *) base_names; /* by the profile's image */
    struct op_table versions;          /* (base name) to how many images have it */
};

struct op_naming *op_naming_create(void)
{
    return calloc(1, sizeof(struct op_naming));
}

void op_naming_destroy(struct op_naming *naming)
{
    if (!naming)
        return;
    op_table_free(&naming->apps);
    OP_ARRAY_FREE(&naming->paths);
    OP_ARRAY_FREE(&naming->by_symbol);
    op_table_free(&naming->by_address);
    op_table_free(&naming->by_name);
    op_table_free(&naming->nth_of_name);
    op_table_free(&naming->by_source);
    op_table_free(&naming->interpreted);
    op_table_free(&naming->ranks);
    OP_ARRAY_FREE(&naming->first_images);
    OP_ARRAY_FREE(&naming->base_names);
    op_table_free(&naming->versions);
    free(naming);
}

const char *op_naming_app(struct op_query *query, const char *path)
{
    path = op_query_string(query, path);
    if (!path || query->options.identity != OP_SAME_NAME)
        return path;
    const char *base = op_query_string(query, op_short_name(path));
    if (!base)
        return NULL;
    const char *first = op_table_get_pointer(&query->naming->apps, (uintptr_t)base, 0);
    if (first)
        return first;
    return op_table_put(&query->naming->apps, (uintptr_t)base, 0, (uintptr_t)path) ? NULL : path;
}

/* All compilations of a JavaScript function are one row, so their names lose the tier's mark.
 * Node 18 also varies the word before it. */
static const char *without_tier(struct op_query *query, const char *name)
{
    size_t offset, marks = op_js_tier_marks(name, &offset);
    if (!marks || query->options.demangling == OP_DEMANGLE_NONE)
        return name;
    char *joined;
    if (asprintf(&joined, "JS:%s", name + offset + marks) < 0)
        return NULL;
    name = op_query_string(query, joined);
    free(joined);
    return name;
}

/* These return a function plus one, or 0 for lack of memory. */
static uint64_t find_or_add(struct op_query *query, struct op_table *table, uint64_t a, uint64_t b,
                            const struct op_function *function)
{
    uint64_t id = op_table_get(table, a, b);
    if (id)
        return id;
    struct op_function *added = OP_ARRAY_PUSH(&query->functions);
    if (!added)
        return 0;
    *added = *function;
    return op_table_put(table, a, b, query->functions.count) ? 0 : query->functions.count;
}

static uint64_t find_by_name(struct op_query *query, const struct op_function *function,
                             const char *name)
{
    const char *image = query->options.identity == OP_SAME_NAME
                            ? op_query_string(query, op_short_name(function->image))
                            : function->image;
    if (!image || !name)
        return 0;
    return find_or_add(query, &query->naming->by_name, (uintptr_t)image, (uintptr_t)name, function);
}

static const char *source_file_of(struct op_query *query, const struct op_function *function)
{
    const char *file = query->profile->symbols.items[function->symbol].file;
    const char *slash = file && query->options.identity == OP_SAME_NAME ? strrchr(file, '/') : NULL;
    return file ? op_query_string(query, slash ? slash + 1 : file) : NULL;
}

/* Interpreted and inlined functions have no address, so their source files tell namesakes apart. */
static uint64_t find_by_source(struct op_query *query, const struct op_function *function,
                               const char *name)
{
    uint64_t first = find_by_name(query, function, name);
    const char *file = source_file_of(query, function);
    const char *first_file =
        first ? source_file_of(query, &query->functions.items[first - 1]) : NULL;
    if (!file || !first_file || file == first_file)
        return first;
    return find_or_add(query, &query->naming->by_source, first, (uintptr_t)file, function);
}

/* A function that is both interpreted and compiled has one name, so neither has a tier's mark. */
static uint64_t find_interpreted(struct op_query *query, struct op_function *function)
{
    struct op_naming *naming = query->naming;
    function->name = without_tier(query, function->name);
    const char *jit = op_query_string(query, OP_JIT_IMAGE);
    if (!function->name || !jit ||
        op_table_put(&naming->interpreted, (uintptr_t)function->name, 0, 1))
        return 0;
    uint64_t compiled = op_table_get(&naming->by_name, (uintptr_t)jit, (uintptr_t)function->name);
    if (compiled)
        query->functions.items[compiled - 1].name = function->name;
    return find_by_source(query, function, function->name);
}

/* An inlined copy is counted with the function's own body, if that was sampled too. */
static uint64_t find_inlined(struct op_query *query, const struct op_function *function)
{
    const char *name =
        query->options.identity == OP_SAME_NAME ? function->name : function->raw_name;
    bool is_mangled = function->name != function->raw_name;
    return is_mangled ? find_by_name(query, function, name) : find_by_source(query, function, name);
}

static uint64_t find_generated(struct op_query *query, const struct op_function *function)
{
    const char *common = without_tier(query, function->name);
    uint64_t id = find_by_name(query, function, common);
    if (!id)
        return 0;
    struct op_function *first = &query->functions.items[id - 1];
    /* The mark stays only as long as all sampled compilations have the same one. */
    if (first->name != function->name ||
        op_table_get(&query->naming->interpreted, (uintptr_t)common, 0))
        first->name = common;
    /* A compilation that has source lines represents the function better than one without. */
    const struct op_profile_symbol *symbols = query->profile->symbols.items;
    const struct op_profile_symbol *known = &symbols[first->symbol];
    const struct op_profile_symbol *met = &symbols[function->symbol];
    if (!met->inlined && (known->inlined || (!known->file && !known->lines.size)) &&
        (met->file || met->lines.size)) {
        first->symbol = function->symbol;
        first->address = function->address;
        first->size = function->size;
    }
    return id;
}

/* Static functions of one file may share a name. They stay apart, and the nth that is sampled in
 * one version of the file is taken to be the nth in every other version. */
static uint64_t find_nth_of_name(struct op_query *query, const struct op_function *function,
                                 uint32_t image)
{
    struct op_naming *naming = query->naming;
    uint64_t first = find_by_name(query, function, function->raw_name);
    if (!first)
        return 0;
    while (naming->first_images.count < first)
        if (!OP_ARRAY_PUSH(&naming->first_images))
            return 0;
    /* Nearly every name is met once, which needs no table. */
    uint32_t *first_image = &naming->first_images.items[first - 1];
    if (!*first_image) {
        *first_image = image + 1;
        return first;
    }
    uint64_t rank = op_table_get(&naming->ranks, first, image) + (*first_image == image + 1);
    if (op_table_add(&naming->ranks, first, image, 1))
        return 0;
    return rank ? find_or_add(query, &naming->nth_of_name, first, rank, function) : first;
}

static uint64_t find_function(struct op_query *query, struct op_function function)
{
    struct op_naming *naming = query->naming;
    uint32_t image_id = query->profile->symbols.items[function.symbol].image;
    const struct op_profile_image *image = &query->profile->images.items[image_id];
    bool in_file = image->type == OP_IMAGE_FILE && function.address;
    uint64_t id = in_file ? op_table_get(&naming->by_address, image_id, function.address) : 0;
    if (id)
        return id;

    function.kind = image->kind;
    if (!naming->paths.items[image_id])
        naming->paths.items[image_id] = op_query_string(query, image->path);
    function.image = naming->paths.items[image_id];
    if (!function.image || !function.raw_name)
        return 0;
    function.name =
        function.named ? op_query_readable(query, function.raw_name) : function.raw_name;
    if (!function.name)
        return 0;

    if (image->kind == OP_CODE_JIT)
        return find_generated(query, &function);
    if (image->kind == OP_CODE_INTERPRETED)
        return find_interpreted(query, &function);
    if (query->profile->symbols.items[function.symbol].inlined)
        return find_inlined(query, &function);
    /* The kernel moves with every boot, so only its names tell its functions apart. */
    if (!in_file)
        return find_by_name(query, &function, function.raw_name);
    if (query->options.identity == OP_SAME_ADDRESS)
        return find_or_add(query, &naming->by_address, image_id, function.address, &function);
    id = query->options.identity == OP_SAME_NAME ? find_by_name(query, &function, function.name)
                                                 : find_nth_of_name(query, &function, image_id);
    return !id || op_table_put(&naming->by_address, image_id, function.address, id) ? 0 : id;
}

static uint64_t function_of_frame(struct op_query *query, const struct op_profile_frame *frame)
{
    const struct op_profile_symbol *symbol = &query->profile->symbols.items[frame->symbol];
    struct op_function function = {
        .raw_name = symbol->name,
        .named = symbol->named,
        .symbol = frame->symbol,
        .address = symbol->address,
        .size = symbol->size,
    };
    /* The daemon reads no debug files, so a debug file may name what the daemon could not. */
    struct op_elf_function better;
    uint64_t address = frame->address ? frame->address : symbol->address;
    if (!symbol->named && address && op_binaries_name(query, symbol->image, address, &better)) {
        function.raw_name = op_query_string(query, better.name);
        function.named = true;
        function.address = better.entry;
        function.size = better.end - better.entry;
        return find_function(query, function);
    }
    uint32_t *id = &query->naming->by_symbol.items[frame->symbol];
    if (!*id)
        *id = (uint32_t)find_function(query, function);
    return *id;
}

static int compare_texts(const char *a, const char *b)
{
    return a == b ? 0 : a && b ? strcmp(a, b) : OP_COMPARE(!b, !a);
}

/* Older versions of a file come first. Frames that this does not order have different functions. */
static int compare_frames(const void *left, const void *right, void *context)
{
    const struct op_profile *profile = context;
    const struct op_profile_frame *f = &profile->frames.items[*(const uint32_t *)left];
    const struct op_profile_frame *g = &profile->frames.items[*(const uint32_t *)right];
    const struct op_profile_symbol *a = &profile->symbols.items[f->symbol];
    const struct op_profile_symbol *b = &profile->symbols.items[g->symbol];
    const struct op_profile_image *x = &profile->images.items[a->image];
    const struct op_profile_image *y = &profile->images.items[b->image];
    return OP_COMPARE(x->modified, y->modified)
               ?: compare_texts(x->build_id, y->build_id)
               ?: compare_texts(x->path, y->path)
               ?: OP_COMPARE(a->inlined, b->inlined)
               ?: compare_texts(a->file, b->file)
               ?: OP_COMPARE(a->line, b->line)
               ?: OP_COMPARE(a->address, b->address) ?: OP_COMPARE(a->size, b->size);
}

/* Counts the images of each base name, which is what tells that a file has several versions. */
static int count_versions(struct op_query *query)
{
    struct op_naming *naming = query->naming;
    const struct op_profile *profile = query->profile;
    while (naming->base_names.count < profile->images.count) {
        const char *path = profile->images.items[naming->base_names.count].path;
        const char *base = op_query_string(query, op_short_name(path));
        if (!base || op_table_add(&naming->versions, (uintptr_t)base, 0, 1) ||
            OP_ARRAY_APPEND(&naming->base_names, base))
            return -ENOMEM;
    }
    return 0;
}

/* Returns false if the symbol is a function of its own, whichever others there are. */
static bool may_share_function(const struct op_query *query, const struct op_profile_symbol *symbol)
{
    const struct op_naming *naming = query->naming;
    return query->profile->images.items[symbol->image].type != OP_IMAGE_FILE || !symbol->address ||
           op_table_get(&naming->versions, (uintptr_t)naming->base_names.items[symbol->image], 0) >
               1;
}

static int name_frame(struct op_query *query, size_t frame)
{
    uint64_t id = function_of_frame(query, &query->profile->frames.items[frame]);
    query->frame_functions.items[frame] = (uint32_t)(id - 1);
    return id ? 0 : -ENOMEM;
}

/*
 * The first symbol of a function stands for it. A reader meets symbols in an order that depends on
 * summaries and threads, so those for which the order matters are sorted.
 */
int op_naming_catch_up(struct op_query *query)
{
    const struct op_profile *profile = query->profile;
    if (query->frame_functions.count == profile->frames.count)
        return 0;
    if (OP_ARRAY_RESERVE(&query->frame_functions, profile->frames.count))
        return -ENOMEM;
    struct op_naming *naming = query->naming;
    while (naming->paths.count < profile->images.count)
        if (!OP_ARRAY_PUSH(&naming->paths))
            return -ENOMEM;
    while (naming->by_symbol.count < profile->symbols.count)
        if (!OP_ARRAY_PUSH(&naming->by_symbol))
            return -ENOMEM;
    OP_ARRAY(uint32_t) shared = {0};
    int status = count_versions(query);
    for (size_t i = query->frame_functions.count; !status && i < profile->frames.count; i++)
        status = may_share_function(query, &profile->symbols.items[profile->frames.items[i].symbol])
                     ? OP_ARRAY_APPEND(&shared, (uint32_t)i)
                     : name_frame(query, i);
    if (shared.count)
        qsort_r(shared.items, shared.count, sizeof *shared.items, compare_frames, query->profile);
    for (size_t i = 0; !status && i < shared.count; i++)
        status = name_frame(query, shared.items[i]);
    OP_ARRAY_FREE(&shared);
    if (!status)
        query->frame_functions.count = profile->frames.count;
    return status;
}
