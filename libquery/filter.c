#include "libquery/filter.h"

#include <ctype.h>
#include <fnmatch.h>
#include <strings.h>

#define SHORTEST_ID 4 /* digits of a container's id that select it */

typedef bool matcher(const struct op_spec_value *value, const char *text);

static bool lists(const struct op_spec *spec, enum op_spec_key key, matcher *matches,
                  const char *text)
{
    for (size_t i = 0; i < spec->values[key].count; i++)
        if (matches(&spec->values[key].items[i], text))
            return true;
    return false;
}

static bool allows(const struct op_spec *spec, enum op_spec_key key, matcher *matches,
                   const char *text)
{
    return !op_spec_has(spec, key) || lists(spec, key, matches, text);
}

bool op_filter_allows(const struct op_spec *spec, enum op_spec_key key, uint64_t number)
{
    for (size_t i = 0; i < spec->values[key].count; i++)
        if (spec->values[key].items[i].low <= number && number <= spec->values[key].items[i].high)
            return true;
    return !op_spec_has(spec, key);
}

/* Names such as "[jit]" and "operator*" look like globs, so an exact match is tried first. */
static bool is_or_matches(const char *pattern, const char *text, int flags)
{
    return strcmp(pattern, text) == 0 || fnmatch(pattern, text, flags) == 0;
}

static bool matches_name(const struct op_spec_value *value, const char *text)
{
    return is_or_matches(value->text, text, 0);
}

static bool matches_any_case(const struct op_spec_value *value, const char *text)
{
    return is_or_matches(value->text, text, FNM_CASEFOLD);
}

static bool starts_with(const char *text, const char *start, const char *then)
{
    size_t length = strlen(start);
    return strncmp(text, start, length) == 0 && strncmp(text + length, then, strlen(then)) == 0;
}

static bool matches_image(const struct op_spec_value *value, const char *path)
{
    return matches_name(value, path) || matches_name(value, op_short_name(path)) ||
           starts_with(path, value->text, " (") || /* "anon" for "anon (tgid:..." */
           (value->real_path && strcmp(value->real_path, path) == 0);
}

static bool matches_symbol(const struct op_spec_value *value, const char *name)
{
    return matches_name(value, name) || starts_with(name, value->text, "(");
}

/* A cgroup also selects those below it. The user may give its path below /sys/fs/cgroup, or only
 * its last part. */
static bool matches_cgroup(const struct op_spec_value *value, const char *cgroup)
{
    static const char mount[] = "/sys/fs/cgroup";
    const char *pattern = value->text;
    if (starts_with(pattern, mount, "/") || strcmp(pattern, mount) == 0)
        pattern += strlen(mount);
    if (!*cgroup)
        return false;
    pattern += *pattern == '/';
    cgroup += *cgroup == '/';
    size_t length = strlen(pattern);
    length -= length && pattern[length - 1] == '/';
    if (!length || (strncmp(cgroup, pattern, length) == 0 && strchr("/", cgroup[length])))
        return true;
    const char *last = strrchr(cgroup, '/');
    return fnmatch(pattern, cgroup, FNM_LEADING_DIR) == 0 ||
           (last && *value->text != '/' && is_or_matches(pattern, last + 1, 0));
}

/*
 * A pod's container, "shop/api/server", goes by any of its parts. A unit goes without its suffix,
 * and one of systemd's machines also without its prefix.
 */
static bool matches_container_name(const char *pattern, const char *name)
{
    static const char *const prefixes[] = {"", "machine-", "systemd-nspawn@"};
    for (size_t i = 0; i < OP_COUNT_OF(prefixes); i++) {
        size_t cut = strlen(prefixes[i]);
        if (!strncmp(name, prefixes[i], cut) && (starts_with(name + cut, pattern, ".service") ||
                                                 starts_with(name + cut, pattern, ".scope")))
            return true;
    }
    for (const char *part = name; part; part = strchr(part, '/') ? strchr(part, '/') + 1 : NULL)
        if (is_or_matches(pattern, part, FNM_LEADING_DIR))
            return true;
    return false;
}

/*
 * Runtimes put the id in the cgroup: docker-ID.scope, /docker/ID, cri-containerd-ID.scope. A
 * hexadecimal id may be cut short; that of a container with a name not so far that a name such as
 * "db" could be meant. In a cgroup of no known kind, any word at the end of a folder's name is
 * taken for an id.
 */
static bool matches_container(const struct op_spec_value *value,
                              const struct op_profile_thread *thread)
{
    const char *cgroup = thread->cgroup;
    size_t length = strlen(value->text);
    if (*thread->container && matches_container_name(value->text, thread->container))
        return true;
    for (const char *at = cgroup; (at = strcasestr(at, value->text)); at++) {
        size_t digits = strspn(at, "0123456789abcdef");
        bool is_nameless = !strncmp(at, thread->container, strlen(thread->container));
        bool is_id = digits >= 32 && digits >= length && (length >= SHORTEST_ID || is_nameless);
        if ((at == cgroup || !isalnum((unsigned char)at[-1])) &&
            (is_id || (!*thread->container && strchr("/.", at[length]))))
            return true;
    }
    return false;
}

static bool allows_container(const struct op_spec *spec, const struct op_profile_thread *thread)
{
    for (size_t i = 0; i < spec->values[OP_SPEC_CONTAINER].count; i++)
        if (matches_container(&spec->values[OP_SPEC_CONTAINER].items[i], thread))
            return true;
    return !op_spec_has(spec, OP_SPEC_CONTAINER);
}

