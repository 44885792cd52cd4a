/*
 * A file, unlike a pipe or socket, needs no reader, never fills up and can be read from the start
 * by a daemon that comes later. Each call is one unbuffered write, so a crash loses nothing, and
 * the kernel does the reading of the code, so a bad pointer is an error and not a fault.
 *
 * This runs in other people's programs, which may fork, cancel the thread, close descriptors that
 * they do not know, or limit the size of their files.
 */
#include "client/opagent/dump_writer.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/clock.h"
#include "libutil/jitdump_format.h"
#include "libutil/table.h"

#define NAME_LIMIT 8191 /* a longer name is cut */
/* A function's machine code is left out if it is larger than CODE_LIMIT, or once the file has grown
 * to FULL_DETAIL_LIMIT. The function still gets its name and lines. */
#define CODE_LIMIT (3 << 20)
#define FULL_DETAIL_LIMIT (256 << 20)
/* Past this many live functions, the earlier ones can no longer be unloaded or given lines. */
#define REMEMBERED_LIMIT (1 << 20)

struct prefix {
    uint32_t type, size;
    uint64_t time;
};

struct load {
    struct prefix prefix;
    uint32_t pid, tid;
    uint64_t vma, address, code_size, index;
};

/* This is global because a process has one such file, and fork handlers take no argument. */
static struct {
    pthread_mutex_t lock;
    pthread_once_t once;
    pid_t pid; /* the process that the file belongs to, or 0 if there is no file */
    int fd;
    struct stat identity;
    uint64_t size, next_index;
    struct op_table sizes;   /* of the code, by its address */
    struct op_table offsets; /* of the latest load in the file, by its `code` pointer */
} dump = {.lock = PTHREAD_MUTEX_INITIALIZER, .once = PTHREAD_ONCE_INIT};

/* The linker's name for our own ELF header, which tells the machine. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

static void lock(void)
{
    pthread_mutex_lock(&dump.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&dump.lock);
}

static void prepare_for_forks(void)
{
    pthread_atfork(lock, unlock, unlock);
}

static int append(const struct iovec *parts, int count)
{
    size_t size = 0;
    for (int i = 0; i < count; i++)
        size += parts[i].iov_len;
    /* Passing the limit would raise SIGXFSZ. */
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && dump.size + size > limit.rlim_cur)
        return -EFBIG;

    ssize_t written = TEMP_FAILURE_RETRY(pwritev(dump.fd, parts, count, (off_t)dump.size));
    if (written == (ssize_t)size) {
        dump.size += size;
        return 0;
    }
    int status = written < 0 ? -errno : -EIO;
    return written > 0 && ftruncate(dump.fd, (off_t)dump.size) ? -errno : status;
}

/* Writes the header, and maps the file, which is how a profiler learns of it. */
static int announce(void)
{
    struct {
        uint32_t magic, version, size, machine, padding, pid;
        uint64_t time, flags;
    } header = {.magic = OP_JITDUMP_MAGIC,
                .version = 1,
                .size = OP_JITDUMP_HEADER_SIZE,
                .machine = __ehdr_start.e_machine,
                .pid = (uint32_t)getpid(),
                .time = op_now()};
    dump.size = 0;
    int status = append(&(struct iovec){&header, sizeof header}, 1);
    if (status)
        return status;
    if (fstat(dump.fd, &dump.identity))
        return -errno;
    void *marker = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump.fd, 0);
    if (marker == MAP_FAILED)
        return -errno;
    madvise(marker, 1, MADV_DONTFORK);
    return 0;
}

