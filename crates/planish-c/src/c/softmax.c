/* Softmax of vectors of this length. `powers[d]` is the exponential of a value that is d below its vector's largest. */
struct softmax {
    int32_t length;
    const int32_t *powers;
};

static int32_t largest(const int8_t *values, int32_t length)
{
    int32_t top = INT8_MIN;
    for (int32_t i = 0; i < length; i++) top = values[i] > top ? values[i] : top;
    return top;
}

PLANISH_APART void softmax_fast(const struct softmax *layer, int32_t count, const int8_t *input, int8_t *output)
{
    for (int32_t n = 0; n < count; n++, input += layer->length) {
        int32_t top = largest(input, layer->length), sum = 0;
        for (int32_t i = 0; i < layer->length; i++) sum += layer->powers[top - input[i]];
        volatile float unit = 256.0f / (float)sum;
        for (int32_t i = 0; i < layer->length; i++) {
            int32_t share = nearest_small(multiply((float)layer->powers[top - input[i]], unit));
            *output++ = (int8_t)(clamp(share, 0, 255) + INT8_MIN);
        }
    }
}

/* 1 / (1 + f) for f in [0, 1), both in Q0.31: Newton's method on d = (1 + f) / 2, from 48/17 - 32/17 * d in Q2.29. */
static int32_t one_over_one_plus(int32_t fraction)
{
    int32_t half = fraction / 2 + 0x40000000, estimate = 1515870810 + high_product(half, -1010580540);
    for (int step = 0; step < 3; step++) {
        estimate += 4 * high_product(estimate, 0x20000000 - high_product(half, estimate));
    }
    return estimate >= 0x40000000 ? INT32_MAX : 2 * estimate;
}

/* The sum is in Q12.19. From 512 on, no share is above half a step. */
PLANISH_APART void softmax_tflm(const struct softmax *layer, int32_t count, const int8_t *input, int8_t *output)
{
    for (int32_t n = 0; n < count; n++, input += layer->length) {
        int32_t top = largest(input, layer->length), sum = 0, zeros = 0;
        for (int32_t i = 0; i < layer->length && sum < 0x10000000; i++) {
            sum += shift_rounding(layer->powers[top - input[i]], 12);
        }
        while ((uint32_t)sum << zeros < 0x80000000u) zeros++;
        int32_t reciprocal = one_over_one_plus((int32_t)((uint32_t)sum << zeros & 0x7fffffff));
        for (int32_t i = 0; i < layer->length; i++) {
            int32_t product = high_product(reciprocal, layer->powers[top - input[i]]);
            int32_t share = sum < 0x10000000 ? shift_rounding(product, 35 - zeros) : 0;
            *output++ = (int8_t)(clamp(share, 0, 255) + INT8_MIN);
        }
    }
}
