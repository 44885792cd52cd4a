/* oparchive: copies a profile, with the binaries and debug files that it needs, into one folder. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "libquery/folders.h"
#include "libquery/query.h"
#include "libsession/format/frame.h"
#include "libsession/write/segment.h"
#include "libutil/io.h"
#include "libutil/table.h"

struct archive {
    char *path;
    int list_only;
    struct op_spec spec;
    struct op_folders folders;
    struct op_query *query;
    struct op_selection selection;
};

__attribute__((format(printf, 1, 2))) static char *format_path(const char *format, ...)
{
    char *path;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&path, format, arguments);
    va_end(arguments);
    return op_must(length < 0 ? NULL : path);
}

/* The folders are private, because a profile holds kernel addresses and other users' activity. */
static void make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path, 0700) && errno != EEXIST)
            op_die("cannot create %s: %m; choose another --output-directory", path);
    }
}

/* Writes a new file, so that no link that lay there is followed. Returns its descriptor. */
static int write_copy(int source, const struct stat *facts, char *temporary)
{
    make_parents(temporary);
    int copy = mkostemp(temporary, O_CLOEXEC);
    if (copy < 0)
        op_die("cannot write %s: %m; choose another --output-directory", temporary);
    ssize_t sent = 1;
    for (off_t done = 0; done < facts->st_size && sent > 0;)
        sent = sendfile(copy, source, &done, (size_t)(facts->st_size - done));
    /* A file without a build id is recognised by its modification time. */
    struct timespec times[] = {facts->st_atim, facts->st_mtim};
    if (sent < 0 || fchmod(copy, facts->st_mode & 0755) || futimens(copy, times)) {
        int cause = errno;
        unlink(temporary);
        op_die("cannot write %s: %s", temporary, strerror(cause));
    }
    return copy;
}

/*
 * Copies `from` to `to`, a path inside the archive. If there is an image, the copy stays only if
 * it is that image. Returns 0 or a negative errno.
 */
static int add_file(const struct archive *archive, const char *from, const char *to,
                    const struct op_profile_image *image)
{
    struct stat facts;
    int source =
        open(from, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | (image ? 0 : O_NOFOLLOW));
    int status = source < 0 || fstat(source, &facts) ? -errno
                 : S_ISREG(facts.st_mode)            ? 0
                                                     : -EINVAL;
    if (!status && archive->list_only) {
        op_output_text(stdout, from);
        putchar('\n');
    } else if (!status) {
        char *target = format_path("%s%s", archive->path, to);
        char *temporary = format_path("%s/.partial-XXXXXX", archive->path);
        make_parents(target);
        int copy = write_copy(source, &facts, temporary);
        if (image && !op_image_is_file(image, copy))
            status = -ESTALE;
        if (close(copy) || (status ? unlink(temporary) : rename(temporary, target)))
            op_die("cannot write %s: %m", target);
        free(temporary);
        free(target);
    }
    op_close(&source);
    return status;
}

/* Returns 0 or a negative errno. */
static int add_session_file(const struct archive *archive, const char *folder, const char *session,
                            const char *name)
{
    char *from = format_path("%s/%s", folder, name);
    char *to = format_path(OP_SYSTEM_SESSION_DIR "/samples/%s/%s", session, name);
    int status = add_file(archive, from, to, NULL);
    /* A log need not exist, and retention may just have deleted a segment. */
    if (status && status != -ENOENT && status != -EINVAL)
        op_notice("left out %s: %s", from, strerror(-status));
    free(from);
    free(to);
    return status;
}

/* Thinning's draft, and the segments that it has replaced, would only take space. */
static bool is_needless(const char *file, const struct op_segment_names *segments)
{
    struct op_segment_name name;
    if (!op_segment_of_file(file, &name))
        return strcmp(file, OP_DRAFT_NAME) == 0;
    for (size_t i = 0; i < segments->count; i++) {
        if (op_segment_replaces(&segments->items[i], &name))
            return true;
    }
    return false;
}

