#include "tools/opimport/perf_file.h"

#include <inttypes.h>

#include "libkernel/perf/abi.h"
#include "libutil/text.h"

/* The records that perf adds to the kernel's. */
enum {
    RECORD_ATTR = 64,
    RECORD_EVENT_TYPE = 65,
    RECORD_TRACING_DATA = 66,
    RECORD_BUILD_ID = 67,
    RECORD_AUXTRACE = 71,
    RECORD_EVENT_UPDATE = 78,
    RECORD_FEATURE = 80,
    RECORD_COMPRESSED = 81,
    RECORD_COMPRESSED_SIZED = 83,
    RECORD_LAST_KNOWN = 86,
};

enum feature {
    FEATURE_BUILD_IDS = 2,
    FEATURE_HOST = 3,
    FEATURE_RELEASE = 4,
    FEATURE_ARCHITECTURE = 6,
    FEATURE_CPU_MODEL = 8,
    FEATURE_EVENTS = 12,
    FEATURE_SAMPLE_TIMES = 21,
    FEATURE_FOLDER = 24,
    FEATURE_CPU_CAPABILITIES = 28,
    FEATURE_CLOCK = 29,
};

enum {
    PIPE_HEADER_SIZE = 16,
    FILE_HEADER_SIZE = 104,
    SECTION_LIMIT = 256 << 20, /* bytes held at once; a larger section counts as damaged */
    EVENT_LIMIT = 4096,        /* a session holds no more events, so a file with more is refused */
    BUILD_ID_HAS_SIZE = 1 << 15,
    UPDATE_OF_NAME = 2,
    /* The smallest number of branches that CPUs with a call stack mode keep. */
    LEAST_BRANCH_LIMIT = 16,
};

bool op_perf_file_recognize(const void *head, size_t size)
{
    return size >= OP_PERF_MAGIC_SIZE &&
           (!memcmp(head, "PERFILE2", 8) || !memcmp(head, "2ELIFREP", 8));
}

static int add_event(struct op_perf_file *file, struct op_cursor attr, struct op_cursor ids)
{
    if (attr.failed || op_cursor_left(&attr) < PERF_ATTR_SIZE_VER0 ||
        file->events.count >= EVENT_LIMIT)
        return -EBADMSG;
    struct op_perf_event *event = OP_ARRAY_PUSH(&file->events);
    if (!event)
        return -ENOMEM;
    memcpy(&event->attr, attr.next, OP_MIN(op_cursor_left(&attr), sizeof event->attr));
    op_decoder_init(&event->decoder, &event->attr, (uint32_t)file->events.count - 1);
    while (op_cursor_left(&ids) >= 8) {
        if (op_table_put(&file->event_by_id, op_cursor_u64(&ids), 0, file->events.count))
            return -ENOMEM;
    }
    return 0;
}

static const char *take_string(struct op_perf_file *file, struct op_cursor *in)
{
    struct op_cursor padded = op_cursor_take(in, op_cursor_u32(in));
    const char *text = op_cursor_string(&padded);
    return *text ? op_intern_string(&file->strings, text) : NULL;
}

static void take_build_id(struct op_perf_file *file, struct op_cursor *in)
{
    op_cursor_u32(in);
    uint16_t misc = op_cursor_u16(in);
    struct op_cursor body = op_cursor_take(in, (uint64_t)op_cursor_u16(in) - 8);
    op_cursor_u32(&body);
    const uint8_t *bytes = op_cursor_bytes(&body, 24);
    const char *path = op_intern_string(&file->strings, op_cursor_string(&body));
    struct op_perf_build_id id;
    if (body.failed || !bytes || !path)
        return;
    memcpy(id.bytes, bytes, sizeof id.bytes);
    id.size = misc & BUILD_ID_HAS_SIZE ? OP_MIN(bytes[20], sizeof id.bytes) : sizeof id.bytes;
    const void *kept = op_intern_bytes(&file->strings, &id, sizeof id);
    if (kept)
        op_table_put(&file->build_id_by_path, (uintptr_t)path, 0, (uintptr_t)kept);
}

const struct op_perf_build_id *op_perf_file_build_id(struct op_perf_file *file, const char *path)
{
    return op_table_get_pointer(&file->build_id_by_path,
                                (uintptr_t)op_intern_string(&file->strings, path), 0);
}

