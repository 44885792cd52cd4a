/* A million lines a second pass through here, in and out, so this file avoids stdio. */
#include "libsession/control/command.h"

#include <limits.h>

#include "libsession/control/status.h"
#include "libutil/text.h"

/* A word of the line, or a value copied out of it, which is then NUL-ended. */
struct word {
    const char *text;
    size_t length;
};

struct parser {
    const char *next, *end;
    char *strings; /* where the next value goes */
    const char *usage;
    struct op_error *error;
};

enum key {
    KEY_PID,
    KEY_TIME,
    KEY_BOOT,
    KEY_BORN,
    KEY_LAYOUT,
    KEY_IMAGE,
    KEY_FILE,
    KEY_LINE,
    KEY_ID,
    KEY_COUNT
};

#define WORD(literal)                                                                              \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }
/* The arguments for "%.*s" that quote a word in a message, cut to 60 bytes. */
#define SHOWN(word) (int)OP_MIN((word).length, 60), (word).text

static const struct word key_names[KEY_COUNT] = {WORD("pid"),  WORD("time"),   WORD("boot"),
                                                 WORD("born"), WORD("layout"), WORD("image"),
                                                 WORD("file"), WORD("line"),   WORD("id")};

enum {
    PROCESS_KEYS = 1 << KEY_BORN | 1 << KEY_LAYOUT,
    MAPPING_KEYS = 1 << KEY_PID | 1 << KEY_TIME | 1 << KEY_BOOT | PROCESS_KEYS,
    LABEL_KEYS = 1 << KEY_IMAGE | 1 << KEY_FILE | 1 << KEY_LINE
};

static const struct form {
    struct word name;
    enum op_verb verb;
    enum op_range_verb range_verb;
    unsigned keys;
    const char *usage;
} forms[] = {
    {WORD("add_mapping"), OP_VERB_MAPPING, OP_RANGE_ADD, MAPPING_KEYS | LABEL_KEYS,
     "add_mapping NAME START END [pid=N] [image=LABEL] [file=PATH] [line=N] [time=NS], with "
     "double quotes around a value that has spaces"},
    {WORD("remove_mapping"), OP_VERB_MAPPING, OP_RANGE_REMOVE, MAPPING_KEYS,
     "remove_mapping START END [pid=N] [time=NS]"},
    {WORD("move_mapping"), OP_VERB_MAPPING, OP_RANGE_MOVE, MAPPING_KEYS,
     "move_mapping OLD_START NEW_START [pid=N] [time=NS]"},
    {WORD("dump"), OP_VERB_DUMP, .keys = 1 << KEY_ID, .usage = "dump [id=WORD]"},
    {WORD("start"), OP_VERB_START, .usage = "start"},
    {WORD("stop"), OP_VERB_STOP, .usage = "stop"},
    /* OProfile converted JIT names and then flushed. Our names need no conversion. */
    {WORD("do_jitconv"), OP_VERB_DUMP, .usage = "do_jitconv"},
};

static bool is_blank(char c)
{
    return (unsigned char)c <= ' ' && (c == ' ' || c == '\t' || c == '\r');
}

/* Compares without regard to letter case, whatever the locale. */
static bool is_named(struct word word, struct word name)
{
    if (word.length != name.length)
        return false;
    if (!memcmp(word.text, name.text, word.length))
        return true;
    for (size_t i = 0; i < word.length; i++) {
        char c = word.text[i];
        if (c != name.text[i] && !(c >= 'A' && c <= 'Z' && c + ('a' - 'A') == name.text[i]))
            return false;
    }
    return true;
}

/* Steps to the next word, if there is one. */
static bool has_word(struct parser *parser)
{
    while (parser->next < parser->end && is_blank(*parser->next))
        parser->next++;
    return parser->next < parser->end;
}

static bool is_finished(struct parser *parser)
{
    return !has_word(parser) || *parser->next == '#';
}

static struct word take_until(struct parser *parser, char stop)
{
    const char *start = parser->next, *next = start;
    while (next < parser->end && *next != stop && !is_blank(*next))
        next++;
    parser->next = next;
    return (struct word){start, (size_t)(next - start)};
}

