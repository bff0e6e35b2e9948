/* What a program needs of QEMU's MPS2 and MPS3 boards. `main`'s result becomes QEMU's exit status. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

void board_print(const char *text);
void board_print_number(uint32_t number);

/* Instructions since reset, to the nearest 40 and up to 500 million, if QEMU runs with `-icount shift=0`. */
uint32_t board_instructions(void);

#endif
