/*
 * save_process FILE COMMAND...
 *
 * Runs a runtime until its first thread stops itself with SIGSTOP, prints that thread's frames, and
 * saves what was read for them in FILE, as tests/unit/saved_process.h describes. For a runtime
 * with a stepper, STACK_SIZE in the environment says how many bytes of the stack to walk.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libproc/proc.h"
#include "libutil/io.h"
#include "sandbox/inspect_service.h"
#include "tests/unit/saved_process.h"

static void look_at_mapping(void *context, const struct op_mmap *mapping)
{
    struct saved_process *saved = context;
    struct op_buffer answer = {0};
    struct op_elf *elf;
    if (saved->pc || op_elf_open_path(mapping->path, &elf, NULL))
        return;
    op_recognise_runtime(elf, &answer);
    const struct op_recognition *found = (const void *)answer.data;
    if (answer.size && !found->status && mapping->offset <= found->segments->offset)
        *saved = (struct saved_process){.language = found->language,
                                        .bias = mapping->start - mapping->offset +
                                                found->segments->offset - found->segments->address,
                                        .pc = 1,
                                        .file = found->file};
    op_buffer_free(&answer);
    op_elf_close(elf);
}

static bool take_registers(pid_t pid, struct saved_process *saved)
{
#ifdef __x86_64__
    struct user_regs_struct r;
    if (ptrace(PTRACE_GETREGS, pid, NULL, &r))
        return false;
    const uint64_t by_number[] = {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp,
                                  r.r8,  r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15};
    memcpy(saved->registers, by_number, sizeof by_number);
    saved->thread_pointer = r.fs_base;
    saved->pc = r.rip;
    return true;
#else
    (void)pid, (void)saved;
    return false;
#endif
}

static bool save(pid_t pid, const char *path)
{
    struct saved_process saved = {0};
    struct op_buffer pieces = {0}, text = {0};
    int root = open("/", O_PATH);
    op_proc_maps(root, (uint32_t)pid, look_at_mapping, &saved);
    const char *stack_size = getenv("STACK_SIZE");
    saved.stack_size = stack_size ? strtoull(stack_size, NULL, 0) : 0;
    struct op_memory memory = op_memory_live(op_proc_open(root, (uint32_t)pid, "mem", O_RDONLY));
    memory.record = &pieces;
    bool is_saved =
        saved.pc && take_registers(pid, &saved) && !replay_process(&saved, &memory, false, &text);
    int out = is_saved ? open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644) : -1;
    is_saved = out >= 0 && !op_write_all(out, &saved, sizeof saved) &&
               !op_write_all(out, pieces.data, pieces.size);
    fputs(op_buffer_text(&text), stdout);
    op_buffer_free(&pieces);
    op_buffer_free(&text);
    return is_saved;
}

int main(int argc, char **argv)
{
    pid_t pid = argc > 2 ? fork() : -1;
    if (!pid) {
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        execvp(argv[2], argv + 2);
        _exit(127);
    }
    int status = 0;
    while (pid > 0 && waitpid(pid, &status, 0) > 0 && WIFSTOPPED(status) &&
           WSTOPSIG(status) != SIGSTOP)
        ptrace(PTRACE_CONT, pid, NULL, (long)(WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status)));
    bool is_saved = WIFSTOPPED(status) && save(pid, argv[1]);
    if (WIFSTOPPED(status))
        kill(pid, SIGKILL);
    if (!is_saved)
        fputs("usage: save_process FILE COMMAND..., for a runtime that stops itself\n", stderr);
    return !is_saved;
}
