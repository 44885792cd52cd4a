#include "libimage/elf/demangle.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>

#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h> /* as Fedora and RHEL install it */
#endif

#include "libutil/array.h"

static bool starts_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

static void erase(char *from, const char *to)
{
    memmove(from, to, strlen(to) + 1);
}

/* Works in place, so `replacement` must not be longer than `pattern`. */
static void replace_all(char *text, const char *pattern, const char *replacement)
{
    size_t length = strlen(replacement);
    for (char *found = text; (found = strstr(found, pattern)); found += length) {
        erase(found + length, found + strlen(pattern));
        for (size_t i = 0; i < length; i++)
            found[i] = replacement[i];
    }
}

/* Returns what follows the template argument list that opens at `text`, or NULL. */
static char *skip_arguments(char *text)
{
    for (int depth = 0; *text; text++) {
        depth += (*text == '<') - (*text == '>');
        if (!depth)
            return text + 1;
    }
    return NULL;
}

/* Tells whether the argument that ends at `comma` belongs to a template of the standard library. */
static bool is_in_standard_template(const char *text, const char *comma)
{
    const char *at = comma;
    for (int depth = 1; depth;) {
        if (at == text)
            return false;
        at--;
        depth += (*at == '>' || *at == ')') - (*at == '<' || *at == '(');
    }
    if (*at != '<')
        return false;
    while (at > text && (isalnum((unsigned char)at[-1]) || at[-1] == '_' || at[-1] == ':'))
        at--;
    return starts_with(at, "std::");
}

/* Drops one last argument that is only a default. Returns false when there is none left. */
static bool drop_a_default(char *text)
{
    static const char *const defaults[] = {
        "allocator<", "char_traits<", "less<", "equal_to<", "hash<", "default_delete<",
    };
    static const char lead[] = ", std::";
    for (char *comma = text; (comma = strstr(comma, lead)); comma++) {
        for (size_t i = 0; i < OP_COUNT_OF(defaults); i++) {
            if (!starts_with(comma + strlen(lead), defaults[i]))
                continue;
            char *end = skip_arguments(strchr(comma, '<'));
            if (end && starts_with(end, " >") && is_in_standard_template(text, comma)) {
                erase(comma, comma[-1] == '>' ? end : end + 1);
                return true;
            }
        }
    }
    return false;
}

static void shorten(char *text)
{
    static const char *const aliases[][2] = {
        {"std::basic_string<char>", "std::string"},
        {"std::basic_string<wchar_t>", "std::wstring"},
        {"std::basic_string_view<char>", "std::string_view"},
        {"std::basic_istream<char>", "std::istream"},
        {"std::basic_ostream<char>", "std::ostream"},
        {"std::basic_iostream<char>", "std::iostream"},
        {"std::basic_ifstream<char>", "std::ifstream"},
        {"std::basic_ofstream<char>", "std::ofstream"},
        {"std::basic_streambuf<char>", "std::streambuf"},
        {"std::basic_stringstream<char>", "std::stringstream"},
        {"std::basic_istringstream<char>", "std::istringstream"},
        {"std::basic_ostringstream<char>", "std::ostringstream"},
        {"std::string >", "std::string>"},
        {"[abi:cxx11]", ""},
    };
    replace_all(text, "std::__cxx11::", "std::");
    replace_all(text, "std::__1::", "std::");
    for (int budget = 256; budget && drop_a_default(text);)
        budget--;
    for (size_t i = 0; i < OP_COUNT_OF(aliases); i++)
        replace_all(text, aliases[i][0], aliases[i][1]);
}

/* D's demangler always writes the parameter list. */
static void drop_parameters(char *text)
{
    char *at = strrchr(text, ')');
    if (!at || strchr(at, '.'))
        return;
    for (int depth = 0; at > text; at--) {
        depth += (*at == ')') - (*at == '(');
        if (!depth) {
            *at = 0;
            return;
        }
    }
}

static char *put_utf8(char *out, unsigned long code)
{
    static const uint8_t first_bytes[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(first_bytes[more] | code >> 6 * more);
    while (more--)
        *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

/* libiberty leaves the rest of an older Rust name's part as it is, from its first escape of a
 * character that is not ASCII. */
static void decode_rust_escapes(char *text)
{
    static const char *const escapes[][2] = {
        {"..", "::"},  {"$SP$", "@"}, {"$BP$", "*"}, {"$RF$", "&"}, {"$LT$", "<"},
        {"$GT$", ">"}, {"$LP$", "("}, {"$RP$", ")"}, {"$C$", ","},
    };
    char *out = strstr(text, "$u");
    if (!out)
        return;
    for (const char *next = out; *next;) {
        size_t digits = starts_with(next, "$u") ? strspn(next + 2, "0123456789abcdef") : 0;
        unsigned long code = digits && next[2 + digits] == '$' ? strtoul(next + 2, NULL, 16) : 0;
        bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
        bool is_surrogate = code >= 0xd800 && code < 0xe000;
        size_t i = 0;
        while (i < OP_COUNT_OF(escapes) && !starts_with(next, escapes[i][0]))
            i++;
        if (!is_control && !is_surrogate && code <= 0x10ffff) {
            out = put_utf8(out, code);
            next += digits + strlen("$u$");
        } else if (i < OP_COUNT_OF(escapes)) {
            out = mempcpy(out, escapes[i][1], strlen(escapes[i][1]));
            next += strlen(escapes[i][0]);
        } else {
            *out++ = *next++;
        }
    }
    *out = 0;
}

/* An older libiberty refuses a name that ends in the ".llvm.123" of link-time optimisation. */
static char *demangle_rust(const char *name, int options)
{
    char *text = rust_demangle(name, options);
    const char *suffix = text ? NULL : strstr(name, "E.llvm.");
    char *bare = suffix ? strndup(name, (size_t)(suffix + 1 - name)) : NULL;
    if (bare)
        text = rust_demangle(bare, options);
    free(bare);
    return text;
}

static char *demangle(const char *name, enum op_demangling style)
{
    int options = DMGL_ANSI | (style == OP_DEMANGLE_PLAIN ? 0 : DMGL_PARAMS);
    if (name[1] == 'D') {
        char *text = dlang_demangle(name, options);
        if (text && style == OP_DEMANGLE_PLAIN)
            drop_parameters(text);
        return text;
    }
    /* Rust goes first: its older names are also valid C++, with the hash as their last part. */
    char *text = name[1] == 'R' || strstr(name, "17h") ? demangle_rust(name, options) : NULL;
    if (text) {
        decode_rust_escapes(text);
        return text;
    }
    text = cplus_demangle_v3(name, options);
    if (text && style == OP_DEMANGLE_SMART)
        shorten(text);
    return text;
}

char *op_demangle(const char *name, enum op_demangling style)
{
    if (style == OP_DEMANGLE_NONE || !name || name[0] != '_' || !name[1] || !strchr("ZRD", name[1]))
        return NULL;
    const char *suffix = strchr(name, '@');
    if (!suffix)
        return demangle(name, style);

    char *bare = strndup(name, (size_t)(suffix - name));
    char *text = bare ? demangle(bare, style) : NULL, *joined = NULL;
    if (text && asprintf(&joined, "%s%s", text, suffix) < 0)
        joined = NULL;
    free(bare);
    free(text);
    return joined;
}
