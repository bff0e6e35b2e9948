#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32)

/* sum + a * b / 2^32, with ties toward positive infinity. */
PLANISH_INLINE int32_t add_upper_product(int32_t sum, int32_t a, int32_t b)
{
    int32_t result;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(sum));
    return result;
}

/* 2 * b takes 33 bits. What its low 32 lack is 2^32 times `carry`. */
PLANISH_INLINE int32_t high_product(int32_t a, int32_t b)
{
    int32_t doubled = (int32_t)((uint32_t)b << 1), carry = (b >> 31) - (doubled >> 31);
    return add_upper_product((int32_t)((uint32_t)a * (uint32_t)carry), a, doubled);
}

PLANISH_INLINE int32_t high_product_by_large(int32_t a, int32_t b)
{
    return add_upper_product(a, a, (int32_t)((uint32_t)b << 1));
}

PLANISH_INLINE int32_t halve_and_saturate(int32_t x, int32_t zero_point, int32_t size)
{
    __asm__("qadd %0, %1, %2" : "=r"(x) : "r"(x), "r"(2 * zero_point + 1));
    if (size == 1) __asm__("ssat %0, #8, %1, asr #1" : "=r"(x) : "r"(x));
    else __asm__("ssat %0, #16, %1, asr #1" : "=r"(x) : "r"(x));
    return x;
}

/* Bytes 0 and 2 as two 16-bit halves. */
PLANISH_INLINE uint32_t even_bytes(uint32_t word)
{
    uint32_t result;
    __asm__("sxtb16 %0, %1" : "=r"(result) : "r"(word));
    return result;
}

/* Bytes 1 and 3 as two 16-bit halves. */
PLANISH_INLINE uint32_t odd_bytes(uint32_t word)
{
    uint32_t result;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(result) : "r"(word));
    return result;
}

/* Adds the product of the low halves, and that of the high ones. The order of these is kept, to spare registers. */
PLANISH_INLINE void add_products(uint32_t *sum, uint32_t a, uint32_t b)
{
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(*sum) : "r"(a), "r"(b));
}

/* Adds one word of two patches to the sums of two filters: of bytes, 16 products in 20 instructions. With one patch, the
   second row of sums is for two more filters, whose weights are at `others`. */
PLANISH_INLINE void add_granule(uint32_t sums[2][2], const int8_t *const *x, const int8_t *weights, const int8_t *others,
                                int32_t at, int32_t count, int32_t size)
{
    int32_t words = 2 / size, filter_pairs = 3 - count;
    uint32_t even[2], odd[2];
    PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
        uint32_t word = load_word(x[p] + at);
        even[p] = size == 1 ? even_bytes(word) : word, odd[p] = size == 1 ? odd_bytes(word) : word;
    }
    PLANISH_UNROLLED for (int32_t n = 0; n < filter_pairs; n++) {
        PLANISH_UNROLLED for (int32_t i = 0; i < words; i++) {
            uint32_t word = load_word((n == 0 ? weights : others) + words * at + 4 * i), pair = even_bytes(word);
            PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) add_products(&sums[n + p][i], even[p], pair);
            pair = odd_bytes(word);
            PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) add_products(&sums[n + p][i + size - 1], odd[p], pair);
        }
    }
}

