/*
 * Single-steps a program, and replays the registers and stack of every instruction through the
 * walker. The truth is a second stack that follows the calls as they happen, so no prologue,
 * epilogue or stub goes unchecked, as most would by sampling.
 *
 *     unwind_stepper PROGRAM [ARGUMENT...]
 *
 * Stepping starts when the program stops itself with SIGSTOP. Prints how many walks were exact,
 * short (right as far as they went) and wrong.
 */
#include <stdio.h>

#ifdef __x86_64__
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libimage/elf/elf.h"
#include "libimage/unwind/compile.h"
#include "libimage/unwind/registers.h"
#include "libimage/unwind/table.h"
#include "libimage/unwind/walk.h"

enum {
    DEPTH_LIMIT = 128,
    MAPPING_LIMIT = 32,
    LONGEST_INSTRUCTION = 15,
    COMPAT_SEGMENT = 0x23
};

struct mapping {
    uint64_t start, end, offset;
    char path[256];
    struct op_buffer table;
};

struct call {
    uint64_t slot; /* the call is over once the stack pointer has passed this */
    uint64_t return_address;
};

struct stepper {
    pid_t pid;
    int memory;
    struct user_regs_struct now;
    struct mapping mappings[MAPPING_LIMIT];
    size_t mapping_count;
    struct call calls[DEPTH_LIMIT];
    size_t depth;
    unsigned long exact, cut_short, wrong;
};

static void compile_mapping(const struct stepper *stepper, struct mapping *mapping)
{
    struct op_elf *elf;
    struct op_error error;
    int status;
    if (strcmp(mapping->path, "[vdso]") == 0) {
        uint8_t bytes[65536];
        size_t size = OP_MIN(sizeof bytes, mapping->end - mapping->start);
        ssize_t got = pread(stepper->memory, bytes, size, (off_t)mapping->start);
        status = op_elf_open_memory(bytes, got < 0 ? 0 : (size_t)got, &elf, &error);
    } else {
        int fd = open(mapping->path, O_RDONLY);
        status = op_elf_open(fd, &elf, &error);
        close(fd);
    }
    if (status || op_unwind_compile(elf, &mapping->table, &error))
        errx(2, "%s: %s", mapping->path, error.text);
    op_elf_close(elf);
}

static struct mapping *find_mapping(struct stepper *stepper, uint64_t address)
{
    for (size_t i = 0; i < stepper->mapping_count; i++)
        if (address >= stepper->mappings[i].start && address < stepper->mappings[i].end)
            return &stepper->mappings[i];

    char line[512], access[5];
    snprintf(line, sizeof line, "/proc/%d/maps", stepper->pid);
    FILE *maps = fopen(line, "r");
    if (!maps || stepper->mapping_count == MAPPING_LIMIT)
        errx(2, "cannot read the program's mappings");
    struct mapping *next = &stepper->mappings[stepper->mapping_count];
    bool found = false;
    while (!found && fgets(line, sizeof line, maps))
        found = sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %*s %255[^\n]",
                       &next->start, &next->end, access, &next->offset, next->path) == 5 &&
                access[2] == 'x' && address >= next->start && address < next->end;
    fclose(maps);
    if (!found)
        return NULL;
    compile_mapping(stepper, next);
    stepper->mapping_count++;
    return next;
}

