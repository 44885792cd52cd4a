#include "libruntime/vmprof/reader.h"

#include <ctype.h>
#include <zlib.h>

#include "libutil/clock.h"

enum marker {
    SAMPLE = 1,
    CODE_NAME,
    TRAILER,
    OLD_HEADER,
    HEADER,
    START_TIME,
    METADATA
};
enum tag {
    INTERPRETED = 1,
    BLACKHOLE,
    COMPILED,
    TRACING,
    COLLECTING,
    MACHINE_CODE,
    NATIVE
};
enum {
    LAST_VERSION = 6,
    WORD = 8
};

static bool is_gzip(const void *head, size_t size)
{
    return size >= 2 && !memcmp(head, "\x1f\x8b", 2);
}

static bool has_opening(struct op_cursor *in)
{
    uint64_t zero = op_cursor_u64(in), three = op_cursor_u64(in);
    return !zero && three == 3 && !op_cursor_u64(in) && !in->failed;
}

bool op_vmprof_recognize(const void *head, size_t size)
{
    struct op_cursor in = op_cursor_over(head, size);
    if (!is_gzip(head, size))
        return has_opening(&in);
    uint8_t opening[OP_VMPROF_OPENING_SIZE];
    z_stream stream = {.next_in = (Bytef *)head,
                       .avail_in = (uInt)size,
                       .next_out = opening,
                       .avail_out = sizeof opening};
    if (inflateInit2(&stream, MAX_WBITS + 16) == Z_OK)
        inflate(&stream, Z_NO_FLUSH);
    inflateEnd(&stream);
    in = op_cursor_over(opening, sizeof opening);
    return stream.avail_out || has_opening(&in);
}

static int unzip(const struct op_buffer *file, struct op_vmprof *profile, struct op_error *error)
{
    z_stream stream = {.next_in = file->data, .avail_in = (uInt)file->size};
    int result = inflateInit2(&stream, MAX_WBITS + 16);
    while (result == Z_OK && profile->bytes.size <= OP_VMPROF_SIZE_LIMIT) {
        stream.avail_out = 1 << 16;
        if (!(stream.next_out = op_buffer_room(&profile->bytes, stream.avail_out)))
            break;
        result = inflate(&stream, Z_NO_FLUSH);
        profile->bytes.size = (size_t)(stream.next_out - profile->bytes.data);
        if (result == Z_STREAM_END && is_gzip(stream.next_in, stream.avail_in))
            result = inflateReset(&stream);
    }
    inflateEnd(&stream);
    if (profile->bytes.failed || result == Z_MEM_ERROR)
        return op_fail_memory(error);
    if (result == Z_OK)
        return op_fail(error, -EFBIG, "it unzips to more than %d MB", OP_VMPROF_SIZE_LIMIT >> 20);
    if (result == Z_DATA_ERROR)
        return op_fail(error, -EBADMSG, "its gzip stream is damaged before byte %zu",
                       file->size - stream.avail_in);
    profile->is_cut = result != Z_STREAM_END;
    return 0;
}

static struct op_cursor take_string(struct op_cursor *in)
{
    return op_cursor_take(in, op_cursor_u64(in));
}

/* Returns the sample's entries. */
static struct op_cursor take_sample(const struct op_vmprof *profile, struct op_cursor *in,
                                    struct op_vmprof_sample *sample)
{
    sample->count = op_cursor_u64(in);
    uint64_t depth = op_cursor_u64(in);
    struct op_cursor entries = op_cursor_take(in, depth > UINT32_MAX ? UINT64_MAX : depth * WORD);
    sample->thread = profile->version >= 1 ? op_cursor_u64(in) : 0;
    sample->resident_kb = profile->flags & OP_VMPROF_MEMORY ? op_cursor_u64(in) : 0;
    return entries;
}

static void take_header(struct op_vmprof *profile, struct op_cursor *in, bool has_version)
{
    if (has_version) {
        profile->version = (unsigned)op_cursor_u8(in) << 8;
        profile->version |= op_cursor_u8(in);
        profile->flags = profile->version >= 4   ? op_cursor_u8(in)
                         : profile->version == 3 ? OP_VMPROF_MEMORY
                                                 : 0;
    }
    struct op_cursor name = op_cursor_take(in, op_cursor_u8(in));
    memcpy(profile->interpreter, name.next, op_cursor_left(&name));
    profile->interpreter[op_cursor_left(&name)] = 0;
    if (has_version && !strcmp(profile->interpreter, "pypy"))
        profile->flags |= OP_VMPROF_RPYTHON;
}

