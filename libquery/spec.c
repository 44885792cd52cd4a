#include "libquery/spec.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "libproc/launch.h"
#include "libquery/times.h"
#include "libsession/format/model.h"
#include "libutil/clock.h"
#include "libutil/text.h"

enum value_type {
    NAMES,
    IMAGES,
    SYMBOLS,
    NUMBERS,
    LABELS,
    STATES,
    PATH, /* one, whatever it holds; may be repeated */
    TIME, /* one; the last counts */
    SWITCH,
};

static const struct {
    const char *spelling; /* a specification if it ends in a colon, else a flag */
    enum value_type type;
} keys[OP_SPEC_KEYS] = {
    [OP_SPEC_HOST] = {"host:", NAMES},
    [OP_SPEC_LABEL] = {"label:", LABELS},
    [OP_SPEC_TGID] = {"tgid:", NUMBERS},
    [OP_SPEC_TID] = {"tid:", NUMBERS},
    [OP_SPEC_COMM] = {"comm:", NAMES},
    [OP_SPEC_CGROUP] = {"cgroup:", NAMES},
    [OP_SPEC_CONTAINER] = {"container:", NAMES},
    [OP_SPEC_EVENT] = {"event:", NAMES},
    [OP_SPEC_COUNT] = {"count:", NUMBERS},
    [OP_SPEC_UNIT_MASK] = {"unit-mask:", NUMBERS},
    [OP_SPEC_CPU] = {"cpu:", NUMBERS},
    [OP_SPEC_STATE] = {"state:", STATES},
    [OP_SPEC_STATE_EXCLUDE] = {"state-exclude:", STATES},
    [OP_SPEC_IMAGE] = {"image:", IMAGES},
    [OP_SPEC_LIB_IMAGE] = {"lib-image:", IMAGES},
    [OP_SPEC_IMAGE_EXCLUDE] = {"image-exclude:", IMAGES},
    [OP_SPEC_EXCLUDE_DEPENDENT] = {"--exclude-dependent", SWITCH},
    [OP_SPEC_INCLUDE_SYMBOLS] = {"--include-symbols=", SYMBOLS},
    [OP_SPEC_EXCLUDE_SYMBOLS] = {"--exclude-symbols=", SYMBOLS},
    [OP_SPEC_STACK] = {"stack:", SYMBOLS},
    [OP_SPEC_STACK_EXCLUDE] = {"stack-exclude:", SYMBOLS},
    [OP_SPEC_SINCE] = {"since:", TIME},
    [OP_SPEC_UNTIL] = {"until:", TIME},
    [OP_SPEC_SESSION] = {"session:", NAMES},
    [OP_SPEC_SESSION_EXCLUDE] = {"session-exclude:", NAMES},
    [OP_SPEC_SESSION_DIR] = {"--session-dir=", PATH},
    [OP_SPEC_ARCHIVE] = {"archive:", PATH},
    [OP_SPEC_IMAGE_PATH] = {"--image-path=", NAMES},
    [OP_SPEC_ROOT] = {"--root=", PATH},
};

static void clear_key(struct op_spec *spec, enum op_spec_key key)
{
    for (size_t i = 0; i < spec->values[key].count; i++) {
        free(spec->values[key].items[i].text);
        free(spec->values[key].items[i].real_path);
    }
    OP_ARRAY_FREE(&spec->values[key]);
}

void op_spec_free(struct op_spec *spec)
{
    for (int key = 0; key < OP_SPEC_KEYS; key++)
        clear_key(spec, key);
}

static bool parse_number(const char *text, size_t length, uint64_t *number)
{
    return strncasecmp(text, "0x", 2) == 0 ? op_parse_hex(text, length, number)
                                           : op_parse_decimal(text, length, number);
}

static bool parse_range(const char *text, uint64_t *low, uint64_t *high)
{
    if (strcasecmp(text, "all") == 0 || strcmp(text, "*") == 0) {
        *low = 0;
        *high = UINT64_MAX;
        return true;
    }
    const char *dash = strchr(text, '-');
    const char *second = dash ? dash + 1 : text;
    return parse_number(text, strcspn(text, "-"), low) &&
           parse_number(second, strlen(second), high) && *low <= *high;
}

