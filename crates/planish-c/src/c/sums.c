/* A few pixels by a few filters. A layer first sums a tile, and then stores it. */
struct tile {
    uint32_t sums[TILE_PIXELS][TILE_FILTERS];
    /* For each pixel of a convolution, its patch. For each of a depthwise layer, the pixel under each tap. */
    const int8_t **sources;
    int8_t *outputs[TILE_PIXELS];
    /* Those of the first filter. */
    const int8_t *weights;
    const void *biases;
    int32_t pixels, first, filters, patch_bytes;
};

/* Sums the patches of the first `count` pixels, whose elements have `size` bytes. Sums wrap.
   Two filters at a time take turns in the weights, a run of each. */
PLANISH_INLINE void sum_integers(struct tile *tile, int32_t count, int32_t patch_bytes, int32_t size)
{
    const int32_t *biases = (const int32_t *)tile->biases, run = size == 1 ? GRANULE : SHORT_RUN, elements = GRANULE / size;
    const int8_t *weights = tile->weights;
    for (int32_t f = 0; f < tile->filters; f += 2) {
        uint32_t sums[TILE_PIXELS][2];
        const int8_t *x[TILE_PIXELS], *end = weights + 2 * patch_bytes / size;
        PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
            sums[p][0] = (uint32_t)biases[f], sums[p][1] = (uint32_t)biases[f + 1];
            x[p] = tile->sources[p];
        }
        do {
            PLANISH_UNROLLED for (int32_t k = 0; k < elements; k++) {
                int32_t at = k / run * 2 * run + k % run, first = weights[at], second = weights[at + run];
                PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
                    int32_t value = integer_at(x[p], k, size);
                    sums[p][0] += (uint32_t)(value * first), sums[p][1] += (uint32_t)(value * second);
                    PLANISH_PIN(sums[p][0]);
                    PLANISH_PIN(sums[p][1]);
                }
            }
            PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) x[p] += GRANULE;
            weights += 2 * elements;
        } while (weights != end);
        PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
            tile->sums[p][f] = sums[p][0], tile->sums[p][f + 1] = sums[p][1];
        }
    }
}

/* The same for floats. Four filters at a time take turns in the weights. */
PLANISH_INLINE void sum_floats(struct tile *tile, int32_t count, int32_t patch_bytes)
{
    const float *biases = (const float *)tile->biases, *weights = (const float *)(const void *)tile->weights;
    for (int32_t f = 0; f < tile->filters; f += 4) {
        float sums[TILE_PIXELS][4];
        const int8_t *x[TILE_PIXELS];
        PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
            PLANISH_UNROLLED for (int32_t i = 0; i < 4; i++) sums[p][i] = biases[f + i];
            x[p] = tile->sources[p];
        }
        for (const float *end = weights + patch_bytes; weights != end; weights += 4) {
            PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
                float value = float_at(x[p], 0);
                PLANISH_UNROLLED for (int32_t i = 0; i < 4; i++) sums[p][i] += value * weights[i];
                x[p] += 4;
            }
        }
        PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
            PLANISH_UNROLLED for (int32_t i = 0; i < 4; i++) tile->sums[p][f + i] = bits_of(sums[p][i]);
        }
    }
}

/* Where a depthwise layer has the weight of a channel's tap. Groups of channels follow each other, each tap by tap. */
PLANISH_INLINE int32_t tap_weight(int32_t channel, int32_t tap, int32_t taps)
{
    return (channel / TAP_CHANNELS * taps + tap) * TAP_CHANNELS + channel % TAP_CHANNELS;
}

/* Sums the taps of one channel after the other, from this one on. */
PLANISH_INLINE void sum_last_channels(struct tile *tile, int32_t channel, int32_t taps, int32_t size)
{
    for (; channel < tile->filters; channel++) {
        const int8_t *weights = tile->weights + tap_weight(channel, 0, taps), **sources = tile->sources;
        for (int32_t p = 0; p < tile->pixels; p++) {
            uint32_t sum = (uint32_t)((const int32_t *)tile->biases)[channel];
            for (int32_t tap = 0; tap < taps; tap++) {
                sum += (uint32_t)(integer_at(*sources++, tile->first + channel, size) * weights[tap * TAP_CHANNELS]);
            }
            tile->sums[p][channel] = sum;
        }
    }
}

/* Sums the taps of a depthwise layer whose elements have `size` bytes. */
PLANISH_INLINE void sum_integer_taps(struct tile *tile, int32_t taps, int32_t size)
{
    int32_t in_fours = tile->filters & ~3;
    for (int32_t p = 0; p < tile->pixels; p++) {
        const int8_t **sources = tile->sources + p * taps;
        for (int32_t c = 0; c < in_fours; c += 4) {
            const int8_t *weights = tile->weights + tap_weight(c, 0, taps);
            int32_t offset = (tile->first + c) * size;
            uint32_t sums[4];
            PLANISH_UNROLLED for (int32_t i = 0; i < 4; i++) sums[i] = (uint32_t)((const int32_t *)tile->biases)[c + i];
            for (const int8_t **source = sources; source != sources + taps; source++, weights += TAP_CHANNELS) {
                PLANISH_UNROLLED for (int32_t i = 0; i < 4; i++) {
                    sums[i] += (uint32_t)(integer_at(*source + offset, i, size) * weights[tap_weight(i, 0, taps)]);
                    PLANISH_PIN(sums[i]);
                }
            }
            PLANISH_UNROLLED for (int32_t i = 0; i < 4; i++) tile->sums[p][c + i] = sums[i];
        }
    }
    sum_last_channels(tile, in_fours, taps, size);
}

PLANISH_INLINE void sum_float_taps(struct tile *tile, int32_t taps)
{
    for (int32_t c = 0; c < tile->filters; c++) {
        const float *weights = (const float *)(const void *)tile->weights + tap_weight(c, 0, taps);
        const int8_t **sources = tile->sources;
        for (int32_t p = 0; p < tile->pixels; p++, sources += taps) {
            float sum = ((const float *)tile->biases)[c];
            PLANISH_UNROLLED for (int32_t tap = 0; tap < taps; tap++) {
                sum += float_at(sources[tap], tile->first + c) * weights[tap * TAP_CHANNELS];
            }
            tile->sums[p][c] = bits_of(sum);
        }
    }
}
