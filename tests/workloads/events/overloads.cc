// Calls one overload of vm::run three times, and the other, which gcc clones, five times.
static volatile long sink;

namespace vm
{
__attribute__((noinline)) void run(int first, long second)
{
    sink = first + second;
}

__attribute__((noinline)) static void run(long factor)
{
    sink = sink * factor;
}
} // namespace vm

int main()
{
    for (int i = 0; i < 3; i++)
        vm::run(i, 2);
    for (int i = 0; i < 5; i++)
        vm::run(7);
}
