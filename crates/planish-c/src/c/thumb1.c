#if defined(__ARM_ARCH_ISA_THUMB) && __ARM_ARCH_ISA_THUMB == 1

/* The core multiplies only into 32 bits, so this goes by halves. `rounding` is added to the 64-bit product's upper 48. */
PLANISH_INLINE int32_t product_by_halves(int32_t a, int32_t b, uint32_t rounding, int32_t bits)
{
    uint32_t a_low = (uint16_t)a, b_low = (uint16_t)b;
    int32_t a_high = a >> 16, b_high = b >> 16;
    int32_t first = a_high * (int32_t)b_low + (int32_t)(a_low * b_low >> 16);
    int32_t second = b_high * (int32_t)a_low + (int32_t)(((uint32_t)first & 0xffff) + rounding);
    uint32_t upper = (uint32_t)(a_high * b_high + (first >> 16));
    return (int32_t)((upper << (32 - bits)) + (uint32_t)(second >> (bits - 16)));
}

PLANISH_INLINE int32_t upper_product(int32_t a, int32_t b)
{
    return product_by_halves(a, b, 0, 32);
}

PLANISH_INLINE int32_t high_product(int32_t a, int32_t b)
{
    return product_by_halves(a, b, 0x4000, 31);
}
