# `make` runs a digit classifier on an emulated Cortex-M; MODEL=FILE SAMPLES=FILE names your own.
# `make measure MODEL=FILE` prints a model's RAM, flash, code size, instructions and stack.
# CPU=NAME picks one of the cores below.
PLANISH ?= planish
OUT ?= ../../target/examples/cortex-m4
CPU ?= cortex-m4
OPTIMIZE ?= -O2
MODEL ?= ../../crates/planish/demo/digits.tflite
SAMPLES ?= ../../crates/planish/demo/digits.npz

# For each core: the compiler's flags, and the board that runs it. A Cortex-M4 runs the code of the smaller cores too.
HARD := -mfloat-abi=hard
core.generic := -mcpu=cortex-m4 $(HARD)
core.cortex-m0 := -mcpu=cortex-m0
core.cortex-m0plus := -mcpu=cortex-m0plus
core.cortex-m3 := -mcpu=cortex-m3
core.cortex-m4 := -mcpu=cortex-m4 $(HARD)
core.cortex-m7 := -mcpu=cortex-m7 $(HARD)
core.cortex-m33 := -mcpu=cortex-m33 $(HARD)
core.cortex-m55 := -mcpu=cortex-m55 $(HARD)
# GCC 12 does not know this core by name.
core.cortex-m85 := -march=armv8.1-m.main+mve.fp+fp.dp $(HARD)
board.cortex-m7 := mps2-an500
board.cortex-m33 := mps3-an547
board.cortex-m55 := mps3-an547
board.cortex-m85 := mps3-an547

CORE := -mthumb $(or $(core.$(CPU)),$(error there is no emulated board for $(CPU)))
BOARD := $(or $(board.$(CPU)),mps2-an386)

ARM_CC := arm-none-eabi-gcc $(CORE) -std=c11 $(OPTIMIZE) -Wall -Wextra -Werror -I$(OUT)
LINK := -nostartfiles -T $(firstword $(subst -, ,$(BOARD))).ld board.c
QEMU := qemu-system-arm -M $(BOARD) -display none -icount shift=0 \
	-chardev stdio,id=host -semihosting-config enable=on,chardev=host -kernel

run:
	mkdir -p $(OUT)
	$(PLANISH) quantize $(MODEL) --calibration $(SAMPLES) --io quantized -o $(OUT)/digits.tflite
	$(PLANISH) compile $(OUT)/digits.tflite --target c --cpu $(CPU) --max-ram 4K -o $(OUT)/digits.c
	$(ARM_CC) $(LINK) classify.c $(OUT)/digits.c -o $(OUT)/classify.elf
	$(QEMU) $(OUT)/classify.elf </dev/null

measure:
	mkdir -p $(OUT)
	$(PLANISH) compile $(MODEL) --target c --cpu $(CPU) $(FLAGS) -o $(OUT)/model.c
	$(ARM_CC) -c $(OUT)/model.c -o $(OUT)/model.o
	$(ARM_CC) $(LINK) measure.c $(OUT)/model.o -o $(OUT)/measure.elf
	arm-none-eabi-size -A $(OUT)/model.o | awk '/^\.text/ { bytes += $$2 } END { print "code", bytes }'
	$(QEMU) $(OUT)/measure.elf </dev/null

.PHONY: run measure
