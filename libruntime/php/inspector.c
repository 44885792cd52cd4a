#include "libruntime/php/inspector.h"

#include <elf.h>
#include <stdio.h>

#include "libruntime/inspect/segments.h"
#include "libruntime/php/walker.h"
#include "libutil/array.h"

enum {
    /* A loop of at least this size has the code of the instructions in it, as in a build by GCC,
     * and jumps to compiled code. A smaller one calls both, and we cannot step out of the latter.
     */
    JUMPING_LOOP_SIZE = 8192,
};

/* From 8.0 on. Here `current_frame` is an offset in executor_globals. */
static const struct op_php_layout layouts[] = {
    {488, 68, 72, 144, 152, 176},  /* 8.0 */
    {488, 68, 72, 144, 152, 168},  /* 8.1 */
    {488, 80, 88, 152, 160, 168},  /* 8.2 */
    {488, 76, 80, 144, 152, 168},  /* 8.3 */
    {488, 96, 104, 168, 176, 168}, /* 8.4 */
    {512, 96, 104, 168, 176, 168}, /* 8.5 */
};

struct __attribute__((may_alias)) php_file {
    struct op_php_layout layout;
    struct op_code_span loop[2];
};
_Static_assert(sizeof(struct php_file) <= sizeof((struct op_runtime_file *)0)->words, "no room");
_Static_assert(sizeof(struct op_php_layout) <= sizeof(struct op_layout), "no room");

/* No symbol has the version before 8.3, but every build has it in the header of its responses. */
static bool find_version(struct op_elf *elf, char version[OP_VERSION_SIZE])
{
    static const char prefix[] = "X-Powered-By: PHP/";
    struct op_segment_copy segment = {0};
    while (!*version && op_copy_next_segment(elf, &segment)) {
        const uint8_t *found = memmem(segment.bytes, segment.size, prefix, strlen(prefix));
        if (!found)
            continue;
        const uint8_t *text = found + strlen(prefix), *end = segment.bytes + segment.size;
        snprintf(version, OP_VERSION_SIZE, "%.*s", (int)OP_MIN(end - text, OP_VERSION_SIZE - 1),
                 (const char *)text);
    }
    free(segment.bytes);
    return *version;
}

static int recognise(struct op_elf *elf, struct op_runtime_file *file, struct op_error *error)
{
    struct php_file *php = (struct php_file *)file->words;
    struct op_elf_symbol globals, loop;
    if (!find_version(elf, file->version))
        return op_fail(error, -ENOTSUP, "its file does not say which version it is");
    unsigned long minor = strtoul(file->version + strlen("8."), NULL, 10);
    if (strncmp(file->version, "8.", strlen("8.")) != 0 || minor >= OP_COUNT_OF(layouts))
        return op_fail(error, -ENOTSUP, "only the versions from 8.0 to 8.5 can be followed");
    if (op_elf_machine(elf) != EM_X86_64)
        return op_fail(error, -ENOTSUP, "only builds for x86-64 can be followed");
    if (!op_elf_find_symbol(elf, "executor_globals_offset", &globals))
        return op_fail(error, -ENOTSUP, "it is a thread-safe (ZTS) build");
    if (op_elf_find_symbol(elf, "executor_globals", &globals) ||
        op_elf_find_symbol(elf, "execute_ex", &loop))
        return op_fail(error, -ENOTSUP,
                       "it does not export the symbols executor_globals and execute_ex");
    php->layout = layouts[minor];
    php->layout.current_frame += globals.address;
    op_inspect_function_code(elf, loop.address, php->loop);
    return 0;
}

static int attach(struct op_inspected *process, struct op_memory *memory, struct op_error *error)
{
    const struct php_file *php = (const struct php_file *)process->file->words;
    struct op_php_layout layout = php->layout;
    layout.current_frame += process->bias;
    memcpy(&process->attachment.layout, &layout, sizeof layout);
    for (size_t i = 0; i < OP_COUNT_OF(php->loop); i++)
        process->attachment.loops[i] = (struct op_code_span){php->loop[i].start + process->bias,
                                                             php->loop[i].end + process->bias};
    if (php->loop[0].end - php->loop[0].start >= JUMPING_LOOP_SIZE)
        process->attachment.jit = OP_JIT_IN_LOOP_FRAME;
    if (!op_memory_read(memory, layout.current_frame, &(uint64_t){0}, sizeof(uint64_t)))
        return op_fail(error, -EAGAIN, "its variables cannot be read");
    return 0;
}

/* The text ends at a NUL, which in the name of an anonymous class is followed by a path. */
static bool read_string(struct op_memory *memory, uint64_t string,
                        char text[OP_SOURCE_TEXT_LIMIT + 1])
{
    uint64_t length;
    if (!op_memory_read(memory, string + OP_PHP_STRING_LENGTH, &length, sizeof length))
        return false;
    length = OP_MIN(length, OP_SOURCE_TEXT_LIMIT);
    text[length] = 0;
    return op_memory_read(memory, string + OP_PHP_STRING_DATA, text, length);
}

static bool has_cookie(struct op_walk *walk, struct op_memory *memory,
                       const struct op_php_layout *layout, const struct op_question *question)
{
    op_walk_begin(walk, memory);
    ((struct op_php_walk *)walk->state)->by_address = question->cookie & OP_PHP_BY_ADDRESS;
    return op_php_fetch_function(walk, layout, question->address) &&
           op_php_cookie(walk, layout) == question->cookie;
}

static bool describe(struct op_inspected *process, struct op_memory *memory,
                     const struct op_question *question, struct op_description_writer *out)
{
    struct op_php_layout layout;
    struct op_walk walk;
    memcpy(&layout, &process->attachment.layout, sizeof layout);
    if (!has_cookie(&walk, memory, &layout, question))
        return false;

    /* The code of a file, outside its functions, has no name. PHP's stack traces call it this. */
    char name[OP_SOURCE_TEXT_LIMIT + 1] = "{main}";
    char class_name[sizeof name] = "", file[sizeof name] = "", full_name[2 * sizeof name + 2];
    uint64_t name_string = op_php_function_field(&walk, OP_PHP_FUNCTION_NAME);
    uint64_t scope = op_php_function_field(&walk, OP_PHP_FUNCTION_CLASS);
    uint32_t first_line = 0;
    if (name_string && !read_string(memory, name_string, name))
        return false;
    /* From 8.4 on, the name of a closure says where it was made, with the class. */
    if (name_string && scope && strncmp(name, "{closure:", strlen("{closure:")) != 0 &&
        !read_string(memory, op_memory_u64(memory, scope + OP_PHP_CLASS_NAME), class_name))
        return false;
    if (!op_php_is_internal(&walk)) {
        first_line = (uint32_t)op_php_function_field(&walk, layout.function_first_line);
        if (!read_string(memory, op_php_function_field(&walk, layout.function_file), file))
            return false;
    }
    snprintf(full_name, sizeof full_name, "%s%s%s", class_name, *class_name ? "::" : "", name);
    op_description_add_function(out, full_name, file, first_line);
    return has_cookie(&walk, memory, &layout, question);
}

static bool walk_step(struct op_walk *walk, const struct op_layout *words)
{
    struct op_php_layout layout;
    memcpy(&layout, words, sizeof layout);
    return op_php_step(walk, &layout);
}

const struct op_inspector op_php_inspector = {.title = "PHP",
                                              .symbol = "zend_execute",
                                              .recognise = recognise,
                                              .attach = attach,
                                              .describe = describe,
                                              .walk = walk_step};
