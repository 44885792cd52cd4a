#include "libsession/read/frame_choice.h"

static enum op_image_type image_type_at(const struct op_definitions *definitions,
                                        const struct op_defined_location *location)
{
    uint32_t mapping = location->mapping % OP_SEGMENT_ID_LIMIT;
    return OP_DEFINED(definitions->images, OP_DEFINED(definitions->mappings, mapping)->image)->type;
}

static bool is_shown(const struct op_definitions *definitions,
                     const struct op_defined_location *location, enum op_frame_choice choice,
                     uint32_t hidden_marks)
{
    enum op_image_type type = image_type_at(definitions, location);
    if (location->mapping & hidden_marks)
        return false;
    if (choice == OP_FRAMES_NATIVE)
        return type != OP_IMAGE_RUNTIME_INTERPRETED;
    return choice == OP_FRAMES_ALL || type == OP_IMAGE_RUNTIME_INTERPRETED ||
           type == OP_IMAGE_RUNTIME_COMPILED || type == OP_IMAGE_ANON || type == OP_IMAGE_TRUNCATED;
}

static int keep_shown(struct op_definitions *definitions, enum op_frame_choice choice,
                      uint32_t hidden_marks)
{
    /* Most segments have nothing to leave out, and their stacks need not be visited. */
    if (choice == OP_FRAMES_ALL && !hidden_marks)
        return 0;
    /* For each stack, the id of the innermost of its frames that is shown, or 0. */
    uint32_t *innermost = calloc(definitions->stacks.count, sizeof *innermost);
    if (!innermost)
        return -ENOMEM;
    struct op_defined_stack *stacks = definitions->stacks.items;
    for (uint32_t id = 1; id < definitions->stacks.count; id++) {
        uint32_t caller = innermost[stacks[id].caller];
        if (is_shown(definitions, OP_DEFINED(definitions->locations, stacks[id].location), choice,
                     hidden_marks)) {
            innermost[id] = id;
            stacks[id].caller = caller;
            continue;
        }
        innermost[id] = caller;
        /* A stack that would be left with nothing, or with only [truncated], stays as it is. */
        const struct op_defined_location *leaf =
            OP_DEFINED(definitions->locations, stacks[caller].location);
        if (caller && image_type_at(definitions, leaf) != OP_IMAGE_TRUNCATED)
            stacks[id] = stacks[caller];
    }
    free(innermost);
    return 0;
}

/* A summary has had the first step and gets the second when it is read, so they are kept apart. */
int op_choose_frames(struct op_definitions *definitions, const struct op_profile_visitor *visitor)
{
    uint32_t marks = 0;
    for (size_t i = 0; i < definitions->locations.count; i++)
        marks |= definitions->locations.items[i].mapping;
    return keep_shown(definitions, visitor->frames,
                      visitor->frames == OP_FRAMES_NATIVE ? 0 : marks & OP_MARK_INTERPRETER)
               ?: keep_shown(definitions, OP_FRAMES_ALL,
                             visitor->inlined_frames ? 0 : marks & OP_MARK_INLINED);
}
