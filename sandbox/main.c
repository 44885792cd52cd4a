/*
 * oprofiled-loader: parses other users' ELF files, perf maps and jitdumps for the collector, with
 * no privileges and nothing open but what it is handed. If a file makes it crash or hang, the
 * collector starts another.
 */
#include <elf.h>
#include <link.h>
#include <malloc.h>
#include <poll.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libimage/elf/elf.h"
#include "libimage/unwind/compile.h"
#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "sandbox/parse_service.h"
#include "sandbox/sandbox.h"

enum {
    CACHE_LIMIT = 128,
    CACHE_BYTES_LIMIT = 512 << 20,
};
#define KEEP_IN_USE (120 * OP_SECOND)
/* Long enough for a build to run its compiler again, short enough not to block an unmount. */
#define KEEP_RELEASED OP_SECOND

struct cached {
    struct op_file_identity file;
    struct op_elf *elf; /* NULL if the slot is free */
    uint64_t expires;
};

struct loader {
    struct cached cache[CACHE_LIMIT];
    uint64_t offsets[OP_LOADER_OFFSET_LIMIT];
    struct op_parse_service parsers;
};

static bool receive_all(void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(OP_LOADER_SOCKET, (char *)bytes + done, size - done, MSG_WAITALL);
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

static bool receive_request(struct loader *loader, struct op_loader_request *request, int *fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *fd)];
    struct iovec part = {request, sizeof *request};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    if (recvmsg(OP_LOADER_SOCKET, &message, MSG_WAITALL) != sizeof *request ||
        request->offset_count > OP_LOADER_OFFSET_LIMIT)
        return false;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *fd = -1;
    if (rights)
        memcpy(fd, CMSG_DATA(rights), sizeof *fd);
    return receive_all(loader->offsets, request->offset_count * sizeof(uint64_t));
}

static int open_vdso(struct op_elf **elf)
{
    const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);
    if (!header)
        return -ENOENT;
    return op_elf_open_memory(header, header->e_shoff + header->e_shnum * header->e_shentsize, elf,
                              NULL);
}

static void evict(struct cached *slot)
{
    op_elf_close(slot->elf);
    *slot = (struct cached){0};
}

/* The file's slot, or else the one to replace. */
static struct cached *find_slot(struct loader *loader, const struct op_file_identity *file,
                                bool *found)
{
    struct cached *oldest = loader->cache;
    for (struct cached *slot = loader->cache; slot < loader->cache + CACHE_LIMIT; slot++) {
        if ((*found = slot->elf && !memcmp(&slot->file, file, sizeof *file)))
            return slot;
        if (slot->expires < oldest->expires)
            oldest = slot;
    }
    return oldest;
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

static bool send_answer(int status, struct op_buffer *body)
{
    if (!status && (body->failed || body->size > OP_LOADER_ANSWER_LIMIT - 4))
        status = -ENOMEM;
    if (status)
        body->size = 0;
    struct op_buffer header = {0};
    op_buffer_u32(&header, (uint32_t)body->size + 4);
    op_buffer_u32(&header, (uint32_t)-status);
    bool sent = !header.failed && !op_write_all(OP_LOADER_SOCKET, header.data, header.size) &&
                !op_write_all(OP_LOADER_SOCKET, body->data, body->size);
    op_buffer_free(&header);
    op_buffer_free(body);
    return sent;
}

/* So that one user's huge files leave memory for the next file. */
static void trim_cache(struct loader *loader, const struct cached *keep)
{
    for (;;) {
        struct mallinfo2 heap = mallinfo2();
        struct cached *oldest = NULL;
        for (struct cached *slot = loader->cache; slot < loader->cache + CACHE_LIMIT; slot++) {
            if (slot->elf && slot != keep && (!oldest || slot->expires < oldest->expires))
                oldest = slot;
        }
        if (!oldest || heap.uordblks + heap.hblkhd <= CACHE_BYTES_LIMIT)
            break;
        evict(oldest);
    }
    malloc_trim(0);
}

static bool was_rewritten(const struct op_loader_request *request, int fd)
{
    struct stat status;
    return request->file.size && !fstat(fd, &status) &&
           ((uint64_t)status.st_size != request->file.size ||
            op_nanoseconds(status.st_mtim) != request->modified);
}

static bool serve_file(struct loader *loader, const struct op_loader_request *request, int fd)
{
    bool found;
    struct cached *slot = find_slot(loader, &request->file, &found);
    if (request->question == OP_LOADER_RELEASE) {
        if (found)
            slot->expires = op_now() + KEEP_RELEASED;
        return true;
    }
    int status = 0;
    if (!found) {
        evict(slot);
        slot->file = request->file;
        status = request->file.size ? op_elf_open(fd, &slot->elf, NULL) : open_vdso(&slot->elf);
    }
    struct op_buffer body = {0};
    if (!status) {
        slot->expires = op_now() + KEEP_IN_USE;
        status = request->question == OP_LOADER_NAMES
                     ? answer_names(slot->elf, loader->offsets, request->offset_count, &body)
                     : op_unwind_compile(slot->elf, &body, NULL);
    }
    /* Asked last, because the file may change while it is read. */
    if (was_rewritten(request, fd)) {
        evict(slot);
        status = -ESTALE;
    }
    bool sent = send_answer(status, &body);
    if (!found || request->question == OP_LOADER_UNWIND)
        trim_cache(loader, slot);
    return sent;
}

static bool serve_parse(struct loader *loader, const struct op_loader_request *request)
{
    struct op_buffer body = {0};
    uint8_t *bytes = malloc(request->parse.size + 1);
    bool served =
        bytes && receive_all(bytes, request->parse.size) &&
        send_answer(op_parse_service_feed(&loader->parsers, request, loader->offsets, bytes, &body),
                    &body);
    free(bytes);
    return served;
}

static bool serve(struct loader *loader, const struct op_loader_request *request, int fd)
{
    if (request->question == OP_LOADER_PARSE)
        return serve_parse(loader, request);
    if (request->question != OP_LOADER_END_PARSE)
        return serve_file(loader, request, fd);
    op_parse_service_end(&loader->parsers, request->parse.id);
    return true;
}

/* Returns when the next file expires. */
static uint64_t evict_expired(struct loader *loader)
{
    uint64_t now = op_now(), next = UINT64_MAX;
    bool evicted = false;
    for (struct cached *slot = loader->cache; slot < loader->cache + CACHE_LIMIT; slot++) {
        if (slot->elf && slot->expires <= now) {
            evict(slot);
            evicted = true;
        } else if (slot->elf) {
            next = OP_MIN(next, slot->expires);
        }
    }
    if (evicted)
        malloc_trim(0);
    return next;
}

int main(void)
{
    closefrom(STDERR_FILENO + 1);
    prctl(PR_SET_NAME, OP_LOADER_PROGRAM, 0, 0, 0);
    if (!op_enter_sandbox())
        return EXIT_FAILURE;
    struct loader loader = {0};
    for (bool connected = true; connected;) {
        struct pollfd socket = {.fd = OP_LOADER_SOCKET, .events = POLLIN};
        if (poll(&socket, 1, op_milliseconds_until(evict_expired(&loader))) <= 0)
            continue;
        struct op_loader_request request;
        int fd = -1;
        connected = receive_request(&loader, &request, &fd) && serve(&loader, &request, fd);
        op_close(&fd);
    }
    _exit(EXIT_SUCCESS);
}
