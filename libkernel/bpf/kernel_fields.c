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

#include "libutil/cursor.h"
#include "libutil/io.h"

#define NOT_FOUND UINT32_MAX

struct search {
    FILE *file;
    uint64_t left; /* of the types' section */
    uint64_t strings;
    uint8_t record[sizeof(struct btf_header)]; /* No other record is as large. */
    const struct op_kernel_field *fields;
    size_t count, missing;
};

struct name {
    char text[64];
};

/* Reads the file's next record. The cursor holds until the next call, and is empty on failure. */
static struct op_cursor take(struct search *search, size_t size)
{
    if (size > search->left || fread(search->record, size, 1, search->file) != 1)
        return op_cursor_over(NULL, 0);
    search->left -= size;
    return op_cursor_over(search->record, size);
}

static struct name read_name(const struct search *search, uint32_t offset)
{
    struct name name = {0};
    if (op_pread_all(fileno(search->file), name.text, sizeof name.text - 1,
                     search->strings + offset) < 0)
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
        struct op_cursor member = take(search, sizeof(struct btf_member));
        uint32_t name = op_cursor_u32(&member);
        op_cursor_u32(&member); /* its type */
        uint32_t offset = op_cursor_u32(&member);
        if (member.failed)
            return false;
        uint32_t bits = btf_kflag(type) ? BTF_MEMBER_BIT_OFFSET(offset) : offset;
        offer(search, structure, read_name(search, name).text, bits / 8);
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
    struct op_cursor record = take(search, sizeof type);
    type.name_off = op_cursor_u32(&record);
    type.info = op_cursor_u32(&record);
    type.size = op_cursor_u32(&record);
    if (record.failed)
        return false;
    if (btf_is_struct(&type) && type.name_off) {
        struct name name = read_name(search, type.name_off);
        if (is_sought(search, name.text))
            return take_members(search, &type, name.text);
    }
    int words = words_after(&type);
    for (; words > 0; words--) {
        record = take(search, sizeof(uint32_t));
        if (!op_cursor_left(&record))
            return false;
    }
    return words == 0;
}

static int search_file(struct search *search)
{
    search->left = sizeof(struct btf_header);
    struct op_cursor header = take(search, sizeof(struct btf_header));
    uint16_t magic = op_cursor_u16(&header);
    op_cursor_u16(&header); /* the version and flags */
    uint64_t header_size = op_cursor_u32(&header);
    uint64_t types = header_size + op_cursor_u32(&header);
    search->left = op_cursor_u32(&header);
    search->strings = header_size + op_cursor_u32(&header);
    if (magic != BTF_MAGIC || fseeko(search->file, (off_t)types, SEEK_SET))
        return -EBADMSG;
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
