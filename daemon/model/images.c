#include "daemon/model/images.h"

#include <fnmatch.h>
#include <xxhash.h>

#include "libutil/text.h"

/* The memory of all images and mappings. Code that a user maps past their quota goes unnamed. */
#define MEMORY_LIMIT (UINT64_C(512) << 20)
/* This includes the nodes of the range maps that lead to a mapping. */
#define MAPPING_BYTES (sizeof(struct op_mapping) + 192)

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
    op_file_release(image->file);
    op_shared_release(image->store_data);
    op_shared_release(image->unwind);
    op_shared_release(image->runtime);
    op_quota_return(&images->memory, image->user, image_bytes(strlen(image->path)));
    free(image);
}

/*
 * An inode number may pass to another file as soon as the first is unmapped, and not every file
 * system gives generations. So a file that seems to have been unloaded gets a new image, and so
 * does one that may have been rebuilt, or mounted over, since its last process ended.
 */
static bool may_be_another_file(const struct op_image *image, uint32_t pid, uint64_t time,
                                const struct op_mmap *mmap)
{
    struct op_file *file = image->file;
    if (!file)
        return false;
    if (file->unloaded ||
        (file->seen.generation && mmap->generation && file->seen.generation != mmap->generation))
        return true;
    const struct op_mapping *last = TAILQ_LAST(&image->in_use, op_mapping_list);
    if (!last && !image->owner->options.live)
        return image->was_used && !file->is_installed;
    enum op_file_watch_state state = op_file_watch_state(file, time ?: UINT64_MAX);
    if (state != OP_WATCH_NONE)
        return state == OP_WATCH_FIRED;
    if (!last)
        return image->was_used;
    bool is_loaded_again = time && last->pid == pid && last->offset == mmap->offset;
    return is_loaded_again;
}

/* Returns a new reference. */
static struct op_image *find_image(struct op_images *images, struct op_mapper mapper, uint64_t time,
                                   enum op_image_type type, const struct op_mmap *mmap)
{
    uint32_t user = mapper.user;
    /* The path is part of the key because btrfs shows all its subvolumes as one device. */
    size_t length = op_mapped_path_length(mmap->path);
    uint64_t place = XXH3_64bits_withSeed(
        mmap->path, length, (uint64_t)mmap->major << 40 | (uint64_t)mmap->minor << 8 | type);
    uint64_t file =
        mmap->build_id_size ? XXH3_64bits(mmap->build_id, mmap->build_id_size) : mmap->inode;
    /* A 32-bit process has another vdso than the loader, which reads its own. */
    bool is_other_vdso = type == OP_IMAGE_VDSO && mmap->start <= UINT32_MAX;
    bool has_file = type == OP_IMAGE_FILE || is_other_vdso;
    /* The user is not hashed, because a path can be chosen for its hash. */
    uint64_t key[2] = {op_hash_pair(file + is_other_vdso, place, 0), place << 32 | user};
    struct op_image *image = op_table_get_pointer(&images->by_key, key[0], key[1]);
    if (image && !may_be_another_file(image, mapper.pid, time, mmap))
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
    TAILQ_INIT(&image->in_use);
    if (has_file)
        image->file =
            op_file_create(images->opener, user, mapper.pid, images->options.live ? time : 0, mmap);
    if ((has_file && !image->file) ||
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

static struct op_mapping *create_mapping(struct op_images *images, struct op_mapper mapper,
                                         uint64_t time, enum op_image_type type,
                                         const struct op_mmap *mmap)
{
    struct op_image *image = find_image(images, mapper, time, type, mmap);
    struct op_mapping *mapping = image ? malloc(sizeof *mapping) : NULL;
    if (!mapping || !op_quota_take(&images->memory, mapper.user, MAPPING_BYTES)) {
        free(mapping);
        op_shared_release(image);
        return NULL;
    }
    *mapping = (struct op_mapping){.shared = {1, destroy_mapping},
                                   .image = image,
                                   .start = mmap->start,
                                   .end = mmap->end,
                                   .offset = mmap->offset,
                                   .pid = mapper.pid,
                                   .is_program = mapper.is_program,
                                   .is_from_record = time != 0};
    return mapping;
}

static bool is_shared_memory(const char *path)
{
    static const char *const prefixes[] = {"/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"};
    return op_begins_with_any(path, prefixes, OP_COUNT_OF(prefixes));
}

/* These have a path, yet hold no file's code. The last is how a runtime announces its jitdump. */
static bool only_looks_like_a_file(const char *path)
{
    return is_shared_memory(path) || !strncmp(path, "//", 2) ||
           (strstr(path, "/jit-") && !fnmatch("*/jit-[0-9]*.dump*", path, 0));
}

struct op_mapping *op_images_map_for(struct op_images *images, struct op_mapper mapper,
                                     uint64_t time, const struct op_mmap *mmap)
{
    bool is_elf_in_memfd = (mapper.is_program && op_is_memfd(mmap)) || op_is_memfd_library(mmap);
    if (mmap->path[0] != '/' || (only_looks_like_a_file(mmap->path) && !is_elf_in_memfd)) {
        struct op_mmap plain = {.start = mmap->start,
                                .end = mmap->end,
                                .path = mmap->path[0] == '[' ? mmap->path : "anon"};
        /* Only a running process can supply the 32-bit vdso. */
        bool vdso =
            !strcmp(mmap->path, "[vdso]") && (mmap->start > UINT32_MAX || images->options.live);
        struct op_mapping *mapping =
            create_mapping(images, mapper, time, vdso ? OP_IMAGE_VDSO : OP_IMAGE_ANON, &plain);
        if (mapping)
            mapping->is_shared_memory = is_shared_memory(mmap->path);
        return mapping;
    }
    return create_mapping(images, mapper, time, OP_IMAGE_FILE, mmap);
}

struct op_mapping *op_images_map(struct op_images *images, uint32_t pid, uint64_t time,
                                 const struct op_mmap *mmap)
{
    return op_images_map_for(images, (struct op_mapper){.pid = pid}, time, mmap);
}

int op_images_start(struct op_images *images, const struct op_images_options *options)
{
    *images = (struct op_images){.options = *options,
                                 .opener = op_loader_opener(options->loader),
                                 .memory.limit = MEMORY_LIMIT};
    TAILQ_INIT(&images->recent);
    struct op_mapper ours = {.user = OP_TRUSTED_USER};
    struct op_mmap text = {.end = UINT64_MAX, .path = "/no-vmlinux"};
    if (options->kernel) {
        const struct op_kernel_text *known = options->kernel;
        text = (struct op_mmap){.start = known->start, .end = known->end, .path = known->path};
    }
    images->kernel_text = create_mapping(images, ours, 0, OP_IMAGE_KERNEL, &text);
    images->kernel_rest = create_mapping(images, ours, 0, OP_IMAGE_KERNEL_ANON,
                                         &(struct op_mmap){.end = UINT64_MAX, .path = "anon"});
    images->truncated = create_mapping(images, ours, 0, OP_IMAGE_TRUNCATED,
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
    *images = (struct op_images){0};
}
