#include "libquery/inlined.h"

#include "libquery/binaries.h"
#include "libsession/read/catalog.h"

static uint32_t add_frame(struct op_profile *profile, uint32_t image, uint64_t address,
                          const struct op_location *place)
{
    struct op_profile_symbol symbol = {
        .image = image,
        .name = op_catalog_text(profile, place->function),
        .named = true,
        .inlined = true,
        .file = place->file ? op_catalog_text(profile, place->file) : NULL,
        .line = place->first_line,
    };
    struct op_profile_frame frame = {.symbol = op_catalog_symbol(profile, &symbol),
                                     .address = address,
                                     .line = place->line,
                                     .inlined = true};
    return op_catalog_frame(profile, frame);
}

/* Appends the chain at an address to the query's, and returns its place plus one, or 0. */
static size_t add_chain(struct op_query *query, uint32_t symbol, uint64_t address)
{
    struct op_location chain[OP_INLINE_LIMIT];
    size_t count = op_query_locate(query, symbol, address, chain);
    size_t start = query->inlined_frames.count;
    if (OP_ARRAY_RESERVE(&query->inlined_frames, start + count + 1) ||
        op_table_put(&query->inlined_chains, symbol, address, start + 1))
        return 0;
    uint32_t image = query->profile->symbols.items[symbol].image;
    uint32_t *frames = query->inlined_frames.items;
    while (count--)
        if (chain[count].function)
            frames[query->inlined_frames.count++] =
                add_frame(query->profile, image, address, &chain[count]) + 1;
    frames[query->inlined_frames.count++] = 0;
    return start + 1;
}

uint32_t op_inlined_extend(struct op_query *query, uint32_t stack, uint64_t address)
{
    struct op_profile *profile = query->profile;
    uint32_t symbol = profile->frames.items[profile->stacks.items[stack].frame].symbol;
    const struct op_binary *binary = op_query_binary(query, profile->symbols.items[symbol].image);
    if (binary ? !binary->source : !profile->symbols.items[symbol].lines.size)
        return stack;
    size_t chain =
        op_table_get(&query->inlined_chains, symbol, address) ?: add_chain(query, symbol, address);
    profile->index->failed |= !chain;
    if (profile->index->failed)
        return stack;
    for (const uint32_t *frame = &query->inlined_frames.items[chain - 1]; *frame; frame++)
        stack = op_catalog_stack(profile, *frame - 1, stack);
    return stack;
}