static void check_walk(struct stepper *stepper)
{
    const struct user_regs_struct *r = &stepper->now;
    const uint64_t values[] = {r->rax, r->rbx, r->rcx, r->rdx, r->rsi, r->rdi,
                               r->rbp, r->rsp, r->rip, r->r8,  r->r9,  r->r10,
                               r->r11, r->r12, r->r13, r->r14, r->r15};
    uint8_t stack[65536];
    ssize_t size = pread(stepper->memory, stack, sizeof stack, (off_t)r->rsp);
    const struct op_unwind_machine *machine = op_unwind_machine_of_sample(
        r->cs == COMPAT_SEGMENT ? PERF_SAMPLE_REGS_ABI_32 : PERF_SAMPLE_REGS_ABI_64);
    struct op_unwind_walk walk;
    if (size <= 0 ||
        !op_unwind_begin(&walk, machine, OP_UNWIND_REGISTER_MASK, values, stack, (size_t)size))
        errx(2, "cannot read the program's stack");

    size_t left = stepper->depth;
    bool wrong = false;
    enum op_unwind_outcome outcome = OP_UNWIND_STEPPED;
    for (struct mapping *in = find_mapping(stepper, walk.pc); in && !wrong;) {
        struct op_unwind_rule rule;
        op_unwind_table_find(in->table.data, in->table.size, machine,
                             op_unwind_address(&walk) - in->start + in->offset, &rule);
        outcome = op_unwind_step(&walk, &rule);
        in = outcome == OP_UNWIND_STEPPED ? find_mapping(stepper, op_unwind_address(&walk)) : NULL;
        wrong = in && left && stepper->calls[--left].return_address != walk.pc;
    }
    wrong |= outcome == OP_UNWIND_COMPLETE && left;

    bool exact = !wrong && outcome == OP_UNWIND_COMPLETE;
    ++*(exact ? &stepper->exact : wrong ? &stepper->wrong : &stepper->cut_short);
    const struct mapping *leaf = find_mapping(stepper, r->rip);
    if (!exact && leaf && stepper->wrong + stepper->cut_short <= 40)
        warnx("%s walk from %s+%#llx", wrong ? "wrong" : "short", leaf->path,
              r->rip - leaf->start + leaf->offset);
}

static void push_call(struct stepper *stepper, uint64_t slot, uint64_t return_address)
{
    if (stepper->depth == DEPTH_LIMIT)
        errx(2, "the program's calls nest too deeply");
    stepper->calls[stepper->depth++] = (struct call){slot, return_address};
}

static void follow_calls(struct stepper *stepper, const struct user_regs_struct *before,
                         bool entered_handler)
{
    const struct user_regs_struct *now = &stepper->now;
    size_t word = now->cs == COMPAT_SEGMENT ? 4 : 8;
    uint64_t top = 0;
    if (pread(stepper->memory, &top, word, (off_t)now->rsp) < 0)
        err(2, "cannot read the program's stack");
    while (stepper->depth && stepper->calls[stepper->depth - 1].slot < now->rsp)
        stepper->depth--;
    if (entered_handler)
        push_call(stepper, before->rsp - 1, before->rip);
    if (entered_handler ||
        (now->rsp == before->rsp - word && top != now->rip && top > before->rip &&
         top - before->rip <= LONGEST_INSTRUCTION && now->rip - before->rip > 2))
        push_call(stepper, now->rsp, top);
}

/* Returns the signal that stopped the program, or 0 once it has ended. */
static int wait_for_stop(struct stepper *stepper)
{
    int status;
    if (waitpid(stepper->pid, &status, 0) < 0 || !WIFSTOPPED(status))
        return 0;
    ptrace(PTRACE_GETREGS, stepper->pid, NULL, &stepper->now);
    return WSTOPSIG(status);
}

int main(int argc, char **argv)
{
    static struct stepper stepper;
    if (argc < 2)
        errx(2, "usage: unwind_stepper PROGRAM [ARGUMENT...]");
    stepper.pid = fork();
    if (stepper.pid == 0) {
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        execv(argv[1], argv + 1);
        err(2, "%s", argv[1]);
    }
    int stop;
    while ((stop = wait_for_stop(&stepper)) && stop != SIGSTOP)
        ptrace(PTRACE_CONT, stepper.pid, NULL, NULL);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/mem", stepper.pid);
    stepper.memory = open(path, O_RDONLY);

    for (long deliver = 0; stop; deliver = stop == SIGTRAP ? 0 : stop) {
        struct user_regs_struct before = stepper.now;
        ptrace(PTRACE_SINGLESTEP, stepper.pid, NULL, (void *)deliver);
        stop = wait_for_stop(&stepper);
        if (stop == SIGTRAP) {
            follow_calls(&stepper, &before, deliver != 0);
            check_walk(&stepper);
        }
    }
    printf("%lu %lu %lu\n", stepper.exact, stepper.cut_short, stepper.wrong);
    return 0;
}
#else
int main(void)
{
    fputs("unwind_stepper: only x86-64 is supported\n", stderr);
    return 77;
}
#endif