/* Steps over a record's body; a cut one fails the cursor. */
static int take_record(struct op_vmprof *profile, unsigned marker, struct op_cursor *in,
                       struct op_error *error)
{
    size_t offset = (size_t)(in->next - profile->bytes.data);
    if (marker == SAMPLE) {
        take_sample(profile, in, &(struct op_vmprof_sample){0});
        size_t *sample = in->failed ? &offset : OP_ARRAY_PUSH(&profile->samples);
        if (!sample)
            return op_fail_memory(error);
        *sample = offset;
    } else if (marker == CODE_NAME || marker == OP_VMPROF_NATIVE_NAME) {
        uint64_t id = op_cursor_u64(in);
        if (!take_string(in).failed &&
            op_table_put(&profile->names, id, marker != CODE_NAME, offset + WORD))
            return op_fail_memory(error);
    } else if ((marker == HEADER || marker == OLD_HEADER) && !profile->samples.count) {
        take_header(profile, in, marker == HEADER);
        if (profile->version > LAST_VERSION && !in->failed)
            return op_fail(error, -ENOTSUP, "it has vmprof version %u, and only 0 to %d are known",
                           profile->version, LAST_VERSION);
    } else if (marker == START_TIME) {
        profile->start_time = op_cursor_u64(in) * OP_SECOND;
        profile->start_time += op_cursor_u64(in) * 1000;
        op_cursor_bytes(in, WORD);
    } else if (marker == METADATA) {
        take_string(in);
        take_string(in);
    } else {
        return op_fail(
            error, -EBADMSG,
            "unknown marker %u at byte %zu: the profile is damaged, or from a later vmprof", marker,
            offset - 1);
    }
    return 0;
}

int op_vmprof_parse(struct op_buffer *file, struct op_vmprof *profile, struct op_error *error)
{
    *profile = (struct op_vmprof){.gzipped = is_gzip(file->data, file->size),
                                  .memory_map = op_cursor_over(NULL, 0)};
    int status = 0;
    if (profile->gzipped) {
        status = unzip(file, profile, error);
        op_buffer_free(file);
    } else {
        profile->bytes = *file;
        *file = (struct op_buffer){0};
    }
    struct op_cursor in = op_cursor_over(profile->bytes.data, profile->bytes.size);
    if (!status && !has_opening(&in))
        status = op_fail(error, -ENOEXEC,
                         "it is not a vmprof profile of a 64-bit little-endian machine");
    profile->period = op_cursor_u64(&in) * 1000;
    op_cursor_u64(&in);
    if (!status && in.failed)
        status =
            op_fail(error, -EBADMSG, "it ends inside its header, at byte %zu", profile->bytes.size);

    while (!status && !in.failed) {
        profile->records_end = (size_t)(in.next - profile->bytes.data);
        if (!op_cursor_left(&in))
            break;
        unsigned marker = op_cursor_u8(&in);
        if (marker == TRAILER) {
            if (!profile->version)
                profile->memory_map = in;
            break;
        }
        status = take_record(profile, marker, &in, error);
    }
    profile->is_cut |= in.failed;
    return status;
}

void op_vmprof_free(struct op_vmprof *profile)
{
    op_buffer_free(&profile->bytes);
    OP_ARRAY_FREE(&profile->samples);
    op_table_free(&profile->names);
}

static void add_frame(struct op_vmprof_sample *sample, enum op_vmprof_frame_kind kind, uint64_t id,
                      uint32_t line)
{
    sample->frames.items[sample->frames.count++] = (struct op_vmprof_frame){kind, line, id};
}

/* An entry is a code id, a return address, or a small number that PyPy puts around JIT frames. */
static void decode_version_0(struct op_cursor *entries, struct op_vmprof_sample *sample)
{
    uint64_t leaf = 0;
    for (size_t i = 0; op_cursor_left(entries); i++) {
        uint64_t entry = op_cursor_u64(entries);
        bool is_code = entry >> 60 == 7;
        entry &= ~(uint64_t)is_code; /* PyPy adds one to the id of a frame that is interpreted. */
        if (entry > 3 && (is_code || i != 1 || entry != leaf)) /* the leaf is often doubled */
            add_frame(sample, is_code ? OP_VMPROF_FRAME_CODE : OP_VMPROF_FRAME_NATIVE, entry, 0);
        leaf = entry;
    }
}

static void decode_cpython(const struct op_vmprof *profile, struct op_cursor *entries,
                           struct op_vmprof_sample *sample)
{
    while (op_cursor_left(entries)) {
        int64_t line = profile->flags & OP_VMPROF_LINES ? (int64_t)op_cursor_u64(entries) : 0;
        uint64_t id = op_cursor_u64(entries);
        if (id)
            add_frame(sample, id & 1 ? OP_VMPROF_FRAME_NATIVE : OP_VMPROF_FRAME_CODE, id,
                      line > 0 && !(id & 1) ? (uint32_t)line : 0);
    }
}

