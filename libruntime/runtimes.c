#include "libruntime/runtimes.h"

#include "libruntime/java/java.h"
#include "libruntime/js/js.h"
#include "libruntime/pypy/pypy.h"
#include "libruntime/python/python.h"

const struct op_runtime *const op_runtimes[] = {&op_js_runtime, &op_java_runtime,
                                                &op_python_runtime, &op_pypy_runtime, NULL};

const struct op_runtime *op_runtime_of_program(const char *program)
{
    for (const struct op_runtime *const *runtime = op_runtimes; *runtime; runtime++) {
        for (size_t i = 0; i < OP_COUNT_OF((*runtime)->programs); i++) {
            const char *stem = (*runtime)->programs[i];
            /* A version may follow the stem. strchr() also matches the end of the name. */
            if (stem && !strncmp(program, stem, strlen(stem)) &&
                strchr("0123456789.-", program[strlen(stem)]))
                return *runtime;
        }
    }
    return NULL;
}

void op_runtime_find_source(struct op_range_label *label, struct op_buffer *storage)
{
    for (const struct op_runtime *const *runtime = op_runtimes; *runtime; runtime++) {
        struct op_name_source source;
        if (!(*runtime)->find_source || !(*runtime)->find_source(label->name, &source) ||
            source.line > UINT32_MAX)
            continue;
        op_buffer_clear(storage);
        op_buffer_put(storage, source.file, (size_t)(source.file_end - source.file));
        const char *file = op_buffer_text(storage);
        if (*file) {
            label->file = file;
            label->line = (uint32_t)source.line;
        }
        return;
    }
}