/* Creates the file in `folder`, or in memory if that is NULL. */
static int create_in(const char *folder)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s%sjit-%d.dump", folder ? folder : "",
                          folder ? "/" : "", getpid());
    if (length + sizeof "-XXXXXX" > sizeof path)
        return -ENAMETOOLONG;
    dump.fd = folder ? open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                     : memfd_create(path, MFD_CLOEXEC);
    if (dump.fd < 0 && errno == EEXIST) {
        /* That file is an earlier process's, or belongs to another runtime in this process. */
        snprintf(path, sizeof path, "%s/jit-%d-XXXXXX.dump", folder, getpid());
        dump.fd = mkostemps(path, sizeof ".dump" - 1, O_CLOEXEC);
    }
    if (dump.fd < 0)
        return -errno;
    /* A host that has closed its standard streams may still print to them. */
    int high = dump.fd <= STDERR_FILENO ? fcntl(dump.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
    if (high >= 0) {
        close(dump.fd);
        dump.fd = high;
    }
    int status = announce();
    if (status) {
        close(dump.fd);
        if (folder)
            unlink(path);
    }
    return status;
}

static int ensure_open(void)
{
    struct stat now;
    bool ours = dump.pid && !fstat(dump.fd, &now) && now.st_dev == dump.identity.st_dev &&
                now.st_ino == dump.identity.st_ino;
    if (ours && dump.pid == getpid())
        return 0;
    if (ours)
        close(dump.fd);
    dump.pid = 0;
    op_table_clear(&dump.offsets);

    /* Each of these folders can be missing, read-only or mounted noexec. NULL stands for memory. */
    const char *chosen = secure_getenv("JITDUMPDIR");
    const char *folders[] = {chosen, "/tmp", "/var/tmp", NULL};
    int status = -ENOENT;
    for (size_t i = chosen && *chosen ? 0 : 1; status && i < OP_COUNT_OF(folders); i++)
        status = create_in(folders[i]);
    if (!status)
        dump.pid = getpid();
    return status;
}

/* Takes the lock and opens the file. Whatever it returns, the caller must call leave(). */
static int enter(int *cancel_state)
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, cancel_state);
    pthread_once(&dump.once, prepare_for_forks);
    lock();
    return ensure_open();
}

static void leave(int cancel_state)
{
    unlock();
    pthread_setcancelstate(cancel_state, NULL);
}

int op_dump_open(void)
{
    int cancel_state, status = enter(&cancel_state);
    leave(cancel_state);
    return status;
}

struct strings {
    struct op_table indices; /* by pointer */
    struct op_buffer text;
    uint32_t count;
};

static uint32_t index_of(struct strings *strings, const char *text)
{
    uint64_t index = text ? op_table_get(&strings->indices, (uintptr_t)text, 0) : 0;
    if (index || !text)
        return (uint32_t)index;
    op_buffer_string(&strings->text, text);
    op_table_put(&strings->indices, (uintptr_t)text, 0, ++strings->count);
    return strings->count;
}

/* Leaves `record` empty when memory runs out: the name matters more than the lines. */
static void encode_source(struct op_buffer *record, const struct load *load,
                          const struct op_dump_source *source)
{
    struct strings strings = {0};
    struct op_buffer rows = {0};
    uint32_t lead[] = {index_of(&strings, source->file), source->line, 0 /* rows */};
    for (size_t i = 0; i < source->row_count; i++) {
        const struct op_dump_row *row = &source->rows[i];
        if (row->address - load->address >= load->code_size)
            continue;
        uint32_t fields[] = {(uint32_t)(row->address - load->address), row->line,
                             index_of(&strings, row->file), index_of(&strings, row->function)};
        op_buffer_put(&rows, fields, sizeof fields);
        lead[2]++;
    }
    struct {
        struct prefix prefix;
        uint32_t version, flags;
        uint64_t address;
    } head = {{OP_JITDUMP_SOURCE, 0, load->prefix.time},
              OP_JITDUMP_OWN_VERSION,
              source->announced_late ? OP_JITDUMP_ANNOUNCED_LATE : 0,
              load->address};
    size_t size = sizeof head + sizeof strings.count + strings.text.size + sizeof lead + rows.size;
    head.prefix.size = (uint32_t)size;
    op_buffer_put(record, &head, sizeof head);
    op_buffer_put(record, &strings.count, sizeof strings.count);
    op_buffer_put(record, strings.text.data, strings.text.size);
    op_buffer_put(record, lead, sizeof lead);
    op_buffer_put(record, rows.data, rows.size);
    if (record->failed || strings.text.failed || rows.failed || size > UINT32_MAX)
        record->size = 0;
    op_table_free(&strings.indices);
    op_buffer_free(&strings.text);
    op_buffer_free(&rows);
}

