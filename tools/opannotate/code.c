#include "tools/opannotate/code.h"

#include <inttypes.h>
#include <link.h>
#include <sys/auxv.h>

#include "cli/cli.h"
#include "tools/opannotate/disassembler.h"

enum {
    MAX_ROUTINE_SIZE = 64 << 20
};

const char *why_no_file(const struct annotation *annotation, const struct routine *routine)
{
    const struct op_binary *binary =
        op_query_binary(annotation->query, routine_symbol(annotation, routine)->image);
    if (routine_image(annotation, routine)->type == OP_IMAGE_KERNEL)
        return binary && binary->source ? "has functions that its file does not tell apart"
                                        : "is the kernel; install its debug package, or give the "
                                          "folder of its vmlinux with -p";
    return binary && binary->replaced
               ? "has changed since it was sampled; give the sampled file's folder with -p"
               : "cannot be read; give its folder with -p, or its root with -R";
}

static const char *open_file(struct code *code)
{
    const struct routine *routine = code->routine;
    struct op_query *query = code->annotation->query;
    if (!op_query_link_shift(query, routine->symbol, &code->shift))
        return why_no_file(code->annotation, routine);
    const struct op_binary *binary =
        op_query_binary(query, routine_symbol(code->annotation, routine)->image);
    code->source = binary->source;
    code->elf = op_source_image(binary->source);
    struct op_elf_code found;
    if (!op_elf_find_code(code->elf, routine->spots.items[0].address + code->shift, &found))
        return binary->elf ? "holds no code at the sampled addresses; if it is a debug file, "
                             "give the folder of the real one with -p"
                           : why_no_file(code->annotation, routine);
    code->section = found.section;
    code->machine = op_elf_machine(code->elf);
    return NULL;
}

/* The vdso is the same in all processes of one kernel, and its section headers come last. */
static const char *open_vdso(struct code *code, const struct op_profile_image *image)
{
    const ElfW(Ehdr) *own = (const void *)getauxval(AT_SYSINFO_EHDR);
    if (!own || !image->build_id ||
        op_elf_open_memory(own, own->e_shoff + (size_t)own->e_shnum * own->e_shentsize, &code->vdso,
                           NULL) ||
        !op_elf_build_id(code->vdso) || strcmp(op_elf_build_id(code->vdso), image->build_id) != 0)
        return "is not that of the running kernel; annotate it where it was sampled";
    code->elf = code->vdso;
    code->machine = op_elf_machine(code->elf);
    return NULL;
}

/* Generated code is of its program's kind, which need not be the kernel's. */
static unsigned machine_of_program(const struct code *code)
{
    struct op_query *query = code->annotation->query;
    const struct op_profile *profile = query->profile;
    for (uint32_t i = 0; i < profile->images.count; i++) {
        const struct op_binary *binary = strcmp(profile->images.items[i].path, code->routine->app)
                                             ? NULL
                                             : op_query_binary(query, i);
        if (binary && binary->elf)
            return op_elf_machine(binary->elf);
    }
    return machine_named(profile->runs.items[code->annotation->selection.run].architecture);
}

static const char *open_range(struct code *code, const struct op_profile_image *image)
{
    if (image->kind == OP_CODE_MODULE)
        return "is a kernel module, whose code is not recorded";
    if (!routine_symbol(code->annotation, code->routine)->code.size)
        return "has code that was announced without its bytes; a jitdump or libopagent gives them";
    code->machine = machine_of_program(code);
    return NULL;
}

void code_open(struct code *code, struct annotation *annotation, const struct routine *routine)
{
    const struct op_profile_image *image = routine_image(annotation, routine);
    *code = (struct code){.annotation = annotation, .routine = routine};
    if (image->type == OP_IMAGE_FILE || image->type == OP_IMAGE_KERNEL)
        code->missing = open_file(code);
    else if (image->type == OP_IMAGE_VDSO)
        code->missing = open_vdso(code, image);
    else if (image->type == OP_IMAGE_RANGE)
        code->missing = open_range(code, image);
    else if (image->type == OP_IMAGE_IMPORTED || image->kind == OP_CODE_INTERPRETED)
        code->missing = "is interpreted; use --source";
    else if (image->type == OP_IMAGE_RUNTIME_COMPILED)
        code->missing = "was named without its bytes; use --source, or record with operf --jit";
    else
        code->missing = "is code that nobody announced; opreport says how to name it";
    if (!code->missing && !machine_format(code->machine))
        code->missing = "is for another processor than x86-64, i386 and AArch64";
}

void code_close(struct code *code)
{
    if (code->vdso)
        op_elf_close(code->vdso);
}

void code_read(const struct code *code, uint64_t address, uint64_t size, struct op_buffer *bytes)
{
    op_buffer_clear(bytes);
    if (code->missing)
        return;
    const struct op_profile_symbol *symbol = routine_symbol(code->annotation, code->routine);
    struct op_elf_code found;
    if (!code->elf) {
        uint64_t offset = address - symbol->address;
        if (offset < symbol->code.size)
            op_buffer_put(bytes, (const uint8_t *)symbol->code.data + offset,
                          OP_MIN(size, symbol->code.size - offset));
    } else if (op_elf_find_code(code->elf, address + code->shift, &found)) {
        size = OP_MIN(OP_MIN(size, found.size), MAX_ROUTINE_SIZE);
        if (op_elf_read(code->elf, found.offset, op_must(op_buffer_room(bytes, size)), size))
            bytes->size = size;
    }
}

static void put_name(struct op_buffer *text, const char *name, uint64_t offset)
{
    op_buffer_printf(text, "%s", name);
    if (offset)
        op_buffer_printf(text, "+0x%" PRIx64, offset);
}

void code_name_address(const struct code *code, uint64_t address, struct op_buffer *name)
{
    const struct routine *routine = code->routine;
    if (address - routine->address < routine->size) {
        put_name(name, routine->name, address - routine->address);
        return;
    }
    if (!code->elf) {
        const char *other = annotation_generated_at(code->annotation, routine->app, address);
        put_name(name, other ? other : "", 0);
        return;
    }
    struct op_elf_function function;
    struct op_source_data data;
    address += code->shift;
    int status = code->source ? op_source_function_at(code->source, address, &function)
                              : op_elf_function_at(code->elf, address, &function);
    if (!status && function.name) {
        put_name(name, annotation_readable(code->annotation, function.name),
                 address - function.entry);
    } else if (code->source && !op_source_data_at(code->source, address, &data)) {
        put_name(name, annotation_readable(code->annotation, data.name), address - data.start);
        put_name(name, data.is_slot ? "@got" : "", 0);
    }
}
