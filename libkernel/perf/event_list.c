#include "libkernel/perf/event_list.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "libkernel/perf/event_names.h"
#include "libutil/text.h"

#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    OPERF_FIELDS = 5,  /* NAME:COUNT:MASK:KERNEL:USER */
    DAEMON_FIELDS = 7, /* NAME:CODE:COUNTER:COUNT:MASK:KERNEL:USER */
};

/* Numbers may be decimal, hexadecimal or octal, as they may in OProfile. */
static bool parse_number(const char *text, uint64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 0);
    return isdigit((unsigned char)*text) && !*end && !errno && *value <= INT64_MAX;
}

/* Cuts at single colons; "PMU::NAME" stays whole. Past `limit` fields it only counts. */
static size_t split_fields(char *text, char **fields, size_t limit)
{
    char *rest = text + strcspn(text, ":");
    if (rest[0] && rest[1] == ':' && isalpha((unsigned char)rest[2]))
        rest += 2 + strcspn(rest + 2, ":");
    if (*rest)
        *rest++ = '\0';
    else
        rest = NULL;
    fields[0] = op_text_trim(text);
    size_t count = 1;
    for (char *field; (field = strsep(&rest, ":")); count++)
        if (count < limit)
            fields[count] = op_text_trim(field);
    return count;
}

static bool parse_modes(const char *text, struct op_event_spec *spec)
{
    if (!*text || text[strspn(text, "ukUK")])
        return false;
    spec->user = strpbrk(text, "uU");
    spec->kernel = strpbrk(text, "kK");
    return true;
}

static bool parse_switch(const char *text, bool *value)
{
    *value = strcmp(text, "0") != 0;
    return !*text || !*value || !strcmp(text, "1");
}

/* Parses the fields COUNT[:MASK[:KERNEL[:USER]]], each of which may be empty. */
static int parse_settings(char *const *fields, size_t count, struct op_event_spec *spec,
                          struct op_error *error)
{
    if (count > 0 && *fields[0] && !parse_number(fields[0], &spec->count))
        return op_fail(error, -EINVAL,
                       "event %s: \"%s\" is neither a count nor u or k; write it like %s:100000",
                       spec->name, fields[0], spec->name);
    if (count > 1 && isalpha((unsigned char)*fields[1]))
        spec->mask_name = fields[1];
    else if (count > 1 && *fields[1] && !parse_number(fields[1], &spec->mask))
        return op_fail(error, -EINVAL, "event %s: the unit mask \"%s\" must be a number or a name",
                       spec->name, fields[1]);
    if ((count > 2 && !parse_switch(fields[2], &spec->kernel)) ||
        (count > 3 && !parse_switch(fields[3], &spec->user)))
        return op_fail(error, -EINVAL, "event %s: the KERNEL and USER fields must be 0 or 1",
                       spec->name);
    if (!spec->kernel && !spec->user)
        return op_fail(error, -EINVAL, "event %s would count nothing: set KERNEL or USER to 1",
                       spec->name);
    return 0;
}

static int parse_probe(char *text, struct op_event_spec *spec, struct op_error *error)
{
    memcpy(text, "sdt", 3); /* NOLINT(bugprone-not-null-terminated-result): this lowers its case */
    spec->name = text;
    spec->probe = text + strlen("sdt:");
    const char *name = strrchr(spec->probe, ':');
    const char *provider = name ? memrchr(spec->probe, ':', (size_t)(name - spec->probe)) : NULL;
    if (!provider || provider == spec->probe || provider + 1 == name || !name[1])
        return op_fail(error, -EINVAL, "event %s: write a probe as sdt:FILE:PROVIDER:NAME", text);
    return 0;
}

/* Returns the last colon that is not a part of "::", or NULL. */
static char *last_separator(char *text)
{
    for (char *at = text + strlen(text); at-- > text;)
        if (*at == ':' && at[1] != ':' && (at == text || at[-1] != ':'))
            return at;
    return NULL;
}

/* Returns where `field` ends, after moving it to `to` without the blanks around it. */
static char *move_trimmed(char *to, char *field)
{
    field = op_text_trim(field);
    size_t length = strlen(field);
    return (char *)memmove(to, field, length + 1) + length;
}

/* Parses uprobe:FILE:FUNCTION[:COUNT]. */
static int parse_function(char *text, struct op_event_spec *spec, struct op_error *error)
{
    char *file = mempcpy(text, OP_UPROBE_PREFIX, strlen(OP_UPROBE_PREFIX)); /* in lower case */
    char *separator = last_separator(file);
    spec->name = text;
    if (separator && parse_number(op_text_trim(separator + 1), &spec->count)) {
        *separator = '\0';
        separator = last_separator(file);
    }
    if (!separator || file + strspn(file, BLANKS) == separator || !*op_text_trim(separator + 1))
        return op_fail(error, -EINVAL,
                       "event %s: write a function as uprobe:FILE:FUNCTION, like uprobe:libc:mmap",
                       text);
    *separator = '\0';
    char *end = move_trimmed(file, file);
    *end++ = ':';
    move_trimmed(end, separator + 1);
    spec->function = end;
    return 0;
}

/* The second field of any other event is a count, or its modes. */
static bool names_tracepoint(char *const *fields)
{
    const char *name = fields[1], *spelling;
    bool is_word = isalpha((unsigned char)*name) || strpbrk(name, "_*?[");
    return is_word && name[strspn(name, "ukUK")] && !op_generic_event_find(fields[0], &spelling);
}