static void take_event_names(struct op_perf_file *file, struct op_cursor *in)
{
    uint32_t count = op_cursor_u32(in), attr_size = op_cursor_u32(in);
    for (size_t i = 0; i < count && i < file->events.count; i++) {
        op_cursor_bytes(in, attr_size);
        uint64_t ids = op_cursor_u32(in);
        file->events.items[i].name = take_string(file, in);
        op_cursor_bytes(in, ids * 8);
    }
}

/* In pipe form, a newer perf names an event by its id, and an older one by its config. */
static void take_late_name(struct op_perf_file *file, bool by_id, struct op_cursor in)
{
    uint64_t key = op_cursor_u64(&in);
    const char *name = op_cursor_string(&in);
    for (size_t i = 0; i < file->events.count && *name; i++) {
        struct op_perf_event *event = &file->events.items[i];
        if (by_id ? i == op_perf_file_event_index(file, key)
                  : event->attr.type == PERF_TYPE_TRACEPOINT && event->attr.config == key)
            event->name = op_intern_string(&file->strings, name);
    }
}

static void take_capabilities(struct op_perf_file *file, struct op_cursor *in)
{
    for (uint32_t left = op_cursor_u32(in); left && !in->failed; left--) {
        const char *name = take_string(file, in), *value = take_string(file, in);
        if (name && value && !strcmp(name, "branches"))
            op_parse_decimal(value, strlen(value), &file->branch_limit);
    }
}

/* Features only describe the recording, so a damaged one is passed over. */
static void take_feature(struct op_perf_file *file, uint64_t feature, struct op_cursor in)
{
    const char **texts[] = {[FEATURE_HOST] = &file->host,
                            [FEATURE_RELEASE] = &file->kernel_release,
                            [FEATURE_ARCHITECTURE] = &file->architecture,
                            [FEATURE_CPU_MODEL] = &file->cpu_model};
    if (feature < OP_COUNT_OF(texts) && texts[feature]) {
        *texts[feature] = take_string(file, &in);
    } else if (feature == FEATURE_BUILD_IDS) {
        while (op_cursor_left(&in))
            take_build_id(file, &in);
    } else if (feature == FEATURE_EVENTS) {
        take_event_names(file, &in);
    } else if (feature == FEATURE_SAMPLE_TIMES) {
        op_cursor_u64(&in);
        file->last_sample_time = op_cursor_u64(&in);
    } else if (feature == FEATURE_CPU_CAPABILITIES) {
        take_capabilities(file, &in);
    } else if (feature == FEATURE_CLOCK) {
        op_cursor_u64(&in);
        uint64_t wall = op_cursor_u64(&in);
        file->wall_offset = (int64_t)(wall - op_cursor_u64(&in));
    }
}

/* Reads a part of the file into `space`. The cursor has failed if the part is not all there. */
static struct op_cursor read_at(struct op_perf_file *file, uint64_t offset, uint64_t size,
                                struct op_buffer *space)
{
    op_buffer_clear(space);
    bool fits = size <= SECTION_LIMIT && offset <= file->size && size <= file->size - offset;
    uint8_t *room = fits ? op_buffer_room(space, size) : NULL;
    bool whole = room && !fseeko(file->stream, (off_t)offset, SEEK_SET) &&
                 fread(room, 1, size, file->stream) == size;
    struct op_cursor bytes = op_cursor_over(whole ? room : NULL, size);
    bytes.failed = !whole;
    return bytes;
}

/* Steps over an offset and a size, and reads what they point to. */
static struct op_cursor follow(struct op_perf_file *file, struct op_cursor *in,
                               struct op_buffer *space)
{
    uint64_t offset = op_cursor_u64(in);
    return read_at(file, offset, op_cursor_u64(in), space);
}

