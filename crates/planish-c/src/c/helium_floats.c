#if defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)

/* Each product is rounded before it is added, and in the same order as in plain C, so that both give the same bits. */
PLANISH_INLINE void sum_floats(struct tile *tile, int32_t count, int32_t patch_bytes)
{
    const float *weights = (const float *)(const void *)tile->weights;
    for (int32_t f = 0; f < tile->filters; f += 4) {
        float32x4_t sums[TILE_PIXELS];
        const int8_t *x[TILE_PIXELS];
        PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
            sums[p] = vldrwq_f32((const float *)tile->biases + f), x[p] = tile->sources[p];
        }
        for (const float *end = weights + patch_bytes; weights != end; weights += 4) {
            float32x4_t own = vldrwq_f32(weights);
            PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
                sums[p] = vaddq_f32(sums[p], vmulq_n_f32(own, float_at(x[p], 0)));
                x[p] += 4;
            }
        }
        PLANISH_UNROLLED for (int32_t p = 0; p < count; p++) {
            vstrwq_u32(tile->sums[p] + f, vreinterpretq_u32_f32(sums[p]));
        }
    }
}

PLANISH_INLINE void sum_float_taps(struct tile *tile, int32_t taps)
{
    for (int32_t c = 0; c < tile->filters; c += 4) {
        const float *weights = (const float *)(const void *)tile->weights + tap_weight(c, 0, taps);
        const int8_t **sources = tile->sources;
        mve_pred16_t lanes = vctp32q((uint32_t)(tile->filters - c));
        for (int32_t p = 0; p < tile->pixels; p++, sources += taps) {
            float32x4_t sums = vldrwq_f32((const float *)tile->biases + c);
            PLANISH_UNROLLED for (int32_t tap = 0; tap < taps; tap++) {
                float32x4_t values = vldrwq_z_f32((const float *)(const void *)sources[tap] + tile->first + c, lanes);
                sums = vaddq_f32(sums, vmulq_f32(values, vldrwq_f32(weights + tap * TAP_CHANNELS)));
            }
            vstrwq_u32(tile->sums[p] + c, vreinterpretq_u32_f32(sums));
        }
    }
}

/* Comparing, unlike a minimum, keeps a NaN. */
PLANISH_INLINE void store_floats(const struct output *output, const struct tile *tile)
{
    float32x4_t min = vreinterpretq_f32_s32(vdupq_n_s32(output->min)), max = vreinterpretq_f32_s32(vdupq_n_s32(output->max));
    for (int32_t p = 0; p < tile->pixels; p++) {
        float *to = (float *)(void *)tile->outputs[p] + tile->first;
        for (int32_t f = 0, filters = tile->filters; f < filters; f += 4) {
            float32x4_t x = vreinterpretq_f32_u32(vldrwq_u32(tile->sums[p] + f));
            x = vpselq_f32(min, x, vcmpgtq_f32(min, x));
            vstrwq_p_f32(to + f, vpselq_f32(max, x, vcmpgtq_f32(x, max)), vctp32q((uint32_t)(filters - f)));
        }
    }
}
