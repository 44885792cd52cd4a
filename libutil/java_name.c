#include "libutil/java_name.h"

#include <string.h>

static const char *primitive(char letter)
{
    static const char letters[] = "BCDFIJSVZ";
    static const char *const names[] = {"byte", "char",  "double", "float",  "int",
                                        "long", "short", "void",   "boolean"};
    const char *found = letter ? strchr(letters, letter) : NULL;
    return found ? names[found - letters] : "?";
}

/* Returns what follows the type. */
static const char *put_type(struct op_buffer *out, const char *type)
{
    size_t dimensions = strspn(type, "[");
    type += dimensions;
    if (*type == 'L') {
        /* A dot sets off the address in the name of a hidden class, where Java shows a slash. */
        for (type++; *type && *type != ';'; type++)
            op_buffer_u8(out, *type == '/' ? '.' : *type == '.' ? '/' : (uint8_t)*type);
    } else {
        op_buffer_printf(out, "%s", primitive(*type));
    }
    while (dimensions--)
        op_buffer_put(out, "[]", 2);
    return *type ? type + 1 : type;
}

void op_java_method_name(struct op_buffer *out, const char *class_signature, const char *name,
                         const char *signature)
{
    const char *next = signature + (*signature == '(');
    const char *end = next;
    while (*end && *end != ')')
        end += *end == 'L' ? strcspn(end, ";") : 1;
    put_type(out, *end ? end + 1 : end);
    op_buffer_u8(out, ' ');
    put_type(out, class_signature);
    op_buffer_printf(out, ".%s(", name);
    while (next < end) {
        next = put_type(out, next);
        if (next < end)
            op_buffer_put(out, ", ", 2);
    }
    op_buffer_u8(out, ')');
}

void op_java_source_path(struct op_buffer *out, const char *class_signature, const char *file)
{
    const char *slash = strrchr(class_signature, '/');
    if (slash && *class_signature == 'L' && !strchr(file, '/'))
        op_buffer_put(out, class_signature + 1, (size_t)(slash - class_signature));
    op_buffer_printf(out, "%s", file);
}
