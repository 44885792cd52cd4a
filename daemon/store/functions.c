#include "daemon/store/functions.h"

/* A function's `stored` holds the segment, the image and the number, from the top bits down. */
#define NUMBER_BITS 28

void op_function_store_free(struct op_function_store *functions)
{
    op_intern_free(&functions->numbers);
    op_buffer_free(&functions->key);
    *functions = (struct op_function_store){0};
}

static bool define_image(struct op_store *store, unsigned image, struct op_function_image *ids)
{
    bool is_compiled = image == OP_COMPILED_IMAGE;
    ids->image = op_encoder_image(
        store->encoder, is_compiled ? OP_IMAGE_RUNTIME_COMPILED : OP_IMAGE_RUNTIME_INTERPRETED,
        is_compiled ? OP_JIT_IMAGE : op_languages[image].image);
    if (ids->image)
        ids->mapping = op_encoder_mapping(store->encoder, ids->image, 0, UINT64_MAX, 0);
    return ids->mapping;
}

/* Returns the function's number, which starts at 1, or 0 if memory has run out. */
static uint64_t define_function(struct op_function_store *functions, struct op_store *store,
                                const struct op_function_frame *frame)
{
    const struct op_source_function *function = frame->function;
    struct op_buffer *key = &functions->key;
    op_buffer_clear(key);
    op_buffer_u8(key, (uint8_t)frame->image);
    op_buffer_u32(key, function->line);
    op_buffer_string(key, function->name);
    op_buffer_string(key, function->file);
    size_t known = functions->numbers.copies.count;
    int64_t index = key->failed ? -ENOMEM : op_intern_id(&functions->numbers, key->data, key->size);
    if (index < 0)
        return 0;
    if ((size_t)index == known) {
        op_names_function(op_encoder_names(store->encoder), functions->images[frame->image].image,
                          (uint64_t)index + 1, function->name,
                          *function->file ? function->file : NULL, function->line);
        /* Long names count as several addresses, so that they too make the segment end in time. */
        for (size_t bytes = 0; bytes < key->size; bytes += 64)
            op_store_add_location(store);
    }
    return (uint64_t)index + 1;
}

struct op_path_frame op_store_function(struct op_function_store *functions, struct op_store *store,
                                       const struct op_function_frame *frame)
{
    if (functions->segment != store->segment) {
        op_function_store_free(functions);
        functions->segment = store->segment;
    }
    struct op_function_image *ids = &functions->images[frame->image];
    uint64_t place = (uint64_t)store->segment << (32 - NUMBER_BITS) | frame->image;
    uint64_t *stored = &frame->function->stored, number = 0;
    if (*stored >> NUMBER_BITS == place)
        number = *stored & ((1U << NUMBER_BITS) - 1);
    else if ((ids->mapping || define_image(store, frame->image, ids)) &&
             (number = define_function(functions, store, frame)))
        *stored = place << NUMBER_BITS | number;

    store->has_failed |= !number;
    return (struct op_path_frame){.address = op_function_address(number, frame->line),
                                  .mapping = number ? ids->mapping | frame->marks : 0};
}
