#include "sandbox/container_service.h"

#include <errno.h>
#include <jansson.h>

#include "libutil/array.h"
#include "libutil/io.h"

/* A larger file gives no name. Podman's list takes about 1 KiB for each container. */
#define FILE_LIMIT (8 << 20)

/* Returns "" unless the object has a string by that key. */
static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

/* Appends NAMESPACE/POD/CONTAINER if the labels or annotations are those of Kubernetes. */
static bool put_pod_name(const json_t *labels, struct op_buffer *name)
{
    static const char *const keys[][3] = {
        {"io.kubernetes.cri.sandbox-namespace", "io.kubernetes.cri.sandbox-name",
         "io.kubernetes.cri.container-name"},
        {"io.kubernetes.pod.namespace", "io.kubernetes.pod.name", "io.kubernetes.container.name"},
    };
    for (size_t i = 0; i < OP_COUNT_OF(keys); i++) {
        const char *space = text_of(labels, keys[i][0]), *pod = text_of(labels, keys[i][1]);
        const char *container = text_of(labels, keys[i][2]);
        if (!*space || !*pod)
            continue;
        /* The container that only holds the pod's namespaces has no name, or this one. */
        bool is_named = *container && strcmp(container, "POD") != 0;
        op_buffer_printf(name, "%s/%s%s%s", space, pod, is_named ? "/" : "",
                         is_named ? container : "");
        return true;
    }
    return false;
}

static void put_listed_name(const json_t *list, const char *id, struct op_buffer *name)
{
    for (size_t i = 0; i < json_array_size(list) && !name->size; i++) {
        const json_t *entry = json_array_get(list, i);
        const char *first = json_string_value(json_array_get(json_object_get(entry, "names"), 0));
        if (first && !strcmp(text_of(entry, "id"), id))
            op_buffer_printf(name, "%s", first);
    }
}

static void put_name(enum op_container_file kind, const json_t *document, const char *id,
                     struct op_buffer *name)
{
    if (kind == OP_DOCKER_SETTINGS) {
        op_buffer_printf(name, "%s", text_of(document, "data-root"));
    } else if (kind == OP_DOCKER_CONTAINER) {
        const char *given = text_of(document, "Name");
        if (!put_pod_name(json_object_get(json_object_get(document, "Config"), "Labels"), name))
            op_buffer_printf(name, "%s", given + (*given == '/'));
    } else if (kind == OP_OCI_BUNDLE) {
        const json_t *annotations = json_object_get(document, "annotations");
        if (!put_pod_name(annotations, name))
            op_buffer_printf(name, "%s", text_of(annotations, "nerdctl/name"));
    } else if (kind == OP_PODMAN_LIST) {
        put_listed_name(document, id, name);
    }
}

int op_container_service_answer(int fd, struct op_cursor question, struct op_buffer *answer)
{
    enum op_container_file kind = op_cursor_u8(&question);
    const char *id = op_cursor_string(&question);
    struct op_buffer content = {0};
    int status = op_read_all(fd, FILE_LIMIT, &content);
    /* Docker accepts a byte order mark in its settings, which users edit. */
    size_t mark = content.size >= 3 && !memcmp(content.data, "\xef\xbb\xbf", 3) ? 3 : 0;
    /* A bundle's resource limits go up to 2^64 - 1, which is too large for jansson's integers. */
    json_t *document = status || !content.size
                           ? NULL
                           : json_loadb((const char *)content.data + mark, content.size - mark,
                                        JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    op_buffer_free(&content);
    put_name(kind, document, id, answer);
    json_decref(document);
    if (!answer->size)
        return status ? status : -ENOENT;
    op_buffer_u8(answer, 0);
    return 0;
}