static int take_quoted(struct parser *parser, size_t *length)
{
    const char *next = parser->next + 1;
    for (*length = 0; next < parser->end && *next != '"'; next++) {
        if (*next == '\\' && next + 1 < parser->end && (next[1] == '"' || next[1] == '\\'))
            next++;
        parser->strings[(*length)++] = *next;
    }
    if (next == parser->end)
        return op_fail(parser->error, -EINVAL, "a double quote is not closed");
    parser->next = ++next;
    if (next < parser->end && !is_blank(*next))
        return op_fail(parser->error, -EINVAL,
                       "text follows a closing quote; write a quote inside a value as \\\"");
    return 0;
}

static int take_value(struct parser *parser, struct word *value)
{
    size_t length;
    if (parser->next < parser->end && *parser->next == '"') {
        if (take_quoted(parser, &length))
            return -EINVAL;
    } else {
        struct word bare = take_until(parser, ' ');
        length = bare.length;
        memcpy(parser->strings, bare.text, length);
    }
    *value = (struct word){parser->strings, length};
    parser->strings[length] = '\0';
    parser->strings += length + 1;
    return 0;
}

static int misused(struct parser *parser, const char *what, struct word word)
{
    return op_fail(parser->error, -EINVAL, "'%.*s' is %s; write %s", SHOWN(word), what,
                   parser->usage);
}

static int too_short(struct parser *parser)
{
    return op_fail(parser->error, -EINVAL, "a word is missing; write %s", parser->usage);
}

/* Scans and converts in one pass, with no branch on the kind of digit. */
static bool take_address(struct parser *parser, uint64_t *address, bool *has_letter)
{
    /* Each digit's value plus one. */
    static const uint8_t digits[256] = {
        ['0'] = 1, 2,  3,  4,  5,  6,          7,  8,  9,  10, ['a'] = 11,
        12,        13, 14, 15, 16, ['A'] = 11, 12, 13, 14, 15, 16};
    const char *next = parser->next, *end = parser->end;
    unsigned characters = 0;
    if (end - next > 2 && next[0] == '0' && (next[1] | 0x20) == 'x') {
        characters = 'x';
        next += 2;
    }
    const char *first = next;
    uint64_t value = 0, overflow = 0;
    for (unsigned digit; next < end && (digit = digits[(unsigned char)*next]); next++) {
        characters |= (unsigned char)*next;
        overflow |= value;
        value = value << 4 | (digit - 1);
    }
    if (next == first || overflow >> 60 || (next < end && !is_blank(*next)))
        return false;
    parser->next = next;
    *address = value;
    *has_letter |= characters >= '@'; /* the OR of decimal digits stays below '@' */
    return true;
}

static int parse_addresses(struct parser *parser, struct op_range_op *range)
{
    uint64_t *addresses[] = {&range->start, &range->end};
    bool has_letter = false;
    for (size_t i = 0; i < OP_COUNT_OF(addresses); i++) {
        if (is_finished(parser))
            return too_short(parser);
        if (!take_address(parser, addresses[i], &has_letter))
            return misused(parser, "not a 64-bit hexadecimal address", take_until(parser, ' '));
    }
    if (!has_letter)
        return op_fail(parser->error, -EINVAL,
                       "addresses of only digits are ambiguous; write them in hex, with 0x");
    if (range->verb == OP_RANGE_MOVE)
        return 0;
    if (range->start >= range->end)
        return op_fail(parser->error, -EINVAL,
                       "START must be below END, which is the first address after the code");
    if (range->end - range->start > OP_RANGE_SIZE_LIMIT)
        return op_fail(parser->error, -EINVAL, "the range is larger than 4 GiB; split it");
    return 0;
}

static int parse_range(struct parser *parser, struct op_range_op *range)
{
    if (range->verb == OP_RANGE_ADD) {
        /* A # begins no comment here, because JavaScript's private methods start with one. */
        struct word name;
        if (!has_word(parser))
            return too_short(parser);
        if (take_value(parser, &name))
            return -EINVAL;
        if (!name.length)
            return op_fail(parser->error, -EINVAL, "the name is empty");
        range->label.name = name.text;
    }
    return parse_addresses(parser, range);
}

