#include "libsession/read/dictionary.h"

#include "libsession/read/catalog.h"
#include "libsession/read/definitions.h"

/* Returns a count of things that take at least a byte each. */
static size_t read_count(struct op_cursor *in)
{
    uint64_t count = op_cursor_uleb(in);
    if (count > op_cursor_left(in))
        op_cursor_fail(in);
    return in->failed ? 0 : count;
}

static int list_entries(struct op_dictionary *dictionary, enum op_dictionary_table table,
                        struct op_cursor *in)
{
    size_t count = read_count(in);
    if (OP_ARRAY_RESERVE(&dictionary->tables[table], count))
        return -ENOMEM;
    dictionary->tables[table].count = count;
    for (size_t id = 0; id < count; id++) {
        dictionary->tables[table].items[id] =
            (struct op_dictionary_entry){.offset = (uint32_t)(in->next - dictionary->bytes.next)};
        op_frame_block(in);
    }
    return 0;
}

static int list_stacks(struct op_dictionary *dictionary, struct op_cursor *in)
{
    size_t count = read_count(in) + 1;
    if (OP_ARRAY_RESERVE(&dictionary->stacks, count))
        return -ENOMEM;
    struct op_dictionary_stack *stacks = dictionary->stacks.items;
    stacks[0] = (struct op_dictionary_stack){0};
    for (uint32_t id = 1; id < count; id++) {
        uint64_t back = op_frame_number(in);
        uint32_t frame = stacks[id - 1].frame + (uint32_t)op_frame_signed(in);
        if (back >= id || frame >= dictionary->tables[OP_DICTIONARY_FRAMES].count)
            return -EBADMSG;
        stacks[id] = (struct op_dictionary_stack){back ? id - (uint32_t)back : 0, frame, 0};
    }
    dictionary->stacks.count = count;
    return 0;
}

static struct op_cursor entry_at(struct op_dictionary *dictionary, enum op_dictionary_table table,
                                 uint64_t id)
{
    if (id >= dictionary->tables[table].count) {
        dictionary->is_malformed = true;
        return op_cursor_over(NULL, 0);
    }
    struct op_cursor in = dictionary->bytes;
    op_cursor_bytes(&in, dictionary->tables[table].items[id].offset);
    return op_frame_block(&in);
}

typedef uint32_t entry_reader(struct op_dictionary *dictionary, struct op_cursor in);

static inline uint32_t resolve(struct op_dictionary *dictionary, enum op_dictionary_table table,
                               uint64_t id, entry_reader *read)
{
    if (id >= dictionary->tables[table].count) {
        dictionary->is_malformed = true;
        return 0;
    }
    uint32_t *resolved = &dictionary->tables[table].items[id].resolved;
    if (!*resolved)
        *resolved = read(dictionary, entry_at(dictionary, table, id)) + 1;
    return *resolved - 1;
}

static bool has_failed(const struct op_dictionary *dictionary)
{
    return dictionary->is_malformed || dictionary->profile->index->failed;
}

static uint32_t read_run(struct op_dictionary *dictionary, struct op_cursor in)
{
    struct op_run_info run = op_read_run(dictionary->profile, &in, OP_FORMAT_VERSION);
    dictionary->is_malformed |= in.failed;
    return has_failed(dictionary) ? 0 : op_catalog_run(dictionary->profile, &run);
}

uint32_t op_dictionary_run(struct op_dictionary *dictionary, uint64_t id)
{
    return resolve(dictionary, OP_DICTIONARY_RUNS, id, read_run);
}

static uint32_t read_event(struct op_dictionary *dictionary, struct op_cursor in)
{
    struct op_event_info event = op_read_event(dictionary->profile, &in, OP_FORMAT_VERSION);
    return op_catalog_event(dictionary->profile, &event);
}

uint32_t op_dictionary_event(struct op_dictionary *dictionary, uint64_t id)
{
    return resolve(dictionary, OP_DICTIONARY_EVENTS, id, read_event);
}

