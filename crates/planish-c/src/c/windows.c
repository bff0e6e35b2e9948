/* Tap k of output o reads input o * stride + k * dilation - pad. The pitches are the bytes from one index to the next. */
struct axis {
    int32_t input, output, kernel, stride, dilation, pad, input_pitch, output_pitch;
};

/* One call computes a band of `band_rows` rows. Only `kept_rows` rows of the input are in memory at a time: row y is at
   y % kept_rows. */
struct window {
    struct axis y, x;
    int32_t band_rows, kept_rows;
};

/* The filters of a layer. The biases already take the input's zero point off. */
struct filters {
    int32_t count, tile_bytes;
    const void *weights, *biases;
    /* For a tile of several pixels, and for one of a single pixel. */
    void (*sum)(struct tile *), (*sum_single)(struct tile *);
    void (*store)(const struct output *, const struct tile *);
    struct output output;
};

/* Computes a tile's pixels for all filters. Their results start at channel `first`. */
PLANISH_INLINE void apply_filters(const struct filters *filters, struct tile *tile, const int8_t *weights,
                                  const int8_t *biases, int32_t first)
{
    void (*sum)(struct tile *) = tile->pixels > 1 ? filters->sum : filters->sum_single;
    for (int32_t left = filters->count;; left -= TILE_FILTERS) {
        tile->weights = weights, tile->biases = biases, tile->first = first;
        tile->filters = left < TILE_FILTERS ? left : TILE_FILTERS;
        sum(tile);
        filters->store(&filters->output, tile);
        if (left <= TILE_FILTERS) break;
        weights += filters->tile_bytes, biases += 4 * TILE_FILTERS, first += TILE_FILTERS;
    }
}

PLANISH_INLINE int32_t end_of_band(const struct window *window, int32_t band)
{
    int32_t end = (band + 1) * window->band_rows;
    return end < window->y.output ? end : window->y.output;
}

/* The taps along one axis that miss the padding, and the input that the first of them reads. */
struct taps {
    int32_t first, count, source;
};

PLANISH_INLINE struct taps clip(const struct axis *axis, int32_t output)
{
    struct taps taps = {0, axis->kernel, output * axis->stride - axis->pad};
    while (taps.source < 0 && taps.count > 0) taps.first++, taps.count--, taps.source += axis->dilation;
    while (taps.source + (taps.count - 1) * axis->dilation >= axis->input && taps.count > 0) taps.count--;
    return taps;
}

/* A convolution or a dense layer. A patch is the inputs under one window, side by side, and padded to whole granules. */
struct conv {
    struct window window;
    int32_t zero_point, tap_bytes, patch_bytes;
    /* Whether the inputs of neighbouring taps lie side by side already: along a row, and from row to row. */
    int32_t joins_columns, joins_rows;
    /* Each group has filters of its own, which lie so many bytes after those of the last. */
    int32_t groups, group_weight_bytes, group_bias_bytes;
    struct filters filters;
};

/* Copies a patch to `room`. `y` counts its rows within those that are kept. */
PLANISH_APART void gather(const struct conv *layer, const int8_t *input, const struct taps *y, int32_t column, int8_t *room)
{
    const struct window *window = &layer->window;
    struct taps x = clip(&window->x, column);
    int32_t tap_bytes = layer->tap_bytes, room_pitch = window->x.kernel * tap_bytes, kept = window->kept_rows;
    if (x.count != window->x.kernel || y->count != window->y.kernel) {
        memset(room, layer->zero_point, (size_t)layer->patch_bytes);
        if (x.count == 0 || y->count == 0) return;
        room += y->first * room_pitch + x.first * tap_bytes;
    }
    input += x.source * window->x.input_pitch;
    if (layer->joins_rows) {
        int32_t before_wrap = y->count < kept - y->source ? y->count : kept - y->source;
        copy_bytes(room, input + y->source * tap_bytes, before_wrap * tap_bytes);
        copy_bytes(room + before_wrap * tap_bytes, input, (y->count - before_wrap) * tap_bytes);
        return;
    }
    int32_t runs = layer->joins_columns ? 1 : x.count, run_bytes = layer->joins_columns ? x.count * tap_bytes : tap_bytes;
    for (int32_t run = 0; run < runs; run++) {
        const int8_t *from = input + run * window->x.dilation * window->x.input_pitch;
        int32_t pitch = window->y.input_pitch, dilation = window->y.dilation, row = y->source;
        for (int8_t *to = room + run * tap_bytes, *end = to + (y->count - 1) * room_pitch;; to += room_pitch) {
            copy_bytes(to, from + row * pitch, run_bytes);
            if (to == end) break;
            row += row + dilation < kept ? dilation : dilation - kept;
        }
    }
}