static bool is_dump_id(struct word id)
{
    for (size_t i = 0; i < id.length; i++) {
        if (id.text[i] < ' ' || id.text[i] > '~')
            return false;
    }
    return id.length && id.length <= OP_DUMP_ID_LIMIT;
}

static bool parse_count(struct word value, uint64_t least, uint64_t most, uint64_t *number)
{
    bool hex = value.length > 2 && (value.text[1] | 0x20) == 'x';
    return (hex ? op_parse_hex : op_parse_decimal)(value.text, value.length, number) &&
           *number >= least && *number <= most;
}

/* Returns NULL, or what the value should have been. */
static const char *set_key(struct op_command *command, enum key key, struct word value)
{
    struct op_range_op *range = &command->range;
    uint64_t number = 0;
    switch (key) {
    case KEY_PID:
        if (!parse_count(value, 1, INT_MAX, &number))
            return "a process id";
        range->scope = OP_SCOPE_PROCESS;
        range->pid = (uint32_t)number;
        return NULL;
    case KEY_TIME:
        command->has_time = parse_count(value, 0, INT64_MAX, &range->time);
        return command->has_time ? NULL : "nanoseconds of CLOCK_MONOTONIC";
    case KEY_BOOT:
        command->stamp.has_boot =
            op_parse_hex(value.text, value.length, &number) && !(number >> 32);
        command->stamp.boot = (uint32_t)number;
        return command->stamp.has_boot ? NULL : "eight hex digits";
    case KEY_BORN:
        return parse_count(value, 0, UINT64_MAX, &command->stamp.start_ticks) ? NULL : "a number";
    case KEY_LAYOUT:
        return op_parse_hex(value.text, value.length, &command->stamp.layout) ? NULL : "hex digits";
    case KEY_IMAGE:
        range->label.image = value.text;
        return value.length ? NULL : "a label";
    case KEY_FILE:
        range->label.file = value.length ? value.text : NULL;
        return NULL;
    case KEY_LINE:
        if (!parse_count(value, 0, UINT32_MAX, &number))
            return "a line number";
        range->label.line = (uint32_t)number;
        return NULL;
    default:
        command->dump_id = value.text;
        return is_dump_id(value) ? NULL : "1 to 64 ASCII characters";
    }
}

static int parse_keys(struct parser *parser, unsigned allowed, struct op_command *command)
{
    unsigned seen = 0;
    for (command->text_end = parser->next; !is_finished(parser); command->text_end = parser->next) {
        struct word name = take_until(parser, '='), value;
        if (parser->next == parser->end || *parser->next++ != '=')
            return misused(parser, "one word too many", name);
        enum key key = 0;
        while (key < KEY_COUNT && !is_named(name, key_names[key]))
            key++;
        if (!(allowed & 1u << key))
            return misused(parser, "not a key of this command", name);
        if (seen & 1u << key)
            return op_fail(parser->error, -EINVAL, "%s= is given twice", key_names[key].text);
        seen |= 1u << key;
        if (take_value(parser, &value))
            return -EINVAL;
        const char *wanted = set_key(command, key, value);
        if (wanted)
            return op_fail(parser->error, -EINVAL, "%s= takes %s, not '%.*s'", key_names[key].text,
                           wanted, SHOWN(value));
    }
    if (seen & PROCESS_KEYS && (~seen & (PROCESS_KEYS | 1 << KEY_BOOT)))
        return op_fail(parser->error, -EINVAL,
                       "the stamp is incomplete; leave out born= and layout=");
    command->stamp.has_process = seen & PROCESS_KEYS;
    return 0;
}

