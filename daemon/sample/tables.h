/*
 * The unwind tables of the images that samples pass through. The loader compiles one when it is
 * first needed; all processes share it, and it goes when idle or with its image.
 */
#ifndef DAEMON_SAMPLE_TABLES_H
#define DAEMON_SAMPLE_TABLES_H

#include "daemon/model/images.h"
#include "libimage/unwind/machine.h"

struct op_unwind_tables;

/* Borrows the loader, which must have stopped before the tables are destroyed. */
struct op_unwind_tables *op_unwind_tables_create(struct op_loader *loader, struct op_log *log);
/* Call it after every image is released. It takes NULL. */
void op_unwind_tables_destroy(struct op_unwind_tables *tables);

enum op_table_status {
    OP_TABLE_READY,
    OP_TABLE_COMING,
    OP_TABLE_MISSING, /* the file cannot be opened or compiled, at least for now */
};

/* Says whether the table of a file or the vdso is there, and orders it if not. Never waits. */
enum op_table_status op_unwind_tables_use(struct op_unwind_tables *tables, struct op_image *image,
                                          uint64_t now);
/* For an image whose table is ready. The rule lasts until the next call. */
const struct op_unwind_rule *op_unwind_tables_rule(struct op_unwind_tables *tables,
                                                   const struct op_image *image,
                                                   const struct op_unwind_machine *machine,
                                                   uint64_t offset, bool is_return_address);
/* Prefetches the rules that were used since its last call. Call it before a drain's first walk. */
void op_unwind_tables_warm(struct op_unwind_tables *tables);
/* Installs the tables that the loader has sent, and evicts idle ones. Returns true if any came. */
bool op_unwind_tables_poll(struct op_unwind_tables *tables, uint64_t now);
/* Waits for an answer to poll. Returns false if no table is on order, or `deadline` passes. */
bool op_unwind_tables_await(struct op_unwind_tables *tables, uint64_t deadline);
/* Returns a descriptor that is readable while there is an answer to take in. */
int op_unwind_tables_fd(const struct op_unwind_tables *tables);

#endif
