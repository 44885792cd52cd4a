/*
 * How libopheap.so tells a recorder of a block. The library maps a page at a fixed address, and
 * writes to one of two bytes in it, with its news in registers. A recorder sets hardware
 * watchpoints on those bytes, so each write becomes a sample with the thread's registers and stack.
 * Without a recorder it is a plain write.
 *
 * A uprobe would be cheaper in a virtual machine, but it needs root, and it belongs to one file:
 * it would miss the copy in a container, and the one that a service loaded before an upgrade.
 * A running program may outlive many recorders, so none of these numbers may change.
 */
#ifndef CLIENT_OPHEAP_REPORT_H
#define CLIENT_OPHEAP_REPORT_H

#include <stdint.h>

#define OP_HEAP_LIBRARY "libopheap.so"

/* This lies far above any program's break, and below the heaps of Go and of the sanitizers. */
#define OP_HEAP_PAGE UINT64_C(0x6f70686000)
#define OP_HEAP_ALLOCATED_BYTE OP_HEAP_PAGE
#define OP_HEAP_FREED_BYTE (OP_HEAP_PAGE + 8)

/*
 * At the write, %rax holds the mark, and %rcx the block's number. For an allocation, %rdx holds the
 * bytes that it stands for, and %rsi the return address of the call that made it.
 */
#define OP_HEAP_MARK UINT64_C(0x317061656870706f)

/*
 * No two live blocks of a process have the same number, so a number that comes again means that its
 * earlier block is gone. The limit itself is given to a block whose free will not be reported.
 */
#define OP_HEAP_BLOCK_LIMIT (UINT32_C(1) << 18)

#endif
