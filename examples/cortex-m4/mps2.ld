/* QEMU's mps2-an386, a Cortex-M4, and mps2-an500, a Cortex-M7. */
MEMORY {
    flash (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    ram (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
clock_megahertz = 25;
REGION_ALIAS("constants", flash)

INCLUDE sections.ld
