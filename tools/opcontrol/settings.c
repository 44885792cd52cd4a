#include "tools/opcontrol/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libsession/control/entry.h"
#include "libutil/io.h"
#include "libutil/line_reader.h"
#include "libutil/text.h"
#include "tools/opcontrol/sibling.h"

#define FILE_NAME "daemonrc"
#define BLANKS " \t"
#define FILE_SIZE_LIMIT (1 << 20) /* a larger file is refused */

/* The keys are OProfile's where it had the setting, so that its file carries over. */
static const struct {
    const char *key, *flag, *title;
} names[OP_SETTING_COUNT] = {
    [OP_SETTING_SESSION_DIR] = {"SESSION_DIR", "--session-dir", "Session-dir"},
    [OP_SETTING_EVENTS] = {"CHOSEN_EVENTS", "--events", "Events"},
    [OP_SETTING_FREQUENCY] = {"FREQUENCY", "--frequency", "Frequency"},
    [OP_SETTING_CALLGRAPH] = {"CALLGRAPH", "--callgraph", "Call graph"},
    [OP_SETTING_VMLINUX] = {"VMLINUX", "--vmlinux", "vmlinux file"},
    [OP_SETTING_KERNEL_RANGE] = {"KERNEL_RANGE", "--kernel-range", "Kernel range"},
    [OP_SETTING_IMAGES] = {"IMAGE_FILTER", "--image", "Image filter"},
    [OP_SETTING_MAX_SIZE] = {"MAX_SIZE", "--max-size", "Maximum size"},
    [OP_SETTING_MAX_AGE] = {"MAX_AGE", "--max-age", "Maximum age"},
    [OP_SETTING_THIN_AFTER] = {"THIN_AFTER", "--thin-after", "Thin after"},
    [OP_SETTING_IPC_GROUP] = {"IPC_GROUP", "--ipc-group", "Pipe group"},
    [OP_SETTING_READ_GROUP] = {"READ_GROUP", "--read-group", "Read group"},
    [OP_SETTING_VERBOSE] = {NULL, "--verbose", NULL},
};

static char *join(const char *first, const char *between, const char *second)
{
    char *joined;
    return op_must(asprintf(&joined, "%s%s%s", first, between, second) < 0 ? NULL : joined);
}

void op_settings_free(struct op_settings *settings)
{
    for (enum op_setting setting = 0; setting < OP_SETTING_COUNT; setting++)
        op_settings_set(settings, setting, NULL);
}

void op_settings_set(struct op_settings *settings, enum op_setting setting, const char *value)
{
    free(settings->values[setting]);
    settings->values[setting] = value && *value ? op_must(strdup(value)) : NULL;
}

void op_settings_append(struct op_settings *settings, enum op_setting setting, const char *value)
{
    const char *before = settings->values[setting];
    char *list = join(before ? before : "", before && *value ? "," : "", value);
    op_settings_set(settings, setting, list);
    free(list);
}

bool op_settings_differ(const struct op_settings *a, const struct op_settings *b)
{
    for (enum op_setting setting = 0; setting < OP_SETTING_COUNT; setting++) {
        const char *one = a->values[setting], *other = b->values[setting];
        if (setting != OP_SETTING_SESSION_DIR && names[setting].key &&
            strcmp(one ? one : "", other ? other : "") != 0)
            return true;
    }
    return false;
}

/* Under sudo, HOME may still name a user's home. Root must not take settings from there. */
static char *settings_folder(void)
{
    const char *home = getenv("HOME");
    struct stat folder;
    if (!home || *home != '/' || (!geteuid() && !stat(home, &folder) && folder.st_uid)) {
        const struct passwd *user = getpwuid(geteuid());
        home = user ? user->pw_dir : "/nonexistent";
    }
    return join(home, "/", ".oprofile");
}

/* Whether nothing but blanks and a comment is left. As in a shell, a blank must precede the '#'. */
static bool is_end_of_value(const char *rest)
{
    size_t blanks = strspn(rest, BLANKS);
    return !rest[blanks] || (blanks && rest[blanks] == '#');
}

/* Takes the value out of what follows a '=', without its quotes and without a comment. */
static char *cut_value(char *text)
{
    char *quote = text + strspn(text, BLANKS);
    for (char *end = quote; *quote && strchr("\"'", *quote) && (end = strchr(end + 1, *quote));) {
        if (is_end_of_value(end + 1)) {
            *end = '\0';
            return quote + 1;
        }
    }
    char *end = text;
    while (!is_end_of_value(end))
        end += OP_MAX(strspn(end, BLANKS), 1);
    *end = '\0';
    return op_text_trim(text);
}

