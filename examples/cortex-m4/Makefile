# `make` runs a digit classifier on an emulated Cortex-M4; MODEL=FILE SAMPLES=FILE names your own.
# `make measure MODEL=FILE` prints a model's RAM, flash, code size, instructions and stack.
PLANISH ?= planish
OUT ?= ../../target/examples/cortex-m4
CPU ?= cortex-m4
OPTIMIZE ?= -O2
MODEL ?= ../../crates/planish/demo/digits.tflite
SAMPLES ?= ../../crates/planish/demo/digits.npz

ARM_CC := arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 \
	-std=c11 $(OPTIMIZE) -Wall -Wextra -Werror -I$(OUT)
LINK := -nostartfiles -T board.ld board.c
QEMU := qemu-system-arm -M mps2-an386 -display none -icount shift=0 \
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
