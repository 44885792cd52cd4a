/*
 * libbpf can relocate a program's accesses, but it first reads and indexes all of the kernel's BTF,
 * which takes 17 ms and 11 MB: more than the rest of opprobe's start. The structures of tasks are
 * among the first types, so this reads only until it has them, and fetches names one at a time.
 */
#include "libkernel/bpf/kernel_fields.h"

#include <bpf/btf.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NOT_FOUND UINT32_MAX

struct search {
    FILE *file;
    uint64_t left; /* of the types' section */
    off_t strings;
    const struct op_kernel_field *fields;
    size_t count, missing;
};

struct name {
    char text[64];
};

static bool take(struct search *search, void *bytes, size_t size)
{
    if (size > search->left || fread(bytes, size, 1, search->file) != 1)
        return false;
    search->left -= size;
    return true;
}

static struct name read_name(const struct search *search, uint32_t offset)
{
    struct name name = {0};
    /* sysfs returns at most a page, but from any offset. */
    if (pread(fileno(search->file), name.text, sizeof name.text - 1, search->strings + offset) < 0)
        return (struct name){0};
    return name;
}

static bool is_sought(const struct search *search, const char *structure)
{
    for (size_t i = 0; i < search->count; i++)
        if (!strcmp(search->fields[i].structure, structure))
            return true;
    return false;
}

/* `member` is NULL for the structure's size. */
static void offer(struct search *search, const char *structure, const char *member, uint32_t bytes)
{
    for (size_t i = 0; i < search->count; i++) {
        const struct op_kernel_field *field = &search->fields[i];
        bool is_member =
            member && field->member ? !strcmp(field->member, member) : !member && !field->member;
        if (is_member && *field->bytes == NOT_FOUND && !strcmp(field->structure, structure)) {
            *field->bytes = bytes;
            search->missing--;
        }
    }
}

static bool take_members(struct search *search, const struct btf_type *type, const char *structure)
{
    offer(search, structure, NULL, type->size);
    for (unsigned i = 0; i < btf_vlen(type); i++) {
        struct btf_member member;
        if (!take(search, &member, sizeof member))
            return false;
        uint32_t bits = btf_kflag(type) ? BTF_MEMBER_BIT_OFFSET(member.offset) : member.offset;
        offer(search, structure, read_name(search, member.name_off).text, bits / 8);
    }
    return true;
}

/* Returns how many 32-bit words follow the type, or -1 for a kind that is newer than this code. */
static int words_after(const struct btf_type *type)
{
    switch (btf_kind(type)) {
    case BTF_KIND_INT:
    case BTF_KIND_VAR:
    case BTF_KIND_DECL_TAG:
        return 1;
    case BTF_KIND_ARRAY:
        return 3;
    case BTF_KIND_ENUM:
    case BTF_KIND_FUNC_PROTO:
        return 2 * btf_vlen(type);
    case BTF_KIND_STRUCT:
    case BTF_KIND_UNION:
    case BTF_KIND_DATASEC:
    case BTF_KIND_ENUM64:
        return 3 * btf_vlen(type);
    default:
        return btf_kind(type) <= BTF_KIND_ENUM64 ? 0 : -1;
    }
}

static bool take_type(struct search *search)
{
    struct btf_type type;
    if (!take(search, &type, sizeof type))
        return false;
    if (btf_is_struct(&type) && type.name_off) {
        struct name name = read_name(search, type.name_off);
        if (is_sought(search, name.text))
            return take_members(search, &type, name.text);
    }
    int words = words_after(&type);
    for (uint32_t skipped; words > 0 && take(search, &skipped, sizeof skipped);)
        words--;
    return words == 0;
}

static int search_file(struct search *search)
{
    struct btf_header header;
    if (fread(&header, sizeof header, 1, search->file) != 1 || header.magic != BTF_MAGIC ||
        fseeko(search->file, (off_t)header.hdr_len + header.type_off, SEEK_SET))
        return -EBADMSG;
    search->left = header.type_len;
    search->strings = (off_t)header.hdr_len + header.str_off;
    while (search->missing && search->left)
        if (!take_type(search))
            return -EBADMSG;
    return search->missing ? -ESRCH : 0;
}

int op_kernel_fields_find(const char *btf_path, const struct op_kernel_field *fields, size_t count)
{
    struct search search = {
        .file = fopen(btf_path, "re"), .fields = fields, .count = count, .missing = count};
    if (!search.file)
        return -errno;
    for (size_t i = 0; i < count; i++)
        *fields[i].bytes = NOT_FOUND;
    int status = search_file(&search);
    fclose(search.file);
    return status;
}