static bool has_label(const struct op_run_info *run, const char *wanted)
{
    size_t key_length = strcspn(wanted, "=");
    for (size_t i = 0; i < run->label_count; i++)
        if (strlen(run->labels[i].key) == key_length &&
            strncmp(run->labels[i].key, wanted, key_length) == 0 &&
            is_or_matches(wanted + key_length + 1, run->labels[i].value, 0))
            return true;
    return false;
}

/* Labels with one key are alternatives, and a run must match each key that was given. */
static bool allows_labels(const struct op_spec *spec, const struct op_run_info *run)
{
    const struct op_spec_value *wanted = spec->values[OP_SPEC_LABEL].items;
    size_t count = spec->values[OP_SPEC_LABEL].count;
    for (size_t i = 0; i < count; i++) {
        size_t prefix = strcspn(wanted[i].text, "=") + 1;
        bool found = false;
        for (size_t j = 0; j < count && !found; j++)
            found = strncmp(wanted[i].text, wanted[j].text, prefix) == 0 &&
                    has_label(run, wanted[j].text);
        if (!found)
            return false;
    }
    return true;
}

/* The kernel keeps only 15 bytes of a thread's name, but users type the whole name. */
static bool matches_command(const struct op_spec_value *value, const char *command)
{
    return matches_name(value, command) ||
           (strlen(command) == 15 && strncmp(value->text, command, 15) == 0);
}

enum op_spec_key op_filter_run(const struct op_spec *spec, const struct op_run_info *run)
{
    if (!allows(spec, OP_SPEC_HOST, matches_any_case, run->host))
        return OP_SPEC_HOST;
    return allows_labels(spec, run) ? OP_PASSES : OP_SPEC_LABEL;
}

enum op_spec_key op_filter_thread(const struct op_spec *spec, const struct op_run_info *run,
                                  const struct op_profile_thread *thread)
{
    enum op_spec_key refusal = op_filter_run(spec, run);
    if (refusal != OP_PASSES)
        return refusal;
    if (!op_filter_allows(spec, OP_SPEC_TGID, thread->pid))
        return OP_SPEC_TGID;
    if (!op_filter_allows(spec, OP_SPEC_TID, thread->tid))
        return OP_SPEC_TID;
    if (!allows(spec, OP_SPEC_COMM, matches_command, thread->command))
        return OP_SPEC_COMM;
    if (!allows(spec, OP_SPEC_CGROUP, matches_cgroup, thread->cgroup))
        return OP_SPEC_CGROUP;
    if (!allows_container(spec, thread))
        return OP_SPEC_CONTAINER;
    return OP_PASSES;
}

enum op_spec_key op_filter_event(const struct op_spec *spec, const struct op_event_info *event)
{
    if (!allows(spec, OP_SPEC_EVENT, matches_any_case, event->name))
        return OP_SPEC_EVENT;
    if (!op_filter_allows(spec, OP_SPEC_COUNT, event->period))
        return OP_SPEC_COUNT;
    if (!op_filter_allows(spec, OP_SPEC_UNIT_MASK, event->unit_mask))
        return OP_SPEC_UNIT_MASK;
    return OP_PASSES;
}

enum op_spec_key op_filter_state(const struct op_spec *spec, enum op_sample_state state)
{
    if (!op_filter_allows(spec, OP_SPEC_STATE, state))
        return OP_SPEC_STATE;
    if (op_spec_has(spec, OP_SPEC_STATE_EXCLUDE) &&
        op_filter_allows(spec, OP_SPEC_STATE_EXCLUDE, state))
        return OP_SPEC_STATE_EXCLUDE;
    return OP_PASSES;
}

enum op_spec_key op_filter_image(const struct op_spec *spec, const char *app, const char *image)
{
    if (!allows(spec, OP_SPEC_IMAGE, matches_image, app) &&
        !allows(spec, OP_SPEC_IMAGE, matches_image, image))
        return OP_SPEC_IMAGE;
    if (!allows(spec, OP_SPEC_LIB_IMAGE, matches_image, image))
        return OP_SPEC_LIB_IMAGE;
    if (lists(spec, OP_SPEC_IMAGE_EXCLUDE, matches_image, app) ||
        lists(spec, OP_SPEC_IMAGE_EXCLUDE, matches_image, image))
        return OP_SPEC_IMAGE_EXCLUDE;
    if (op_spec_has(spec, OP_SPEC_EXCLUDE_DEPENDENT) && strcmp(app, image) != 0)
        return OP_SPEC_EXCLUDE_DEPENDENT;
    return OP_PASSES;
}

bool op_filter_lists_function(const struct op_spec *spec, enum op_spec_key key, const char *name,
                              const char *raw_name)
{
    return lists(spec, key, matches_symbol, name) || lists(spec, key, matches_name, raw_name);
}

enum op_spec_key op_filter_symbol(const struct op_spec *spec, const char *name,
                                  const char *raw_name)
{
    if (op_spec_has(spec, OP_SPEC_INCLUDE_SYMBOLS) &&
        !op_filter_lists_function(spec, OP_SPEC_INCLUDE_SYMBOLS, name, raw_name))
        return OP_SPEC_INCLUDE_SYMBOLS;
    if (op_filter_lists_function(spec, OP_SPEC_EXCLUDE_SYMBOLS, name, raw_name))
        return OP_SPEC_EXCLUDE_SYMBOLS;
    return OP_PASSES;
}

bool op_filter_lists(const struct op_spec *spec, enum op_spec_key key, const char *text)
{
    return lists(spec, key, matches_name, text);
}

const char *op_short_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return *path == '/' && slash && slash[1] ? slash + 1 : path;
}
