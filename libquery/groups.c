#include "libquery/groups.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "libquery/filter.h"
#include "libquery/naming.h"
#include "libutil/text.h"

#define LABEL_PREFIX "label:"

static const struct {
    const char *name;
    enum op_group_key kind;
    size_t offset; /* in a group */
} known_keys[] = {
    {"host", OP_BY_HOST, offsetof(struct op_group, host)},
    {"container", OP_BY_CONTAINER, offsetof(struct op_group, container)},
    {"cgroup", OP_BY_CGROUP, offsetof(struct op_group, cgroup)},
    {"app", OP_BY_APP, offsetof(struct op_group, app)},
    {"comm", OP_BY_COMM, offsetof(struct op_group, comm)},
    {"tgid", OP_BY_TGID, offsetof(struct op_group, tgid)},
    {"tid", OP_BY_TID, offsetof(struct op_group, tid)},
    {"cpu", OP_BY_CPU, offsetof(struct op_group, cpu)},
    {"state", OP_BY_STATE, offsetof(struct op_group, state)},
    {"image", OP_BY_IMAGE, offsetof(struct op_group, image)},
    {"symbol", OP_BY_SYMBOL, offsetof(struct op_group, symbol)},
};

static int append_key(struct op_keys *keys, enum op_group_key kind, const char *name,
                      struct op_error *error)
{
    struct op_key key = {.kind = kind};
    for (size_t i = 0; i < keys->count; i++) {
        if (strcmp(keys->items[i].name, name) == 0)
            return 0;
        key.label += keys->items[i].kind == OP_BY_LABEL;
    }
    if (kind == OP_BY_LABEL && key.label == OP_LABEL_KEY_LIMIT)
        return op_fail(error, -EINVAL, "--by takes at most %d labels", OP_LABEL_KEY_LIMIT);
    if (!(key.name = strdup(name)))
        return op_fail_memory(error);
    if (kind == OP_BY_LABEL)
        keys->labels[key.label] = key.name + strlen(LABEL_PREFIX);
    keys->items[keys->count++] = key;
    keys->kinds |= kind;
    return 0;
}

static int add_key(struct op_keys *keys, char *word, struct op_error *error)
{
    size_t prefix = strlen(LABEL_PREFIX);
    if (strncasecmp(word, LABEL_PREFIX, prefix) == 0 && word[prefix] && !strchr(word, '=')) {
        for (size_t i = 0; i < prefix; i++)
            word[i] = LABEL_PREFIX[i];
        return append_key(keys, OP_BY_LABEL, word, error);
    }
    const char *name = strcasecmp(word, "pid") == 0 ? "tgid" : word;
    for (size_t i = 0; i < OP_COUNT_OF(known_keys); i++)
        if (strcasecmp(name, known_keys[i].name) == 0)
            return append_key(keys, known_keys[i].kind, known_keys[i].name, error);
    return op_fail(error, -EINVAL,
                   "--by takes app, image, symbol, comm, tgid, tid, cpu, cgroup, container, state, "
                   "host and label:KEY, not '%s'",
                   word);
}

int op_keys_add(struct op_keys *keys, const char *list, struct op_error *error)
{
    if (!list[strspn(list, ", \t\r\n")])
        return op_fail(error, -EINVAL, "--by needs a key, such as container");
    char *copy = strdup(list);
    int status = copy ? 0 : op_fail_memory(error);
    for (char *rest = copy, *word; !status && (word = strsep(&rest, ","));) {
        word = op_text_trim(word);
        status = *word ? add_key(keys, word, error) : 0;
    }
    free(copy);
    return status;
}

void op_keys_remove(struct op_keys *keys, unsigned kinds)
{
    size_t kept = 0;
    for (size_t i = 0; i < keys->count; i++)
        if (keys->items[i].kind & kinds)
            free(keys->items[i].name);
        else
            keys->items[kept++] = keys->items[i];
    keys->count = kept;
    keys->kinds &= ~kinds;
}

void op_keys_free(struct op_keys *keys)
{
    for (size_t i = 0; i < keys->count; i++)
        free(keys->items[i].name);
    *keys = (struct op_keys){0};
}

static const char *text_at(const struct op_group *group, size_t known)
{
    return *(const char *const *)((const char *)group + known_keys[known].offset);
}

static uint32_t number_at(const struct op_group *group, size_t known)
{
    return *(const uint32_t *)((const char *)group + known_keys[known].offset);
}

const char *op_key_value(const struct op_key *key, const struct op_group *group,
                         char number[OP_KEY_TEXT])
{
    if (key->kind == OP_BY_LABEL)
        return *group->labels[key->label] ? group->labels[key->label] : NULL;
    size_t known = 0;
    while (known_keys[known].kind != key->kind)
        known++;
    if (!op_key_is_number(key))
        return *text_at(group, known) ? text_at(group, known) : NULL;
    snprintf(number, OP_KEY_TEXT, "%" PRIu32, number_at(group, known));
    return number_at(group, known) == UINT32_MAX ? NULL : number;
}

const char *op_key_shown(const struct op_key *key, const struct op_group *group, bool whole,
                         char number[OP_KEY_TEXT])
{
    const char *value = op_key_value(key, group, number);
    if (!value)
        return key->kind == OP_BY_CPU ? "(unknown)" : "(none)";
    return !whole && (key->kind & (OP_BY_APP | OP_BY_IMAGE)) ? op_short_name(value) : value;
}

int op_group_compare(const struct op_group *a, const struct op_group *b)
{
    int order = 0;
    for (size_t i = 0; a != b && i < OP_COUNT_OF(known_keys) && !order; i++)
        order = op_key_is_number(&(struct op_key){.kind = known_keys[i].kind})
                    ? OP_COMPARE(number_at(a, i), number_at(b, i))
                    : strcmp(text_at(a, i), text_at(b, i));
    for (size_t i = 0; i < OP_LABEL_KEY_LIMIT && a->labels[i] && !order; i++)
        order = strcmp(a->labels[i], b->labels[i]);
    return order;
}

const struct op_group *op_group_with_leaf(struct op_query *query, const struct op_group *group,
                                          unsigned kinds, uint32_t stack)
{
    if (!(kinds & (OP_BY_IMAGE | OP_BY_SYMBOL)))
        return group;
    const struct op_function *leaf = &query->functions.items[op_query_leaf(query, stack)];
    struct op_group finer = *group;
    if (kinds & OP_BY_IMAGE)
        finer.image = op_naming_app(query, leaf->image);
    if (kinds & OP_BY_SYMBOL)
        finer.symbol = op_query_string(query, leaf->name);
    return finer.image && finer.symbol ? op_intern_bytes(&query->groups, &finer, sizeof finer)
                                       : NULL;
}
