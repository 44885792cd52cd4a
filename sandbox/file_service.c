#include "sandbox/file_service.h"

#include <elf.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "libimage/elf/elf.h"
#include "libutil/clock.h"
#include "libutil/old_libc.h"
#include "sandbox/inspect_service.h"

/* Past either limit, the file whose need ends first is forgotten, and read again if need be. */
enum {
    CACHE_LIMIT = 512,
    CACHE_BYTES_LIMIT = 512 << 20,
};
/* A file is cached for this long after the last question about it. While the cache is small, it is
 * for the second time, because on an idle machine the questions are minutes apart. */
#define MAPPED_LIFETIME (120 * OP_SECOND)
#define LONG_LIFETIME (3600 * OP_SECOND)
#define SMALL_CACHE_BYTES (4 << 20)
/* A file that is neither mapped nor watched is cached for less, which is enough for its last
 * samples to be named. */
#define UNMAPPED_LIFETIME (10 * OP_SECOND)
/* Files are forgotten only at multiples of this time, so that many share a wake-up and a trim. */
#define EXPIRY_STEP (2 * OP_SECOND)

static int open_vdso(struct op_elf **elf)
{
    const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);
    if (!header)
        return -ENOENT;
    return op_elf_open_memory(header, header->e_shoff + header->e_shnum * header->e_shentsize, elf,
                              NULL);
}

static int answer_names(struct op_elf *elf, const uint64_t *offsets, size_t count,
                        struct op_buffer *answer)
{
    size_t segment_count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &segment_count);
    size_t executable = 0;
    for (size_t i = 0; i < segment_count; i++)
        executable += segments[i].executable;
    op_buffer_string(answer, op_elf_build_id(elf));
    op_buffer_uleb(answer, executable);
    for (size_t i = 0; i < segment_count; i++) {
        if (!segments[i].executable)
            continue;
        op_buffer_uleb(answer, segments[i].offset);
        op_buffer_uleb(answer, segments[i].file_size);
        op_buffer_uleb(answer, segments[i].address);
    }

    struct op_elf_function function = {0};
    for (size_t i = 0; i < count; i++) {
        uint64_t address;
        if (!op_elf_address_of(elf, offsets[i], &address) ||
            (address >= function.start && address < function.end))
            continue;
        int status = op_elf_function_at(elf, address, &function);
        if (status == -ENOMEM)
            return status;
        if (status) {
            function = (struct op_elf_function){0};
            continue;
        }
        op_buffer_uleb(answer, offsets[i] - (address - function.start));
        op_buffer_uleb(answer, function.end - function.start);
        op_buffer_uleb(answer, offsets[i] - (address - function.entry));
        op_buffer_put(answer, function.name,
                      function.name ? strnlen(function.name, OP_LOADER_NAME_LIMIT) : 0);
        op_buffer_u8(answer, 0);
    }
    return 0;
}

static void evict(struct op_file_service *service, struct op_cached_file *file)
{
    op_elf_close(file->elf);
    op_buffer_free(&file->unwind);
    op_buffer_free(&file->debug.frames);
    op_buffer_free(&file->recognition);
    *file = service->cache.items[--service->cache.count];
}

static void make_room(struct op_file_service *service)
{
    while (service->cache.count) {
        if (service->cache.count < CACHE_LIMIT && op_heap_in_use() <= CACHE_BYTES_LIMIT)
            return;
        struct op_cached_file *first = service->cache.items;
        for (size_t i = 1; i < service->cache.count; i++) {
            if (service->cache.items[i].needed_until < first->needed_until)
                first = &service->cache.items[i];
        }
        evict(service, first);
    }
}

static struct op_cached_file *find_or_add(struct op_file_service *service,
                                          const struct op_file_identity *identity)
{
    for (size_t i = 0; i < service->cache.count; i++) {
        if (!memcmp(&service->cache.items[i].identity, identity, sizeof *identity))
            return &service->cache.items[i];
    }
    make_room(service);
    struct op_cached_file *file = OP_ARRAY_PUSH(&service->cache);
    if (file)
        file->identity = *identity;
    return file;
}

static int open_elf(const struct op_cached_file *file, int fd, struct op_elf **elf)
{
    if (!file->identity.size)
        return open_vdso(elf);
    return fd < 0 ? -EBADF : op_elf_open(fd, elf, NULL);
}

/* Makes `file->elf` able to tell its headers and, if `functions` is set, to look those up. */
static int prepare_elf(struct op_cached_file *file, int fd, bool functions)
{
    if (file->elf && (!functions || file->has_names))
        return 0;
    if (file->has_index)
        return fd < 0 ? -EBADF : op_elf_replace_file(file->elf, fd);
    /* Only an image that still has its first descriptor can build an index. */
    struct op_elf *elf;
    int status = open_elf(file, fd, &elf);
    if (status)
        return status;
    op_elf_close(file->elf);
    file->elf = elf;
    if (functions && op_elf_function_at(elf, 0, &(struct op_elf_function){0}) == -ENOMEM)
        return -ENOMEM;
    file->has_index = functions;
    file->has_names = functions && !file->identity.size; /* The vdso is all in memory. */
    return 0;
}