PLANISH_INLINE void sum_integers(struct tile *tile, int32_t count, int32_t patch_bytes, int32_t size)
{
    /* A short patch of a known size is written out. */
    int32_t in_a_turn = __builtin_constant_p(patch_bytes) && patch_bytes <= 32 ? patch_bytes : 16, words = 2 / size;
    int32_t in_turns = patch_bytes / in_a_turn * in_a_turn, pair_bytes = words * patch_bytes;
    const int8_t *weights = tile->weights;
    const uint32_t *biases = (const uint32_t *)tile->biases;
    for (uint32_t *to = (uint32_t *)tile->sums, *last = to + tile->filters; to < last; to += 4 / count, biases += 4 / count) {
        int has_others = count == 1 && to + 2 < last;
        const int8_t *x[2] = {tile->sources[0], tile->sources[count - 1]}, *others = weights + has_others * pair_bytes;
        uint32_t sums[2][2] = {{biases[0], biases[1]}, {biases[2 * has_others], biases[2 * has_others + 1]}};
        for (const int8_t *end = x[0] + in_turns; x[0] != end; weights += words * in_a_turn, others += words * in_a_turn) {
            PLANISH_UNROLLED for (int32_t at = 0; at < in_a_turn; at += 4) add_granule(sums, x, weights, others, at, count, size);
            x[0] += in_a_turn, x[1] += in_a_turn;
            if (in_a_turn != patch_bytes || !__builtin_constant_p(patch_bytes)) {
                PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) PLANISH_PIN(x[p]);
            }
        }
        for (const int8_t *end = x[0] + (patch_bytes - in_turns); x[0] != end; weights += 4 * words, others += 4 * words) {
            add_granule(sums, x, weights, others, 0, count, size);
            x[0] += 4, x[1] += 4;
        }
        uint32_t *second = count == 1 ? to + 2 : to + TILE_FILTERS;
        to[0] = sums[0][0], to[1] = sums[0][1], second[0] = sums[1][0], second[1] = sums[1][1];
        weights = others;
    }
}

/* The low half of a, and that of b. */
PLANISH_INLINE uint32_t low_halves(uint32_t a, uint32_t b)
{
    uint32_t result;
    __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(result) : "r"(a), "r"(b));
    return result;
}

PLANISH_INLINE uint32_t high_halves(uint32_t a, uint32_t b)
{
    uint32_t result;
    __asm__("pkhtb %0, %1, %2, asr #16" : "=r"(result) : "r"(b), "r"(a));
    return result;
}

/* Takes two taps at a time. The weights of two channels for both are one word; a last single tap has half a word. */
PLANISH_INLINE void sum_integer_taps(struct tile *tile, int32_t taps, int32_t size)
{
    int32_t in_fours = tile->filters & ~3;
    for (int32_t p = 0; p < tile->pixels; p++) {
        const int8_t **sources = tile->sources + p * taps, *weights = tile->weights;
        for (int32_t c = 0; c < in_fours; c += 4, weights += 4 * taps) {
            const int32_t *biases = (const int32_t *)tile->biases + c, offset = (tile->first + c) * size;
            uint32_t sums[4] = {(uint32_t)biases[0], (uint32_t)biases[1], (uint32_t)biases[2], (uint32_t)biases[3]};
            PLANISH_UNROLLED for (int32_t tap = 0; tap < taps; tap += 2) {
                int is_pair = tap + 1 < taps;
                PLANISH_PIN(sources);
                const int8_t *a = sources[tap] + offset, *b = sources[tap + is_pair] + offset;
                uint32_t first = load_word(a), second = load_word(b);
                PLANISH_UNROLLED for (int32_t i = 0; i < 4; i += 2) {
                    const int8_t *own = weights + tap_weight(i, tap, taps);
                    if (size == 2) first = load_word(a + 2 * i), second = load_word(b + 2 * i);
                    uint32_t both = size == 1 && i > 0 ? high_halves(first, second) : low_halves(first, second);
                    uint32_t word = is_pair ? load_word(own) : (uint16_t)integer_at(own, 0, 2);
                    add_products(&sums[i], size == 1 ? even_bytes(both) : both, even_bytes(word));
                    both = size == 1 ? odd_bytes(both) : high_halves(first, second);
                    add_products(&sums[i + 1], both, odd_bytes(word));
                }
            }
            PLANISH_UNROLLED for (int32_t i = 0; i < 4; i++) tile->sums[p][c + i] = sums[i];
        }
    }
    sum_last_channels(tile, in_fours, taps, size);
}