static void add_session(const struct archive *archive, const struct op_folder *folder)
{
    /* Listing the segments keeps thinning from deleting them while they are copied. */
    struct op_segment_names segments = {0};
    struct dirent **entries;
    int fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int count = fd < 0 || (errno = -op_segments_list(fd, &segments))
                    ? -1
                    : scandir(folder->path, &entries, NULL, alphasort);
    if (count < 0)
        op_die("cannot read %s: %m", folder->path);
    for (int i = 0; i < count; i++) {
        const char *file = entries[i]->d_name;
        struct op_segment_name name;
        if (!is_needless(file, &segments) &&
            add_session_file(archive, folder->path, op_short_name(folder->path), file) == -ENOENT &&
            op_segment_of_file(file, &name) && strcmp(file, name.text) == 0 &&
            op_segment_was_replaced(fd, &name))
            op_die("%s was thinned while it was copied; remove the archive and make it again",
                   folder->path);
        free(entries[i]);
    }
    free(entries);
    OP_ARRAY_FREE(&segments);
    close(fd);
}

static void add_logs(const struct archive *archive, const char *session_dir)
{
    char *samples = format_path("%s/samples", session_dir);
    add_session_file(archive, samples, ".", "oprofiled.log");
    add_session_file(archive, samples, ".", "operf.log");
    free(samples);
}

/* Segments of two profiles in one folder would read as one profile, or overwrite each other. */
static void check_destination(const struct archive *archive)
{
    for (size_t i = 0; i < archive->folders.list.count; i++) {
        const char *name = op_short_name(archive->folders.list.items[i].path);
        for (size_t j = 0; j < i; j++)
            if (strcmp(name, op_short_name(archive->folders.list.items[j].path)) == 0)
                op_die("two sessions are called '%s'; give each an archive of its own", name);
        char *target = format_path("%s" OP_SYSTEM_SESSION_DIR "/samples/%s", archive->path, name);
        if (access(target, F_OK) == 0)
            op_die("%s already holds a session '%s'; remove it, or choose another "
                   "--output-directory",
                   archive->path, name);
        free(target);
    }
}

/* A debug file goes where a report on the archive looks first. */
static void add_debug_file(const struct archive *archive, const struct op_profile_image *image,
                           const char *path)
{
    const char *id = image->build_id;
    size_t folder_length = (size_t)(op_short_name(image->path) - image->path);
    char *to = id && strlen(id) > 2 && !id[strspn(id, "0123456789abcdef")]
                   ? format_path("/usr/lib/debug/.build-id/%.2s/%s.debug", id, id + 2)
                   : format_path("%.*s.debug/%s", (int)folder_length, image->path, basename(path));
    char *real = realpath(path, NULL);
    int status = real ? add_file(archive, real, to, NULL) : -errno;
    if (status)
        op_notice("left out %s: %s", path, strerror(-status));
    free(real);
    free(to);
}

static void add_image(const struct archive *archive, uint32_t id, struct op_table *paths)
{
    const struct op_binary *binary = op_query_binary(archive->query, id);
    const struct op_profile_image *image = &archive->query->profile->images.items[id];
    if (!binary)
        return;
    /* An imported profile may name any path at all. */
    if (image->type == OP_IMAGE_FILE && (*image->path != '/' || strstr(image->path, "/../"))) {
        op_notice("left out %s: its path is relative, or has '..' in it", image->path);
        return;
    }
    if (binary->path && op_table_get(paths, (uintptr_t)image->path, 0)) {
        op_notice("left out %s: another version of %s has its place", binary->path, image->path);
    } else if (image->type == OP_IMAGE_FILE) {
        int status = binary->replaced ? -ESTALE : -ENOENT;
        if (binary->path)
            status = add_file(archive, binary->path, image->path, image);
        if (status)
            op_notice("left out %s: %s", image->path,
                      status == -ESTALE ? "it has changed since it was sampled"
                                        : "it cannot be read; give its folder with -p");
        else if (op_table_put(paths, (uintptr_t)image->path, 0, 1))
            op_die("out of memory");
    }
    if (binary->source && op_source_debug_path(binary->source))
        add_debug_file(archive, image, op_source_debug_path(binary->source));
}

/* Adds the image of every frame of every selected stack. */
static void add_images(const struct archive *archive)
{
    const struct op_profile *profile = archive->query->profile;
    bool *stacks = op_must(calloc(profile->stacks.count, sizeof *stacks));
    bool *images = op_must(calloc(profile->images.count, sizeof *images));
    for (size_t i = 0; i < archive->selection.counts.count; i++)
        stacks[archive->selection.counts.items[i].stack] = true;
    for (size_t i = profile->stacks.count - 1; i > 0; i--) {
        const struct op_profile_stack *stack = &profile->stacks.items[i];
        if (!stacks[i])
            continue;
        stacks[stack->caller] = true;
        images[profile->symbols.items[profile->frames.items[stack->frame].symbol].image] = true;
    }
    struct op_table paths = {0};
    for (uint32_t id = 0; id < profile->images.count; id++)
        if (images[id])
            add_image(archive, id, &paths);
    op_table_free(&paths);
    free(stacks);
    free(images);
}