const char *op_state_name(unsigned state)
{
    static const char *const names[] = {[OP_STATE_RUNNING] = "running",
                                        [OP_STATE_SLEEP] = "sleep",
                                        [OP_STATE_DISK] = "disk",
                                        [OP_STATE_RUNNABLE] = "runnable"};
    return state < OP_COUNT_OF(names) ? names[state] : "";
}

static bool parse_state(const char *text, struct op_spec_value *value)
{
    for (unsigned state = 0; *op_state_name(state); state++)
        if (strcasecmp(text, op_state_name(state)) == 0) {
            value->low = value->high = state;
            return true;
        }
    return false;
}

/* Follows PATH and links, so that "python3" finds the python3.11 that was sampled. */
static char *find_file(const char *name)
{
    char *found = realpath(name, NULL), *program;
    if (!found && !op_find_program(name, &program, NULL)) {
        found = realpath(program, NULL);
        free(program);
    }
    return found;
}

static int add_value(struct op_spec *spec, enum op_spec_key key, const char *text,
                     struct op_error *error)
{
    struct op_spec_value value = {0};
    enum value_type type = keys[key].type;
    if (type == NUMBERS && !parse_range(text, &value.low, &value.high))
        return op_fail(error, -EINVAL, "%s takes numbers, ranges such as 0-3, or 'all', not '%s'",
                       keys[key].spelling, text);
    if (type == STATES && !parse_state(text, &value))
        return op_fail(error, -EINVAL, "%s takes running, sleep, disk and runnable, not '%s'",
                       keys[key].spelling, text);
    if (type == LABELS && (!strchr(text, '=') || *text == '='))
        return op_fail(error, -EINVAL, "label: takes KEY=VALUE, not '%s'", text);
    if (spec->refuses_paths &&
        (key == OP_SPEC_ARCHIVE || (key == OP_SPEC_SESSION && strchr(text, '/'))))
        return op_fail(error, -EINVAL,
                       "%s%s names a folder, and only the sessions that are served can be read",
                       keys[key].spelling, text);
    if (type == TIME)
        clear_key(spec, key);
    if (OP_ARRAY_RESERVE(&spec->values[key], spec->values[key].count + 1) ||
        !(value.text = strdup(text)))
        return op_fail_memory(error);
    if (type == IMAGES)
        value.real_path = find_file(text);
    spec->values[key].items[spec->values[key].count++] = value;
    return 0;
}

/* Copies one item without the blanks around it, and returns where the next one starts. */
static const char *take_item(const char *list, enum value_type type, struct op_buffer *item)
{
    op_buffer_clear(item);
    while (isspace((unsigned char)*list))
        list++;
    /* The commas of f(int, int) and pair<int, int> belong to the name. */
    for (int depth = 0; *list && (*list != ',' || depth > 0 || type == TIME); list++) {
        if (list[0] == '\\' && list[1] == ',')
            list++;
        else if (type == SYMBOLS && (*list == '(' || (*list == '<' && strchr(list, '>'))))
            depth++;
        else if (depth > 0 && (*list == ')' || *list == '>'))
            depth--;
        op_buffer_u8(item, (uint8_t)*list);
    }
    while (item->size && isspace(item->data[item->size - 1]))
        item->size--;
    return *list ? list + 1 : list;
}

int op_spec_add(struct op_spec *spec, enum op_spec_key key, const char *list,
                struct op_error *error)
{
    enum value_type type = keys[key].type;
    if (type == SWITCH)
        return op_spec_has(spec, key) ? 0 : add_value(spec, key, "", error);
    if (type == PATH && *list)
        return add_value(spec, key, list, error);

    struct op_buffer item = {0};
    bool any = false;
    int status = 0;
    while (*list && !status) {
        list = take_item(list, type, &item);
        const char *text = op_buffer_text(&item);
        any |= item.size > 0;
        if (item.failed)
            status = op_fail_memory(error);
        else if (item.size)
            status = add_value(spec, key, text, error);
    }
    op_buffer_free(&item);
    if (!status && !any)
        return op_fail(error, -EINVAL, "%s needs a value", keys[key].spelling);
    return status;
}