struct op_origin op_dictionary_origin(struct op_dictionary *dictionary, uint64_t id)
{
    struct op_profile *profile = dictionary->profile;
    struct op_cursor in = entry_at(dictionary, OP_DICTIONARY_ORIGINS, id);
    unsigned omits = dictionary->visitor->omits;
    struct op_profile_thread thread = {.run = op_dictionary_run(dictionary, op_cursor_uleb(&in))};
    thread.pid = (uint32_t)op_cursor_uleb(&in);
    thread.tid = (uint32_t)op_cursor_uleb(&in);
    thread.app = op_read_text(profile, &in);
    thread.command = op_read_text(profile, &in);
    thread.cgroup = op_read_text(profile, &in);
    thread.container = op_read_text(profile, &in);
    op_thread_omit(profile, &thread, omits);
    struct op_origin origin = {.cpu = (uint32_t)op_cursor_uleb(&in)};
    origin.event = op_dictionary_event(dictionary, op_cursor_uleb(&in));
    origin.state = (uint32_t)op_cursor_uleb(&in);
    dictionary->is_malformed |= origin.state > OP_STATE_ALLOCATED;
    origin.thread = has_failed(dictionary) ? 0 : op_catalog_thread(profile, &thread);
    return origin;
}

static uint32_t read_image(struct op_dictionary *dictionary, struct op_cursor in)
{
    uint64_t type = op_cursor_uleb(&in), kind = op_cursor_uleb(&in);
    dictionary->is_malformed |= type > OP_IMAGE_RANGE || kind > OP_CODE_UNKNOWN;
    struct op_profile_image image = {.type = (enum op_image_type)type,
                                     .kind = (enum op_code_kind)kind};
    image.path = op_read_text(dictionary->profile, &in);
    image.build_id = op_read_optional_text(dictionary->profile, &in);
    image.file_size = op_cursor_uleb(&in);
    image.modified = op_cursor_uleb(&in);
    image.pid = (uint32_t)op_cursor_uleb(&in);
    image.start = op_cursor_uleb(&in);
    image.end = op_cursor_uleb(&in);
    return has_failed(dictionary) ? 0 : op_catalog_image(dictionary->profile, &image);
}

static struct op_bytes read_bytes(struct op_profile *profile, struct op_cursor *in)
{
    struct op_cursor block = op_frame_block(in);
    size_t size = op_cursor_left(&block);
    const void *kept = size ? op_catalog_bytes(profile, block.next, size) : NULL;
    return (struct op_bytes){kept, kept ? size : 0};
}

static uint32_t read_symbol(struct op_dictionary *dictionary, struct op_cursor in)
{
    struct op_profile *profile = dictionary->profile;
    struct op_profile_symbol symbol = {
        .image = resolve(dictionary, OP_DICTIONARY_IMAGES, op_cursor_uleb(&in), read_image)};
    symbol.named = op_cursor_u8(&in);
    symbol.name = op_read_text(profile, &in);
    symbol.address = op_cursor_uleb(&in);
    symbol.size = op_cursor_uleb(&in);
    symbol.file = op_read_optional_text(profile, &in);
    symbol.line = (uint32_t)op_cursor_uleb(&in);
    symbol.lines = read_bytes(profile, &in);
    symbol.code = read_bytes(profile, &in);
    return has_failed(dictionary) ? 0 : op_catalog_symbol(profile, &symbol);
}

static uint32_t read_mapping(struct op_dictionary *dictionary, struct op_cursor in)
{
    struct op_profile_mapping mapping = {
        .image = resolve(dictionary, OP_DICTIONARY_IMAGES, op_cursor_uleb(&in), read_image)};
    mapping.start = op_cursor_uleb(&in);
    mapping.end = op_cursor_uleb(&in);
    mapping.offset = op_cursor_uleb(&in);
    return has_failed(dictionary) ? 0 : op_catalog_mapping(dictionary->profile, &mapping);
}

/* Returns the frame with all that is stored, whatever the profile keeps. */
static struct op_profile_frame parse_frame(struct op_dictionary *dictionary, struct op_cursor in)
{
    struct op_profile_frame frame = {
        .symbol = resolve(dictionary, OP_DICTIONARY_SYMBOLS, op_cursor_uleb(&in), read_symbol)};
    uint64_t flags = op_cursor_uleb(&in), distance = op_cursor_uleb(&in);
    if ((flags & OP_FRAME_HAS_ADDRESS) && !has_failed(dictionary))
        frame.address = dictionary->profile->symbols.items[frame.symbol].address + distance;
    frame.inlined = flags & OP_FRAME_IS_INLINED;
    frame.line = (uint32_t)op_cursor_uleb(&in);
    uint64_t mapping = op_cursor_uleb(&in);
    frame.mapping =
        mapping ? resolve(dictionary, OP_DICTIONARY_MAPPINGS, mapping, read_mapping) : 0;
    frame.runtime_address = op_cursor_uleb(&in);
    return frame;
}

static uint32_t read_frame(struct op_dictionary *dictionary, struct op_cursor in)
{
    struct op_profile_frame frame = parse_frame(dictionary, in);
    return has_failed(dictionary) ? 0 : op_catalog_frame(dictionary->profile, frame);
}

