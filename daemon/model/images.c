#include "daemon/model/images.h"

#include <fnmatch.h>
#include <time.h>
#include <xxhash.h>

#include "libutil/clock.h"

/* A file that is mapped again is checked for a change, but no more often than this. */
#define CHANGE_CHECK_INTERVAL (20 * OP_MILLISECOND)
/* The kernel does not report munmap, so an unloaded library stays open for about this long. */
#define UNLOAD_CHECK_INTERVAL (5 * OP_SECOND / 2)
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

/* Makes sure that no later mapping gets this image. */
static void stop_sharing(struct op_image *image)
{
    struct op_table *by_key = &image->owner->by_key;
    if (op_table_get_pointer(by_key, image->key[0], image->key[1]) == image)
        op_table_remove(by_key, image->key[0], image->key[1]);
}

static void destroy_image(struct op_shared *shared)
{
    struct op_image *image = (struct op_image *)shared;
    struct op_images *images = image->owner;
    stop_sharing(image);
    op_file_release(image->file);
    op_shared_release(image->store_data);
    op_shared_release(image->unwind);
    op_shared_release(image->runtime);
    op_quota_return(&images->memory, image->user, image_bytes(strlen(image->path)));
    free(image);
}

/*
 * An inode number may pass to another file as soon as the first is unmapped, and not every file
 * system gives generations. So a file that seems to have been unloaded gets a new image.
 */
static bool may_be_another_file(const struct op_image *image, uint32_t pid, uint64_t time,
                                const struct op_mmap *mmap)
{
    const struct op_file *file = image->file;
    if (!file)
        return false;
    const struct op_mapping *last = TAILQ_LAST(&image->in_use, op_mapping_list);
    bool loaded_again = time && last && last->pid == pid && last->offset == mmap->offset;
    return loaded_again || file->unloaded ||
           (file->seen.generation && mmap->generation && file->seen.generation != mmap->generation);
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
                                   .is_program = mapper.is_program};
    return mapping;
}

static bool is_shared_memory(const char *path)
{
    static const char *const patterns[] = {"/memfd:*", "/dev/zero*", "/SYSV*", "/anon_hugepage*"};
    for (size_t i = 0; i < OP_COUNT_OF(patterns); i++) {
        if (!fnmatch(patterns[i], path, 0))
            return true;
    }
    return false;
}

/* These have a path, yet hold no file's code. The last is how a runtime announces its jitdump. */
static bool only_looks_like_a_file(const char *path)
{
    return is_shared_memory(path) || !fnmatch("//*", path, 0) ||
           !fnmatch("*/jit-[0-9]*.dump*", path, 0);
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

static struct op_file_place place_of(const struct op_mapping *mapping)
{
    return (struct op_file_place){mapping->pid, mapping->start, mapping->end};
}

static void end_use(struct op_shared *use)
{
    struct op_mapping *mapping = (void *)((char *)use - offsetof(struct op_mapping, use));
    struct op_image *image = mapping->image;
    TAILQ_REMOVE(&image->in_use, mapping, link);
    if (TAILQ_EMPTY(&image->in_use)) {
        LIST_REMOVE(image, link);
        if (!image->file->stable) /* It may be rebuilt, or mounted over, before it runs again. */
            stop_sharing(image);
        op_file_unmapped(image->file);
    }
    op_shared_release(mapping);
}

void op_images_use(struct op_range_map *files, uint64_t start, uint64_t end,
                   struct op_mapping *mapping, uint64_t time)
{
    struct op_image *image = mapping ? mapping->image : NULL;
    if (!image || !image->file) {
        op_range_map_put(files, start, end, NULL);
        return;
    }
    bool is_new = TAILQ_EMPTY(&image->in_use);
    if (is_new)
        LIST_INSERT_HEAD(&image->owner->in_use, image, link);
    TAILQ_INSERT_TAIL(&image->in_use, mapping, link);
    op_shared_retain(mapping);
    mapping->use = (struct op_shared){1, end_use};
    op_range_map_put(files, start, end, &mapping->use);
    op_shared_release(&mapping->use);

    /* A recording's files are in no hurry, and are opened when their names are ordered. */
    if (image->owner->options.live &&
        (is_new || time > image->last_check + CHANGE_CHECK_INTERVAL)) {
        image->last_check = time;
        op_file_examine(image->file, place_of(mapping));
    }
}

void op_mapping_need_file(struct op_mapping *mapping, enum op_file_part part, uint32_t pid)
{
    mapping->pid = pid; /* The process that made it may have ended, and left it to a child. */
    if (mapping->image->file && mapping->image->owner->options.live)
        op_file_need(mapping->image->file, part, place_of(mapping));
}

/* Returns 0 if the process has ended. */
static uint64_t cpu_time_of(uint32_t pid)
{
    clockid_t clock;
    struct timespec time;
    return clock_getcpuclockid((pid_t)pid, &clock) || clock_gettime(clock, &time)
               ? 0
               : op_nanoseconds(time);
}

/* As long as one process has the file, holding it is harmless, so only the oldest is looked at. */
static void check_unloaded(struct op_image *image)
{
    const struct op_mapping *mapping = TAILQ_FIRST(&image->in_use);
    uint64_t cpu_time;
    while (!(cpu_time = cpu_time_of(mapping->pid)) && TAILQ_NEXT(mapping, link))
        mapping = TAILQ_NEXT(mapping, link);
    if (image->file->stable) /* If the opener has put off holding it, the time has come. */
        op_file_need(image->file, OP_PART_NOTHING, place_of(mapping));
    /* A program cannot be unloaded, and a process that has not run has unloaded nothing. */
    if (mapping->is_program || (cpu_time && cpu_time == image->checked_cpu_time))
        return;
    image->checked_cpu_time = cpu_time;
    op_file_check_unloaded(image->file, place_of(mapping));
}

void op_images_find_unloaded(struct op_images *images, uint64_t now)
{
    if (!images->options.live || now < images->next_unload_check)
        return;
    images->next_unload_check = now + UNLOAD_CHECK_INTERVAL;
    for (struct op_image *image = LIST_FIRST(&images->in_use); image;
         image = LIST_NEXT(image, link)) {
        if (!image->file->unloaded)
            check_unloaded(image);
    }
}

int op_images_start(struct op_images *images, const struct op_images_options *options)
{
    *images = (struct op_images){.options = *options,
                                 .opener = op_loader_opener(options->loader),
                                 .memory.limit = MEMORY_LIMIT};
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
