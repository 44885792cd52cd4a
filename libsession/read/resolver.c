/*
 * Most stacks lie wholly in files that no range ever covered, and are resolved once a segment. The
 * others "vary": their names depend on the process and the time. Each of those is cached with the
 * window of time in which it holds, so that the history is asked again only when something changed.
 */
#include "libsession/read/resolver.h"

#include <errno.h>
#include <inttypes.h>

#include "libsession/format/heap.h"
#include "libsession/read/catalog.h"
#include "libsession/read/frame_choice.h"
#include "libutil/container.h"
#include "libutil/sort.h"

#define DAMAGED "[damaged]"
enum {
    PAGE = 4096
};

struct place {
    struct op_defined_location *location;
    const struct op_profile_mapping *mapping;
    struct op_defined_image *image;
    struct op_defined_image *names; /* the image that holds the symbols of this one's file */
    uint64_t address;
};

static inline struct place locate_mapping(const struct op_resolver *resolver, uint64_t mapping)
{
    struct op_definitions *definitions = resolver->definitions;
    struct place place = {.mapping = OP_DEFINED(definitions->mappings, mapping)};
    place.image = OP_DEFINED(definitions->images, place.mapping->image);
    place.names = place.image->same_file ? OP_DEFINED(definitions->images, place.image->same_file)
                                         : place.image;
    place.address = place.mapping->start;
    return place;
}

static inline struct place locate(const struct op_resolver *resolver, uint32_t id)
{
    struct op_defined_location *location = OP_DEFINED(resolver->definitions->locations, id);
    struct place place = locate_mapping(resolver, location->mapping % OP_SEGMENT_ID_LIMIT);
    place.location = location;
    place.address += location->distance;
    return place;
}

static bool is_anonymous(const struct op_defined_image *image)
{
    return image->type == OP_IMAGE_ANON || image->type == OP_IMAGE_KERNEL_ANON;
}

static bool is_runtime_image(const struct op_defined_image *image)
{
    return image->type == OP_IMAGE_RUNTIME_INTERPRETED || image->type == OP_IMAGE_RUNTIME_COMPILED;
}

static bool may_be_covered(const struct op_resolver *resolver, const struct place *place)
{
    const struct op_profile_mapping *mapping = place->mapping;
    bool coverable = resolver->coverable.items[mapping - resolver->definitions->mappings.items];
    /* Outside files, the history is asked even if it has nothing: a later segment may. */
    return coverable && (is_anonymous(place->image) ||
                         op_history_touches(resolver->history, place->address, place->address));
}

/* True if a module or BPF program is the last thing known at this address. */
static bool kernel_owns(struct op_resolver *resolver, const struct place *place)
{
    struct op_history_question question = {.process =
                                               &resolver->definitions->processes.items[0].def,
                                           .site.address = place->address,
                                           .time = UINT64_MAX - 1,
                                           .has_name = true};
    struct op_history_answer answer;
    return may_be_covered(resolver, place) &&
           !op_history_ask(resolver->history, &question, &answer) && answer.range &&
           (answer.range->label.flags & OP_RANGE_EXACT);
}

static void find_coverable(struct op_resolver *resolver)
{
    for (size_t i = 0; resolver->history && i < resolver->coverable.count; i++) {
        struct place place = locate_mapping(resolver, i);
        enum op_image_type type = place.image->type;
        /* An anonymous mapping may have grown since it was defined. */
        resolver->coverable.items[i] =
            is_anonymous(place.image) ||
            (place.image->path && (type == OP_IMAGE_FILE || type == OP_IMAGE_VDSO) &&
             op_history_touches(resolver->history, place.mapping->start, place.mapping->end - 1));
    }
}

/* Finds the locations that vary, and the kernel's unknown pages. Fails if memory runs out. */
static bool classify_locations(struct op_resolver *resolver, bool *varies)
{
    resolver->unknown_kernel_pages.count = 0;
    for (uint32_t i = 1; i < resolver->definitions->locations.count; i++) {
        struct place place = locate(resolver, i);
        varies[i] = place.image->type == OP_IMAGE_ANON || may_be_covered(resolver, &place);
        if (place.image->type == OP_IMAGE_KERNEL_ANON && !kernel_owns(resolver, &place) &&
            OP_ARRAY_APPEND(&resolver->unknown_kernel_pages, place.address / PAGE))
            return false;
    }
    OP_ARRAY_SORT(&resolver->unknown_kernel_pages, op_compare_addresses);
    return true;
}

