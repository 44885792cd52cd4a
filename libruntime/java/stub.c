#include "libruntime/java/stub.h"

#include "libruntime/java/code_cache.h"
#include "libruntime/java/effect.h"
#include "libruntime/java/stub_rule.h"
#include "libutil/array.h"

enum {
    NAME_LIMIT = 256
};

static bool begins_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

/*
 * Some blobs hold many stubs. HotSpot lists those by name, but its tables do not describe that
 * list, so it is read only where the library has its symbols. Its layout has not changed since 9.
 */
static void find_own_name(const struct op_hotspot *vm, struct op_memory *memory, uint64_t address,
                          struct op_buffer *name)
{
    struct {
        uint64_t next, group, name, start, end;
    } stub = {.next = vm->stub_list ? op_memory_u64(memory, vm->stub_list) : 0};
    while (stub.next && op_memory_read(memory, stub.next, &stub, sizeof stub)) {
        if (address >= stub.start && address < stub.end) {
            op_memory_append_string(memory, stub.name, NAME_LIMIT, name);
            return;
        }
    }
}

static void add_name(const struct op_hotspot *vm, struct op_memory *memory, uint64_t address,
                     const char *blob_name, struct op_description_writer *out)
{
    struct op_buffer name = {0};
    if (begins_with(blob_name, "StubRoutines") || begins_with(blob_name, "MethodHandles"))
        find_own_name(vm, memory, address, &name);
    op_description_add_function(out, name.size ? op_buffer_text(&name) : blob_name, NULL, 0);
    op_buffer_free(&name);
}

static void describe(const struct op_hotspot *vm, struct op_memory *memory,
                     const struct op_question *question, const char *blob_name,
                     const struct op_buffer *code, size_t offset, struct op_description_writer *out)
{
    bool is_return = question->kind == OP_HOTSPOT_STUB_RETURN;
    struct op_hotspot_stub stub;
    memset(&stub, 0, sizeof stub);
    if (is_return && strcasestr(blob_name, "continuation") &&
        !op_ends_in_call(code->data, offset)) {
        /* A virtual thread resumes with only its newest frames on the stack. The last of them
         * returns to a stub that fetches more, and has the carrier thread's frame in rbp. */
        op_description_add_function(out, "[virtual thread's frames in the heap]", NULL, 0);
        stub.rule = op_hotspot_frame_rule(OP_HOTSPOT_FP, 16);
        stub.calls_java = true;
    } else {
        add_name(vm, memory, question->address - is_return, blob_name, out);
        enum op_hotspot_exit exit = op_hotspot_find_stub_rule(
            code->data, code->size, offset, begins_with(blob_name, "I2C/C2I"), &stub.rule);
        int32_t frame_size = op_hotspot_frame_size(vm, memory, question->hint);
        /* A stub that throws or deoptimises never returns, but states its frame at its calls. */
        if (exit != OP_HOTSPOT_RETURNS && is_return && frame_size >= 16)
            stub.rule = op_hotspot_frame_rule(OP_HOTSPOT_SP, frame_size);
        stub.calls_java = strcasestr(blob_name, "upcall") != NULL;
    }
    op_buffer_put(&out->data, &stub, sizeof stub);
}

bool op_hotspot_describe_stub(const struct op_hotspot *vm, struct op_memory *memory,
                              const struct op_question *question, struct op_description_writer *out)
{
    uint64_t blob = question->hint;
    struct op_buffer name = {0}, code = {0};
    uint64_t offset = question->address - op_hotspot_read_code(vm, memory, blob, &code);
    bool is_described = offset < code.size && op_hotspot_read_blob_name(vm, memory, blob, &name) &&
                        op_memory_u64(memory, blob + vm->fields.blob.name) == question->cookie;
    if (is_described)
        describe(vm, memory, question, op_buffer_text(&name), &code, offset, out);
    out->trust = OP_TRUST_FOR_EVER;
    op_buffer_free(&name);
    op_buffer_free(&code);
    return is_described && !memory->failed;
}