static int read_file_header(struct op_perf_file *file, struct op_error *error)
{
    struct op_buffer spaces[3] = {0};
    struct op_cursor header =
        read_at(file, PIPE_HEADER_SIZE, FILE_HEADER_SIZE - PIPE_HEADER_SIZE, &spaces[0]);
    uint64_t entry_size = op_cursor_u64(&header);
    struct op_cursor entries = follow(file, &header, &spaces[1]);
    int status = entries.failed ? -EBADMSG : 0;
    while (!status && op_cursor_left(&entries)) {
        struct op_cursor attr = op_cursor_take(&entries, entry_size - 16);
        status = add_event(file, attr, follow(file, &entries, &spaces[2]));
    }
    file->offset = op_cursor_u64(&header);
    uint64_t data_size = op_cursor_u64(&header);
    op_cursor_bytes(&header, 16);
    /* perf fills in the size, and adds the features, only at a clean exit. */
    uint64_t features = data_size ? op_cursor_u64(&header) : 0;
    file->is_cut = !data_size;
    if (data_size)
        file->data_end = file->offset + data_size;
    struct op_cursor table =
        read_at(file, file->data_end, 16 * (uint64_t)__builtin_popcountll(features), &spaces[1]);
    for (unsigned feature = 0; feature < 64 && !table.failed; feature++) {
        if (features >> feature & 1)
            take_feature(file, feature, follow(file, &table, &spaces[2]));
    }
    for (size_t i = 0; i < OP_COUNT_OF(spaces); i++)
        op_buffer_free(&spaces[i]);

    if (features >> FEATURE_FOLDER & 1)
        return op_fail(error, -ENOTSUP,
                       "it is one part of a recording made with --threads: record without that");
    if (status == -ENOMEM)
        return op_fail_memory(error);
    if (status || header.failed || file->offset > INT64_MAX ||
        fseeko(file->stream, (off_t)file->offset, SEEK_SET))
        return op_fail(error, -EBADMSG, "its header is cut short or damaged");
    return 0;
}

int op_perf_file_open(struct op_perf_file *file, FILE *stream, const void *magic,
                      struct op_error *error)
{
    *file = (struct op_perf_file){.stream = stream,
                                  .offset = PIPE_HEADER_SIZE,
                                  .branch_limit = LEAST_BRANCH_LIMIT,
                                  .data_end = UINT64_MAX};
    if (memcmp(magic, __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? "PERFILE2" : "2ELIFREP", 8) != 0)
        return op_fail(error, -ENOTSUP,
                       "it is from a machine of the other byte order: import it there");
    struct op_cursor size = op_cursor_over(file->record, fread(file->record, 1, 8, stream));
    if (op_cursor_u64(&size) == PIPE_HEADER_SIZE)
        return 0;
    if (fseeko(stream, 0, SEEK_END))
        return op_fail(error, -ESPIPE,
                       "it is in file form, which cannot be read from a pipe: give its path");
    file->size = (uint64_t)ftello(stream);
    return read_file_header(file, error);
}

void op_perf_file_close(struct op_perf_file *file)
{
    OP_ARRAY_FREE(&file->events);
    op_intern_free(&file->strings);
    op_table_free(&file->event_by_id);
    op_table_free(&file->build_id_by_path);
    op_buffer_free(&file->unpacked);
    ZSTD_freeDStream(file->zstd);
}

/* The compressed records form one zstd stream, so a kernel record may straddle two of them. */
static int unpack(struct op_perf_file *file, struct op_cursor packed)
{
    struct op_buffer *plain = &file->unpacked;
    if (file->unpacked_used) {
        plain->size -= file->unpacked_used;
        memmove(plain->data, plain->data + file->unpacked_used, plain->size);
        file->unpacked_used = 0;
    }
    if (!file->zstd && !(file->zstd = ZSTD_createDStream()))
        return -ENOMEM;
    ZSTD_inBuffer in = {packed.next, op_cursor_left(&packed), 0};
    for (bool more = true; more;) {
        ZSTD_outBuffer out = {op_buffer_room(plain, 1 << 17), 1 << 17, 0};
        if (!out.dst)
            return -ENOMEM;
        if (plain->size > SECTION_LIMIT ||
            ZSTD_isError(ZSTD_decompressStream(file->zstd, &out, &in)))
            return -EBADMSG;
        plain->size += out.pos;
        more = in.pos < in.size || out.pos == out.size;
    }
    return 0;
}

static bool read_stream(struct op_perf_file *file, void *bytes, size_t size)
{
    if (size > file->data_end - file->offset || fread(bytes, 1, size, file->stream) != size)
        return false;
    file->offset += size;
    return true;
}