static int prepare_unwind(struct op_cached_file *file, int fd)
{
    struct op_elf *elf;
    if (file->has_unwind)
        return 0;
    int status = open_elf(file, fd, &elf);
    if (status)
        return status;
    op_buffer_clear(&file->unwind);
    file->unwind_status = op_unwind_compile_with(elf, &file->debug, &file->unwind, NULL);
    op_buffer_free(&file->debug.frames);
    file->link = (struct op_debug_link){0};
    if (file->debug.is_wanted)
        op_debug_link_read(elf, &file->link);
    file->has_unwind = file->unwind_status != -ENOMEM;
    op_elf_close(elf);
    malloc_trim(0);
    return 0;
}

static int answer_recognition(struct op_cached_file *file, int fd, struct op_buffer *answer)
{
    if (!file->is_recognised) {
        struct op_elf *elf;
        int status = open_elf(file, fd, &elf);
        if (status)
            return status;
        op_buffer_clear(&file->recognition);
        op_recognise_runtime(elf, &file->recognition);
        file->is_recognised = !file->recognition.failed;
        op_elf_close(elf);
    }
    op_buffer_put(answer, file->recognition.data, file->recognition.size);
    return file->is_recognised ? 0 : -ENOMEM;
}

static int take_debug_file(struct op_cached_file *file, int fd)
{
    struct op_elf *elf;
    if (op_elf_open(fd, &elf, NULL))
        return -ENOENT;
    bool helps = op_debug_link_matches(&file->link, elf) &&
                 !op_unwind_read_debug_frame(elf, &file->debug.frames) && file->debug.frames.size;
    op_elf_close(elf);
    file->has_unwind &= !helps;
    return helps ? 0 : -ENOENT;
}

static int copy_file(struct op_cached_file *file, const struct op_loader_request *request, int fd)
{
    int status = prepare_elf(file, fd, request->copy_names);
    if (!status && request->copy_names)
        file->has_names = !op_elf_load_names(file->elf);
    return status || !request->copy_unwind ? status : prepare_unwind(file, fd);
}

static int answer_question(struct op_cached_file *file, const struct op_loader_request *request,
                           int fd, const uint64_t *offsets, struct op_buffer *answer)
{
    if (request->question == OP_LOADER_RECOGNISE)
        return answer_recognition(file, fd, answer);
    if (request->question == OP_LOADER_COPY)
        return copy_file(file, request, fd);
    if (request->question == OP_LOADER_NAMES)
        return prepare_elf(file, fd, request->offset_count)
                   ?: answer_names(file->elf, offsets, request->offset_count, answer);
    int status = prepare_unwind(file, fd) ?: file->unwind_status;
    if (status)
        return status;
    op_buffer_string(answer, file->link.build_id);
    op_buffer_string(answer, file->link.name);
    op_buffer_put(answer, file->unwind.data, file->unwind.size);
    return 0;
}

static bool has_changed(const struct op_file_identity *identity, int fd)
{
    struct stat status;
    return fd >= 0 && !fstat(fd, &status) &&
           ((uint64_t)status.st_size != identity->size ||
            op_nanoseconds(status.st_mtim) != identity->modified);
}

static void set_lifetime(struct op_cached_file *file, const struct op_loader_request *request)
{
    uint64_t now = op_now();
    /* Every mapped file is recognised, and most are never sampled, so these are the first to go. */
    if (request->question == OP_LOADER_RECOGNISE) {
        file->needed_until = OP_MAX(file->needed_until, now + UNMAPPED_LIFETIME / 2);
        file->expires = OP_MAX(file->expires, file->needed_until);
        return;
    }
    file->expires = file->needed_until = now + UNMAPPED_LIFETIME;
    if (request->file_is_mapped || request->file_is_watched)
        file->expires =
            now + (op_heap_in_use() < SMALL_CACHE_BYTES ? LONG_LIFETIME : MAPPED_LIFETIME);
    if (request->file_is_mapped)
        file->needed_until = file->expires;
}

int op_file_service_answer(struct op_file_service *service, const struct op_loader_request *request,
                           int fd, const uint64_t *offsets, struct op_buffer *answer)
{
    struct op_cached_file *file = find_or_add(service, &request->file);
    if (!file)
        return -ENOMEM;
    if (request->question == OP_LOADER_DEBUG_FILE)
        return take_debug_file(file, fd);
    bool had_index = file->has_index;
    int status = answer_question(file, request, fd, offsets, answer);
    if (file->elf)
        op_elf_replace_file(file->elf, -1);
    if (file->has_index && !had_index)
        malloc_trim(0);
    set_lifetime(file, request);
    /* This is checked last, because the file may change while it is read. */
    if (!has_changed(&request->file, fd))
        return status;
    evict(service, file);
    return -ESTALE;
}

uint64_t op_file_service_expire(struct op_file_service *service)
{
    uint64_t now = op_now() / EXPIRY_STEP * EXPIRY_STEP, next = UINT64_MAX;
    size_t count = service->cache.count;
    for (size_t i = count; i--;) {
        if (service->cache.items[i].expires <= now)
            evict(service, &service->cache.items[i]);
        else
            next = OP_MIN(next, service->cache.items[i].expires);
    }
    if (service->cache.count < count)
        malloc_trim(0);
    return service->cache.count ? (next + EXPIRY_STEP - 1) / EXPIRY_STEP * EXPIRY_STEP : next;
}
