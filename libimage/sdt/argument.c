/*
 * An operand is whatever the compiler printed for an asm statement, so there is no grammar to
 * follow but the assembler's. An operand that is not understood in full counts as unreadable.
 */
#include "libimage/sdt/argument.h"

#include <ctype.h>
#include <elf.h>
#include <string.h>

#include "libutil/array.h"
#include "libutil/text.h"

enum {
    X86_FRAME_POINTER = 6,
    X86_STACK_POINTER = 7,
    X86_R8 = 16,
    ARM_FRAME_POINTER = 29,
    ARM_STACK_POINTER = 31,
};

struct parser {
    const char *next, *end;
    op_sdt_resolver *resolve;
    void *context;
    struct op_sdt_argument *argument;
};

static bool at_end(struct parser *parser)
{
    while (parser->next < parser->end && isblank((unsigned char)*parser->next))
        parser->next++;
    return parser->next == parser->end;
}

static bool looking_at(struct parser *parser, char wanted)
{
    return !at_end(parser) && *parser->next == wanted;
}

static bool skip(struct parser *parser, const char *token)
{
    size_t length = strlen(token);
    if (at_end(parser) || (size_t)(parser->end - parser->next) < length ||
        memcmp(parser->next, token, length) != 0)
        return false;
    parser->next += length;
    return true;
}

/* Steps over a name or number, and returns its length. */
static size_t take_word(struct parser *parser, const char **word)
{
    at_end(parser);
    *word = parser->next;
    while (parser->next < parser->end &&
           (isalnum((unsigned char)*parser->next) || strchr("_.$", *parser->next)))
        parser->next++;
    return (size_t)(parser->next - *word);
}

static bool word_is(const char *word, size_t length, const char *name)
{
    return strlen(name) == length && !memcmp(word, name, length);
}

static bool parse_number(const char *word, size_t length, uint64_t *value)
{
    if (length > 2 && word[0] == '0' && tolower((unsigned char)word[1]) == 'x')
        return op_parse_hex(word, length, value);
    return op_parse_decimal(word, length, value);
}

/* Parses a sum of numbers and at most one symbol: "-8", "4+table", "table-4". */
static bool parse_offset(struct parser *parser)
{
    struct op_sdt_argument *argument = parser->argument;
    do {
        bool negative = skip(parser, "-");
        const char *word;
        size_t length = take_word(parser, &word);
        uint64_t term;
        if (!length)
            return false;
        if (isdigit((unsigned char)word[0])) {
            if (!parse_number(word, length, &term))
                return false;
        } else {
            if (negative || argument->relocated || !parser->resolve ||
                !parser->resolve(parser->context, word, length, &term))
                return false;
            argument->relocated = true;
        }
        argument->offset += negative ? -term : term;
    } while (skip(parser, "+") || looking_at(parser, '-'));
    return true;
}

/* Steps over a general register of any width, or stays put. */
static bool parse_x86_register(struct parser *parser, uint8_t *number, bool *high_byte)
{
    static const char names[][5][4] = {
        {"rax", "eax", "ax", "al", "ah"}, {"rbx", "ebx", "bx", "bl", "bh"},
        {"rcx", "ecx", "cx", "cl", "ch"}, {"rdx", "edx", "dx", "dl", "dh"},
        {"rsi", "esi", "si", "sil"},      {"rdi", "edi", "di", "dil"},
        {"rbp", "ebp", "bp", "bpl"},      {"rsp", "esp", "sp", "spl"},
    };
    const char *start = parser->next, *word;
    skip(parser, "%"); /* -masm=intel leaves it out */
    size_t length = take_word(parser, &word);
    for (size_t i = 0; length && i < OP_COUNT_OF(names); i++) {
        for (size_t width = 0; width < OP_COUNT_OF(names[i]); width++) {
            if (word_is(word, length, names[i][width])) {
                *number = (uint8_t)i;
                *high_byte = width == 4;
                return true;
            }
        }
    }
    uint64_t extended;
    if (length > 1 && word[0] == 'r' && !parser->argument->narrow &&
        op_parse_decimal(word + 1, length - 1 - !!strchr("dwbl", word[length - 1]), &extended) &&
        extended >= 8 && extended <= 15) {
        *number = (uint8_t)(X86_R8 + extended - 8);
        return true;
    }
    parser->next = start;
    return false;
}

