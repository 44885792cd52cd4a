/* The filter is a plain list of call numbers, which is too little to take on libseccomp for. */
#include "sandbox/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libutil/array.h"

/* A file that needs more address space than this goes unnamed. */
#define MEMORY_LIMIT (UINT64_C(2) << 30)

/* A sanitizer needs terabytes of addresses, and system calls of its own. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif

#if defined(__x86_64__) && !defined(SANITIZED)
#define FILTERED_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__) && !defined(SANITIZED)
#define FILTERED_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

#ifdef FILTERED_ARCHITECTURE
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define REFUSE BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)
#define ALLOW_IF(value)                                                                            \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define REFUSE_UNLESS(value) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), REFUSE

static bool filter_system_calls(void)
{
    struct sock_filter rules[] = {
        LOAD(arch), REFUSE_UNLESS(FILTERED_ARCHITECTURE), LOAD(nr),
        /* The socket, and the files that come over it. */
        ALLOW_IF(SYS_recvmsg), ALLOW_IF(SYS_recvfrom), ALLOW_IF(SYS_write), ALLOW_IF(SYS_ppoll),
        ALLOW_IF(SYS_pread64), ALLOW_IF(SYS_read), ALLOW_IF(SYS_lseek), ALLOW_IF(SYS_fstat),
        ALLOW_IF(SYS_newfstatat), ALLOW_IF(SYS_close),
#ifdef SYS_poll
        ALLOW_IF(SYS_poll),
#endif
        /* What the C library needs. */
        ALLOW_IF(SYS_brk), ALLOW_IF(SYS_mmap), ALLOW_IF(SYS_munmap), ALLOW_IF(SYS_mremap),
        ALLOW_IF(SYS_madvise), ALLOW_IF(SYS_futex), ALLOW_IF(SYS_getrandom),
        ALLOW_IF(SYS_clock_gettime), ALLOW_IF(SYS_sysinfo), ALLOW_IF(SYS_restart_syscall),
        ALLOW_IF(SYS_exit_group),
        /* Other commands could lock a file that it is sent. */
        REFUSE_UNLESS(SYS_fcntl), LOAD(args[1]), ALLOW_IF(F_DUPFD_CLOEXEC), ALLOW_IF(F_GETFD),
        REFUSE};
    struct sock_fprog program = {OP_COUNT_OF(rules), rules};
    /* EINVAL means that this kernel has no seccomp filters. */
    return !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) || errno == EINVAL;
}
#else
static bool filter_system_calls(void)
{
    return true;
}
#endif

/* The first id belongs to no account, so no other process may signal the sandbox. A user namespace
 * may have only the second, "nobody", or neither. The capabilities are dropped in any case. */
static void leave_root(void)
{
    static const uid_t ids[] = {2147483646, 65534};
    setgroups(0, NULL);
    for (size_t i = 0; i < OP_COUNT_OF(ids) && !geteuid(); i++) {
        if (!setresgid(ids[i], ids[i], ids[i]) && !setresuid(ids[i], ids[i], ids[i]))
            return;
    }
}

bool op_enter_sandbox(void)
{
    if (!geteuid())
        leave_root();
    cap_t none = cap_init();
    bool dropped = none && !cap_set_proc(none);
    cap_free(none);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#ifndef SANITIZED
    setrlimit(RLIMIT_AS, &(struct rlimit){MEMORY_LIMIT, MEMORY_LIMIT});
#endif
    /* It must not be dumpable, or other processes of its user could reach the files that it
     * gets. */
    return dropped && !chdir("/") && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) && filter_system_calls();
}