/* One band of output. A layer whose patches are single pixels reads them where they lie, and has no scratch. */
PLANISH_APART void conv(const struct conv *layer, int32_t band, const int8_t *input, int8_t *output, int8_t *scratch)
{
    const struct window *window = &layer->window;
    const int8_t *patches[TILE_PIXELS];
    struct tile tile;
    int32_t first_row = band * window->band_rows, rows = end_of_band(window, band) - first_row;
    /* A last tile of fewer pixels sums any patch in the place of the others. */
    for (int32_t p = 0; p < TILE_PIXELS; p++) patches[p] = scratch ? scratch : input;
    tile.sources = patches, tile.patch_bytes = layer->patch_bytes;
    for (int32_t group = 0; group < layer->groups; group++) {
        const int8_t *channels = input + group * layer->tap_bytes;
        const int8_t *weights = (const int8_t *)layer->filters.weights + group * layer->group_weight_bytes;
        const int8_t *biases = (const int8_t *)layer->filters.biases + group * layer->group_bias_bytes;
        int32_t pixels = 0, left = rows * window->x.output;
        for (int32_t row = 0; row < rows; row++) {
            struct taps y = clip(&window->y, first_row + row);
            y.source = y.count > 0 ? y.source % window->kept_rows : 0;
            const int8_t *line = channels + y.source * window->y.input_pitch;
            int8_t *results = output + row * window->y.output_pitch;
            for (int32_t column = 0; column < window->x.output; column++) {
                tile.outputs[pixels] = results + column * window->x.output_pitch;
                if (scratch) {
                    patches[pixels] = scratch + pixels * layer->patch_bytes;
                    gather(layer, channels, &y, column, scratch + pixels * layer->patch_bytes);
                } else {
                    patches[pixels] = line + column * window->x.stride * window->x.input_pitch;
                }
                if (--left > 0 && pixels + 1 < TILE_PIXELS) {
                    pixels++;
                    continue;
                }
                tile.pixels = pixels + 1, pixels = 0;
                apply_filters(&layer->filters, &tile, weights, biases, group * layer->filters.count);
            }
        }
    }
}

/* Taps that fall outside the input read `padding`, a pixel of zero points. */
struct depthwise {
    struct window window;
    const void *padding;
    struct filters filters;
};

/* One band of output, for a window of this height and width. `sources` has room for the taps of a tile, and for the start
   of each of the window's rows. */
PLANISH_INLINE void depthwise(const struct depthwise *layer, int32_t band, const int8_t *input, int8_t *output,
                              const int8_t **sources, int32_t height, int32_t width)
{
    const struct window *window = &layer->window;
    const int8_t **lines = sources + TILE_PIXELS * height * width;
    const int8_t *padding = (const int8_t *)layer->padding;
    struct tile tile;
    int32_t first_row = band * window->band_rows, rows = end_of_band(window, band) - first_row;
    int32_t pixels = 0, left = rows * window->x.output;
    tile.sources = sources;
    for (int32_t row = 0; row < rows; row++) {
        int32_t source = (first_row + row) * window->y.stride - window->y.pad, has_all_lines = 1;
        for (int32_t y = 0; y < height; y++, source += window->y.dilation) {
            int is_inside = (uint32_t)source < (uint32_t)window->y.input;
            lines[y] = is_inside ? input + source % window->kept_rows * window->y.input_pitch : NULL;
            has_all_lines &= is_inside;
        }
        int8_t *results = output + row * window->y.output_pitch;
        for (int32_t column = 0; column < window->x.output; column++) {
            const int8_t **next = sources + pixels * height * width;
            source = column * window->x.stride - window->x.pad;
            PLANISH_UNROLLED for (int32_t x = 0; x < width; x++, source += window->x.dilation) {
                int is_inside = (uint32_t)source < (uint32_t)window->x.input;
                int32_t offset = source * window->x.input_pitch;
                if (is_inside && has_all_lines) {
                    PLANISH_UNROLLED for (int32_t y = 0; y < height; y++) next[y * width + x] = lines[y] + offset;
                } else {
                    for (int32_t y = 0; y < height; y++) {
                        next[y * width + x] = is_inside && lines[y] ? lines[y] + offset : padding;
                    }
                }
            }
            tile.outputs[pixels++] = results + column * window->x.output_pitch;
            if (--left > 0 && pixels < TILE_PIXELS) continue;
            tile.pixels = pixels, pixels = 0;
            apply_filters(&layer->filters, &tile, (const int8_t *)layer->filters.weights,
                          (const int8_t *)layer->filters.biases, 0);
        }
    }
}
