/* As in TFLite Micro, 8-bit layers round twice: a factor of at least 2^30 counts as that over 2^31, and then ties go away
   from zero. They may as well go up, where a clamp takes all that is below zero. Layers of 16 bits round once: a factor counts
   as that over 2^32, and ties go up. */
enum rounding { ROUND_TWICE, ROUND_TWICE_UP, ROUND_ONCE };

/* How sums become results. Each array has an entry for each filter. Where `mask` is 0, all filters have the same factor,
   and the arrays are as long as a tile. `min` and `max` bound the stored value; those of floats are given by their bits. */
struct output {
    const void *factors;
    const int8_t *shifts;
    const int64_t *offsets;
    int32_t mask, zero_point, min, max;
};

/* The sums as they are. */
PLANISH_INLINE void store_sums(const struct output *output, const struct tile *tile)
{
    (void)output;
    for (int32_t p = 0; p < tile->pixels; p++) {
        copy_bytes(tile->outputs[p] + 4 * tile->first, (const int8_t *)tile->sums[p], 4 * tile->filters);
    }
}

PLANISH_INLINE void store_floats(const struct output *output, const struct tile *tile)
{
    float min = float_of((uint32_t)output->min), max = float_of((uint32_t)output->max);
    for (int32_t p = 0; p < tile->pixels; p++) {
        int8_t *to = tile->outputs[p] + 4 * tile->first;
        for (const uint32_t *sum = tile->sums[p], *end = sum + tile->filters; sum != end; sum++, to += 4) {
            float x = float_of(*sum);
            store_word(PLANISH_ALIGNED(to, 4), bits_of(x < min ? min : x > max ? max : x));
        }
    }
}

/* One filter after the other, for at most `count` pixels. */
PLANISH_INLINE void store_pixels(const struct output *output, const struct tile *tile, int32_t count, int32_t size,
                                 enum rounding rounding, int is_clamped)
{
    int32_t index = tile->first & output->mask, zero_point = output->zero_point, min = output->min, max = output->max;
    const int32_t *factor = (const int32_t *)output->factors + index;
    const int8_t *shift = output->shifts + index;
    const uint32_t *sum = (const uint32_t *)tile->sums, *end = sum + tile->filters;
    int32_t pixels = count > 2 ? tile->pixels : count;
    int8_t *to[TILE_PIXELS];
    PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) to[p] = tile->outputs[p < pixels ? p : 0] + size * tile->first;
    do {
        int32_t own_factor = *factor++, all_but_last = ~*shift++;
        PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
            if (p >= pixels) break;
            int32_t x = (int32_t)sum[p * TILE_FILTERS];
            x = rounding == ROUND_ONCE ? upper_product(x, own_factor) : high_product_by_large(x, own_factor);
            x = halve_and_saturate((rounding == ROUND_TWICE ? x + (x >> 31) : x) >> all_but_last, zero_point, size);
            set_integer(to[p], 0, size, is_clamped ? clamp(x, min, max) : x);
            to[p] += size;
        }
    } while (++sum != end);
}

/* Multiplies by a fraction and by 2^shift, with a shift below 0, to give integers of `size` bytes. */
PLANISH_INLINE void store_fractions(const struct output *output, const struct tile *tile, int32_t size,
                                    enum rounding rounding, int is_clamped)
{
    if (TILE_PIXELS == 1 || tile->pixels == 1) store_pixels(output, tile, 1, size, rounding, is_clamped);
    else store_pixels(output, tile, TILE_PIXELS, size, rounding, is_clamped);
}

/* Multiplies by factor * 2^(shift - 31), rounding twice, for any factor and shift. */
PLANISH_INLINE void store_fixed(const struct output *output, const struct tile *tile, int32_t size)
{
    int32_t least = output->min - output->zero_point, most = output->max - output->zero_point;
    for (int32_t f = 0; f < tile->filters; f++) {
        int32_t index = (tile->first & output->mask) + f;
        int32_t factor = ((const int32_t *)output->factors)[index], shift = output->shifts[index];
        for (int32_t p = 0; p < tile->pixels; p++) {
            int32_t x = high_product((int32_t)(tile->sums[p][f] << (shift > 0 ? shift : 0)), factor);
            x = clamp(shift < 0 ? shift_rounding(x, -shift) : x, least, most);
            set_integer(tile->outputs[p], tile->first + f, size, x + output->zero_point);
        }
    }
}

/* Gives (sum * factor + offset) >> shift, in 64 bits. */
PLANISH_INLINE void store_long(const struct output *output, const struct tile *tile, int32_t size)
{
    for (int32_t f = 0; f < tile->filters; f++) {
        int32_t index = (tile->first & output->mask) + f;
        for (int32_t p = 0; p < tile->pixels; p++) {
            int64_t product = (int64_t)(int32_t)tile->sums[p][f] * ((const int32_t *)output->factors)[index];
            int64_t x = (int64_t)((uint64_t)product + (uint64_t)output->offsets[index]) >> output->shifts[index];
            x = x < output->min ? output->min : x > output->max ? output->max : x;
            set_integer(tile->outputs[p], tile->first + f, size, (int32_t)x);
        }
    }
}

/* Multiplies by a float, and rounds to even. */
PLANISH_INLINE void store_scaled(const struct output *output, const struct tile *tile, int32_t size)
{
    int32_t least = output->min - output->zero_point, most = output->max - output->zero_point;
    for (int32_t f = 0; f < tile->filters; f++) {
        float scale = ((const float *)output->factors)[(tile->first & output->mask) + f];
        for (int32_t p = 0; p < tile->pixels; p++) {
            float scaled = multiply((float)(int32_t)tile->sums[p][f], scale);
            float bounded = scaled > 131072.0f ? 131072.0f : scaled > -131072.0f ? scaled : -131072.0f;
            int32_t x = clamp(nearest_small(bounded), least, most);
            set_integer(tile->outputs[p], tile->first + f, size, x + output->zero_point);
        }
    }
}
