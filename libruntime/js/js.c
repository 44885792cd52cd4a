#include "libruntime/js/js.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "libutil/text.h"

/* Returns the length of the first of `prefixes` that `text` begins with, or 0. */
static size_t match_prefix(const char *text, const char *const *prefixes)
{
    for (; *prefixes; prefixes++) {
        if (!strncmp(text, *prefixes, strlen(*prefixes)))
            return strlen(*prefixes);
    }
    return 0;
}

static const char *const function_kinds[] = {
    "JS:", "Eval:", "Script:", "Function:", "LazyCompile:", "InterpretedFunction:", NULL};

size_t op_js_tier_marks(const char *name, size_t *offset)
{
    *offset = match_prefix(name, function_kinds);
    if (!*offset)
        return 0;
    /* From Node 26 on, an "o" precedes the mark of code that replaced a running function's. */
    const char *marks = name + *offset;
    size_t on_stack = marks[0] == 'o' && (marks[1] == '*' || marks[1] == '+');
    return on_stack + strspn(marks + on_stack, "~^+*'");
}

/* Takes ":NUMBER" off the end of the text. */
static bool take_number(const char *text, const char **end, uint64_t *number)
{
    const char *colon = memrchr(text, ':', (size_t)(*end - text));
    if (!colon || !op_parse_decimal(colon + 1, (size_t)(*end - colon - 1), number))
        return false;
    *end = colon;
    return true;
}

static bool find_source(const char *name, struct op_name_source *source)
{
    if (!match_prefix(name, function_kinds))
        return false;
    *source = (struct op_name_source){.file_end = strchr(name, '\0')};
    if (!take_number(name, &source->file_end, &source->line))
        return false;
    /* If another number precedes that one, it is the line, and that one was the column. */
    uint64_t line;
    if (take_number(name, &source->file_end, &line))
        source->line = line;
    /* Both the function and the script may hold spaces, so look for how a script's name begins. */
    for (const char *next = name; next < source->file_end; next++) {
        if (*next != ' ')
            continue;
        source->file = next + 1;
        if (*source->file == '/' || !strncmp(source->file, "file:", 5))
            break;
    }
    return source->file != NULL;
}

bool op_js_is_log_name(const char *file_name, uint32_t pid)
{
    char pattern[48];
    snprintf(pattern, sizeof pattern, "isolate-0x*-%u-v8.log", pid);
    return !fnmatch(pattern, file_name, 0);
}

bool op_js_log_is_unused(const char *text)
{
    static const char *const unasked[] = {"v8-", "new,", "delete,", "heap-", NULL};
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (!match_prefix(line, unasked))
            return false;
    }
    return true;
}

static void put_switches(struct op_buffer *value, struct op_log *notices)
{
    (void)notices;
    /* When V8 cannot create its log in the working directory, it prints the log on stdout. The
     * one flag that opens no log gives fewer details. */
    op_buffer_printf(value, "%s --interpreted-frames-native-stack",
                     access(".", W_OK)
                         ? "--perf-basic-prof-only-functions"
                         : "--perf-basic-prof --perf-prof --perf-prof-unwinding-info");
}

const struct op_runtime op_js_runtime = {
    .name = "Node.js",
    .programs = {"node", "nodejs"},
    .advice = "start it with --perf-basic-prof",
    .variable = "NODE_OPTIONS",
    .variable_is_list = true,
    .put_switches = put_switches,
    .find_source = find_source,
};
