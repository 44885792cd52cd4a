#include "libutil/text.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "libutil/array.h"

/* Returns the length of the character at `text`, or 0 if it is not valid UTF-8. */
static size_t decode_utf8(const unsigned char *text, size_t left, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = text[0];
    if (text[0] < 0x80)
        return 1;
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] >= 0xf8 || length > left)
        return 0;
    *code &= 0x7fu >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code < 0xe000;
    return *code < smallest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

static void append_checked(struct op_buffer *out, const char *text, size_t length, bool printable)
{
    size_t clean = 0;
    for (size_t i = 0; i < length;) {
        if (text[i] >= ' ' && text[i] <= '~') {
            i++;
            continue;
        }
        uint32_t code;
        size_t size = decode_utf8((const unsigned char *)text + i, length - i, &code);
        if (size && !(printable && is_control(code))) {
            i += size;
            continue;
        }
        op_buffer_put(out, text + clean, i - clean);
        if (printable)
            op_buffer_printf(out, "\\x%02x", (unsigned char)text[i]);
        else
            op_buffer_put(out, "\xef\xbf\xbd", 3);
        clean = ++i;
    }
    op_buffer_put(out, text + clean, length - clean);
}

void op_text_utf8(struct op_buffer *out, const char *text, size_t length)
{
    append_checked(out, text, length, false);
}

void op_text_code_point(struct op_buffer *out, uint32_t code)
{
    static const uint8_t first_byte[] = {0, 0xc0, 0xe0, 0xf0};
    if (!code || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        code = 0xfffd;
    unsigned following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    op_buffer_u8(out, (uint8_t)(first_byte[following] | code >> 6 * following));
    while (following--)
        op_buffer_u8(out, (uint8_t)(0x80 | (code >> 6 * following & 0x3f)));
}

void op_text_printable(struct op_buffer *out, const char *text, size_t length)
{
    append_checked(out, text, length, true);
}

char *op_text_trim(char *text)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    for (size_t length = strlen(text); length && strchr(blanks, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

bool op_parse_decimal(const char *text, size_t length, uint64_t *value)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned digit = (unsigned char)text[i] - (unsigned)'0';
        if (digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, digit, &sum))
            return false;
    }
    *value = sum;
    return length > 0;
}

bool op_parse_hex(const char *text, size_t length, uint64_t *value)
{
    uint64_t sum = 0;
    size_t prefix = length > 2 && text[0] == '0' && (text[1] | 0x20) == 'x' ? 2 : 0;
    for (size_t i = prefix; i < length; i++) {
        unsigned digit = (unsigned char)text[i] - (unsigned)'0';
        unsigned letter = ((unsigned char)text[i] | 0x20u) - 'a';
        if ((digit > 9 && letter > 5) || sum >> 60)
            return false;
        sum = sum << 4 | (digit <= 9 ? digit : letter + 10);
    }
    *value = sum;
    return length > 0;
}

bool op_hex_begins_with(const char *hex, const uint8_t *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < size; i++) {
        if (hex[2 * i] != digits[bytes[i] >> 4] || hex[2 * i + 1] != digits[bytes[i] & 15])
            return false;
    }
    return true;
}

struct unit {
    const char *names; /* its spellings, each between commas */
    double scale;
};

/* Reads one "12.5unit" and steps over it. strtod would take signs, "inf" and the locale's comma. */
static bool add_quantity(const char **text, const struct unit *units, size_t count, double *total)
{
    const char *next = *text;
    double number = 0, divisor = 1;
    if (!isdigit((unsigned char)*next))
        return false;
    for (; isdigit((unsigned char)*next); next++)
        number = number * 10 + (*next - '0');
    if (*next == '.') {
        for (next++; isdigit((unsigned char)*next); next++) {
            number = number * 10 + (*next - '0');
            divisor *= 10;
        }
    }
    next += *next == ' ';

    char name[16] = ",";
    size_t length = 1;
    while (isalpha((unsigned char)*next) && length < sizeof name - 2)
        name[length++] = *next++;
    name[length] = ',';
    for (size_t i = 0; i < count; i++) {
        if (strcasestr(units[i].names, name)) {
            *total += number * units[i].scale / divisor;
            *text = next;
            return *total < 0x1p63 && (length > 1 || !*next);
        }
    }
    return false;
}

bool op_parse_size(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {{",,b,", 1},
                                        {",k,kb,kib,", 0x1p10},
                                        {",m,mb,mib,", 0x1p20},
                                        {",g,gb,gib,", 0x1p30},
                                        {",t,tb,tib,", 0x1p40}};
    double total = 0;
    if (!add_quantity(&text, units, OP_COUNT_OF(units), &total) || *text)
        return false;
    *bytes = (uint64_t)total;
    return true;
}

bool op_parse_duration(const char *text, uint64_t *nanoseconds)
{
    static const struct unit units[] = {{",ns,", 1},
                                        {",us,", 1e3},
                                        {",ms,", 1e6},
                                        {",,s,sec,second,seconds,", 1e9},
                                        {",m,min,minute,minutes,", 60e9},
                                        {",h,hour,hours,", 3600e9},
                                        {",d,day,days,", 86400e9},
                                        {",w,week,weeks,", 604800e9}};
    double total = 0;
    do {
        if (!add_quantity(&text, units, OP_COUNT_OF(units), &total))
            return false;
    } while (*text);
    *nanoseconds = (uint64_t)total;
    return true;
}

bool op_begins_with_any(const char *text, const char *const *prefixes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!strncmp(text, prefixes[i], strlen(prefixes[i])))
            return true;
    }
    return false;
}