/* Gives each stack that varies its first window. Returns false if memory runs out. */
static bool classify_stacks(struct op_resolver *resolver, const bool *varies)
{
    const struct op_definitions *definitions = resolver->definitions;
    uint32_t *stacks = resolver->stacks.items, windows = 0;
    for (size_t i = 1; i < definitions->stacks.count; i++) {
        struct op_defined_stack *stack = &definitions->stacks.items[i];
        if (resolver->visitor->leaves_only)
            stack->caller = 0;
        if (stack->location >= definitions->locations.count)
            stack->location = 0;
        bool depends = (stacks[stack->caller] != 0) | varies[stack->location];
        stacks[i] = depends ? OP_STACK_VARIES + windows : 0;
        windows += depends;
    }
    op_table_clear(&resolver->other_windows);
    return OP_FILL_WITH_ZEROES(&resolver->windows, windows);
}

int op_resolver_start(struct op_resolver *resolver)
{
    struct op_definitions *definitions = resolver->definitions;
    struct op_profile *profile = resolver->profile;
    if (!definitions->has_run) {
        const char *unknown = op_catalog_text(profile, "");
        definitions->run =
            (struct op_run_info){unknown, unknown, unknown, unknown, .cpu_model = unknown};
    }
    resolver->run = op_catalog_run(profile, &definitions->run);
    if (!OP_FILL_WITH_ZEROES(&resolver->events, definitions->run.event_count + 1) ||
        !OP_FILL_WITH_ZEROES(&resolver->coverable, definitions->mappings.count) ||
        !OP_FILL_WITH_ZEROES(&resolver->stacks, definitions->stacks.count))
        return -ENOMEM;
    if (definitions->without_code)
        resolver->stacks.items[0] = op_catalog_stand_in(profile);
    if (op_choose_frames(definitions, resolver->visitor))
        return -ENOMEM;
    find_coverable(resolver);
    bool *varies = calloc(definitions->locations.count, sizeof *varies);
    bool classified =
        varies && classify_locations(resolver, varies) && classify_stacks(resolver, varies);
    free(varies);
    return classified && !profile->index->failed ? 0 : -ENOMEM;
}

void op_resolver_free(struct op_resolver *resolver)
{
    op_table_free(&resolver->other_windows);
    OP_ARRAY_FREE(&resolver->events);
    OP_ARRAY_FREE(&resolver->stacks);
    OP_ARRAY_FREE(&resolver->windows);
    OP_ARRAY_FREE(&resolver->coverable);
    OP_ARRAY_FREE(&resolver->unknown_kernel_pages);
    OP_ARRAY_FREE(&resolver->path);
}

uint32_t op_resolve_event(struct op_resolver *resolver, uint64_t event)
{
    const struct op_run_info *run = &resolver->definitions->run;
    if (resolver->visitor->live_heap && event == op_find_alloc_event(run))
        event++;
    uint32_t *resolved = &resolver->events.items[OP_MIN(event, run->event_count)];
    if (!*resolved && event < run->event_count) {
        *resolved = op_catalog_event(resolver->profile, &run->events[event]) + 1;
    } else if (!*resolved) {
        const char *name = op_catalog_text(resolver->profile, DAMAGED);
        struct op_event_info unknown = {name, name,
                                        .unit = op_catalog_text(resolver->profile, "events")};
        *resolved = op_catalog_event(resolver->profile, &unknown) + 1;
    }
    return *resolved - 1;
}

uint32_t op_resolve_thread(struct op_resolver *resolver, uint64_t id)
{
    struct op_profile *profile = resolver->profile;
    struct op_defined_thread *thread = OP_DEFINED(resolver->definitions->threads, id);
    if (!thread->resolved) {
        const struct op_process_def *process =
            &OP_DEFINED(resolver->definitions->processes, thread->process)->def;
        struct op_profile_thread entry = {
            .run = resolver->run,
            .pid = process->key.pid,
            .tid = thread->tid,
            .app = process->app ? process->app : op_catalog_text(profile, DAMAGED),
            .command = thread->command ? thread->command : op_catalog_text(profile, DAMAGED),
            .cgroup = thread->cgroup ? thread->cgroup : op_catalog_text(profile, "")};
        entry.container =
            op_table_get_pointer(&resolver->definitions->containers, (uintptr_t)entry.cgroup, 0);
        if (!entry.container) {
            struct op_container container;
            op_container_parse(entry.cgroup, &container);
            entry.container = op_catalog_text(profile, container.name);
        }
        if (!*entry.app)
            entry.app = entry.command;
        thread->resolved = op_catalog_thread(profile, &entry) + 1;
    }
    return thread->resolved - 1;
}

