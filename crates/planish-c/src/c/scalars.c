/* Memory is reached by copying bytes, which breaks no rule of alignment or aliasing. */
PLANISH_INLINE uint32_t load_word(const void *from)
{
    uint32_t word;
    PLANISH_COPY(&word, from, sizeof word);
    return word;
}

PLANISH_INLINE void store_word(void *to, uint32_t word)
{
    PLANISH_COPY(to, &word, sizeof word);
}

PLANISH_INLINE uint32_t bits_of(float x)
{
    return load_word(&x);
}

PLANISH_INLINE float float_of(uint32_t bits)
{
    float x;
    PLANISH_COPY(&x, &bits, sizeof x);
    return x;
}

/* An element of a tensor of integers of `size` bytes. */
PLANISH_INLINE int32_t integer_at(const int8_t *tensor, int32_t index, int32_t size)
{
    int16_t wide;
    if (size == 1) return tensor[index];
    PLANISH_COPY(&wide, PLANISH_ALIGNED(tensor + 2 * index, 2), 2);
    return wide;
}

PLANISH_INLINE void set_integer(int8_t *tensor, int32_t index, int32_t size, int32_t x)
{
    int16_t wide = (int16_t)x;
    if (size == 1) tensor[index] = (int8_t)x;
    else PLANISH_COPY(PLANISH_ALIGNED(tensor + 2 * index, 2), &wide, 2);
}

PLANISH_INLINE float float_at(const int8_t *tensor, int32_t index)
{
    return float_of(load_word(PLANISH_ALIGNED(tensor + 4 * index, 4)));
}

PLANISH_INLINE void copy_bytes(int8_t *to, const int8_t *from, int32_t count)
{
    memcpy(to, from, (size_t)count);
}

PLANISH_INLINE int32_t clamp(int32_t x, int32_t min, int32_t max)
{
    x = x < min ? min : x;
    return x > max ? max : x;
}

/* A product that is rounded at once: no compiler may fuse it with a later addition. */
PLANISH_INLINE float multiply(float a, float b)
{
    volatile float product = a * b;
    return product;
}

/* The upper word of a * b. */
PLANISH_INLINE int32_t upper_product(int32_t a, int32_t b)
{
    return (int32_t)((int64_t)a * b >> 32);
}

/* a * b / 2^31, with ties toward positive infinity. */
PLANISH_INLINE int32_t high_product(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
}

/* The same for a b of at least 2^30. */
PLANISH_INLINE int32_t high_product_by_large(int32_t a, int32_t b)
{
    return high_product(a, b);
}

/* (x + 1) / 2 + zero_point, saturated to an integer of `size` bytes. */
PLANISH_INLINE int32_t halve_and_saturate(int32_t x, int32_t zero_point, int32_t size)
{
    int32_t most = size == 1 ? INT8_MAX : INT16_MAX;
    return clamp(((x + 1) >> 1) + zero_point, -most - 1, most);
}

/* x / 2^bits with ties away from zero, for bits from 1 to 31 and an x at neither end of its range. */
PLANISH_INLINE int32_t shift_rounding(int32_t x, int32_t bits)
{
    return (((x + (x >> 31)) >> (bits - 1)) + 1) >> 1;
}

/* The nearest integer, ties to even, for |x| < 2^22. The addition leaves it in the low bits. */
PLANISH_INLINE int32_t nearest_small(float x)
{
    return (int32_t)bits_of(x + 12582912.0f) - 0x4b400000;
}