/* Parses what follows the "(" of "offset(base,index,scale)". */
static bool parse_x86_address(struct parser *parser)
{
    struct op_sdt_argument *argument = parser->argument;
    bool high_byte = false;
    if (skip(parser, "%rip"))
        return argument->relocated && skip(parser, ")");
    if (!looking_at(parser, ',') && !parse_x86_register(parser, &argument->base, &high_byte))
        return false;
    if (skip(parser, ",")) {
        if (!parse_x86_register(parser, &argument->index, &high_byte))
            return false;
        if (skip(parser, ",")) {
            if (at_end(parser) || !strchr("1248", *parser->next))
                return false;
            argument->scale = (uint8_t)(*parser->next++ - '0');
        }
    }
    return !high_byte && skip(parser, ")");
}

static enum op_sdt_place parse_x86(struct parser *parser)
{
    struct op_sdt_argument *argument = parser->argument;
    if (skip(parser, "$"))
        return parse_offset(parser) ? OP_SDT_CONSTANT : OP_SDT_UNREADABLE;
    if (parse_x86_register(parser, &argument->base, &argument->high_byte))
        return OP_SDT_REGISTER;
    if (!looking_at(parser, '(') && !parse_offset(parser))
        return OP_SDT_UNREADABLE;
    bool from_got = argument->relocated && skip(parser, "@GOTOFF");
    if (from_got && (skip(parser, "+") || looking_at(parser, '-')) && !parse_offset(parser))
        return OP_SDT_UNREADABLE;
    /* A bare number is a constant in Intel syntax, and no compiler prints it for an address. */
    if (!skip(parser, "("))
        return from_got ? OP_SDT_UNREADABLE : argument->relocated ? OP_SDT_MEMORY : OP_SDT_CONSTANT;
    if (!parse_x86_address(parser))
        return OP_SDT_UNREADABLE;
    if (from_got) {
        /* One register holds the GOT's address, which cancels out. Of two, either may. */
        if (argument->index != OP_SDT_NO_REGISTER && argument->scale == 1)
            return OP_SDT_UNREADABLE;
        argument->base = OP_SDT_NO_REGISTER;
    }
    return OP_SDT_MEMORY;
}

/* `prefixes` are the widths that are acceptable here: "x" or "xw". */
static bool parse_arm_register(struct parser *parser, const char *prefixes, uint8_t *number)
{
    const char *start = parser->next, *word;
    size_t length = take_word(parser, &word);
    uint64_t value = ARM_STACK_POINTER;
    if (word_is(word, length, "sp") ||
        (length > 1 && strchr(prefixes, word[0]) &&
         op_parse_decimal(word + 1, length - 1, &value) && value < ARM_STACK_POINTER)) {
        *number = (uint8_t)value;
        return true;
    }
    parser->next = start;
    return false;
}

/* Parses what follows the "[" of "[base]", "[base, offset]" or "[base, index, lsl shift]". */
static bool parse_arm_address(struct parser *parser)
{
    struct op_sdt_argument *argument = parser->argument;
    if (!parse_arm_register(parser, "x", &argument->base))
        return false;
    if (!skip(parser, ","))
        return skip(parser, "]");
    if (!parse_arm_register(parser, "x", &argument->index)) {
        skip(parser, "#");
        return parse_offset(parser) && skip(parser, "]");
    }
    if (skip(parser, ",")) {
        if (!skip(parser, "lsl"))
            return false;
        skip(parser, "#");
        if (at_end(parser) || !strchr("0123", *parser->next))
            return false;
        argument->scale = (uint8_t)(1 << (*parser->next++ - '0'));
    }
    return skip(parser, "]");
}

static enum op_sdt_place parse_arm(struct parser *parser)
{
    if (skip(parser, "["))
        return parse_arm_address(parser) ? OP_SDT_MEMORY : OP_SDT_UNREADABLE;
    if (parse_arm_register(parser, "xw", &parser->argument->base))
        return OP_SDT_REGISTER;
    if (skip(parser, "xzr") || skip(parser, "wzr"))
        return OP_SDT_CONSTANT;
    skip(parser, "#");
    return parse_offset(parser) ? OP_SDT_CONSTANT : OP_SDT_UNREADABLE;
}

/* Parses "-4@" or "8f@". Early notes have no such prefix, and mean a long. */
static bool parse_type(struct parser *parser)
{
    struct op_sdt_argument *argument = parser->argument;
    const char *start = parser->next, *word;
    argument->is_signed = skip(parser, "-");
    size_t length = take_word(parser, &word);
    if (!length || !isdigit((unsigned char)word[0]) || !skip(parser, "@")) {
        parser->next = start;
        argument->size = argument->narrow ? 4 : 8;
        argument->is_signed = true;
        return true;
    }
    argument->is_float = length == 2 && word[1] == 'f';
    if (argument->is_float ? !strchr("48", word[0]) : length != 1 || !strchr("1248", word[0]))
        return false;
    argument->size = (uint8_t)(word[0] - '0');
    return true;
}

