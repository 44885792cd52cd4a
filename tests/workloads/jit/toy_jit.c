/*
 * A JIT compiler that follows a script: each word of its arguments is a step, some with operands.
 * Its code is a row of 256-byte slots at 0x10000000, each holding the same loop. x86-64 only.
 *
 *   run SLOT MS        runs a slot for that much CPU time
 *   map SLOT NAME      appends a line to the perf map;  text TEXT appends TEXT byte by byte
 *   truncate           empties the perf map
 *   dump PATH          starts a jitdump in that folder, buffered until `flush` or the exit
 *   load SLOT NAME     move FROM TO      flush      tear (half a record)
 *   agent SLOT NAME    through libopagent, with lines 7 and 9 of toy.src;  unload SLOT
 *   memfd              (first) the code is in a memfd that is mapped twice
 *   private-memfd      (first) the same, but the mapping that runs is private
 *   fork               the child carries on, and the parent waits for it
 *   exec               the rest is done by a new program
 *   pid PATH           writes its pid there;  await PATH waits for a file
 */
#include <fcntl.h>
#include <opagent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BASE ((unsigned char *)0x10000000)
#define SLOT_SIZE 256
#define AREA_SIZE 4096

/* nop; loop: dec %rdi; jnz loop; ret */
static const unsigned char loop[] = {0x90, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
static char **word;
static FILE *dump;

static void check(int fine, const char *what)
{
    if (!fine) {
        perror(what);
        exit(1);
    }
}

static uint64_t now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static int is(const char *step)
{
    return *word && !strcmp(*word, step) && word++;
}

static const char *operand(void)
{
    check(*word != NULL, "an operand is missing");
    return *word++;
}

static unsigned char *slot(void)
{
    return BASE + SLOT_SIZE * strtoul(operand(), NULL, 10);
}

static void generate(int in_memfd, int is_private)
{
    int fd = in_memfd ? memfd_create("doublemapper", 0) : -1;
    int flags = in_memfd ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    check(!in_memfd || !ftruncate(fd, AREA_SIZE), "memfd");
    unsigned char *area = mmap(BASE, AREA_SIZE, PROT_READ | PROT_EXEC | (in_memfd ? 0 : PROT_WRITE),
                               (is_private ? MAP_PRIVATE : flags) | MAP_FIXED, fd, 0);
    if (in_memfd)
        area = mmap(NULL, AREA_SIZE, PROT_READ | PROT_WRITE, flags, fd, 0);
    check(area != MAP_FAILED, "mmap");
    for (int at = 0; at < AREA_SIZE; at += SLOT_SIZE)
        memcpy(area + at, loop, sizeof loop);
}

static void run(void)
{
    void (*code)(long) = (void (*)(long))slot();
    uint64_t end = now(CLOCK_THREAD_CPUTIME_ID) + strtoul(operand(), NULL, 10) * 1000000;
    while (now(CLOCK_THREAD_CPUTIME_ID) < end)
        code(1000000);
}

static void write_map(const char *text, size_t piece, int flags)
{
    char path[32];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | flags, 0644);
    check(fd >= 0, path);
    for (; *text; text += piece)
        check(write(fd, text, piece) > 0, path);
    close(fd);
}

static void map(void)
{
    char line[512];
    unsigned long start = (unsigned long)slot();
    snprintf(line, sizeof line, "%lx %x %s\n", start, SLOT_SIZE, operand());
    write_map(line, strlen(line), 0);
}

static void start_dump(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/jit-%d.dump", operand(), getpid());
    check((dump = fopen(path, "w+")) != NULL, path);
    check(mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) != MAP_FAILED, path);
    /* The pid, time and flags are all junk. */
    uint32_t header[] = {0x4a695444, 1, 40, 62, 0, 1, 5, 0, 0xffffffff, 0x12345678};
    fwrite(header, sizeof header, 1, dump);
}

static void put_prefix(uint64_t type, uint64_t body_size)
{
    uint64_t fields[] = {type | (24 + body_size) << 32, now(CLOCK_MONOTONIC), 1 /* pid, tid */};
    fwrite(fields, sizeof fields, 1, dump);
}

static void load(void)
{
    unsigned char *code = slot();
    const char *name = operand();
    uint64_t fields[] = {(uintptr_t)code, (uintptr_t)code, SLOT_SIZE, 0};
    put_prefix(0, sizeof fields + strlen(name) + 1 + SLOT_SIZE);
    fwrite(fields, sizeof fields, 1, dump);
    fwrite(name, strlen(name) + 1, 1, dump);
    fwrite(code, SLOT_SIZE, 1, dump);
}

static void move(void)
{
    uintptr_t from = (uintptr_t)slot(), to = (uintptr_t)slot();
    uint64_t fields[] = {to, from, to, SLOT_SIZE, 0};
    put_prefix(1, sizeof fields);
    fwrite(fields, sizeof fields, 1, dump);
}

static op_agent_t agent(void)
{
    static op_agent_t handle;
    check(handle || (handle = op_open_agent()), "op_open_agent");
    return handle;
}

static void announce(void)
{
    unsigned char *code = slot();
    struct debug_line_info lines[] = {{(uintptr_t)code + 1, 9, "toy.src"},
                                      {(uintptr_t)code, 7, "toy.src"}};
    check(!op_write_native_code(agent(), operand(), (uintptr_t)code, code, SLOT_SIZE), "code");
    check(!op_write_debug_line_info(agent(), code, 2, lines), "lines");
}

static void split(void)
{
    int status;
    pid_t child = fork();
    if (child) {
        check(child > 0 && wait(&status) == child, "fork");
        _exit(status != 0);
    }
}

static void write_pid(const char *path)
{
    FILE *file = fopen(path, "w");
    check(file && fprintf(file, "%d\n", getpid()) > 0 && !fclose(file), path);
}

static void await(const char *path)
{
    while (access(path, F_OK))
        usleep(2000);
}

int main(int argc, char **argv)
{
    word = argv + (argc > 0);
    int is_private = is("private-memfd");
    generate(is_private || is("memfd"), is_private);
    while (*word) {
        if (is("run"))
            run();
        else if (is("map"))
            map();
        else if (is("text"))
            write_map(operand(), 1, 0);
        else if (is("truncate"))
            write_map("", 1, O_TRUNC);
        else if (is("dump"))
            start_dump();
        else if (is("load"))
            load();
        else if (is("move"))
            move();
        else if (is("flush"))
            fflush(dump);
        else if (is("tear"))
            put_prefix(0, 1000);
        else if (is("agent"))
            announce();
        else if (is("unload"))
            check(!op_unload_native_code(agent(), (uintptr_t)slot()), "unload");
        else if (is("fork"))
            split();
        else if (is("exec"))
            check(!execv(word[-1] = argv[0], word - 1), "exec");
        else if (is("pid"))
            write_pid(operand());
        else if (is("await"))
            await(operand());
        else
            check(0, *word);
    }
    return 0;
}