static bool is_inlined(struct op_dictionary *dictionary, uint32_t frame)
{
    struct op_cursor in = entry_at(dictionary, OP_DICTIONARY_FRAMES, frame);
    op_cursor_uleb(&in);
    return op_cursor_uleb(&in) & OP_FRAME_IS_INLINED;
}

static bool is_truncated(struct op_dictionary *dictionary, uint32_t frame)
{
    struct op_cursor in = entry_at(dictionary, OP_DICTIONARY_FRAMES, frame);
    in = entry_at(dictionary, OP_DICTIONARY_SYMBOLS, op_cursor_uleb(&in));
    in = entry_at(dictionary, OP_DICTIONARY_IMAGES, op_cursor_uleb(&in));
    return op_cursor_uleb(&in) == OP_IMAGE_TRUNCATED;
}

/* Does to the dictionary's stacks what op_choose_frames() does to a segment's. */
static int drop_inlined_frames(struct op_dictionary *dictionary)
{
    bool has_any = false;
    for (uint32_t frame = 0; !has_any && frame < dictionary->tables[OP_DICTIONARY_FRAMES].count;
         frame++)
        has_any = is_inlined(dictionary, frame);
    if (!has_any)
        return 0;
    uint32_t *innermost = calloc(dictionary->stacks.count, sizeof *innermost);
    if (!innermost)
        return -ENOMEM;
    struct op_dictionary_stack *stacks = dictionary->stacks.items;
    for (uint32_t id = 1; id < dictionary->stacks.count; id++) {
        uint32_t caller = innermost[stacks[id].caller];
        innermost[id] = is_inlined(dictionary, stacks[id].frame) ? caller : id;
        if (innermost[id] == id)
            stacks[id].caller = caller;
        else if (caller && !is_truncated(dictionary, stacks[caller].frame))
            stacks[id] = stacks[caller];
    }
    free(innermost);
    return 0;
}

int op_dictionary_open(struct op_dictionary *dictionary, struct op_cursor bytes,
                       bool has_inlined_frames)
{
    dictionary->bytes = bytes;
    dictionary->is_malformed = op_cursor_left(&bytes) > UINT32_MAX;
    int status = 0;
    for (enum op_dictionary_table table = 0; !status && table < OP_DICTIONARY_TABLES; table++)
        status = list_entries(dictionary, table, &bytes);
    if (!status)
        status = list_stacks(dictionary, &bytes);
    if (!status && has_inlined_frames && !dictionary->visitor->inlined_frames)
        status = drop_inlined_frames(dictionary);
    return !status && (bytes.failed || dictionary->is_malformed) ? -EBADMSG : status;
}

static uint32_t add_frame(struct op_dictionary *dictionary, uint32_t id, uint32_t caller)
{
    const struct op_profile_visitor *visitor = dictionary->visitor;
    uint32_t frame = resolve(dictionary, OP_DICTIONARY_FRAMES, id, read_frame);
    uint32_t stack =
        has_failed(dictionary) ? 0 : op_catalog_stack(dictionary->profile, frame, caller);
    if (!visitor->add_inlined || has_failed(dictionary))
        return stack;
    uint64_t address =
        parse_frame(dictionary, entry_at(dictionary, OP_DICTIONARY_FRAMES, id)).address;
    return visitor->add_inlined(visitor->context, stack, address);
}

uint32_t op_dictionary_stack(struct op_dictionary *dictionary, uint32_t id)
{
    struct op_dictionary_stack *stacks = dictionary->stacks.items;
    dictionary->is_malformed |= !id;
    dictionary->path.count = 0;
    for (; id && !stacks[id].resolved;
         id = dictionary->visitor->leaves_only ? 0 : stacks[id].caller) {
        if (OP_ARRAY_APPEND(&dictionary->path, id)) {
            dictionary->profile->index->failed = true;
            return 0;
        }
    }
    uint32_t stack = stacks[id].resolved;
    while (dictionary->path.count) {
        id = dictionary->path.items[--dictionary->path.count];
        stack = stacks[id].resolved = add_frame(dictionary, stacks[id].frame, stack);
    }
    return stack;
}

void op_dictionary_free(struct op_dictionary *dictionary)
{
    for (size_t table = 0; table < OP_DICTIONARY_TABLES; table++)
        OP_ARRAY_FREE(&dictionary->tables[table]);
    OP_ARRAY_FREE(&dictionary->stacks);
    OP_ARRAY_FREE(&dictionary->path);
}
