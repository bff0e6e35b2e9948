#include "board.h"

#include <string.h>

#define CPACR (*(volatile uint32_t *)0xe000ed88)
#define SYSTICK_CONTROL (*(volatile uint32_t *)0xe000e010)
#define SYSTICK_RELOAD (*(volatile uint32_t *)0xe000e014)
#define SYSTICK_VALUE (*(volatile uint32_t *)0xe000e018)

enum { SYSTICK_TOP = 0xffffff };
enum { SEMIHOSTING_WRITE = 0x04, SEMIHOSTING_EXIT = 0x20, APPLICATION_EXIT = 0x20026 };

extern char data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
/* The linker script gives this number as an address. */
extern char clock_megahertz[];

int main(void);

static void ask_host(uint32_t operation, const void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void stop(int status)
{
    const uint32_t report[2] = {APPLICATION_EXIT, (uint32_t)status};
    ask_host(SEMIHOSTING_EXIT, report);
}

void board_print(const char *text)
{
    ask_host(SEMIHOSTING_WRITE, text);
}

void board_print_number(uint32_t number)
{
    const char digit[2] = {(char)('0' + number % 10), 0};
    if (number >= 10) board_print_number(number / 10);
    board_print(digit);
}

uint32_t board_instructions(void)
{
    /* An instruction takes a nanosecond. */
    return (uint32_t)((uint64_t)(-SYSTICK_VALUE & SYSTICK_TOP) * 1000 / (uintptr_t)clock_megahertz);
}

void reset(void)
{
    CPACR |= 0xf << 20; /* Turns the FPU on. */
    __asm__ volatile("dsb\n isb" ::: "memory");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    SYSTICK_RELOAD = SYSTICK_TOP;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 5; /* Counts the core's clock, with no interrupt. */
    stop(main());
}

static void fault(void)
{
    board_print("fault\n");
    stop(1);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
