/*
 * A file's times cannot tell `touch` from a rewrite, and a new mount can show other content under
 * the same device, inode and times. So an identity includes a hash of both ends of the file. In an
 * ELF file they hold the program headers, the build id and the section headers.
 */
#include "daemon/helper/identity.h"

#include <xxhash.h>

#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/io.h"

/* This many bytes are hashed at each end. More would slow down every start of a program. */
#define HASHED_BYTES 16384

bool op_identify_file(int fd, const struct stat *status, struct op_file_identity *identity)
{
    uint8_t ends[2 * HASHED_BYTES];
    uint64_t size = (uint64_t)status->st_size;
    size_t head = OP_MIN(size, HASHED_BYTES), tail = OP_MIN(size - head, HASHED_BYTES);
    if (!size || op_pread_all(fd, ends, head, 0) != (ssize_t)head ||
        op_pread_all(fd, ends + head, tail, size - tail) != (ssize_t)tail)
        return false;
    *identity = (struct op_file_identity){.device = status->st_dev,
                                          .inode = status->st_ino,
                                          .changed = op_nanoseconds(status->st_ctim),
                                          .modified = op_nanoseconds(status->st_mtim),
                                          .size = size,
                                          .hash = XXH3_64bits(ends, head + tail)};
    return true;
}

bool op_identity_is_current(const struct op_file_identity *identity, const struct stat *status)
{
    return identity->device == status->st_dev && identity->inode == status->st_ino &&
           identity->size == (uint64_t)status->st_size &&
           identity->changed == op_nanoseconds(status->st_ctim);
}

enum op_file_change op_identity_compare(const struct op_file_identity *before,
                                        const struct op_file_identity *after)
{
    if (before->size != after->size || before->hash != after->hash)
        return OP_FILE_REWRITTEN;
    return before->modified == after->modified ? OP_FILE_UNCHANGED : OP_FILE_TOUCHED;
}