static void parse_argument(struct parser *parser, unsigned machine)
{
    struct op_sdt_argument *argument = parser->argument;
    *argument = (struct op_sdt_argument){
        .base = OP_SDT_NO_REGISTER,
        .index = OP_SDT_NO_REGISTER,
        .scale = 1,
        .narrow = machine == EM_386,
        .text = parser->next,
        .length = (size_t)(parser->end - parser->next),
    };
    if (!parse_type(parser))
        return;
    if (machine == EM_X86_64 || machine == EM_386)
        argument->place = parse_x86(parser);
    else if (machine == EM_AARCH64)
        argument->place = parse_arm(parser);
    /* Of a pair of registers, the note names only one. */
    bool half = argument->narrow && argument->size == 8 && argument->place == OP_SDT_REGISTER;
    if (half || !at_end(parser))
        argument->place = OP_SDT_UNREADABLE;
    if (argument->place == OP_SDT_UNREADABLE)
        argument->base = argument->index = OP_SDT_NO_REGISTER;
}

/* Blanks inside brackets belong to the operand, unless a new "SIZE@" shows it was never closed. */
static const char *end_of_argument(const char *text)
{
    bool inside = false;
    for (; *text; text++) {
        if (strchr("([)]", *text))
            inside = *text == '(' || *text == '[';
        if (!isblank((unsigned char)*text))
            continue;
        if (!inside || text[1 + strspn(text + 1, "-0123456789f")] == '@')
            break;
    }
    return text;
}

size_t op_sdt_parse_arguments(unsigned machine, const char *text, op_sdt_resolver *resolve,
                              void *context, struct op_sdt_argument *arguments)
{
    size_t count = 0;
    if (!strcmp(text, ":")) /* how the first <sys/sdt.h> spelled "none" */
        return 0;
    for (text += strspn(text, " \t"); *text; text += strspn(text, " \t"), count++) {
        struct parser parser = {text, end_of_argument(text), resolve, context, NULL};
        if (count < OP_SDT_MAX_ARGUMENTS) {
            parser.argument = &arguments[count];
            parse_argument(&parser, machine);
        }
        text = parser.end;
    }
    return count;
}

uint64_t op_sdt_evaluate(const struct op_sdt_argument *argument, const uint64_t *registers,
                         uint64_t bias)
{
    uint64_t sum = argument->offset + (argument->relocated ? bias : 0);
    if (argument->base != OP_SDT_NO_REGISTER)
        sum += registers[argument->base] >> (argument->high_byte ? 8 : 0);
    if (argument->index != OP_SDT_NO_REGISTER)
        sum += registers[argument->index] * argument->scale;
    return argument->narrow && argument->place == OP_SDT_MEMORY ? (uint32_t)sum : sum;
}

uint64_t op_sdt_integer(const struct op_sdt_argument *argument, uint64_t bits)
{
    unsigned spare = (64 - 8 * argument->size) % 64;
    bits <<= spare;
    return argument->is_signed && !argument->is_float ? (uint64_t)((int64_t)bits >> spare)
                                                      : bits >> spare;
}

double op_sdt_float(const struct op_sdt_argument *argument, uint64_t bits)
{
    union {
        uint32_t bits;
        float number;
    } narrow = {(uint32_t)bits};
    union {
        uint64_t bits;
        double number;
    } wide = {bits};
    return argument->size == 4 ? narrow.number : wide.number;
}

const char *op_sdt_type_name(const struct op_sdt_argument *argument)
{
    static const char *const names[2][4] = {{"uint8", "uint16", "uint32", "uint64"},
                                            {"int8", "int16", "int32", "int64"}};
    if (!argument->size)
        return "unknown";
    if (argument->is_float)
        return argument->size == 4 ? "float32" : "float64";
    return names[argument->is_signed][__builtin_ctz(argument->size)];
}

unsigned op_sdt_stack_pointer(unsigned machine)
{
    return machine == EM_AARCH64 ? ARM_STACK_POINTER : X86_STACK_POINTER;
}

unsigned op_sdt_frame_pointer(unsigned machine)
{
    return machine == EM_AARCH64 ? ARM_FRAME_POINTER : X86_FRAME_POINTER;
}