static void decode_rpython(struct op_cursor *entries, struct op_vmprof_sample *sample)
{
    for (uint64_t last_tag = 0, last_id = 0; op_cursor_left(entries) >= 2 * WORD;) {
        uint64_t tag = op_cursor_u64(entries), id = op_cursor_u64(entries);
        if (tag == COMPILED && last_tag == MACHINE_CODE)
            sample->frames.count--; /* the trace's functions stand for it */
        if (tag == NATIVE || tag == MACHINE_CODE)
            add_frame(sample, tag == NATIVE ? OP_VMPROF_FRAME_NATIVE : OP_VMPROF_FRAME_TRACE, id,
                      0);
        else if (tag == BLACKHOLE || tag == TRACING || tag == COLLECTING)
            add_frame(sample, OP_VMPROF_FRAME_STATE, tag, 0);
        /* A trace's outermost function comes twice, once as the frame that entered the trace. */
        else if (tag == COMPILED || (tag == INTERPRETED && (last_tag != COMPILED || last_id != id)))
            add_frame(sample, OP_VMPROF_FRAME_CODE, id, 0);
        last_tag = tag;
        last_id = id;
    }
}

static struct op_cursor cursor_at(const struct op_vmprof *profile, size_t offset)
{
    return op_cursor_over(profile->bytes.data + offset, profile->bytes.size - offset);
}

int op_vmprof_sample(const struct op_vmprof *profile, size_t index, struct op_vmprof_sample *sample)
{
    struct op_cursor in = cursor_at(profile, profile->samples.items[index]);
    struct op_cursor entries = take_sample(profile, &in, sample);
    sample->frames.count = 0;
    if (OP_ARRAY_RESERVE(&sample->frames, op_cursor_left(&entries) / WORD + 1))
        return -ENOMEM;
    bool rpython = profile->flags & OP_VMPROF_RPYTHON;
    if (profile->version < (rpython ? 2 : 1))
        decode_version_0(&entries, sample);
    else if (rpython)
        decode_rpython(&entries, sample);
    else
        decode_cpython(profile, &entries, sample);
    return 0;
}

static size_t name_offset(const struct op_vmprof *profile, const struct op_vmprof_frame *frame)
{
    /* Some writers name native code with a code name record, and the other way round. */
    bool native = frame->kind == OP_VMPROF_FRAME_NATIVE;
    size_t offset = op_table_get(&profile->names, frame->id, native);
    return frame->kind == OP_VMPROF_FRAME_STATE ? 0
           : offset                             ? offset
                                                : op_table_get(&profile->names, frame->id, !native);
}

bool op_vmprof_name(const struct op_vmprof *profile, const struct op_vmprof_frame *frame,
                    struct op_buffer *space, struct op_vmprof_name *name)
{
    size_t offset = name_offset(profile, frame);
    *name = (struct op_vmprof_name){0};
    if (!offset)
        return false;
    struct op_cursor in = cursor_at(profile, offset), string = take_string(&in);
    op_buffer_clear(space);
    op_buffer_put(space, string.next, op_cursor_left(&string));
    op_buffer_u8(space, 0);
    if (space->failed)
        return false;

    /* In "KIND:NAME:LINE:FILE", name and file may hold colons, but only the line is all digits. */
    char *text = (char *)space->data, *colon = strchr(text, ':');
    name->function = colon ? colon + 1 : text;
    while (colon && (colon = strchr(colon + 1, ':'))) {
        char *end;
        long line = strtol(colon + 1, &end, 10);
        if (end > colon + 1 && *end == ':' && !isspace((unsigned char)colon[1])) {
            *colon = 0;
            name->line = line > 0 ? (uint32_t)line : 0;
            name->file = end[1] && strcmp(end + 1, "-") != 0 ? end + 1 : NULL;
            break;
        }
    }
    return true;
}

int op_vmprof_unnamed(const struct op_vmprof *profile, enum op_vmprof_frame_kind kind,
                      struct op_vmprof_ids *ids)
{
    struct op_vmprof_sample sample = {0};
    struct op_table seen = {0};
    int status = 0;
    for (size_t i = 0; !status && i < profile->samples.count; i++) {
        status = op_vmprof_sample(profile, i, &sample);
        for (size_t j = 0; !status && j < sample.frames.count; j++) {
            const struct op_vmprof_frame *frame = &sample.frames.items[j];
            if (frame->kind != kind || name_offset(profile, frame) ||
                op_table_get(&seen, frame->id, 0))
                continue;
            if (!(status = op_table_put(&seen, frame->id, 0, 1)) &&
                !(status = OP_ARRAY_RESERVE(ids, ids->count + 1)))
                ids->items[ids->count++] = frame->id;
        }
    }
    OP_ARRAY_FREE(&sample.frames);
    op_table_free(&seen);
    return status;
}
