#include "libruntime/js/script_paths.h"

#include <xxhash.h>

/* These bound the memory for one jitdump. Past them, lines of further scripts may have no file. */
#define PATH_LIMIT 4096
#define BYTES_LIMIT (256 << 10)

void op_js_script_paths_free(struct op_js_script_paths *known)
{
    op_intern_free(&known->paths);
    op_table_free(&known->by_rest);
}

static uint64_t hash_of_rest(const char *path, size_t length)
{
    size_t skipped = OP_MIN(length, (size_t)OP_JS_GARBLED_BYTES);
    return XXH3_64bits(path + skipped, length - skipped);
}

void op_js_script_paths_add(struct op_js_script_paths *known, const char *path)
{
    size_t length = strlen(path);
    if (known->bytes + length > BYTES_LIMIT || known->paths.copies.count >= PATH_LIMIT)
        return;
    uint64_t rest = hash_of_rest(path, length);
    const char *other = op_table_get_pointer(&known->by_rest, length, rest);
    if (other && (!*other || !strcmp(other, path)))
        return;
    /* Two paths that differ only where they get garbled cannot be told apart, which "" marks. */
    const char *copy = other ? "" : op_intern_string(&known->paths, path);
    known->bytes += other ? 0 : length;
    if (copy)
        op_table_put(&known->by_rest, length, rest, (uintptr_t)copy);
}

const char *op_js_script_paths_repair(const struct op_js_script_paths *known, const char *garbled,
                                      size_t length, const char *likeliest)
{
    uint64_t rest = hash_of_rest(garbled, length);
    if (likeliest && strlen(likeliest) == length && hash_of_rest(likeliest, length) == rest)
        return likeliest;
    const char *path = op_table_get_pointer(&known->by_rest, length, rest);
    return path && *path ? path : NULL;
}