/* Puts the next record, of whatever type, into `file->record`. */
static int read_record(struct op_perf_file *file)
{
    struct perf_event_header *header = (void *)file->record;
    struct op_cursor waiting = op_cursor_over(file->unpacked.data, file->unpacked.size);
    op_cursor_bytes(&waiting, file->unpacked_used);
    if (op_cursor_left(&waiting) >= sizeof *header) {
        memcpy(header, waiting.next, sizeof *header);
        if (header->size < sizeof *header)
            return -EBADMSG;
        const void *whole = op_cursor_bytes(&waiting, header->size);
        if (whole) {
            file->unpacked_used += header->size;
            memcpy(header, whole, header->size);
            return 1;
        }
    }
    int next = file->offset < file->data_end ? getc(file->stream) : EOF;
    if (next == EOF) {
        file->is_cut |= file->data_end != UINT64_MAX && file->offset < file->data_end;
        return 0;
    }
    ungetc(next, file->stream);
    bool whole = read_stream(file, header, sizeof *header);
    if (whole && header->size < sizeof *header)
        return -EBADMSG;
    whole = whole && read_stream(file, header + 1, header->size - sizeof *header);
    file->is_cut |= !whole;
    return whole;
}

static int skip(struct op_perf_file *file, uint64_t size)
{
    for (size_t part; size && !file->is_cut; size -= part) {
        part = OP_MIN(size, sizeof file->record);
        file->is_cut = !read_stream(file, file->record, part);
    }
    return 0;
}

static int take_perf_record(struct op_perf_file *file, const struct perf_event_header *header)
{
    struct op_cursor whole = op_cursor_over(header, header->size), in = whole;
    op_cursor_bytes(&in, sizeof *header);
    switch (header->type) {
    case RECORD_ATTR: {
        struct op_cursor peek = in;
        op_cursor_u32(&peek);
        struct op_cursor attr = op_cursor_take(&in, op_cursor_u32(&peek));
        return add_event(file, attr, in);
    }
    case RECORD_FEATURE: {
        uint64_t feature = op_cursor_u64(&in);
        take_feature(file, feature, in);
        return 0;
    }
    case RECORD_BUILD_ID:
        take_build_id(file, &whole);
        return 0;
    case RECORD_TRACING_DATA:
        return skip(file, op_cursor_u32(&in));
    case RECORD_AUXTRACE: {
        uint64_t size = op_cursor_u64(&in);
        file->trace_bytes += size;
        return skip(file, size);
    }
    case RECORD_EVENT_TYPE:
        take_late_name(file, false, in);
        return 0;
    case RECORD_EVENT_UPDATE:
        if (op_cursor_u64(&in) == UPDATE_OF_NAME)
            take_late_name(file, true, in);
        return 0;
    case RECORD_COMPRESSED:
        return unpack(file, in);
    case RECORD_COMPRESSED_SIZED:
        return unpack(file, op_cursor_take(&in, op_cursor_u64(&in)));
    default:
        file->unknown_records += header->type > RECORD_LAST_KNOWN;
        return 0;
    }
}

int op_perf_file_next(struct op_perf_file *file, const struct perf_event_header **record,
                      struct op_error *error)
{
    const struct perf_event_header *header = *record = (const void *)file->record;
    int status;
    while ((status = read_record(file)) > 0) {
        if (header->type < RECORD_ATTR || header->type == OP_PERF_ROUND_END) {
            file->unknown_records +=
                header->type > OP_PERF_RECORD_CALLCHAIN_DEFERRED && header->type < RECORD_ATTR;
            if (file->events.count)
                return 1;
            status = -EBADMSG;
            break;
        }
        if ((status = take_perf_record(file, header)))
            break;
    }
    if (status == -ENOMEM)
        return op_fail_memory(error);
    return status ? op_fail(error, status, "it is damaged before byte %" PRIu64, file->offset) : 0;
}

size_t op_perf_file_event_index(const struct op_perf_file *file, uint64_t id)
{
    return (size_t)op_table_get(&file->event_by_id, id, 0) - 1;
}

static size_t index_of_writer(const struct op_perf_file *file,
                              const struct perf_event_header *record)
{
    return file->events.count > 1
               ? op_perf_file_event_index(file, op_decode_id(&file->events.items->decoder, record))
               : 0;
}

bool op_perf_file_knows_event(const struct op_perf_file *file,
                              const struct perf_event_header *record)
{
    return index_of_writer(file, record) != SIZE_MAX;
}

const struct op_perf_event *op_perf_file_event(const struct op_perf_file *file,
                                               const struct perf_event_header *record)
{
    size_t index = index_of_writer(file, record);
    return &file->events.items[index == SIZE_MAX ? 0 : index];
}
