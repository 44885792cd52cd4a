/* What users type, and the names that programs give to their code. */
#include "libutil/text.h"
#include "libimage/elf/demangle.h"
#include "libimage/sdt/pattern.h"
#include "libkernel/perf/event_list.h"
#include "libquery/spec.h"
#include "libquery/times.h"
#include "libutil/clock.h"
#include "libutil/container.h"
#include "libutil/java_name.h"
#include "tests/fuzz/fuzz.h"
#include "tools/opcontrol/settings.h"

#define NOW (1700000000 * OP_SECOND)

static void use_spec(struct op_spec *spec)
{
    struct op_buffer text = {0};
    struct op_error error = {0};
    uint64_t since, until;
    for (enum op_spec_key key = 0; key < OP_SPEC_KEYS; key++) {
        if (op_spec_has(spec, key))
            op_spec_describe(spec, key, &text);
    }
    if (!fuzz_explained(op_spec_bounds(spec, &since, &until, &error), &error) &&
        since >= OP_SECOND) {
        char shown[OP_TIME_TEXT];
        uint64_t again;
        REQUIRE(!op_time_parse(op_time_format(since, shown), NOW, 0, &again, NULL));
        REQUIRE(again / OP_SECOND == since / OP_SECOND);
    }
    op_buffer_free(&text);
}

/* One word of a command line on each line. A time that was accepted can be shown and read back. */
FUZZ_TARGET(specifications)
{
    char *words[16];
    size_t count = 0;
    while (count < OP_COUNT_OF(words) && op_cursor_left(&input))
        words[count++] = fuzz_string(fuzz_take_until(&input, "\n"));
    struct op_spec spec = {.now = NOW}, old = {.now = NOW};
    struct op_error error = {0};
    int status = op_spec_parse(&spec, &old, (const char *const *)words, count, &error);
    if (fuzz_explained(status, &error) >= 0) {
        use_spec(&spec);
        use_spec(&old);
    }
    op_spec_free(&spec);
    op_spec_free(&old);
    while (count)
        free(words[--count]);
}

/* Event lists, probe patterns, sizes and durations. */
FUZZ_TARGET(flags)
{
    char *text = fuzz_string(input);
    struct op_event_list list;
    struct op_error error = {0};
    if (!fuzz_explained(op_event_list_parse(text, &list, &error), &error)) {
        REQUIRE(list.count && list.count <= OP_EVENT_LIMIT);
        for (size_t i = 0; i < list.count; i++) {
            fuzz_read_string(list.items[i].name);
            fuzz_read_string(list.items[i].probe);
            fuzz_read_string(list.items[i].function);
            fuzz_read_string(list.items[i].mask_name);
        }
    }
    op_event_list_free(&list);

    struct op_sdt_pattern pattern;
    if (!op_sdt_pattern_parse(text, &pattern, NULL)) {
        op_sdt_matches(&pattern, &(struct op_sdt_site){.provider = "python", .name = "gc__start"});
        if (pattern.file)
            op_sdt_names_file(pattern.file, "/usr/lib/libz.so.1.2");
        op_sdt_pattern_free(&pattern);
    }
    struct op_container container;
    op_container_parse(text, &container);
    REQUIRE(!*container.id || strlen(container.id) == OP_CONTAINER_ID_LENGTH);
    uint64_t number;
    op_parse_size(text, &number);
    op_parse_duration(text, &number);
    free(text);
}

FUZZ_TARGET(settings)
{
    struct op_buffer text = {0};
    struct op_settings settings = {0};
    op_buffer_put(&text, input.next, op_cursor_left(&input));
    op_settings_parse(&settings, &text);
    for (size_t i = 0; i < OP_SETTING_COUNT; i++)
        REQUIRE(!settings.values[i] || (*settings.values[i] && !strchr(settings.values[i], '\n')));
    op_settings_free(&settings);
    op_buffer_free(&text);
}

/* What has been made safe needs no further change. */
static void check_escaping(void (*escape)(struct op_buffer *, const char *, size_t),
                           struct op_cursor text)
{
    struct op_buffer once = {0}, twice = {0};
    escape(&once, (const char *)text.next, op_cursor_left(&text));
    const char *safe = op_buffer_text(&once);
    escape(&twice, safe, once.size);
    REQUIRE(once.size == twice.size && !memcmp(safe, op_buffer_text(&twice), once.size));
    op_buffer_free(&once);
    op_buffer_free(&twice);
}

/* Two lines: a symbol or a Java class, and a Java method's signature. */
FUZZ_TARGET(names)
{
    check_escaping(op_text_utf8, input);
    check_escaping(op_text_printable, input);
    char *name = fuzz_string(fuzz_take_until(&input, "\n")), *signature = fuzz_string(input);
    free(op_demangle(name, OP_DEMANGLE_SMART));
    free(op_demangle(name, OP_DEMANGLE_PLAIN));
    struct op_buffer java = {0};
    op_java_method_name(&java, name, "f", signature);
    op_java_source_path(&java, name, "A.java");
    op_buffer_free(&java);
    free(signature);
    free(name);
}
