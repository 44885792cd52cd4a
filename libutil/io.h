/* Whole reads and writes. They retry after a signal, and fail with a negative errno. */
#ifndef LIBUTIL_IO_H
#define LIBUTIL_IO_H

#include <dirent.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "libutil/buffer.h"

int op_write_all(int fd, const void *bytes, size_t size);
/* Returns the number of bytes read, which is short only at the end of the file. */
ssize_t op_pread_all(int fd, void *bytes, size_t size, uint64_t offset);
/* Appends all that `fd` has left to `content`; -EFBIG past `limit` bytes. */
int op_read_all(int fd, size_t limit, struct op_buffer *content);
/* Replaces `content` with a file's. `directory` is a descriptor or AT_FDCWD. */
int op_read_file(int directory, const char *path, size_t limit, struct op_buffer *content);
/* Opens a folder for readdir(). Returns NULL with errno set if it cannot. */
DIR *op_open_listing(int directory, const char *path);
/* Closes `*fd` unless it is negative, and sets it to -1. Leaves errno alone. */
void op_close(int *fd);
/* Raises the soft descriptor limit to the hard one, and returns it. */
uint64_t op_raise_descriptor_limit(void);

#endif
