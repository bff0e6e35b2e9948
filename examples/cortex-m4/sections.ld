/* What goes where, on any board. */
ENTRY(reset)

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash
    .rodata : { *(.rodata*) } > constants
    .data : { data_start = .; *(.data*) data_end = .; } > ram AT > flash
    .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > ram
    data_image = LOADADDR(.data);
    stack_top = ORIGIN(ram) + LENGTH(ram);
}
