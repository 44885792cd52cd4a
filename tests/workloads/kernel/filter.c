/*
 * Runs code that the kernel generates: an eBPF program of the given name, or a seccomp filter,
 * which has none. With a GATE file, it says "loaded" and waits for that file before it runs.
 */
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "work.h"

enum {
    STEPS = 2000
};

static int load(unsigned type, const char *name, const struct bpf_insn *code, unsigned length)
{
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.prog_type = type;
    request.insns = (unsigned long)code;
    request.insn_cnt = length;
    request.license = (unsigned long)"";
    snprintf(request.prog_name, sizeof request.prog_name, "%s", name);
    return (int)must(syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request), "bpf");
}

static int load_ebpf(const char *name)
{
    static struct bpf_insn code[STEPS + 2];
    code[0] = (struct bpf_insn){.code = BPF_LDX | BPF_MEM | BPF_W, .src_reg = 1};
    for (int i = 1; i <= STEPS; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU | BPF_MUL | BPF_K, .imm = 12345};
    code[STEPS + 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    return load(BPF_PROG_TYPE_SOCKET_FILTER, name, code, STEPS + 2);
}

/* Loads a program for perf events that does nothing, and is attached to nothing. */
static void load_tracer(void)
{
    static const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                           {.code = BPF_JMP | BPF_EXIT}};
    load(BPF_PROG_TYPE_PERF_EVENT, "tracer", code, 2);
}

static void run_ebpf(int program)
{
    static const char packet[64];
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.test.prog_fd = (unsigned)program;
    request.test.data_in = (unsigned long)packet;
    request.test.data_size_in = sizeof packet;
    request.test.repeat = 300;
    must(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &request, sizeof request), "bpf");
}

/* It reads an argument, or the kernel would cache its verdict and never run it. */
static void load_seccomp(void)
{
    static struct sock_filter code[STEPS + 2];
    code[0] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16);
    for (int i = 1; i <= STEPS; i++)
        code[i] = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, 12345);
    code[STEPS + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {STEPS + 2, code};
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "seccomp");
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return usage("(seccomp | tracer | NAME) SECONDS [GATE]");
    int program = -1;
    if (!strcmp(argv[1], "seccomp"))
        load_seccomp();
    else if (!strcmp(argv[1], "tracer"))
        load_tracer();
    else
        program = load_ebpf(argv[1]);
    if (argc > 3) {
        puts("loaded");
        fflush(stdout);
        while (access(argv[3], F_OK))
            usleep(10000);
    }
    FOR_SECONDS(argv[2])
    {
        if (program >= 0)
            run_ebpf(program);
        for (int i = 0; program < 0 && i < 300; i++)
            getppid();
    }
    return 0;
}
