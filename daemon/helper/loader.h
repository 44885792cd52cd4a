/*
 * The thread that finds names and unwind tables, by asking the loader process. Counts never wait
 * for names: they go straight to the writer, and their names follow in frames of their own. What
 * must come after the names, such as the confirmation of a dump, therefore travels through this
 * thread too.
 */
#ifndef DAEMON_HELPER_LOADER_H
#define DAEMON_HELPER_LOADER_H

#include "daemon/helper/kernel_text.h"
#include "daemon/helper/opener.h"
#include "libsession/format/model.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/log.h"

struct op_loader;

/* The loader borrows all that these point to. */
struct op_loader_options {
    int root;    /* a descriptor of "/", or -1 to open files by their paths alone */
    bool stacks; /* unwind tables will be ordered */
    const struct op_kernel_text *kernel; /* NULL if the kernel has no names */
    struct op_log *log;
};

int op_loader_start(const struct op_loader_options *options, struct op_loader **result,
                    struct op_error *error);
/* Finishes the queued orders first. */
void op_loader_stop(struct op_loader *loader);
/* Returns the opener of the files that the loader can be asked about. The loader owns it. */
struct op_opener *op_loader_opener(const struct op_loader *loader);

struct op_offsets {
    uint64_t *items;
    size_t count, capacity;
};

struct op_names_wanted {
    uint32_t image; /* in the segment */
    enum op_image_type type;
    struct op_file *file; /* a reference, for OP_IMAGE_FILE */
    unsigned version;     /* of the file, when it was sampled */
    struct op_offsets offsets;
};

struct op_names_order {
    OP_ARRAY(struct op_names_wanted) wanted;
    uint32_t segment;
    /* Called once, on the loader's thread. It takes the frames that hold the names. */
    void (*receive)(void *context, struct op_buffer frames);
    void *context;
};

/* Takes over the order's content. After -EAGAIN or -ENOMEM, the order is as it was. */
int op_loader_order_names(struct op_loader *loader, struct op_names_order *order, bool wait);
void op_names_order_free(struct op_names_order *order);

/* It is called on the loader's thread. The table lasts for the call, and is not to be trusted. */
typedef void op_unwind_receiver(void *context, int status, const void *table, size_t size);

/* `file` is NULL for the vdso. If this returns 0, `receive` is called exactly once. Never waits. */
int op_loader_order_unwind(struct op_loader *loader, struct op_file *file,
                           op_unwind_receiver *receive, void *context);
/* The same, for the answer to OP_LOADER_RECOGNISE. */
int op_loader_order_recognition(struct op_loader *loader, struct op_file *file,
                                op_unwind_receiver *receive, void *context);

#endif
