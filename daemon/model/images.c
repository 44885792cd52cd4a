#include "daemon/model/images.h"

#include <fnmatch.h>
#include <xxhash.h>

#include "libutil/clock.h"

#define CHECK_INTERVAL (20 * OP_MILLISECOND)
#define MEMORY_LIMIT (UINT64_C(512) << 20)
/* With the entries that lead to it. */
#define MAPPING_BYTES (sizeof(struct op_mapping) + 128)

static size_t image_bytes(size_t path_length)
{
    return sizeof(struct op_image) + sizeof(struct op_file) + 2 * path_length + 128;
}

bool op_images_chosen(const struct op_images *images, const char *path)
{
    for (size_t i = 0; i < images->options.chosen_count; i++) {
        if (!strcmp(images->options.chosen[i], path))
            return true;
    }
    return false;
}

static void destroy_image(struct op_shared *shared)
{
    struct op_image *image = (struct op_image *)shared;
    struct op_images *images = image->owner;
    if (op_table_get_pointer(&images->by_key, image->key[0], image->key[1]) == image)
        op_table_remove(&images->by_key, image->key[0], image->key[1]);
    if (image->file && image->store_data)
        op_loader_forget(images->options.loader, image->file);
    else
        op_file_release(image->file);
    op_shared_release(image->store_data);
    op_shared_release(image->unwind);
    op_quota_return(&images->memory, image->user, image_bytes(strlen(image->path)));
    free(image);
}

/* Returns a new reference. */
static struct op_image *find_image(struct op_images *images, uint32_t user, enum op_image_type type,
                                   const struct op_mmap *mmap)
{
    /* The path is part of the key because btrfs shows all its subvolumes as one device. */
    size_t length = op_mapped_path_length(mmap->path);
    uint64_t place = XXH3_64bits_withSeed(
        mmap->path, length, (uint64_t)mmap->major << 40 | (uint64_t)mmap->minor << 8 | type);
    uint64_t file =
        mmap->build_id_size ? XXH3_64bits(mmap->build_id, mmap->build_id_size) : mmap->inode;
    /* The user is not hashed, because a path can be chosen for its hash. */
    uint64_t key[2] = {op_hash_pair(file, place, 0), place << 32 | user};
    struct op_image *image = op_table_get_pointer(&images->by_key, key[0], key[1]);
    uint64_t generation = image && image->file ? image->file->seen.generation : 0;
    if (image && (!generation || !mmap->generation || generation == mmap->generation))
        return op_shared_retain(image);

    image = calloc(1, sizeof *image + length + 1);
    if (!image || !op_quota_take(&images->memory, user, image_bytes(length))) {
        free(image);
        return NULL;
    }
    *image = (struct op_image){.shared = {1, destroy_image},
                               .owner = images,
                               .type = type,
                               .user = user,
                               .key = {key[0], key[1]}};
    image->path = memcpy(image + 1, mmap->path, length);
    image->chosen = op_images_chosen(images, image->path);
    if ((type == OP_IMAGE_FILE && !(image->file = op_file_create(images->opener, user, mmap))) ||
        op_table_put(&images->by_key, key[0], key[1], (uintptr_t)image)) {
        destroy_image(&image->shared);
        return NULL;
    }
    return image;
}

static void destroy_mapping(struct op_shared *shared)
{
    struct op_image *image = ((struct op_mapping *)shared)->image;
    op_quota_return(&image->owner->memory, image->user, MAPPING_BYTES);
    op_shared_release(((struct op_mapping *)shared)->store_data);
    op_shared_release(image);
    free(shared);
}