int op_command_parse(const char *text, size_t length, struct op_command *command,
                     struct op_error *error)
{
    memset(command, 0, offsetof(struct op_command, strings));
    if (length >= sizeof command->strings)
        return op_fail(error, -EINVAL, "the line is too long");
    if (memchr(text, '\0', length))
        return op_fail(error, -EINVAL, "the line is binary or UTF-16; write UTF-8 text");
    const char *carriage_return = memchr(text, '\r', length);
    if (carriage_return &&
        has_word(&(struct parser){.next = carriage_return, .end = text + length}))
        return op_fail(error, -EINVAL, "text follows a carriage return; end lines with LF or CRLF");
    struct parser parser = {text, text + length, command->strings, .error = error};
    if (is_finished(&parser))
        return 0;

    struct word verb = take_until(&parser, ' ');
    const struct form *form = forms;
    while (!is_named(verb, form->name)) {
        if (++form == forms + OP_COUNT_OF(forms))
            return op_fail(error, -EINVAL,
                           "unknown command; there are add_mapping, remove_mapping, move_mapping, "
                           "dump, start, stop and do_jitconv");
    }
    parser.usage = form->usage;
    command->verb = form->verb;
    command->range.verb = form->range_verb;
    command->range.scope = OP_SCOPE_GLOBAL;
    if (form->verb == OP_VERB_MAPPING && parse_range(&parser, &command->range))
        return -EINVAL;
    return parse_keys(&parser, form->keys, command);
}

static char *put(char *out, const char *text)
{
    return mempcpy(out, text, strlen(text));
}

static char *put_hex(char *out, uint64_t value, int least_digits)
{
    int digits = (67 - __builtin_clzll(value | 1)) / 4;
    for (int i = OP_MAX(digits, least_digits); i--;)
        *out++ = "0123456789abcdef"[value >> 4 * i & 15];
    return out;
}

static char *put_decimal(char *out, uint64_t value)
{
    char digits[20], *first = digits + sizeof digits;
    do {
        *--first = (char)('0' + value % 10);
    } while (value /= 10);
    return mempcpy(out, first, (size_t)(digits + sizeof digits - first));
}

static char *put_value(char *out, const char *text)
{
    size_t plain = strcspn(text, " \t\"");
    if (plain && !text[plain])
        return mempcpy(out, text, plain);
    *out++ = '"';
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            *out++ = '\\';
        *out++ = *text;
    }
    *out++ = '"';
    return out;
}

static size_t room_for_value(const char *text)
{
    return text ? 2 * strlen(text) : 0;
}

void op_command_format(struct op_buffer *out, const struct op_range_op *range,
                       const struct op_stamp *stamp)
{
    const struct op_range_label *label = &range->label;
    char *start =
        (char *)op_buffer_room(out, 256 + room_for_value(label->name) +
                                        room_for_value(label->image) + room_for_value(label->file));
    if (!start)
        return;
    char *next = start;
    if (range->verb == OP_RANGE_ADD)
        next = put_value(put(next, "add_mapping "), label->name ? label->name : "");
    else
        next = put(next, range->verb == OP_RANGE_MOVE ? "move_mapping" : "remove_mapping");
    next = put_hex(put(next, " 0x"), range->start, 1);
    next = put_hex(put(next, " 0x"), range->end, 1);
    if (range->scope == OP_SCOPE_PROCESS)
        next = put_decimal(put(next, " pid="), range->pid);
    if (label->image)
        next = put_value(put(next, " image="), label->image);
    if (label->file)
        next = put_value(put(next, " file="), label->file);
    if (label->line)
        next = put_decimal(put(next, " line="), label->line);
    out->size += (size_t)(next - start);
    op_stamp_format(out, &range->time, stamp);
}

void op_stamp_format(struct op_buffer *out, const uint64_t *time, const struct op_stamp *stamp)
{
    char *start = (char *)op_buffer_room(out, 128), *next = start;
    if (!start)
        return;
    if (time)
        next = put_decimal(put(next, " time="), *time);
    if (stamp->has_boot)
        next = put_hex(put(next, " boot="), stamp->boot, 8);
    if (stamp->has_process) {
        next = put_decimal(put(next, " born="), stamp->start_ticks);
        next = put_hex(put(next, " layout="), stamp->layout, 1);
    }
    *next++ = '\n';
    out->size += (size_t)(next - start);
}
