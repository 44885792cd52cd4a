#include "tools/opannotate/source_text.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cli/cli.h"
#include "libimage/dwarf/source.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/text.h"

/* libiberty has it, but does not install its header. */
void *md5_buffer(const char *bytes, size_t size, void *sum);

/* Sources are held in memory, so a larger one is reported as unreadable. */
#define MAX_SOURCE_SIZE (256 << 20)

struct search {
    const struct source_reference *reference;
    struct source_text *best;
    bool fetched;
    bool replaces_newer; /* the next SOURCE_NEWER candidate wins over the present one */
};

void tidy_path(struct op_buffer *tidy, const char *path)
{
    bool absolute = *path == '/';
    op_buffer_put(tidy, "/", absolute);
    size_t root = tidy->size, fixed = root;
    for (size_t length; (length = strcspn(path += strspn(path, "/"), "/")); path += length) {
        bool up = length == 2 && strncmp(path, "..", 2) == 0;
        if (up && tidy->size > fixed) {
            while (tidy->size > fixed && tidy->data[--tidy->size] != '/')
                continue;
        } else if (up ? !absolute : length > 1 || *path != '.') {
            op_buffer_put(tidy, "/", tidy->size > root);
            op_buffer_put(tidy, path, length);
            fixed = up ? tidy->size : fixed;
        }
    }
}

static void push_start(struct source_text *text, size_t offset)
{
    *(uint32_t *)op_must(OP_ARRAY_PUSH(&text->starts)) = (uint32_t)offset;
}

/* Compilers end a line at LF, CRLF and a lone CR alike. */
static void split_lines(struct source_text *text)
{
    const uint8_t *bytes = text->content.data;
    size_t size = text->content.size;
    size_t first = size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    push_start(text, first);
    for (size_t i = first; i < size; i++)
        if (i + 1 == size || bytes[i] == '\n' || (bytes[i] == '\r' && bytes[i + 1] != '\n'))
            push_start(text, i + 1);
}

static enum source_state check_text(const struct source_text *text,
                                    const struct source_reference *reference,
                                    const struct stat *facts)
{
    if (reference->several_sums || text->starts.count - 1 < reference->last_line)
        return SOURCE_CHANGED;
    if (reference->md5) {
        uint32_t sum[OP_MD5_SIZE / sizeof(uint32_t)];
        md5_buffer((const char *)text->content.data, text->content.size, sum);
        return memcmp(sum, reference->md5, OP_MD5_SIZE) == 0 ? SOURCE_VERIFIED : SOURCE_CHANGED;
    }
    /* If the code's time was cut to whole seconds, the source's must be too. */
    uint64_t fraction = reference->made % OP_SECOND ? (uint64_t)facts->st_mtim.tv_nsec : 0;
    uint64_t written = (uint64_t)OP_MAX(facts->st_mtime, 0) * OP_SECOND + fraction;
    return written > reference->made ? SOURCE_NEWER : SOURCE_OLDER;
}

/* Other users chose these paths, so only a regular file is opened. Those of /proc have size 0. */
static int read_text(struct source_text *text, const char *path, struct stat *facts)
{
    if (stat(path, facts))
        return -errno;
    if (!S_ISREG(facts->st_mode) || !facts->st_size)
        return -ENOENT;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    int status = fd < 0 ? -errno
                 : facts->st_size > MAX_SOURCE_SIZE
                     ? -EFBIG
                     : op_read_all(fd, MAX_SOURCE_SIZE, &text->content);
    op_close(&fd);
    return status;
}

static void try_file(struct search *search, const char *folder, const char *name)
{
    struct source_text *best = search->best, text = {0};
    if (best->state >= SOURCE_OLDER)
        return;
    if (asprintf(&text.path, "%s%s%s", folder, *folder && *name != '/' ? "/" : "", name) < 0)
        op_die("out of memory");
    struct stat facts;
    int status = read_text(&text, text.path, &facts);
    if (!status) {
        split_lines(&text);
        text.state = check_text(&text, search->reference, &facts);
        if (search->fetched && (text.state == SOURCE_NEWER || text.state == SOURCE_OLDER))
            text.state = SOURCE_FETCHED;
    } else if (status != -ENOENT && status != -ENOTDIR && status != -ENAMETOOLONG) {
        best->error = -status;
    }
    if (text.state > best->state ||
        (text.state == SOURCE_NEWER && best->state == SOURCE_NEWER && search->replaces_newer)) {
        source_text_free(best);
        *best = text;
        search->replaces_newer = false;
    } else {
        source_text_free(&text);
    }
}

static void try_folders(struct search *search, const word_list *folders, const char *name)
{
    for (size_t i = 0; i < folders->count; i++)
        try_file(search, folders->items[i], name);
}

