#include "tools/opannotate/source_search.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cli/cli.h"
#include "libimage/dwarf/source.h"
#include "libutil/io.h"

struct search {
    const struct op_source_reference *reference;
    struct op_source_text *best;
    bool fetched;
    bool replaces_newer; /* the next OP_SOURCE_NEWER candidate wins over the present one */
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

/* Other users chose these paths, so only a regular file is opened. Those of /proc have size 0. */
static int read_text(struct op_source_text *text, const char *path,
                     const struct op_source_reference *reference)
{
    struct stat facts;
    if (stat(path, &facts))
        return -errno;
    if (!S_ISREG(facts.st_mode) || !facts.st_size)
        return -ENOENT;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    int status = fd < 0 ? -errno : op_source_text_read(text, fd, &facts, reference);
    op_close(&fd);
    return status;
}

static void try_file(struct search *search, const char *folder, const char *name)
{
    struct op_source_text *best = search->best, text = {0};
    if (best->state >= OP_SOURCE_OLDER)
        return;
    if (asprintf(&text.path, "%s%s%s", folder, *folder && *name != '/' ? "/" : "", name) < 0)
        op_die("out of memory");
    int status = read_text(&text, text.path, search->reference);
    if (!status) {
        if (search->fetched && (text.state == OP_SOURCE_NEWER || text.state == OP_SOURCE_OLDER))
            text.state = OP_SOURCE_FETCHED;
    } else if (status != -ENOENT && status != -ENOTDIR && status != -ENAMETOOLONG) {
        best->error = -status;
    }
    if (text.state > best->state || (text.state == OP_SOURCE_NEWER &&
                                     best->state == OP_SOURCE_NEWER && search->replaces_newer)) {
        op_source_text_free(best);
        *best = text;
        search->replaces_newer = false;
    } else {
        op_source_text_free(&text);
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

void source_text_find(struct op_source_text *text, const struct options *options,
                      const struct op_source_reference *reference)
{
    struct search search = {.reference = reference, .best = text};
    struct op_buffer name = {0}, tidy = {0};
    op_source_file_name(&name, reference->spelling);
    tidy_path(&tidy, op_buffer_text(&name));
    const char *path = op_buffer_text(&tidy);

    try_without_bases(&search, options, path);
    try_folders(&search, &options->search_dirs, path);
    try_roots(&search, &options->spec, OP_SPEC_ARCHIVE, path);
    try_roots(&search, &options->spec, OP_SPEC_ROOT, path);
    bool flags_found_nothing = text->state < OP_SOURCE_NEWER;
    /* Both are tried: tidying ".." is wrong behind a link, but right if a folder is gone. */
    try_file(&search, "", op_buffer_text(&name));
    if (strcmp(path, op_buffer_text(&name)) != 0)
        try_file(&search, "", path);
    search.replaces_newer = flags_found_nothing;
    for (const char *tail = path; *tail && (tail = strchr(tail + 1, '/'));)
        try_folders(&search, &options->search_dirs, tail);
    char *copy = text->state < OP_SOURCE_OLDER
                     ? op_debug_file_fetch(reference->build_id, reference->spelling)
                     : NULL;
    search.fetched = true;
    if (copy)
        try_file(&search, "", copy);
    free(copy);
    op_buffer_free(&name);
    op_buffer_free(&tidy);
}

const char *source_state_name(enum op_source_state state)
{
    static const char *const names[] = {"missing", "changed", "newer",
                                        "older",   "fetched", "verified"};
    return names[state];
}

void source_text_warning(const struct op_source_text *text,
                         const struct op_source_reference *reference, struct op_buffer *sentence)
{
    if (text->state == OP_SOURCE_MISSING && text->error)
        op_buffer_printf(sentence, "cannot be read: %s", strerror(text->error));
    else if (text->state == OP_SOURCE_MISSING)
        op_buffer_printf(sentence, "was not found; give its folder with --search-dirs");
    else if (reference->several_sums)
        op_buffer_printf(sentence, "was sampled in several versions, so its text is left out; "
                                   "choose one with --since, --until or image:");
    else if (text->state == OP_SOURCE_CHANGED)
        op_buffer_printf(sentence, "has changed since the sampled code was made, so its text is "
                                   "left out; give the old one's folder with --search-dirs");
    else if (text->state == OP_SOURCE_NEWER)
        op_buffer_printf(sentence, "is newer than the sampled code; if it was edited, the samples "
                                   "are on the wrong lines");
}
