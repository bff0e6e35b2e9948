#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE)

/* The inner loops are in assembly, since compilers spill the eight vector registers and pass up the loop instructions. */
PLANISH_INLINE void copy_bytes(int8_t *to, const int8_t *from, int32_t count)
{
    __asm__ volatile("wlstp.8 lr, %[count], 2f\n"
                     "1: vldrb.8 q0, [%[from]], #16\n"
                     "vstrb.8 q0, [%[to]], #16\n"
                     "letp lr, 1b\n"
                     "2:"
                     : [to] "+&r"(to), [from] "+&r"(from)
                     : [count] "r"(count)
                     : "q0", "lr", "memory");
}

/* The pieces of sum_integers. A granule of three pixels by two filters is 96 products of bytes in 11 instructions. Only
   even registers can hold a sum. `load` takes the weights, `bits` is the size of an input, and `at` follows its address. */
#define PLANISH_WEIGHTS(load, bytes) load " q0, [%[w]], #" bytes "\n" load " q1, [%[w]], #" bytes "\n"
#define PLANISH_PIXEL(x, at, bits, first, second) \
    "vldrb.8 q2, [%[" x "]" at "\n vmladava.s" bits " " first ", q2, q0\n vmladava.s" bits " " second ", q2, q1\n"
#define PLANISH_GRANULE(load, bytes, bits, at) \
    PLANISH_WEIGHTS(load, bytes) PLANISH_PIXEL("a", at, bits, "r0", "r2") PLANISH_PIXEL("b", at, bits, "r4", "r6") \
    PLANISH_PIXEL("c", at, bits, "r8", "r10")
#define PLANISH_BIASES "ldrd r0, r2, [%[sums]]\n mov r4, r0\n mov r6, r2\n mov r8, r0\n mov r10, r2\n"
#define PLANISH_RESULTS "strd r8, r10, [%[sums], #128]\n strd r4, r6, [%[sums], #64]\n strd r0, r2, [%[sums]], #8\n"
#define PLANISH_POINTERS [w] "+l"(weights), [sums] "+r"(sums), [a] "+r"(a), [b] "+r"(b), [c] "+r"(c)
#define PLANISH_SPOILED "r0", "r2", "r4", "r6", "r8", "r10", "lr", "q0", "q1", "q2", "cc", "memory"
/* A short patch of a known size is written out, and any other is a loop. Counts wait in floating-point registers. */
#define PLANISH_SUM(load, bytes, bits) \
    if (count == 1) \
        __asm__ volatile("1: ldrd r0, r2, [%[sums]]\n lsr lr, %[size], #4\n" \
                         "2:" PLANISH_WEIGHTS(load, bytes) PLANISH_PIXEL("a", "], #16", bits, "r0", "r2") "le lr, 2b\n" \
                         "strd r0, r2, [%[sums]], #8\n sub %[a], %[size]\n cmp %[sums], %[end]\n blo 1b" \
                         : [w] "+&l"(weights), [sums] "+&r"(sums), [a] "+&r"(a) \
                         : [size] "r"(patch_bytes), [end] "r"(end) \
                         : "r0", "r2", "lr", "q0", "q1", "q2", "cc", "memory"); \
    else if (__builtin_constant_p(patch_bytes) && patch_bytes <= 128) \
        __asm__ volatile("vmov lr, %[pairs]\n" \
                         "1:" PLANISH_BIASES ".set .Lat, 0\n .rept %c[size] / 16\n" \
                         PLANISH_GRANULE(load, bytes, bits, ", #.Lat]") ".set .Lat, .Lat + 16\n .endr\n" \
                         PLANISH_RESULTS "le lr, 1b" \
                         : PLANISH_POINTERS : [size] "i"(patch_bytes), [pairs] "t"(pairs) : PLANISH_SPOILED); \
    else \
        __asm__ volatile("1:" PLANISH_BIASES "vmov lr, %[granules]\n" \
                         "2:" PLANISH_GRANULE(load, bytes, bits, "], #16") "le lr, 2b\n" PLANISH_RESULTS \
                         "vmov r0, %[granules]\n sub %[a], %[a], r0, lsl #4\n sub %[b], %[b], r0, lsl #4\n" \
                         "sub %[c], %[c], r0, lsl #4\n vmov r0, %[end]\n cmp %[sums], r0\n blo 1b" \
                         : PLANISH_POINTERS : [granules] "t"(granules), [end] "t"((int32_t)(uintptr_t)end) : PLANISH_SPOILED)
PLANISH_INLINE void sum_integers(struct tile *tile, int32_t count, int32_t patch_bytes, int32_t size)
{
    int32_t pairs = (tile->filters + 1) >> 1, granules = patch_bytes >> 4;
    uint32_t *end = tile->sums[0] + tile->filters;
    /* The biases wait where the first pixel's sums will go, which spares a register. */
    copy_bytes((int8_t *)tile->sums, (const int8_t *)tile->biases, 8 * pairs);
    /* These are all that is left beside a frame pointer and a platform's r9. Under -O0, GCC would not find them. */
    register const int8_t *weights __asm__("r1") = tile->weights, *a __asm__("r5") = tile->sources[0];
    register const int8_t *b __asm__("r11") = tile->sources[1], *c __asm__("r12") = tile->sources[2];
    register uint32_t *sums __asm__("r3") = tile->sums[0];
    if (size == 1) {
        PLANISH_SUM("vldrb.8", "16", "8");
    } else {
        PLANISH_SUM("vldrb.s16", "8", "16");
    }
}

