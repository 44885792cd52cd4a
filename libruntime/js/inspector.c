#include "libruntime/js/inspector.h"

#include <stdlib.h>

#include "libruntime/js/answers.h"
#include "libruntime/js/builtins.h"
#include "libruntime/js/code.h"
#include "libruntime/js/stepper.h"
#include "libutil/clock.h"

_Static_assert(sizeof(struct op_v8_layout) <= sizeof(struct op_layout), "it fits");

/* A library, or a copy of the builtins, stays in its place for at least this long. */
#define MAPPING_TRUST OP_SECOND
/* Code that is not on V8's heap, such as WebAssembly's, is searched for this often. */
#define FOREIGN_CODE_TRUST (200 * OP_MILLISECOND)

struct state {
    struct op_v8_objects objects;
    struct op_v8_builtins builtins;
};

static int attach(struct op_inspected *process, struct op_memory *memory, struct op_error *error)
{
    const struct op_v8_file *file = op_v8_file_of(process->file);
    struct state *state = process->state = calloc(1, sizeof *state);
    if (!state)
        return op_fail(error, -ENOMEM, "there is no memory for its tables");
    state->objects.heap = (struct op_v8_heap){
        .file = file, .version = &file->version, .bias = process->bias, .memory = memory};
    if (!op_v8_find_builtins(&state->objects.heap, &state->builtins))
        return op_fail(error, -EAGAIN, "its tables of builtins do not have the expected layout");
    struct op_v8_layout layout = {.file_start = file->start + process->bias,
                                  .file_size = file->end - file->start,
                                  .builtins_start = state->builtins.code,
                                  .builtins_size = state->builtins.size,
                                  .has_symbols = file->has_symbols};
    memcpy(&process->attachment.layout, &layout, sizeof layout);
    return 0;
}

static void detach(struct op_inspected *process)
{
    struct state *state = process->state;
    if (state) {
        op_v8_scripts_free(&state->objects.scripts);
        op_v8_owners_free(&state->objects.owners);
    }
    free(state);
    process->state = NULL;
}

static bool locate(struct state *state, const struct op_question *question,
                   struct op_description_writer *out)
{
    struct op_v8_heap *heap = &state->objects.heap;
    struct op_v8_location location = {
        .start = op_v8_find_builtins_copy(heap, &state->builtins, question->address)};
    location.is_builtins = location.start != 0;
    if (location.is_builtins || question->kind == OP_V8_ASK_PAGE) {
        out->trust = MAPPING_TRUST;
    } else {
        location.start = op_v8_locate_code(heap, question->address, out);
        out->trust = location.start ? 0 : FOREIGN_CODE_TRUST;
    }
    op_buffer_put(&out->data, &location, sizeof location);
    return true;
}

static bool describe(struct op_inspected *process, struct op_memory *memory,
                     const struct op_question *question, struct op_description_writer *out)
{
    struct state *state = process->state;
    state->objects.heap.memory = memory;
    op_v8_scripts_trim(&state->objects.scripts);
    switch (question->kind) {
    case OP_V8_ASK_BUILTINS:
        return op_v8_describe_builtins(&state->objects.heap, &state->builtins, out);
    case OP_V8_ASK_PAGE:
    case OP_V8_ASK_LOCATION:
        return locate(state, question, out);
    case OP_V8_ASK_CODE:
        return op_v8_describe_code(&state->objects, question, out);
    case OP_V8_ASK_BYTECODE:
        return op_v8_describe_bytecode(&state->objects, question, out);
    default:
        return false;
    }
}

const struct op_inspector op_js_inspector = {
    .title = "Node.js",
    .symbol = "node_module_register",
    .recognise = op_v8_recognise,
    .attach = attach,
    .detach = detach,
    .describe = describe,
    .step = op_v8_step,
};