/* Parses SUBSYSTEM:NAME[:COUNT][:u|k]. */
static int parse_tracepoint(char *const *fields, size_t count, struct op_event_spec *spec,
                            struct op_error *error)
{
    char *end = fields[0] + strlen(fields[0]);
    *end++ = ':';
    move_trimmed(end, fields[1]);
    spec->is_tracepoint = true;
    if ((count == 3 || count == 4) && parse_modes(fields[count - 1], spec))
        count--;
    if (count > 3)
        return op_fail(error, -EINVAL, "event %s: write a tracepoint as SUBSYSTEM:NAME[:COUNT]",
                       spec->name);
    return parse_settings(fields + 2, count - 2, spec, error);
}

static bool is_unsupported_probe(const char *text)
{
    static const char *const prefixes[] = {"kprobe:", "kretprobe:", "uretprobe:"};
    for (size_t i = 0; i < OP_COUNT_OF(prefixes); i++)
        if (!strncasecmp(text, prefixes[i], strlen(prefixes[i])))
            return true;
    return false;
}

static int parse_event(char *text, struct op_event_spec *spec, struct op_error *error)
{
    *spec = (struct op_event_spec){.kernel = true, .user = true};
    if (!strncasecmp(text, "sdt:", strlen("sdt:")))
        return parse_probe(text, spec, error);
    if (!strncasecmp(text, OP_UPROBE_PREFIX, strlen(OP_UPROBE_PREFIX)))
        return parse_function(text, spec, error);
    if (!strncasecmp(text, "tracepoint:", strlen("tracepoint:"))) /* as bpftrace spells it */
        text += strlen("tracepoint:");
    if (is_unsupported_probe(text))
        return op_fail(
            error, -EINVAL,
            "event %s: only tracepoints and the entries of user functions can be probed, "
            "as in syscalls:sys_enter_read and uprobe:libc:read",
            text);

    char *fields[DAEMON_FIELDS];
    size_t count = split_fields(text, fields, DAEMON_FIELDS);
    spec->name = fields[0];
    if (!*spec->name)
        return op_fail(error, -EINVAL, "an event has no name; ophelp lists the names");
    if (count == DAEMON_FIELDS) {
        uint64_t counter;
        spec->has_code = true;
        if (!parse_number(fields[1], &spec->code) || !parse_number(fields[2], &counter))
            return op_fail(error, -EINVAL, "event %s: the CODE and COUNTER fields must be numbers",
                           spec->name);
        return parse_settings(fields + 3, count - 3, spec, error);
    }
    if (count > 1 && names_tracepoint(fields))
        return parse_tracepoint(fields, count, spec, error);
    if (count > OPERF_FIELDS)
        return op_fail(error, -EINVAL,
                       "event %s has %zu fields: write NAME[:COUNT[:MASK[:KERNEL[:USER]]]], or all "
                       "of NAME:CODE:COUNTER:COUNT:MASK:KERNEL:USER",
                       spec->name, count);
    if ((count == 2 || count == 3) && parse_modes(fields[count - 1], spec))
        count--;
    return parse_settings(fields + 1, count - 1, spec, error);
}

/* Works like strsep() at commas, but keeps those between brackets, as in "f(int, long)". */
static char *take_item(char **rest)
{
    char *item = *rest, *end = item;
    if (!item)
        return NULL;
    for (int depth = 0; *end && (*end != ',' || depth > 0); end++) {
        if (*end == '(' || *end == '<')
            depth += strchr(end, *end == '(' ? ')' : '>') != NULL;
        else if (*end == ')' || *end == '>')
            depth--;
    }
    *rest = *end ? end + 1 : NULL;
    *end = '\0';
    return item;
}

/* If the last event is "wall", this puts its two parts in its place. */
static int split_wall(struct op_event_list *list, struct op_error *error)
{
    struct op_event_spec *clock = &list->items[list->count - 1];
    if (strcasecmp(clock->name, "wall") != 0 && strcasecmp(clock->name, "wall-clock") != 0)
        return 0;
    if (list->count == OP_EVENT_LIMIT)
        return op_fail(error, -E2BIG, "too many events: give at most %d, of which wall is two",
                       OP_EVENT_LIMIT);
    struct op_event_spec *waits = &list->items[list->count++];
    clock->name = "cpu-clock";
    *waits = *clock;
    waits->name = "off-cpu";
    waits->clock_period = clock->count;
    waits->count = 0;
    return 0;
}

int op_event_list_parse(const char *text, struct op_event_list *list, struct op_error *error)
{
    list->count = 0;
    if (text && !strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        text += strlen(BYTE_ORDER_MARK);
    list->text = strdup(text && text[strspn(text, "," BLANKS)] ? text : "default");
    if (!list->text)
        return op_fail_memory(error);
    for (char *rest = list->text, *item; (item = take_item(&rest));) {
        if (!*(item = op_text_trim(item)))
            continue;
        if (list->count == OP_EVENT_LIMIT)
            return op_fail(error, -E2BIG, "too many events: give at most %d", OP_EVENT_LIMIT);
        int status = parse_event(item, &list->items[list->count++], error);
        if (status || (status = split_wall(list, error)))
            return status;
    }
    return 0;
}

void op_event_list_free(struct op_event_list *list)
{
    free(list->text);
    list->text = NULL;
    list->count = 0;
}
