/*
 * Makes known numbers of calls. Twice, in a process and in its child, often() calls getsid() 30
 * times through ask() and seldom() 10 times. With an argument it then sleeps that many times.
 */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int sink;

__attribute__((noinline)) static void ask(void)
{
    sink = getsid(0);
}

__attribute__((noinline)) static void often(void)
{
    for (int i = 0; i < 30; i++)
        ask();
    sink++;
}

__attribute__((noinline)) static void seldom(void)
{
    for (int i = 0; i < 10; i++)
        ask();
    sink++;
}

static void *choose(void)
{
    return ask;
}

void indirect(void) __attribute__((ifunc("choose")));

int main(int argc, char **argv)
{
    pid_t child = fork();
    often();
    seldom();
    if (!child)
        _exit(0);
    for (int i = 0; argc > 1 && i < atoi(argv[1]); i++)
        usleep(1000);
    return wait(NULL) != child;
}
