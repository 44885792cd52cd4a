#include "libruntime/inspectors.h"

#include <strings.h>

/* clang-format off */

#include "libruntime/js/inspector.h"
#include "libruntime/java/inspector.h"

#include "libruntime/php/inspector.h"
#include "libruntime/python/inspector.h"
#include "libruntime/ruby/inspector.h"

const struct op_language_info op_languages[OP_LANGUAGE_COUNT] = {
    [OP_LANGUAGE_PYTHON] = {"python", "[python]", &op_python_inspector},

    [OP_LANGUAGE_JAVA] = {"java", "[java]", &op_hotspot_inspector},

    [OP_LANGUAGE_JS] = {"js", "[js]", &op_js_inspector},

    [OP_LANGUAGE_PHP] = {"php", "[php]", &op_php_inspector},

    [OP_LANGUAGE_RUBY] = {"ruby", "[ruby]", &op_ruby_inspector},
};
/* clang-format on */

unsigned op_walked_languages(void)
{
    unsigned languages = 0;
    for (unsigned language = 0; language < OP_LANGUAGE_COUNT; language++) {
        const struct op_inspector *inspector = op_languages[language].inspector;
        languages |= (unsigned)(inspector && inspector->walk) << language;
    }
    return languages;
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return length == strlen(word) && !strncasecmp(text, word, length);
}

int op_parse_languages(const char *list, unsigned *languages, struct op_error *error)
{
    static const char separators[] = ", \t";
    const char *next = list + strspn(list, separators);
    *languages = 0;
    do {
        size_t length = strcspn(next, separators);
        unsigned named = is_word(next, length, "all") ? OP_ALL_LANGUAGES : 0;
        for (unsigned language = 0; language < OP_LANGUAGE_COUNT; language++)
            named |= (unsigned)is_word(next, length, op_languages[language].name) << language;
        if (!named && !is_word(next, length, "none"))
            return op_fail(error, -EINVAL,
                           "--runtimes does not know \"%.*s\": give none, or any of python, java, "
                           "js, php and ruby, with commas between them",
                           (int)length, next);
        *languages |= named;
        next += length;
        next += strspn(next, separators);
    } while (*next);
    return 0;
}