static int remember(struct op_table *table, uint64_t key, uint64_t value)
{
    if (table->count >= REMEMBERED_LIMIT)
        op_table_clear(table);
    return value ? op_table_put(table, key, 0, value) : 0;
}

static int write_load(struct load *load, const struct op_buffer *source, const char *name,
                      const void *code)
{
    struct iovec parts[] = {{source->data, source->size},
                            {load, sizeof *load},
                            {(void *)name, strnlen(name, NAME_LIMIT)},
                            {(void *)"", 1},
                            {(void *)code, code ? load->code_size : 0}};
    load->prefix.size = (uint32_t)(sizeof *load + parts[2].iov_len + 1 + parts[4].iov_len);
    return append(parts, OP_COUNT_OF(parts));
}

int op_dump_load(const char *name, uint64_t address, const void *code, uint32_t size,
                 const struct op_dump_source *source)
{
    struct op_buffer described = {0};
    int cancel_state, status = enter(&cancel_state);
    /* An unload needs the size. Without it the name would outlive its code, so none is written. */
    if (!status && !(status = remember(&dump.sizes, address, size))) {
        struct load load = {.prefix = {.type = OP_JITDUMP_LOAD, .time = op_now()},
                            .pid = (uint32_t)dump.pid,
                            .tid = (uint32_t)syscall(SYS_gettid),
                            .vma = address,
                            .address = address,
                            .code_size = size,
                            .index = dump.next_index++};
        if (source)
            encode_source(&described, &load, source);
        bool with_code = code && size <= CODE_LIMIT && dump.size < FULL_DETAIL_LIMIT;
        if (!with_code || write_load(&load, &described, name, code))
            status = write_load(&load, &described, name, NULL);
        if (status)
            op_table_remove(&dump.offsets, (uintptr_t)code, 0);
        else if (!source)
            status = remember(&dump.offsets, (uintptr_t)code, dump.size - load.prefix.size);
    }
    leave(cancel_state);
    op_buffer_free(&described);
    return status;
}

/* Lines must precede their load, so the load is written again, dated a nanosecond later. */
static int repeat_load(uint64_t offset, const struct op_dump_source *source)
{
    struct load load;
    if (pread(dump.fd, &load, sizeof load, (off_t)offset) != sizeof load ||
        load.prefix.size <= sizeof load || load.prefix.size > dump.size - offset)
        return -EIO;
    load.prefix.time++;
    load.index = dump.next_index++;
    size_t size = load.prefix.size - sizeof load;
    struct op_buffer records = {0};
    encode_source(&records, &load, source);
    bool described = records.size;
    op_buffer_put(&records, &load, sizeof load);
    uint8_t *rest = op_buffer_room(&records, size);
    int status = -ENOMEM;
    if (described && rest && !records.failed)
        status = pread(dump.fd, rest, size, (off_t)(offset + sizeof load)) == (ssize_t)size
                     ? append(&(struct iovec){records.data, records.size + size}, 1)
                     : -EIO;
    op_buffer_free(&records);
    return status;
}

int op_dump_add_source(const void *code, const struct op_dump_source *source)
{
    int cancel_state, status = enter(&cancel_state);
    uint64_t offset = op_table_get(&dump.offsets, (uintptr_t)code, 0);
    if (!status && offset)
        status = repeat_load(offset, source);
    leave(cancel_state);
    return status;
}

int op_dump_unload(uint64_t address)
{
    int cancel_state, status = enter(&cancel_state);
    struct {
        struct prefix prefix;
        uint32_t version, flags;
        uint64_t address, size;
    } unload = {.prefix = {OP_JITDUMP_UNLOAD, sizeof unload, op_now()},
                .version = OP_JITDUMP_OWN_VERSION,
                .address = address,
                .size = op_table_remove(&dump.sizes, address, 0)};
    op_table_remove(&dump.offsets, address, 0);
    if (!status && unload.size)
        status = append(&(struct iovec){&unload, sizeof unload}, 1);
    leave(cancel_state);
    return status;
}