/* Sets the image's bounds to the run of neighbouring unknown pages around an address. */
static void find_cluster(const struct op_resolver *resolver, uint64_t address,
                         struct op_profile_image *image)
{
    const uint64_t *pages = resolver->unknown_kernel_pages.items;
    size_t count = resolver->unknown_kernel_pages.count;
    uint64_t first = address / PAGE, last = first;
    for (size_t rank; first && (rank = op_count_up_to(pages, count, sizeof *pages, first - 1)) &&
                      pages[rank - 1] == first - 1;)
        first--;
    for (size_t rank; (rank = op_count_up_to(pages, count, sizeof *pages, last)) < count &&
                      pages[rank] == last + 1;)
        last++;
    image->start = first * PAGE;
    image->end = (last + 1) * PAGE;
}

static struct op_profile_image describe_image(struct op_resolver *resolver,
                                              const struct place *place, uint32_t pid)
{
    struct op_profile *profile = resolver->profile;
    const struct op_defined_image *defined = place->image;
    struct op_profile_image image = {
        .type = defined->type, .kind = OP_CODE_UNKNOWN, .path = defined->path};
    if (!defined->path) {
        image.type = OP_IMAGE_TRUNCATED;
        image.path = op_catalog_text(profile, DAMAGED);
    } else if (image.type == OP_IMAGE_ANON) {
        image.pid = pid;
        image.start = place->mapping->start;
        image.end = place->mapping->end;
        image.path =
            op_catalog_format(profile, "%s (tgid:%" PRIu32 " range:0x%" PRIx64 "-0x%" PRIx64 ")",
                              defined->path, pid, image.start, image.end - 1);
    } else if (image.type == OP_IMAGE_KERNEL_ANON) {
        find_cluster(resolver, place->address, &image);
        image.path = op_catalog_format(profile, "anon (kernel range:0x%" PRIx64 "-0x%" PRIx64 ")",
                                       image.start, image.end - 1);
    } else if (is_runtime_image(defined)) {
        image.kind = image.type == OP_IMAGE_RUNTIME_COMPILED ? OP_CODE_JIT : OP_CODE_INTERPRETED;
    } else if (image.type != OP_IMAGE_TRUNCATED && image.type != OP_IMAGE_MARKER) {
        image.kind = image.type == OP_IMAGE_KERNEL ? OP_CODE_KERNEL : OP_CODE_USER;
        image.build_id = place->names->facts.build_id;
        image.file_size = place->names->facts.file_size;
        image.modified = place->names->facts.modified;
    }
    return image;
}

static uint32_t resolve_image(struct op_resolver *resolver, const struct place *place, uint32_t pid)
{
    if (!place->image->resolved || is_anonymous(place->image)) {
        struct op_profile_image image = describe_image(resolver, place, pid);
        place->image->resolved = op_catalog_image(resolver->profile, &image) + 1;
    }
    return place->image->resolved - 1;
}

struct op_profile_mapping op_resolve_mapping(struct op_resolver *resolver, uint32_t process,
                                             uint64_t id)
{
    struct op_definitions *definitions = resolver->definitions;
    struct place place = locate_mapping(resolver, id);
    struct op_profile_mapping mapping = *place.mapping;
    mapping.image =
        resolve_image(resolver, &place, OP_DEFINED(definitions->processes, process)->def.key.pid);
    return mapping;
}

static uint64_t link_address(const struct op_image_facts *facts, uint64_t offset)
{
    for (size_t i = 0; i < facts->segment_count; i++) {
        if (offset - facts->segments[i].offset < facts->segments[i].size)
            return offset - facts->segments[i].offset + facts->segments[i].address;
    }
    return offset;
}

static struct op_defined_symbol *symbol_at(struct op_profile *profile, const struct place *place)
{
    return op_symbols_find(&place->names->symbols,
                           place->mapping->offset + place->location->distance,
                           &profile->index->failed);
}

