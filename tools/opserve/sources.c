#include "tools/opserve/sources.h"

#include <errno.h>
#include <fcntl.h>

#include "cli/cli.h"
#include "libproc/user_file.h"
#include "libutil/io.h"

/* Neither ".." nor a link leads out of the folder, and only a regular file is opened. */
static int read_below(const char *folder, const char *name,
                      const struct op_source_reference *reference, struct op_source_text *text)
{
    int root = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int found = root < 0 ? -errno : op_user_find(NULL, root, name, 0), fd = found;
    struct stat facts;
    if (found >= 0)
        fd = fstat(found, &facts) || !S_ISREG(facts.st_mode) || !facts.st_size
                 ? -ENOENT
                 : op_reopen_for_reading(found);
    int status = fd < 0 ? fd : op_source_text_read(text, fd, &facts, reference);
    op_close(&fd);
    op_close(&found);
    op_close(&root);
    return status;
}

static void try_file(const char *folder, const char *name,
                     const struct op_source_reference *reference, struct op_source_text *best)
{
    struct op_source_text text = {0};
    /* A later match has less of the path, so it must prove itself by its checksum. */
    if (best->state > OP_SOURCE_CHANGED || (best->state && !reference->md5))
        return;
    name += strspn(name, "/");
    if (read_below(folder, name, reference, &text) == -EACCES)
        best->error = EACCES;
    if (text.state <= best->state) {
        op_source_text_free(&text);
        return;
    }
    if (asprintf(&text.path, "%s/%s", strcmp(folder, "/") ? folder : "", name) < 0)
        op_die("out of memory");
    op_source_text_free(best);
    *best = text;
}

void sources_find(const word_list *folders, const struct op_source_reference *reference,
                  struct op_source_text *text)
{
    struct op_buffer name = {0};
    op_source_file_name(&name, reference->spelling);
    const char *path = op_buffer_text(&name);
    for (size_t i = 0; i < folders->count; i++) {
        size_t length = strlen(folders->items[i]);
        if (strncmp(path, folders->items[i], length) == 0 && path[length] == '/')
            try_file(folders->items[i], path + length, reference, text);
    }
    for (const char *end = path; end && *end; end = strchr(end + 1, '/'))
        for (size_t i = 0; i < folders->count; i++)
            try_file(folders->items[i], end, reference, text);
    op_buffer_free(&name);
}

const char *sources_warning(const word_list *folders, const struct op_source_reference *reference,
                            const struct op_source_text *text)
{
    if (!folders->count)
        return "To see the source, start opserve with --source-dirs.";
    if (text->state == OP_SOURCE_MISSING)
        return text->error ? "opserve may not read this file; let its user read --source-dirs."
                           : "This file is not below --source-dirs; add its folder there.";
    if (reference->several_sums)
        return "Several versions of this file were sampled; choose a time that has one.";
    if (text->state == OP_SOURCE_CHANGED)
        return "This file has changed since the sampled code was made; put the old one's folder "
               "first in --source-dirs.";
    if (text->state == OP_SOURCE_NEWER)
        return "This file is newer than the sampled code; if it was edited, the samples are on the "
               "wrong lines.";
    return NULL;
}
