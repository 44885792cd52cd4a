/* Writes a table with a system call for each field, where one for many rows would do. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

__attribute__((noinline)) static int put_field(const char *text)
{
    return write(STDOUT_FILENO, text, strlen(text)) < 0;
}

__attribute__((noinline)) static int put_row(int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d,", number);
    return put_field(text) || put_field("ok\n");
}

int main(void)
{
    for (int row = 0; row < 1000; row++) {
        if (put_row(row))
            return 1;
        if (row % 25 == 0)
            usleep(5000); /* as if it waited for its input */
    }
    return 0;
}