static uint32_t file_symbol(struct op_profile *profile, const struct place *place, uint32_t image)
{
    struct op_defined_symbol *found = symbol_at(profile, place);
    /* Two paths of one file share a list of symbols, which caches the ids of only one of them. */
    bool is_own = place->names->resolved == image + 1 && !is_anonymous(place->image);
    if (found && found->resolved && is_own)
        return found->resolved - 1;
    const char *path = profile->images.items[image].path;
    struct op_profile_symbol symbol = {.image = image, .name = path};
    if (!found || (!found->def.name && is_runtime_image(place->image)))
        return op_catalog_symbol(profile, &symbol);

    const struct op_symbol_def *def = &found->def;
    /* Without its made-up address, a runtime's function is one symbol in all processes. */
    if (!is_runtime_image(place->image)) {
        symbol.address = link_address(&place->names->facts, def->entry);
        symbol.size = def->offset + def->size - def->entry;
    }
    symbol.file = def->file;
    symbol.line = def->line;
    symbol.named = def->name != NULL;
    symbol.name = def->name;
    if (!def->name) {
        const char *slash = strrchr(path, '/');
        symbol.name =
            op_catalog_format(profile, "%s+0x%" PRIx64, slash ? slash + 1 : path, symbol.address);
    }
    uint32_t id = op_catalog_symbol(profile, &symbol);
    if (is_own)
        found->resolved = id + 1;
    return id;
}

/* Resolves a frame by its file's symbols alone, without looking at ranges. */
static uint32_t file_frame(struct op_resolver *resolver, const struct place *place, uint32_t pid)
{
    if (place->location->resolved && place->image->type != OP_IMAGE_ANON)
        return place->location->resolved - 1;
    struct op_profile *profile = resolver->profile;
    uint32_t image_id = resolve_image(resolver, place, pid);
    if (profile->index->failed)
        return 0;
    struct op_profile_frame frame = {.symbol = file_symbol(profile, place, image_id),
                                     .address = place->address,
                                     .runtime_address = place->address};
    uint64_t offset = place->mapping->offset + place->location->distance;
    if (is_runtime_image(place->image))
        frame = (struct op_profile_frame){.symbol = frame.symbol, .line = offset % OP_LINE_LIMIT};
    else if (!is_anonymous(place->image))
        frame.address = link_address(&place->names->facts, offset);
    frame.inlined = place->location->mapping & OP_MARK_INLINED;
    if (profile->index->detail == OP_KEEP_MAPPINGS) {
        const struct op_profile_image *image = &profile->images.items[image_id];
        struct op_profile_mapping mapping = *place->mapping;
        if (is_anonymous(place->image))
            mapping = (struct op_profile_mapping){.start = image->start, .end = image->end};
        mapping.image = image_id;
        frame.mapping = op_catalog_mapping(profile, &mapping);
    }
    place->location->resolved = op_catalog_frame(profile, frame) + 1;
    return place->location->resolved - 1;
}

static uint32_t range_symbol(struct op_resolver *resolver, const struct op_history_op *range)
{
    struct op_profile *profile = resolver->profile;
    const struct op_range_label *label = &range->label;
    struct op_profile_image image = {.type = OP_IMAGE_RANGE,
                                     .kind = label->flags & OP_RANGE_MODULE ? OP_CODE_MODULE
                                                                            : OP_CODE_JIT,
                                     .path = label->image ? label->image : label->name};
    if (!image.path)
        image.path = op_catalog_text(profile, OP_JIT_IMAGE);
    struct op_range_details details = op_history_details(resolver->history, range);
    struct op_profile_symbol symbol = {.image = op_catalog_image(profile, &image),
                                       .name = label->name ? label->name : image.path,
                                       .named = label->name != NULL,
                                       .address = range->origin,
                                       .size = range->size,
                                       .file = label->file,
                                       .line = label->line,
                                       .lines = details.lines,
                                       .code = details.code};
    return op_catalog_symbol(profile, &symbol);
}

static uint32_t range_frame(struct op_resolver *resolver, struct op_history_op *range,
                            uint64_t address)
{
    if (!range->resolved)
        range->resolved = range_symbol(resolver, range) + 1;
    return op_catalog_frame(resolver->profile,
                            (struct op_profile_frame){.symbol = range->resolved - 1,
                                                      .address = address,
                                                      .runtime_address = address});
}

/* Also narrows the window to the times for which the frame is the same. */
static uint32_t resolve_frame(struct op_resolver *resolver, uint32_t location, uint32_t process_id,
                              struct op_sample_time when, struct op_resolver_window *window)
{
    const struct op_defined_process *process =
        OP_DEFINED(resolver->definitions->processes, process_id);
    struct place place = locate(resolver, location);
    if (!may_be_covered(resolver, &place))
        return file_frame(resolver, &place, process->def.key.pid);