/* Eight channels at a time. The even ones have their sums in q0, and the odd ones in q1. */
#define PLANISH_TAP(load) \
    "ldr %[x], [%[source]], #4\n add %[x], %[offset]\n" load " q2, [%[x]]\n vldrb.s16 q3, [%[w]], #8\n" \
    "vmullb.s16 q4, q2, q3\n vadd.i32 q0, q0, q4\n vmullt.s16 q4, q2, q3\n vadd.i32 q1, q1, q4\n"
#define PLANISH_TAPS(start, load, end) \
    __asm__ volatile("vld20.32 {q0, q1}, [%[biases]]\n vld21.32 {q0, q1}, [%[biases]]!\n" start PLANISH_TAP(load) end \
                     "vst20.32 {q0, q1}, [%[sums]]\n vst21.32 {q0, q1}, [%[sums]]!" \
                     : [x] "=&l"(x), [w] "+&l"(weights), [source] "+&r"(source), [biases] "+&r"(biases), [sums] "+&r"(sums) \
                     : [offset] "r"(offset), [taps] "ir"(taps) \
                     : "lr", "q0", "q1", "q2", "q3", "q4", "memory")
PLANISH_INLINE void sum_integer_taps(struct tile *tile, int32_t taps, int32_t size)
{
    int32_t in_eights = tile->filters & ~7, first = tile->first * size, end = first + in_eights * size;
    for (int32_t p = 0, pixels = tile->pixels; p < pixels; p++) {
        const int8_t *weights = tile->weights, *x;
        const void *biases = tile->biases;
        uint32_t *sums = tile->sums[p];
        for (int32_t offset = first; offset != end; offset += 8 * size) {
            const int8_t **source = tile->sources + p * taps;
            if (__builtin_constant_p(taps) && taps <= 9 && size == 1)
                PLANISH_TAPS(".rept %c[taps]\n", "vldrb.s16", ".endr\n");
            else if (size == 1) PLANISH_TAPS("mov lr, %[taps]\n 1:", "vldrb.s16", "le lr, 1b\n");
            else PLANISH_TAPS("mov lr, %[taps]\n 1:", "vldrb.8", "le lr, 1b\n");
        }
    }
    sum_last_channels(tile, in_eights, taps, size);
}

/* Four filters at a time, and the loop leaves out the lanes past the last. */
#define PLANISH_STORE(multiply, store) \
    __asm__ volatile("dlstp.32 lr, %[filters]\n" \
                     "1: vldrw.32 q0, [%[sums]], #16\n vldrw.32 q1, [%[factors]], #16\n" multiply \
                     "vldrb.s32 q1, [%[shifts]], #4\n vrshl.s32 q0, q0, q1\n" \
                     "vmax.s32 q0, q0, %q[least]\n vmin.s32 q0, q0, %q[most]\n vadd.i32 q0, q0, %[zero_point]\n" store \
                     "letp lr, 1b" \
                     : [sums] "+&r"(sums), [factors] "+&r"(factors), [shifts] "+&l"(shifts), [to] "+&l"(to) \
                     : [filters] "r"(filters), [least] "w"(least), [most] "w"(most), [zero_point] "r"(zero_point) \
                     : "lr", "q0", "q1", "memory")
#define PLANISH_STORE_ROUNDED(store) \
    if (rounding == ROUND_ONCE) PLANISH_STORE("vmulh.s32 q0, q0, q1\n", store); \
    else if (rounding == ROUND_TWICE_UP) PLANISH_STORE("vqrdmulh.s32 q0, q0, q1\n", store); \
    else PLANISH_STORE("vqrdmulh.s32 q0, q0, q1\n vshr.s32 q1, q0, #31\n vadd.i32 q0, q0, q1\n", store)
PLANISH_INLINE void store_fractions(const struct output *output, const struct tile *tile, int32_t size,
                                    enum rounding rounding, int is_clamped)
{
    int32_t index = tile->first & output->mask, at = size * tile->first, filters = tile->filters;
    int32_t zero_point = output->zero_point;
    int32x4_t least = vdupq_n_s32(output->min - zero_point), most = vdupq_n_s32(output->max - zero_point);
    const int32_t *first_factor = (const int32_t *)output->factors + index;
    const int8_t *first_shift = output->shifts + index;
    (void)is_clamped;
    for (int32_t p = tile->pixels - 1; p >= 0; p--) {
        const uint32_t *sums = tile->sums[p];
        const int32_t *factors = first_factor;
        const int8_t *shifts = first_shift;
        int8_t *to = tile->outputs[p] + at;
        if (size == 1) {
            PLANISH_STORE_ROUNDED("vstrb.32 q0, [%[to]], #4\n");
        } else {
            PLANISH_STORE_ROUNDED("vstrh.32 q0, [%[to]], #8\n");
        }
    }
}