static struct op_mapping *create_mapping(struct op_images *images, uint32_t user,
                                         enum op_image_type type, const struct op_mmap *mmap)
{
    struct op_image *image = find_image(images, user, type, mmap);
    struct op_mapping *mapping = image ? malloc(sizeof *mapping) : NULL;
    if (!mapping || !op_quota_take(&images->memory, user, MAPPING_BYTES)) {
        free(mapping);
        op_shared_release(image);
        return NULL;
    }
    *mapping = (struct op_mapping){.shared = {1, destroy_mapping},
                                   .image = image,
                                   .start = mmap->start,
                                   .end = mmap->end,
                                   .offset = mmap->offset};
    return mapping;
}

/* Memory that has a path, yet holds no file's code. The last is a jitdump's marker. */
static bool only_looks_like_a_file(const char *path)
{
    static const char *const patterns[] = {"//*",    "/memfd:*",        "/dev/zero*",
                                           "/SYSV*", "/anon_hugepage*", "*/jit-[0-9]*.dump*"};
    for (size_t i = 0; i < OP_COUNT_OF(patterns); i++) {
        if (!fnmatch(patterns[i], path, 0))
            return true;
    }
    return false;
}

struct op_mapping *op_images_map_for(struct op_images *images, struct op_mapper mapper,
                                     uint64_t time, const struct op_mmap *mmap)
{
    bool executed_memfd = mapper.is_program && !fnmatch("/memfd:*", mmap->path, 0);
    if (mmap->path[0] != '/' || (only_looks_like_a_file(mmap->path) && !executed_memfd)) {
        struct op_mmap plain = {.start = mmap->start,
                                .end = mmap->end,
                                .path = mmap->path[0] == '[' ? mmap->path : "anon"};
        /* A 32-bit process has another vdso than the loader, which reads its own. */
        bool vdso = !strcmp(mmap->path, "[vdso]") && mmap->start > UINT32_MAX;
        return create_mapping(images, mapper.user, vdso ? OP_IMAGE_VDSO : OP_IMAGE_ANON, &plain);
    }
    struct op_mapping *mapping = create_mapping(images, mapper.user, OP_IMAGE_FILE, mmap);
    struct op_image *image = mapping ? mapping->image : NULL;
    if (image && (!image->file->is_open || time > image->last_attempt + CHECK_INTERVAL)) {
        image->last_attempt = time;
        op_file_open_soon(image->file, mapper.pid, mmap->start, mmap->end,
                          images->options.live ? time : 0);
    }
    return mapping;
}

struct op_mapping *op_images_map(struct op_images *images, uint32_t pid, uint64_t time,
                                 const struct op_mmap *mmap)
{
    return op_images_map_for(images, (struct op_mapper){.pid = pid}, time, mmap);
}

int op_images_start(struct op_images *images, const struct op_images_options *options)
{
    *images = (struct op_images){.options = *options, .memory.limit = MEMORY_LIMIT};
    int status = op_opener_start(options->root, &images->opener);
    if (status)
        return status;
    struct op_mmap text = {.end = UINT64_MAX, .path = "/no-vmlinux"};
    if (options->kernel) {
        const struct op_kernel_text *known = options->kernel;
        text = (struct op_mmap){.start = known->start, .end = known->end, .path = known->path};
    }
    images->kernel_text = create_mapping(images, OP_TRUSTED_USER, OP_IMAGE_KERNEL, &text);
    images->kernel_rest = create_mapping(images, OP_TRUSTED_USER, OP_IMAGE_KERNEL_ANON,
                                         &(struct op_mmap){.end = UINT64_MAX, .path = "anon"});
    images->truncated = create_mapping(images, OP_TRUSTED_USER, OP_IMAGE_TRUNCATED,
                                       &(struct op_mmap){.end = 1, .path = "[truncated]"});
    return images->kernel_text && images->kernel_rest && images->truncated ? 0 : -ENOMEM;
}

void op_images_stop(struct op_images *images)
{
    op_shared_release(images->kernel_text);
    op_shared_release(images->kernel_rest);
    op_shared_release(images->truncated);
    op_table_free(&images->by_key);
    op_quota_free(&images->memory);
    op_opener_stop(images->opener);
    *images = (struct op_images){0};
}
