/* The least that runs a `main` on a Cortex-M in QEMU, and hands its result back by semihosting. */
#include <stddef.h>
#include <stdint.h>

extern uint32_t stack_top, bss_start, bss_end;
int main(void);

/* A compiler may turn a loop into either of these, even in freestanding code. */
void *memset(void *to, int value, size_t count)
{
    for (volatile unsigned char *byte = to; count > 0; count--) {
        *byte++ = (unsigned char)value;
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ((volatile unsigned char *)to)[i] = ((const unsigned char *)from)[i];
    }
    return to;
}

static void leave(int has_failed)
{
    register uint32_t operation __asm__("r0") = 0x18;                          /* SYS_EXIT */
    register uint32_t reason __asm__("r1") = has_failed ? 0x20023u : 0x20026u; /* an error, or a plain exit */
    __asm__ volatile("bkpt 0xAB" : : "r"(operation), "r"(reason) : "memory");
}

static void fault(void)
{
    leave(1);
}

void reset(void)
{
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88u |= 0xFu << 20; /* switches the floating-point unit on */
    __asm__ volatile("dsb; isb");
#endif
    memset(&bss_start, 0, (size_t)((uintptr_t)&bss_end - (uintptr_t)&bss_start));
    leave(main());
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*non_maskable)(void), (*hard_fault)(void);
} vectors = {&stack_top, reset, fault, fault};