static void try_roots(struct search *search, const struct op_spec *spec, enum op_spec_key key,
                      const char *path)
{
    for (size_t i = 0; i < spec->values[key].count; i++)
        try_file(search, spec->values[key].items[i].text, path);
}

static void try_without_bases(struct search *search, const struct options *options,
                              const char *path)
{
    for (size_t i = 0; i < options->base_dirs.count; i++) {
        struct op_buffer base = {0};
        tidy_path(&base, options->base_dirs.items[i]);
        if (strncmp(path, op_buffer_text(&base), base.size) == 0 && path[base.size] == '/')
            try_folders(search, &options->search_dirs, path + base.size);
        op_buffer_free(&base);
    }
}

/* Node.js names an ES module by its URL. */
static void put_file_name(struct op_buffer *name, const char *path)
{
    static const char scheme[] = "file://";
    bool is_url = strncmp(path, scheme, strlen(scheme)) == 0;
    for (path += is_url ? strlen(scheme) : 0; *path; path++) {
        uint64_t byte = (uint8_t)*path, decoded;
        if (is_url && byte == '%' && strnlen(path, 3) == 3 && op_parse_hex(path + 1, 2, &decoded)) {
            byte = decoded;
            path += 2;
        }
        op_buffer_u8(name, (uint8_t)byte);
    }
}

void source_text_find(struct source_text *text, const struct options *options,
                      const struct source_reference *reference)
{
    struct search search = {.reference = reference, .best = text};
    struct op_buffer name = {0}, tidy = {0};
    put_file_name(&name, reference->spelling);
    tidy_path(&tidy, op_buffer_text(&name));
    const char *path = op_buffer_text(&tidy);

    try_without_bases(&search, options, path);
    try_folders(&search, &options->search_dirs, path);
    try_roots(&search, &options->spec, OP_SPEC_ARCHIVE, path);
    try_roots(&search, &options->spec, OP_SPEC_ROOT, path);
    bool flags_found_nothing = text->state < SOURCE_NEWER;
    /* Both are tried: tidying ".." is wrong behind a link, but right if a folder is gone. */
    try_file(&search, "", op_buffer_text(&name));
    if (strcmp(path, op_buffer_text(&name)) != 0)
        try_file(&search, "", path);
    search.replaces_newer = flags_found_nothing;
    for (const char *tail = path; *tail && (tail = strchr(tail + 1, '/'));)
        try_folders(&search, &options->search_dirs, tail);
    char *copy = text->state < SOURCE_OLDER
                     ? op_debug_file_fetch(reference->build_id, reference->spelling)
                     : NULL;
    search.fetched = true;
    if (copy)
        try_file(&search, "", copy);
    free(copy);
    op_buffer_free(&name);
    op_buffer_free(&tidy);
}

void source_text_free(struct source_text *text)
{
    free(text->path);
    op_buffer_free(&text->content);
    OP_ARRAY_FREE(&text->starts);
}

size_t source_text_lines(const struct source_text *text)
{
    return text->state >= SOURCE_NEWER ? text->starts.count - 1 : 0;
}

const char *source_text_line(const struct source_text *text, uint32_t number, size_t *length)
{
    if (!number || number > source_text_lines(text))
        return NULL;
    const char *line = (const char *)text->content.data + text->starts.items[number - 1];
    *length = text->starts.items[number] - text->starts.items[number - 1];
    while (*length && (line[*length - 1] == '\n' || line[*length - 1] == '\r'))
        --*length;
    return line;
}

const char *source_state_name(enum source_state state)
{
    static const char *const names[] = {"missing", "changed", "newer",
                                        "older",   "fetched", "verified"};
    return names[state];
}

void source_text_warning(const struct source_text *text, const struct source_reference *reference,
                         struct op_buffer *sentence)
{
    if (text->state == SOURCE_MISSING && text->error)
        op_buffer_printf(sentence, "cannot be read: %s", strerror(text->error));
    else if (text->state == SOURCE_MISSING)
        op_buffer_printf(sentence, "was not found; give its folder with --search-dirs");
    else if (reference->several_sums)
        op_buffer_printf(sentence, "was sampled in several versions, so its text is left out; "
                                   "choose one with --since, --until or image:");
    else if (text->state == SOURCE_CHANGED)
        op_buffer_printf(sentence, "has changed since the sampled code was made, so its text is "
                                   "left out; give the old one's folder with --search-dirs");
    else if (text->state == SOURCE_NEWER)
        op_buffer_printf(sentence, "is newer than the sampled code; if it was edited, the samples "
                                   "are on the wrong lines");
}