static bool load_line(struct op_settings *settings, char *line)
{
    line = op_text_trim(line);
    if (!*line || *line == '#')
        return true;
    char *equals = strchr(line, '=');
    if (!equals)
        return false;
    *equals = '\0';
    /* OProfile read this file with a shell, where "export KEY=VALUE" worked too. */
    if (!strncmp(line, "export ", strlen("export ")))
        line += strlen("export ");
    const char *key = op_text_trim(line), *value = cut_value(equals + 1);
    const char *events_key = names[OP_SETTING_EVENTS].key;
    if (!strncasecmp(key, events_key, strlen(events_key))) {
        /* OProfile wrote CHOSEN_EVENTS_0, CHOSEN_EVENTS_1... */
        op_settings_append(settings, OP_SETTING_EVENTS, value);
        return true;
    }
    for (enum op_setting setting = 0; setting < OP_SETTING_COUNT; setting++) {
        if (names[setting].key && !strcasecmp(key, names[setting].key))
            op_settings_set(settings, setting, value);
    }
    return true;
}

size_t op_settings_parse(struct op_settings *settings, struct op_buffer *text)
{
    op_buffer_u8(text, '\n'); /* The last line may lack its newline. */
    op_replace_lone_cr(op_must(text->data), text->size);

    struct op_line_reader reader = {.limit = FILE_SIZE_LIMIT};
    op_line_reader_feed(&reader, text->data, text->size);
    struct op_line line;
    size_t bad_line = 0;
    for (size_t number = 1; !bad_line && op_line_reader_next(&reader, &line); number++) {
        char *copy = op_must(strndup(line.text, line.length));
        if (strlen(copy) != line.length || !load_line(settings, copy))
            bad_line = number;
        free(copy);
    }
    op_line_reader_free(&reader);
    return bad_line;
}

void op_settings_load(struct op_settings *settings)
{
    char *folder = settings_folder(), *path = join(folder, "/", FILE_NAME);
    struct op_buffer text = {0};
    errno = -op_read_file(AT_FDCWD, path, FILE_SIZE_LIMIT, &text);
    if (errno && errno != ENOENT && errno != ENOTDIR && errno != EACCES)
        op_die("cannot read %s: %m; repair or remove it", path);
    size_t bad_line = op_settings_parse(settings, &text);
    if (bad_line)
        op_die("%s:%zu is not KEY=VALUE in UTF-8; correct or remove the line", path, bad_line);
    op_buffer_free(&text);
    free(path);
    free(folder);
}

int op_settings_save(const struct op_settings *settings)
{
    struct op_buffer text = {0};
    for (enum op_setting setting = 0; setting < OP_SETTING_COUNT; setting++) {
        const char *value = settings->values[setting];
        if (!value || !names[setting].key)
            continue;
        const char *quote = strchr(value, '"') ? "'" : strpbrk(value, BLANKS "'") ? "\"" : "";
        op_buffer_printf(&text, "%s=%s%s%s\n", names[setting].key, quote, value, quote);
    }
    char *path = settings_folder();
    mkdir(path, 0755);
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int status = folder < 0    ? -errno
                 : text.failed ? -ENOMEM
                               : op_entry_publish(folder, FILE_NAME, text.data, text.size);
    if (status)
        op_notice("cannot save the settings in %s: %s; check HOME", path, strerror(-status));
    op_close(&folder);
    free(path);
    op_buffer_free(&text);
    return status;
}

void op_settings_print(const struct op_settings *settings, FILE *output)
{
    for (enum op_setting setting = 0; setting < OP_SETTING_COUNT; setting++) {
        if (!settings->values[setting] || !names[setting].title)
            continue;
        fprintf(output, "%s: ", names[setting].title);
        op_output_text(output, settings->values[setting]);
        fputc('\n', output);
    }
}

void op_settings_run_daemon(const struct op_settings *settings, const char *extra_flag)
{
    char *arguments[OP_SETTING_COUNT + 3] = {op_must(strdup("oprofiled"))};
    size_t count = 1;
    for (enum op_setting setting = 0; setting < OP_SETTING_COUNT; setting++) {
        const char *value = settings->values[setting];
        if (value && setting == OP_SETTING_VMLINUX && !strcmp(value, "none"))
            arguments[count++] = op_must(strdup("--no-vmlinux"));
        else if (value)
            arguments[count++] = join(names[setting].flag, "=", value);
    }
    if (extra_flag)
        arguments[count++] = op_must(strdup(extra_flag));
    op_run_sibling(arguments);
    while (count)
        free(arguments[--count]);
}
