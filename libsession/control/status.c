#include "libsession/control/status.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>

#include "libsession/control/entry.h"
#include "libsession/control/layout.h"
#include "libutil/array.h"
#include "libutil/io.h"

enum {
    FILE_SIZE_LIMIT = 1 << 20 /* far more than a daemon writes, so a larger file is refused */
};

static const struct {
    const char *key;
    size_t offset;
} counters[] = {
    {"pid", offsetof(struct op_status, pid)},
    {"samples", offsetof(struct op_status, samples)},
    {"unknown", offsetof(struct op_status, unknown)},
    {"lost", offsetof(struct op_status, lost)},
    {"processes", offsetof(struct op_status, processes)},
    {"mappings", offsetof(struct op_status, mappings)},
    {"mappings_refused", offsetof(struct op_status, mappings_refused)},
    {"files_refused", offsetof(struct op_status, files_refused)},
    {"commands_accepted", offsetof(struct op_status, commands_accepted)},
    {"commands_rejected", offsetof(struct op_status, commands_rejected)},
};

static const char *dumps_key(bool failed)
{
    return failed ? "failed_dumps" : "dumps";
}

void op_status_add_dump(struct op_status *status, const char *id, bool failed)
{
    op_status_keep_dumps(status, OP_DUMPS_KEPT - 1);
    struct op_dump_answer *answer = &status->dumps[status->dump_count++];
    snprintf(answer->id, sizeof answer->id, "%s", id);
    answer->failed = failed;
}

void op_status_keep_dumps(struct op_status *status, size_t count)
{
    if (status->dump_count <= count)
        return;
    memmove(status->dumps, status->dumps + status->dump_count - count,
            count * sizeof *status->dumps);
    status->dump_count = count;
}

const struct op_dump_answer *op_status_find_dump(const struct op_status *status, const char *id)
{
    for (size_t i = status->dump_count; i--;) {
        if (!strcmp(status->dumps[i].id, id))
            return &status->dumps[i];
    }
    return NULL;
}

int op_status_write(int directory, const struct op_status *status)
{
    json_t *root = json_object();
    int failed = json_object_set_new(root, "sampling", json_boolean(status->sampling));
    failed |= json_object_set_new(root, "boot_id", json_string(status->boot_id));
    for (size_t i = 0; i < OP_COUNT_OF(counters); i++) {
        uint64_t value;
        memcpy(&value, (const char *)status + counters[i].offset, sizeof value);
        failed |= json_object_set_new(root, counters[i].key, json_integer((json_int_t)value));
    }
    failed |= json_object_set_new(root, dumps_key(false), json_array());
    failed |= json_object_set_new(root, dumps_key(true), json_array());
    for (size_t i = 0; i < status->dump_count; i++) {
        json_t *list = json_object_get(root, dumps_key(status->dumps[i].failed));
        failed |= json_array_append_new(list, json_string(status->dumps[i].id));
    }
    char *text = failed ? NULL : json_dumps(root, 0);
    json_decref(root);
    if (!text)
        return -ENOMEM;
    size_t length = strlen(text);
    text[length] = '\n';
    int result = op_entry_publish(directory, OP_STATUS_NAME, text, length + 1);
    free(text);
    return result;
}

static void read_dumps(const json_t *root, bool failed, struct op_status *status)
{
    const json_t *list = json_object_get(root, dumps_key(failed));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *id = json_string_value(json_array_get(list, i));
        if (id)
            op_status_add_dump(status, id, failed);
    }
}

int op_status_read(int directory, struct op_status *status)
{
    int fd = op_entry_open(directory, OP_STATUS_NAME, O_RDONLY);
    struct op_buffer text = {0};
    int result = fd < 0 ? fd : op_read_all(fd, FILE_SIZE_LIMIT, &text);
    op_close(&fd);
    json_t *root = result ? NULL : json_loadb((const char *)text.data, text.size, 0, NULL);
    op_buffer_free(&text);
    if (!root)
        return result ? result : -EBADMSG;

    *status = (struct op_status){.sampling = json_is_true(json_object_get(root, "sampling"))};
    const char *boot_id = json_string_value(json_object_get(root, "boot_id"));
    snprintf(status->boot_id, sizeof status->boot_id, "%s", boot_id ? boot_id : "");
    for (size_t i = 0; i < OP_COUNT_OF(counters); i++) {
        uint64_t value = (uint64_t)json_integer_value(json_object_get(root, counters[i].key));
        memcpy((char *)status + counters[i].offset, &value, sizeof value);
    }
    read_dumps(root, false, status);
    read_dumps(root, true, status);
    json_decref(root);
    return 0;
}
