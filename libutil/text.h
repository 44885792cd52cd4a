/* Other people's text, made safe to show, and the numbers that users type. */
#ifndef LIBUTIL_TEXT_H
#define LIBUTIL_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libutil/buffer.h"

/* Appends `text` as valid UTF-8: each byte that is not becomes U+FFFD. */
void op_text_utf8(struct op_buffer *out, const char *text, size_t length);
/* Appends one character as UTF-8. A number that is no character, or is NUL, becomes U+FFFD. */
void op_text_code_point(struct op_buffer *out, uint32_t code);
/*
 * Appends `text` for a terminal or a log: control characters (line ends, escapes, C1 and
 * direction overrides among them) and bytes that are not UTF-8 become \xNN.
 */
void op_text_printable(struct op_buffer *out, const char *text, size_t length);

/* Cuts blanks and line ends off both ends of `text`, in place, and returns its new start. */
char *op_text_trim(char *text);

/* The parsers accept only a whole string, with no sign or blanks, and fail on overflow. */
bool op_parse_decimal(const char *text, size_t length, uint64_t *value);
/* The number may begin with 0x, and its letters may be in either case. */
bool op_parse_hex(const char *text, size_t length, uint64_t *value);
/* True if `hex` begins with these bytes, in lower case. */
bool op_hex_begins_with(const char *hex, const uint8_t *bytes, size_t size);
/* Parses a size such as "4096", "64k", "1.5G", "200MB" or "1GiB". All units are powers of 1024. */
bool op_parse_size(const char *text, uint64_t *bytes);
/* Parses a time such as "250ms", "90s", "5m", "1h30m", "7d", "2w", or a number of seconds. */
bool op_parse_duration(const char *text, uint64_t *nanoseconds);

bool op_begins_with_any(const char *text, const char *const *prefixes, size_t count);

#endif
