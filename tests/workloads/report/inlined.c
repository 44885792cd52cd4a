/* outer() is nothing but middle(), which is nothing but inner(). The tests know the lines. */
volatile int sink;

static inline __attribute__((always_inline)) void inner(void)
{
    __asm__ volatile("inner_code: nop");
}

static inline __attribute__((always_inline)) void middle(void)
{
    inner();
    __asm__ volatile("middle_code: nop");
}

void outer(void)
{
    middle();
    __asm__ volatile("outer_code: nop");
}

int main(void)
{
    outer();
    return sink;
}
