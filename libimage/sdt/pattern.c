#include "libimage/sdt/pattern.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>

#include "libutil/buffer.h"

#define MAX_COMPARED 64 /* suggestions ignore the rest of a longer name */
#define TYPO_DISTANCE 2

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

/* Returns the edit distance, ignoring case. Any part of the real name counts as nearly right. */
static unsigned distance(const char *typed, const char *real)
{
    if (!fnmatch(typed, real, FNM_CASEFOLD))
        return 0;
    size_t rows = strnlen(typed, MAX_COMPARED), columns = strnlen(real, MAX_COMPARED);
    unsigned row[MAX_COMPARED + 1];
    for (size_t j = 0; j <= columns; j++)
        row[j] = (unsigned)j;
    for (size_t i = 0; i < rows; i++) {
        unsigned diagonal = row[0]++;
        for (size_t j = 0; j < columns; j++) {
            unsigned replace =
                diagonal + (tolower((unsigned char)typed[i]) != tolower((unsigned char)real[j]));
            diagonal = row[j + 1];
            row[j + 1] = OP_MIN(replace, OP_MIN(row[j], diagonal) + 1);
        }
    }
    return strcasestr(real, typed) ? OP_MIN(row[columns], TYPO_DISTANCE + 1) : row[columns];
}

static void consider_site(struct op_sdt_pattern *pattern, const struct op_sdt_site *site)
{
    struct op_sdt_suggestion candidate = {
        .distance =
            distance(pattern->provider, site->provider) + distance(pattern->name, site->name),
    };
    snprintf(candidate.text, sizeof candidate.text, "%s:%s", site->provider, site->name);
    size_t rank = 0;
    for (size_t i = 0; i < pattern->nearest_count; i++) {
        if (!strcmp(pattern->nearest[i].text, candidate.text))
            return;
        rank += pattern->nearest[i].distance <= candidate.distance;
    }
    if (rank == OP_SDT_SUGGESTIONS)
        return;
    pattern->nearest_count = OP_MIN(pattern->nearest_count + 1, OP_SDT_SUGGESTIONS);
    memmove(&pattern->nearest[rank + 1], &pattern->nearest[rank],
            (pattern->nearest_count - 1 - rank) * sizeof candidate);
    pattern->nearest[rank] = candidate;
}

void op_sdt_consider(struct op_sdt_pattern *pattern, const struct op_sdt_notes *notes)
{
    for (size_t i = 0; i < notes->sites.count; i++)
        consider_site(pattern, &notes->sites.items[i]);
}

bool op_sdt_looks_mistyped(const struct op_sdt_pattern *pattern)
{
    return pattern->nearest_count && pattern->nearest[0].distance <= TYPO_DISTANCE;
}

int op_sdt_fail_unknown(const struct op_sdt_pattern *pattern, const char *where,
                        struct op_error *error)
{
    if (!pattern->nearest_count)
        return op_fail(error, -ENOENT,
                       "no probe %s:%s in %s, which has no static probes at all; "
                       "name the file that holds it, as in FILE:%s:%s",
                       pattern->provider, pattern->name, where, pattern->provider, pattern->name);
    struct op_buffer names = {0};
    for (size_t i = 0; i < pattern->nearest_count; i++)
        if (pattern->nearest[i].distance <= pattern->nearest[0].distance * 5 / 4 + 1)
            op_buffer_printf(&names, "%s%s", i ? ", " : "", pattern->nearest[i].text);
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