int op_spec_add_word(struct op_spec *spec, const char *word, struct op_error *error)
{
    word += strspn(word, " \t");
    size_t length = strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_");
    if (word[length] != ':')
        return op_spec_add(spec, OP_SPEC_IMAGE, word, error);
    for (int key = 0; key < OP_SPEC_KEYS; key++)
        if (strncasecmp(word, keys[key].spelling, length + 1) == 0)
            return op_spec_add(spec, key, word + length + 1, error);
    if (strncasecmp(word, "pid:", length + 1) == 0)
        return op_spec_add(spec, OP_SPEC_TGID, word + length + 1, error);
    if (!spec->refuses_paths && access(word, F_OK) == 0)
        return op_spec_add(spec, OP_SPEC_IMAGE, word, error);
    return op_fail(error, -EINVAL,
                   "unknown specification '%s'; use image:, image-exclude:, lib-image:, tgid:, "
                   "tid:, cpu:, comm:, cgroup:, container:, host:, label:, event:, count:, "
                   "unit-mask:, state:, state-exclude:, stack:, stack-exclude:, since:, until:, "
                   "session:, session-exclude: or archive:",
                   word);
}

static int inherit(struct op_spec *side, const struct op_spec *common, struct op_error *error)
{
    side->now = common->now;
    for (int key = 0; key < OP_SPEC_KEYS; key++) {
        if (op_spec_has(side, key))
            continue;
        for (size_t i = 0; i < common->values[key].count; i++) {
            int status = add_value(side, key, common->values[key].items[i].text, error);
            if (status)
                return status;
        }
    }
    return 0;
}

static int bad_braces(struct op_error *error)
{
    return op_fail(error, -EINVAL,
                   "write a difference as { OLD } { NEW }, with blanks around each brace");
}

int op_spec_parse(struct op_spec *spec, struct op_spec *old, const char *const *words, size_t count,
                  struct op_error *error)
{
    struct op_spec fresh = {.refuses_paths = spec->refuses_paths};
    if (old)
        old->refuses_paths = spec->refuses_paths;
    struct op_spec *target = spec;
    int sides = 0;
    int status = 0;
    for (size_t i = 0; i < count && !status; i++) {
        const char *word = words[i];
        if (*word == '{' && !old)
            status = op_fail(error, -EINVAL, "only opreport compares profiles; drop the braces");
        else if (strcmp(word, "{") == 0 && target == spec && sides < 2)
            target = sides++ ? &fresh : old;
        else if (strcmp(word, "}") == 0 && target != spec)
            target = spec;
        else if (strcmp(word, "{}") == 0 && target == spec && sides < 2)
            sides++;
        else if (*word == '{' || *word == '}')
            status = bad_braces(error);
        else
            status = op_spec_add_word(target, word, error);
    }
    if (!status && target != spec)
        status = bad_braces(error);
    if (!status && sides) {
        if (!spec->now)
            spec->now = op_clock_read(CLOCK_REALTIME); /* both sides count from one moment */
        status = inherit(old, spec, error);
        if (!status)
            status = inherit(&fresh, spec, error);
        if (!status) {
            op_spec_free(spec);
            *spec = fresh;
            return 1;
        }
    }
    op_spec_free(&fresh);
    return status;
}

void op_spec_describe(const struct op_spec *spec, enum op_spec_key key, struct op_buffer *text)
{
    op_buffer_printf(text, "%s", keys[key].spelling);
    for (size_t i = 0; i < spec->values[key].count; i++)
        op_buffer_printf(text, "%s%s", i ? "," : "", spec->values[key].items[i].text);
}

int op_spec_bounds(const struct op_spec *spec, uint64_t *since, uint64_t *until,
                   struct op_error *error)
{
    uint64_t now = spec->now ? spec->now : op_clock_read(CLOCK_REALTIME);
    int status = 0;
    *since = *until = 0;
    if (op_spec_has(spec, OP_SPEC_SINCE))
        status = op_time_parse(spec->values[OP_SPEC_SINCE].items[0].text, now, 0, since, error);
    if (!status && op_spec_has(spec, OP_SPEC_UNTIL))
        status =
            op_time_parse(spec->values[OP_SPEC_UNTIL].items[0].text, now, *since, until, error);
    if (!status && *until && *since >= *until) {
        char from[OP_TIME_TEXT], to[OP_TIME_TEXT];
        return op_fail(error, -EINVAL, "--since (%s) must come before --until (%s)",
                       op_time_format(*since, from), op_time_format(*until, to));
    }
    return status;
}
