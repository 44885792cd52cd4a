#include "libruntime/java/inspector.h"

#include <elf.h>
#include <stdio.h>

#include "libruntime/java/code_cache.h"
#include "libruntime/java/compiled.h"
#include "libruntime/java/interpreter.h"
#include "libruntime/java/method.h"
#include "libruntime/java/stepper.h"
#include "libruntime/java/stub.h"

/* The tables describe neither frames nor encodings, so other versions have to be checked first. */
enum {
    OLDEST_VERSION = 11,
    NEWEST_VERSION = 25
};

_Static_assert(sizeof(struct op_hotspot_file) <= sizeof((struct op_runtime_file *)0)->words,
               "no room");
_Static_assert(sizeof(struct op_hotspot_layout) <= sizeof(struct op_layout), "no room");

static int recognise(struct op_elf *elf, struct op_runtime_file *file, struct op_error *error)
{
    if (op_elf_machine(elf) != EM_X86_64)
        return op_fail(error, -ENOTSUP, "only x86-64 is supported");
    return op_hotspot_find_tables(elf, (struct op_hotspot_file *)file->words, error);
}

static int read_version(struct op_hotspot *vm, struct op_memory *memory,
                        char version[OP_VERSION_SIZE], struct op_error *error)
{
    const struct op_hotspot_fields *fields = &vm->fields;
    /* Up to JDK 8, HotSpot had version numbers of its own, with only two parts. */
    if (fields->version.security == OP_HOTSPOT_ABSENT)
        return op_fail(error, -ENOTSUP, "it is older than JDK %d", OLDEST_VERSION);
    vm->major = op_memory_u32(memory, fields->version.major);
    if (!vm->major)
        return op_fail(error, -EAGAIN, "it has not started a virtual machine");
    snprintf(version, OP_VERSION_SIZE, "%u.%u.%u", vm->major,
             op_memory_u32(memory, fields->version.minor),
             op_memory_u32(memory, fields->version.security));
    if (vm->major < OLDEST_VERSION || vm->major > NEWEST_VERSION)
        return op_fail(error, -ENOTSUP, "only the layouts of JDK %d to %d are known",
                       OLDEST_VERSION, NEWEST_VERSION);
    return 0;
}

/* Returns the value of one of the JVM's -XX:+ options. */
static bool read_flag(const struct op_hotspot *vm, struct op_memory *memory, const char *wanted)
{
    const struct op_hotspot_fields *fields = &vm->fields;
    uint64_t flag = op_memory_u64(memory, fields->flag.all);
    char name[64];
    size_t size = OP_MIN(strlen(wanted) + 1, sizeof name);
    for (uint64_t left = op_memory_u64(memory, fields->flag.count); left > 1 && !memory->failed;
         left--, flag += fields->flag.size) {
        op_memory_read(memory, op_memory_u64(memory, flag + fields->flag.name), name, size);
        if (!memcmp(name, wanted, size))
            return op_memory_u8(memory, op_memory_u64(memory, flag + fields->flag.address));
    }
    return false;
}

static int attach(struct op_inspected *process, struct op_memory *memory, struct op_error *error)
{
    const struct op_hotspot_file *file = (const struct op_hotspot_file *)process->file->words;
    struct op_hotspot_layout *layout = (struct op_hotspot_layout *)&process->attachment.layout;
    struct op_hotspot *vm = process->state = calloc(1, sizeof *vm);
    if (!vm)
        return op_fail_memory(error);
    if (!op_hotspot_read_tables(file, process->bias, memory, &vm->fields))
        return op_fail(error, -EAGAIN, "its tables of structures cannot be read");
    int status = read_version(vm, memory, process->attachment.version, error)
                     ?: op_hotspot_check_fields(&vm->fields, error);
    if (status)
        return status;
    if (!op_hotspot_find_interpreter(vm, memory, layout) || !op_hotspot_read_heaps(vm, memory))
        return op_fail(error, -EAGAIN, "it has not generated an interpreter");
    vm->stub_list = file->stub_list ? file->stub_list + process->bias : 0;
    layout->code_start = op_memory_u64(memory, vm->fields.code.low);
    layout->code_end = op_memory_u64(memory, vm->fields.code.high);
    layout->call_stub_return = op_memory_u64(memory, vm->fields.code.call_stub_return);
    layout->segment_size = UINT64_C(1) << vm->segment_shift;
    layout->keeps_frame_pointers = read_flag(vm, memory, "PreserveFramePointer");
    return 0;
}

static void detach(struct op_inspected *process)
{
    free(process->state);
    process->state = NULL;
}

static bool describe(struct op_inspected *process, struct op_memory *memory,
                     const struct op_question *question, struct op_description_writer *out)
{
    const struct op_hotspot *vm = process->state;
    switch (question->kind) {
    case OP_HOTSPOT_SEGMENT:
        return op_hotspot_describe_segment(vm, memory, question->address, out);
    case OP_HOTSPOT_COMPILED:
        return op_hotspot_describe_compiled(vm, memory, question, out);
    case OP_HOTSPOT_STUB:
    case OP_HOTSPOT_STUB_RETURN:
        return op_hotspot_describe_stub(vm, memory, question, out);
    case OP_HOTSPOT_INTERPRETER:
        return op_hotspot_describe_interpreter(
            vm, memory, (const struct op_hotspot_layout *)&process->attachment.layout, out);
    case OP_HOTSPOT_METHOD:
        return op_hotspot_describe_method(vm, memory, question, out);
    default:
        return false;
    }
}

const struct op_inspector op_hotspot_inspector = {.title = "HotSpot",
                                                  .symbol = "gHotSpotVMStructs",
                                                  .recognise = recognise,
                                                  .attach = attach,
                                                  .detach = detach,
                                                  .describe = describe,
                                                  .step = op_hotspot_step};