    const struct op_defined_symbol *symbol = symbol_at(resolver->profile, &place);
    struct op_history_question question = {
        .process = &process->def,
        .site = {place.address, !is_anonymous(place.image), process->def.key.birth, process->end},
        .time = when.end,
        .has_name = symbol && symbol->def.name};
    struct op_history_answer answer;
    int status = op_history_ask(resolver->history, &question, &answer);
    /* The recorder stores an exact time for every sample under a live range. A sample without one
     * can therefore be named only by a range that is dated back to before its slice began. */
    while (!status && answer.range && !answer.late && answer.from > when.start) {
        question.time = answer.from - 1;
        status = op_history_ask(resolver->history, &question, &answer);
    }
    resolver->profile->index->failed |= status != 0;
    window->from = OP_MAX(window->from, answer.from);
    window->until = OP_MIN(window->until, answer.until);
    return answer.range ? range_frame(resolver, answer.range, place.address)
                        : file_frame(resolver, &place, process->def.key.pid);
}

/* Returns a varying stack's window for a process, or NULL. The first process needs no lookup. */
static struct op_resolver_window *find_window(const struct op_resolver *resolver, uint32_t stack,
                                              uint32_t process)
{
    struct op_resolver_window *first =
        &resolver->windows.items[resolver->stacks.items[stack] - OP_STACK_VARIES];
    if (!first->stack || first->process == process)
        return first;
    uint64_t index = op_table_get(&resolver->other_windows, process, stack);
    return index ? &resolver->windows.items[index - 1] : NULL;
}

static bool find_cached(const struct op_resolver *resolver, uint32_t stack,
                        struct op_sample_time when, struct op_resolver_window *window)
{
    if (!op_stack_varies(resolver, stack)) {
        window->stack = resolver->stacks.items[stack];
        return window->stack != 0;
    }
    const struct op_resolver_window *known = find_window(resolver, stack, window->process);
    if (!known || !op_window_holds(known, window->process, when))
        return false;
    *window = *known;
    return true;
}

static void put_in_cache(struct op_resolver *resolver, uint32_t stack,
                         struct op_resolver_window window)
{
    if (!op_stack_varies(resolver, stack)) {
        resolver->stacks.items[stack] = window.stack;
        return;
    }
    struct op_resolver_window *known = find_window(resolver, stack, window.process);
    size_t count = resolver->windows.count;
    if (known)
        *known = window;
    else if (!OP_ARRAY_RESERVE(&resolver->windows, count + 1) &&
             !op_table_put(&resolver->other_windows, window.process, stack, count + 1))
        resolver->windows.items[resolver->windows.count++] = window;
}

static uint32_t add_inlined(const struct op_resolver *resolver, uint32_t stack, uint32_t location)
{
    const struct op_profile *profile = resolver->profile;
    uint32_t symbol = profile->frames.items[profile->stacks.items[stack].frame].symbol;
    struct place place = locate(resolver, location);
    uint64_t address = place.address;
    if (profile->images.items[profile->symbols.items[symbol].image].type != OP_IMAGE_RANGE)
        address =
            link_address(&place.names->facts, place.mapping->offset + place.location->distance);
    return resolver->visitor->add_inlined(resolver->visitor->context, stack, address);
}

uint32_t op_resolve_stack_slowly(struct op_resolver *resolver, uint32_t stack, uint32_t process,
                                 struct op_sample_time when)
{
    const struct op_defined_stack *stacks = resolver->definitions->stacks.items;
    struct op_resolver_window window = {.process = process, .until = UINT64_MAX};
    resolver->path.count = 0;
    while (!find_cached(resolver, stack, when, &window)) {
        if (OP_ARRAY_APPEND(&resolver->path, stack)) {
            resolver->profile->index->failed = true;
            return 0;
        }
        if (!(stack = stacks[stack].caller))
            break;
    }
    while (resolver->path.count) {
        stack = resolver->path.items[--resolver->path.count];
        uint32_t frame = resolve_frame(resolver, stacks[stack].location, process, when, &window);
        window.stack = op_catalog_stack(resolver->profile, frame, window.stack);
        if (resolver->visitor->add_inlined && !resolver->profile->index->failed)
            window.stack = add_inlined(resolver, window.stack, stacks[stack].location);
        put_in_cache(resolver, stack, window);
    }
    return window.stack;
}
