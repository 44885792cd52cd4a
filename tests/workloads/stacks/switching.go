// Spends CPU time in the places where a goroutine leaves its own stack, and under a deep one.
package main

/*
__attribute__((noinline)) void c_leaf(long n) { while (n--) __asm__ volatile("" ::: "memory"); }
void c_work(void) { c_leaf(1000000); __asm__ volatile(""); }
*/
import "C"

import (
	"runtime"
	"syscall"
	"time"
)

var sink uint64

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func repeat(work func()) {
	for end := cpuTime() + 150*time.Millisecond; cpuTime() < end; {
		work()
	}
}

//go:noinline
func callC() {
	C.c_work()
}

//go:noinline
func readClock() {
	for i := 0; i < 10000; i++ {
		sink += uint64(time.Now().UnixNano())
	}
}

// runtime.Callers does its work on the system stack.
//
//go:noinline
func listCallers() {
	var callers [32]uintptr
	for i := 0; i < 1000; i++ {
		sink += uint64(runtime.Callers(0, callers[:]))
	}
}

func inlined(sum uint64) uint64 {
	for i := uint64(0); i < 1000000; i++ {
		sum = sum*3 ^ i
	}
	return sum
}

//go:noinline
func leaf() {
	sink = inlined(sink)
}

// Forty of these frames are larger than any copy of the stack.
//
//go:noinline
func descend(depth int) byte {
	var room [2048]byte
	room[sink%2048] = 1
	if depth == 1 {
		leaf()
		return room[7]
	}
	return descend(depth-1) + room[sink%2048]
}

//go:noinline
func goDeep() {
	descend(40)
}

func main() {
	repeat(callC)
	repeat(readClock)
	repeat(listCallers)
	repeat(goDeep)
}
