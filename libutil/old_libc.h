/* Stand-ins for the functions that glibc gained after 2.30, the oldest version that we build with.
 */
#ifndef LIBUTIL_OLD_LIBC_H
#define LIBUTIL_OLD_LIBC_H

#include <dirent.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

/* Closes the descriptor `first` and all higher ones. */
static inline void op_close_from(int first)
{
#if __GLIBC_PREREQ(2, 34)
    closefrom(first);
#else
    DIR *listing = opendir("/proc/self/fd");
    if (!listing) {
        for (long fd = sysconf(_SC_OPEN_MAX); fd-- > first;)
            close((int)fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd >= first && fd != dirfd(listing))
            close(fd);
    }
    closedir(listing);
#endif
}

/* Returns the bytes that malloc() has handed out. Before glibc 2.33 it is right only below 4 GiB.
 */
static inline size_t op_heap_in_use(void)
{
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
#else
    struct mallinfo heap = mallinfo();
    return (size_t)(unsigned)heap.uordblks + (unsigned)heap.hblkhd;
#endif
}

#endif
