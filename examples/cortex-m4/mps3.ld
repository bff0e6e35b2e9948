/* QEMU's mps3-an547, a Cortex-M55. Its memory for code is small, so constants go to the external RAM. */
MEMORY {
    flash (rx) : ORIGIN = 0x00000000, LENGTH = 512K
    ram (rw) : ORIGIN = 0x21000000, LENGTH = 4M
    constants (r) : ORIGIN = 0x60000000, LENGTH = 256M
}
clock_megahertz = 32;

INCLUDE sections.ld
