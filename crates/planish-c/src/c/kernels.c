PLANISH_INLINE int32_t load_i8(uintptr_t from)
{
    return *(const int8_t *)from;
}

PLANISH_INLINE int32_t load_u8(uintptr_t from)
{
    return *(const uint8_t *)from;
}

PLANISH_INLINE int32_t load_i16(uintptr_t from)
{
    int16_t x;
    PLANISH_COPY(&x, (const void *)from, sizeof x);
    return x;
}

PLANISH_INLINE int32_t load_i32(uintptr_t from)
{
    return (int32_t)load_word((const void *)from);
}

PLANISH_INLINE int64_t load_i64(uintptr_t from)
{
    int64_t x;
    PLANISH_COPY(&x, (const void *)from, sizeof x);
    return x;
}

PLANISH_INLINE float load_f32(uintptr_t from)
{
    return float_of(load_word((const void *)from));
}

static float load_f16(uintptr_t from)
{
    uint32_t half = (uint32_t)load_i16(from), sign = (half & 0x8000) << 16, rest = half & 0x7fff;
    if (rest < 0x400) return float_of(sign | bits_of((float)rest / 16777216.0f));
    return float_of(sign | ((rest << 13) + (rest < 0x7c00 ? 0x38000000u : 0x70000000u)));
}

PLANISH_INLINE void store_i8(uintptr_t to, int64_t x)
{
    *(uint8_t *)to = (uint8_t)x;
}

PLANISH_INLINE void store_i16(uintptr_t to, int64_t x)
{
    uint16_t low = (uint16_t)x;
    PLANISH_COPY((void *)to, &low, sizeof low);
}

PLANISH_INLINE void store_i32(uintptr_t to, int64_t x)
{
    store_word((void *)to, (uint32_t)x);
}

PLANISH_INLINE void store_i64(uintptr_t to, int64_t x)
{
    PLANISH_COPY((void *)to, &x, sizeof x);
}

PLANISH_INLINE void store_f32(uintptr_t to, float x)
{
    store_word((void *)to, bits_of(x));
}

/* To the nearest half float, ties to even. */
static void store_f16(uintptr_t to, float x)
{
    uint32_t sign = bits_of(x) >> 16 & 0x8000, rest = bits_of(x) & 0x7fffffff, half;
    if (rest > 0x7f800000) half = 0x7e00 | (rest >> 13 & 0x3ff);
    else if (rest >= 0x47800000) half = 0x7c00;
    else if (rest < 0x38800000) half = (uint32_t)nearest_small(float_of(rest) * 16777216.0f);
    else half = (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13;
    store_i16(to, sign | half);
}

PLANISH_INLINE float round_to_even(float x)
{
    uint32_t sign = bits_of(x) & 0x80000000u;
    volatile float shifted = float_of(bits_of(x) ^ sign) + 8388608.0f;
    return shifted < 16777216.0f ? float_of(bits_of(shifted - 8388608.0f) | sign) : x;
}

PLANISH_INLINE float round_down(float x)
{
    float nearest = round_to_even(x);
    return nearest > x ? nearest - 1.0f : nearest;
}

/* C leaves a conversion undefined outside the integer's range. */
PLANISH_INLINE int32_t truncate_i32(float x)
{
    return x >= -2147483648.0f && x < 2147483648.0f ? (int32_t)x : 0;
}

PLANISH_INLINE int32_t round_or_least(float x)
{
    return x > -2147483648.0f ? truncate_i32(round_to_even(x)) : INT32_MIN;
}

PLANISH_INLINE int64_t truncate_i64(float x)
{
    return x >= -9223372036854775808.0f && x < 9223372036854775808.0f ? (int64_t)x : 0;
}

/* Written out, a comparison whose result is certain would draw a warning. */
PLANISH_INLINE int32_t is_less(int64_t a, int64_t b)
{
    return a < b;
}

PLANISH_INLINE int32_t is_equal(int64_t a, int64_t b)
{
    return a == b;
}

/* Most operands fit 32 bits, for which a CPU may have an instruction. */
PLANISH_INLINE int64_t divide_i64(int64_t a, int64_t b)
{
    if (b == 0 || b == -1) return b == 0 ? 0 : (int64_t)(0 - (uint64_t)a);
    return a == (int32_t)a && b == (int32_t)b ? (int32_t)a / (int32_t)b : a / b;
}

/* Correctly rounded: the root of the mantissa is found bit by bit, with one bit to spare. */
static float square_root(float x)
{
    int32_t exponent = (int32_t)(bits_of(x) >> 23);
    uint64_t mantissa = bits_of(x) & 0x7fffff;
    uint32_t root = 0;
    if (x < 0.0f) return float_of(0x7fc00000);
    if (x == 0.0f || exponent >= 0xff) return x;
    if (exponent > 0) mantissa |= 0x800000;
    else for (exponent = 1; mantissa < 0x800000; exponent--) mantissa <<= 1;
    mantissa <<= (exponent & 1) ? 25 : 26;
    for (uint32_t bit = 0x1000000; bit != 0; bit >>= 1) {
        if ((uint64_t)(root | bit) * (root | bit) <= mantissa) root |= bit;
    }
    return float_of(((uint32_t)((exponent + 127) / 2 - 1) << 23) + ((root + 1) >> 1));
}
