/* The index and the summaries of a session. */
#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include "libquery/query.h"
#include "libquery/rows.h"
#include "libsession/format/frame.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/random_session.h"

enum {
    SEGMENTS = 3,
    QUESTIONS = 4,
    CHECKSUM_OFFSET = 24 /* in a frame's header, all of which before it is hashed */
};

static OP_ARRAY(struct derived_file {
    char *name;
    struct op_buffer content;
}) files;
static uint64_t answers[QUESTIONS];
static bool stores_plainly;

/* Without compression, a changed byte of a file is a changed byte of a payload. */
void __real_op_frame_pack(struct op_buffer *out, const struct op_frame *frame, ZSTD_CCtx *zstd);
void __wrap_op_frame_pack(struct op_buffer *out, const struct op_frame *frame, ZSTD_CCtx *zstd);
void __wrap_op_frame_pack(struct op_buffer *out, const struct op_frame *frame, ZSTD_CCtx *zstd)
{
    __real_op_frame_pack(out, frame, stores_plainly ? NULL : zstd);
}

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static uint64_t hash_rows(struct op_query *query, const struct op_selection *selection)
{
    struct op_rows rows = {0};
    struct op_rows_options options = {.level = OP_ROWS_FUNCTION, .inclusive = true};
    REQUIRE(!op_rows_build(&rows, query, selection, &options));
    uint64_t hash = selection->samples + selection->counters[OP_COUNTER_LOST_RING];
    for (const struct op_row *row = rows.rows.items; row < rows.rows.items + rows.rows.count; row++)
        hash += hash_text(op_row_function(&rows, row)->name,
                          hash_text(row->group->container, row->rank + row->group->time));
    op_rows_free(&rows);
    return hash;
}

/* Returns a hash of the answer, or 0 after an error. */
static uint64_t ask(unsigned question, enum op_derived_use derived)
{
    static const unsigned keys[QUESTIONS] = {OP_BY_TIME, OP_BY_LEAF, OP_BY_STACK, OP_BY_STACK};
    struct op_query *query = op_query_create(
        &(struct op_query_options){.inlining = question == 3 ? OP_INLINE_STORED : OP_INLINE_NONE,
                                   .stored_names = true,
                                   .no_flush = true,
                                   .merge_compilations = true,
                                   .method = {derived, 1, true}});
    struct op_spec spec = {0};
    struct op_selection selection = {0};
    struct op_error error = {0};
    REQUIRE(!op_spec_add(&spec, OP_SPEC_SESSION, fuzz_folder_path(), NULL));
    struct op_grouping grouping = {OP_BY_CONTAINER | keys[question], .slice = 120 * OP_SECOND};
    int status = op_query_select(query, &spec, &grouping, &selection, &error);
    uint64_t hash = fuzz_explained(status, &error) ? 0 : hash_rows(query, &selection);
    op_selection_free(&selection);
    op_spec_free(&spec);
    op_query_destroy(query);
    return hash;
}

/* Deletes the folder's derived files, and may keep them in memory. */
static void take_files(bool keeps)
{
    DIR *listing = op_open_listing(fuzz_folder(), ".");
    REQUIRE(listing);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (entry->d_name[0] == '.' || strstr(entry->d_name, OP_SEGMENT_SUFFIX))
            continue;
        if (keeps) {
            struct derived_file *file = OP_ARRAY_PUSH(&files);
            REQUIRE(file && (file->name = strdup(entry->d_name)));
            REQUIRE(!op_read_file(fuzz_folder(), file->name, 1 << 20, &file->content));
        }
        unlinkat(fuzz_folder(), entry->d_name, 0);
    }
    closedir(listing);
}

static const struct op_buffer *find_file(const char *suffix)
{
    const struct derived_file *first = NULL;
    for (const struct derived_file *file = files.items; file < files.items + files.count; file++) {
        if (strstr(file->name, suffix) && (!first || strcmp(file->name, first->name) < 0))
            first = file;
    }
    REQUIRE(first);
    return &first->content;
}

/* The last segment comes after the summaries, so that each read checks them against its names. */
static void prepare(void)
{
    struct random_session session;
    random_session_plan(&session, 2);
    stores_plainly = true;
    for (size_t i = 0; i <= SEGMENTS; i++) {
        REQUIRE(!op_segment_close(random_session_write(&session, i, fuzz_folder(), false), NULL));
        for (unsigned question = 0; i == SEGMENTS - 1 && question < QUESTIONS; question++)
            ask(question, OP_DERIVED_UPDATE);
    }
    take_files(true);
    for (unsigned question = 0; question < QUESTIONS; question++)
        REQUIRE((answers[question] = ask(question, OP_DERIVED_IGNORE)));
}

/* Gives the frames of `changed` right checksums. They lie where those of `original` do. */
static void forge_checksums(uint8_t *changed, const struct op_buffer *original)
{
    struct op_cursor file = op_cursor_over(original->data, original->size);
    for (struct op_frame frame; op_frame_next(&file, &frame) == OP_FRAME_FOUND;) {
        uint8_t *payload = changed + (frame.payload.next - original->data);
        uint8_t *header = payload - OP_FRAME_HEADER_SIZE;
        uint64_t sum = htole64(XXH3_64bits_withSeed(payload, op_cursor_left(&frame.payload),
                                                    XXH3_64bits(header, CHECKSUM_OFFSET)));
        memcpy(header + CHECKSUM_OFFSET, &sum, sizeof sum);
    }
}

/*
 * A byte of options is followed by changes to one file, each a 16-bit place and a byte. Damage must
 * not change the answer. With forged checksums any answer or error will do, but nothing worse.
 */
FUZZ_TARGET(derived_files)
{
    static const char *const suffixes[] = {".optotals", ".opleaves", ".opstacks", ".opstacks"};
    if (!stores_plainly)
        prepare();
    uint8_t options = op_cursor_u8(&input);
    unsigned question = options % QUESTIONS;
    bool is_forged = options & 8;
    const struct op_buffer *original = find_file(options & 4 ? ".opidx" : suffixes[question]);
    uint8_t *changed = fuzz_copy(op_cursor_over(original->data, original->size));
    while (op_cursor_left(&input) >= 3) {
        size_t place = op_cursor_u16(&input) % original->size;
        changed[place] = op_cursor_u8(&input);
    }
    if (is_forged)
        forge_checksums(changed, original);
    for (size_t i = 0; i < files.count; i++) {
        const struct op_buffer *content = &files.items[i].content;
        fuzz_put_file(files.items[i].name,
                      op_cursor_over(content == original ? changed : content->data, content->size));
    }
    free(changed);
    uint64_t answer = ask(question, options & 16 ? OP_DERIVED_UPDATE : OP_DERIVED_READ);
    take_files(false);
    REQUIRE(is_forged || answer == answers[question]);
}
