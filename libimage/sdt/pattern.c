#include "libimage/sdt/pattern.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>

int op_sdt_pattern_parse(const char *text, struct op_sdt_pattern *pattern, struct op_error *error)
{
    *pattern = (struct op_sdt_pattern){0};
    char *copy = strdup(text + strspn(text, " \t"));
    if (!copy)
        return op_fail_memory(error);
    for (size_t end = strlen(copy); end && isspace((unsigned char)copy[end - 1]);)
        copy[--end] = '\0';

    char *last = strrchr(copy, ':');
    char *before = last ? memrchr(copy, ':', (size_t)(last - copy)) : NULL;
    char *provider = before ? before + 1 : copy;
    if (!last || !last[1] || provider == last || before == copy) {
        free(copy);
        return op_fail(error, -EINVAL,
                       "'%s' is not a probe: write [FILE:]PROVIDER:NAME, where * matches anything",
                       text);
    }
    *last = '\0';
    if (before)
        *before = '\0';
    pattern->storage = copy;
    pattern->file = before ? copy : NULL;
    pattern->provider = provider;
    pattern->name = last + 1;
    return 0;
}

void op_sdt_pattern_free(struct op_sdt_pattern *pattern)
{
    free(pattern->storage);
    pattern->storage = NULL;
}

bool op_sdt_matches(const struct op_sdt_pattern *pattern, const struct op_sdt_site *site)
{
    return !fnmatch(pattern->provider, site->provider, 0) && !fnmatch(pattern->name, site->name, 0);
}

static void consider_site(struct op_sdt_pattern *pattern, const struct op_sdt_site *site)
{
    char name[sizeof pattern->nearest.names->text];
    snprintf(name, sizeof name, "%s:%s", site->provider, site->name);
    op_nearest_add(&pattern->nearest, name,
                   op_name_distance(pattern->provider, site->provider) +
                       op_name_distance(pattern->name, site->name));
}

void op_sdt_consider(struct op_sdt_pattern *pattern, const struct op_sdt_notes *notes)
{
    for (size_t i = 0; i < notes->sites.count; i++)
        consider_site(pattern, &notes->sites.items[i]);
}

bool op_sdt_looks_mistyped(const struct op_sdt_pattern *pattern)
{
    return pattern->nearest.count && pattern->nearest.names[0].distance <= OP_TYPO_DISTANCE;
}

int op_sdt_fail_unknown(const struct op_sdt_pattern *pattern, const char *where,
                        struct op_error *error)
{
    if (!pattern->nearest.count)
        return op_fail(error, -ENOENT,
                       "no probe %s:%s in %s, which has no static probes at all; "
                       "name the file that holds it, as in FILE:%s:%s",
                       pattern->provider, pattern->name, where, pattern->provider, pattern->name);
    struct op_buffer names = {0};
    op_nearest_list(&pattern->nearest, &names);
    int status = op_fail(error, -ENOENT, "no probe %s:%s in %s; nearest: %s (see opprobe list)",
                         pattern->provider, pattern->name, where, op_buffer_text(&names));
    op_buffer_free(&names);
    return status;
}

/* "libz" begins "libz.so.1", but not "libzstd.so.1". */
static bool begins(const char *name, const char *file)
{
    size_t length = strlen(name);
    return !strncmp(name, file, length) && (!file[length] || file[length] == '.');
}

bool op_sdt_names_file(const char *name, const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *file = slash ? slash + 1 : path;
    return begins(name, file) || (!strncmp(file, "lib", 3) && begins(name, file + 3)) ||
           !fnmatch(name, file, 0);
}