static void parse(struct archive *archive, int argc, const char **argv)
{
    enum {
        FLAG_OUTPUT = 1,
        FLAG_IGNORED,
        FLAG_SPEC /* plus a key */
    };
    const struct poptOption options[] = {
        {"output-directory", 'o', POPT_ARG_STRING, NULL, FLAG_OUTPUT, "the archive", "DIR"},
        {"list-files", 'l', POPT_ARG_NONE, &archive->list_only, 0, "list the files, copy none",
         NULL},
        {"exclude-dependent", 'x', POPT_ARG_NONE, NULL, FLAG_SPEC + OP_SPEC_EXCLUDE_DEPENDENT,
         "leave out libraries", NULL},
        {"session-dir", 0, POPT_ARG_STRING, NULL, FLAG_SPEC + OP_SPEC_SESSION_DIR,
         "./oprofile_data if it exists, else /var/lib/oprofile", "DIR"},
        {"image-path", 'p', POPT_ARG_STRING, NULL, FLAG_SPEC + OP_SPEC_IMAGE_PATH,
         "folders that hold binaries or debug files", "LIST"},
        {"root", 'R', POPT_ARG_STRING, NULL, FLAG_SPEC + OP_SPEC_ROOT,
         "look for binaries below this folder", "DIR"},
        {"verbose", 'V', POPT_ARG_STRING | POPT_ARGFLAG_DOC_HIDDEN, NULL, FLAG_IGNORED, NULL, NULL},
        POPT_TABLEEND};
    struct op_cli cli = {
        .arguments = "-o DIR [FLAG...] [SPECIFICATION...]",
        .summary =
            "Copies a profile with its binaries and debug files, for reports elsewhere or\n"
            "after an upgrade. Specifications, as for opreport, choose sessions and binaries.",
        .example = "  oparchive -o release-41\n  opreport -lg archive:release-41\n",
        .options = options};
    struct op_error error;
    op_cli_start(&cli, argc, argv);
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value)) {
        if (flag == FLAG_OUTPUT) {
            free(archive->path);
            archive->path = op_must(strdup(value));
        } else if (flag >= FLAG_SPEC &&
                   op_spec_add(&archive->spec, flag - FLAG_SPEC, value ? value : "", &error)) {
            op_die("%s", error.text);
        }
    }
    size_t count;
    const char **words = op_cli_words(&cli, &count);
    if (op_spec_parse(&archive->spec, NULL, words, count, &error))
        op_die("%s", error.text);
    op_cli_end(&cli);
    if (!archive->list_only && (!archive->path || !*archive->path))
        op_die("name the archive with -o DIR, or list its files with -l");
}

int main(int argc, const char **argv)
{
    struct archive archive = {0};
    struct op_error error;
    parse(&archive, argc, argv);
    op_raise_descriptor_limit();
    signal(SIGPIPE, SIG_IGN);
    struct op_query_options options = {.warning = op_notice_sink};
    archive.query = op_must(op_query_create(&options));
    if (op_folders_find(&archive.spec, &archive.folders, &error))
        op_die("%s", error.text);
    if (!archive.list_only)
        check_destination(&archive);
    bool own_code_only = op_spec_has(&archive.spec, OP_SPEC_EXCLUDE_DEPENDENT);
    struct op_grouping grouping = {.keys = own_code_only ? OP_BY_LEAF : OP_BY_STACK};
    if (op_query_select(archive.query, &archive.spec, &grouping, &archive.selection, &error))
        op_die("%s", error.text);

    add_images(&archive);
    for (size_t i = 0; i < archive.folders.list.count; i++)
        add_session(&archive, &archive.folders.list.items[i]);
    if (archive.selection.session_dir)
        add_logs(&archive, archive.selection.session_dir);
    op_output_close(stdout);

    op_selection_free(&archive.selection);
    op_query_destroy(archive.query);
    op_folders_free(&archive.folders);
    op_spec_free(&archive.spec);
    free(archive.path);
    return EXIT_SUCCESS;
}
