#include "libquery/folders.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libquery/filter.h"
#include "libsession/control/client.h"
#include "libutil/clock.h"

static bool is_folder(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

static int join(char path[PATH_MAX], const char *folder, const char *name, struct op_error *error)
{
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return op_fail(error, -ENAMETOOLONG, "cannot open %s: %m", folder);
    return 0;
}

static int cannot_open(const char *path, int code, struct op_error *error)
{
    if (code == EACCES)
        return op_fail(error, -code,
                       "cannot open %s: %m; use sudo, or record with --read-group GROUP", path);
    if (code == ENOENT || code == ENOTDIR)
        return op_fail(error, -code,
                       "no profile in %s; record one with operf or oprofiled, or name its "
                       "directory with --session-dir",
                       path);
    return op_fail(error, -code, "cannot open %s: %m", path);
}

static int add_folder(struct op_folders *folders, const char *path, struct op_error *error)
{
    static const char samples[] = "/samples";
    char real[PATH_MAX];
    if (!realpath(path, real))
        return cannot_open(path, errno, error);
    for (size_t i = 0; i < folders->list.count; i++)
        if (strcmp(folders->list.items[i].path, real) == 0)
            return 0;
    struct op_folder *folder = OP_ARRAY_PUSH(&folders->list);
    if (!folder)
        return op_fail_memory(error);
    folder->path = strdup(real);
    *strrchr(real, '/') = '\0';
    const char *parent = strrchr(real, '/');
    bool in_session = parent && strcmp(parent, samples) == 0;
    if (in_session)
        folder->session_dir = strndup(real, OP_MAX((size_t)(parent - real), 1));
    return !folder->path || (in_session && !folder->session_dir) ? op_fail_memory(error) : 0;
}

/* A session: with a slash is a path: of a session directory, or of one of its profiles. */
static int add_by_path(struct op_folders *folders, const char *path, struct op_error *error)
{
    char current[PATH_MAX];
    int status = join(current, path, "samples/current", error);
    return status ? status : add_folder(folders, is_folder(current) ? current : path, error);
}

static bool is_wanted(const struct op_spec *spec, const char *name)
{
    return (op_spec_has(spec, OP_SPEC_SESSION) ? op_filter_lists(spec, OP_SPEC_SESSION, name)
                                               : strcmp(name, "current") == 0) &&
           !op_filter_lists(spec, OP_SPEC_SESSION_EXCLUDE, name);
}

/* Returns a session that was named, not by a glob, and does not exist. Without this check, a typo
 * would silently give a smaller profile. */
static const char *missing_session(const struct op_spec *spec, const char *samples)
{
    char path[PATH_MAX];
    if (!op_spec_has(spec, OP_SPEC_SESSION))
        return join(path, samples, "current", NULL) || !is_folder(path) ? "current" : NULL;
    for (size_t i = 0; i < spec->values[OP_SPEC_SESSION].count; i++) {
        const char *name = spec->values[OP_SPEC_SESSION].items[i].text;
        if (!strpbrk(name, "/*?[") && (join(path, samples, name, NULL) || !is_folder(path)))
            return name;
    }
    return NULL;
}

static int add_by_name(struct op_folders *folders, const struct op_spec *spec,
                       const char *session_dir, struct op_error *error)
{
    char samples[PATH_MAX], path[PATH_MAX];
    int status = join(samples, session_dir, "samples", error);
    if (status)
        return status;
    struct dirent **entries;
    int count = scandir(samples, &entries, NULL, alphasort);
    if (count < 0)
        return cannot_open(session_dir, errno, error);

    struct op_buffer present = {0};
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (!status && *name != '.' && !join(path, samples, name, NULL) && is_folder(path)) {
            op_buffer_printf(&present, "%s%s", present.size ? ", " : "", name);
            if (is_wanted(spec, name))
                status = add_folder(folders, path, error);
        }
        free(entries[i]);
    }
    free(entries);
    const char *missing = status ? NULL : missing_session(spec, samples);
    if (missing && present.size)
        status = op_fail(error, -ENOENT, "%s has no session '%s'; session: may name %s",
                         session_dir, missing, op_buffer_text(&present));
    else if (missing)
        status = cannot_open(session_dir, ENOENT, error);
    op_buffer_free(&present);
    return status;
}

static int add_from_session_dirs(struct op_folders *folders, const struct op_spec *spec,
                                 struct op_error *error)
{
    int status = 0;
    if (op_spec_has(spec, OP_SPEC_ARCHIVE)) {
        char path[PATH_MAX];
        for (size_t i = 0; i < spec->values[OP_SPEC_ARCHIVE].count && !status; i++) {
            const char *archive = spec->values[OP_SPEC_ARCHIVE].items[i].text;
            status = join(path, archive, &OP_SYSTEM_SESSION_DIR[1], error);
            if (!status)
                status = add_by_name(folders, spec, path, error);
            if (status == -ENOENT && !is_folder(path))
                return op_fail(error, status, "%s is not an archive; make one with oparchive -o",
                               archive);
        }
        return status;
    }
    if (!op_spec_has(spec, OP_SPEC_SESSION_DIR))
        return add_by_name(folders, spec,
                           is_folder("oprofile_data") ? "oprofile_data" : OP_SYSTEM_SESSION_DIR,
                           error);
    for (size_t i = 0; i < spec->values[OP_SPEC_SESSION_DIR].count && !status; i++)
        status = add_by_name(folders, spec, spec->values[OP_SPEC_SESSION_DIR].items[i].text, error);
    return status;
}

int op_folders_find(const struct op_spec *spec, struct op_folders *folders, struct op_error *error)
{
    bool by_name = !op_spec_has(spec, OP_SPEC_SESSION);
    int status = 0;
    for (size_t i = 0; i < spec->values[OP_SPEC_SESSION].count && !status; i++) {
        const char *session = spec->values[OP_SPEC_SESSION].items[i].text;
        if (strchr(session, '/'))
            status = add_by_path(folders, session, error);
        else
            by_name = true;
    }
    if (!status && by_name)
        status = add_from_session_dirs(folders, spec, error);
    if (!status && !folders->list.count)
        return op_fail(error, -ENOENT, "no session is left by session: and session-exclude:");
    return status;
}

void op_folders_free(struct op_folders *folders)
{
    for (size_t i = 0; i < folders->list.count; i++) {
        free(folders->list.items[i].path);
        free(folders->list.items[i].session_dir);
    }
    OP_ARRAY_FREE(&folders->list);
}

static bool is_current(const struct op_folder *folder)
{
    return folder->session_dir && strcmp(op_short_name(folder->path), "current") == 0;
}

bool op_folders_have_recorder(const struct op_spec *spec, bool (*test)(const char *session_dir))
{
    struct op_folders folders = {0};
    bool found = false;
    if (op_folders_find(spec, &folders, NULL) == 0)
        for (size_t i = 0; i < folders.list.count && !found; i++)
            found = is_current(&folders.list.items[i]) && test(folders.list.items[i].session_dir);
    op_folders_free(&folders);
    return found;
}

int op_folder_flush(const struct op_folder *folder, struct op_error *error)
{
    if (!is_current(folder))
        return 0;
    struct op_error cause = {{0}};
    int status = op_daemon_flush(folder->session_dir, 10 * OP_SECOND, &cause);
    if (!status || status == -ESRCH || status == -EACCES)
        return 0;
    return op_fail(error, status, "the latest samples may be missing: %s", cause.text);
}
