/* The twin of `fit_photo` in edgecl/data/images.py. It is all in integers, so every core gives the same pixels.
 *
 * For one row of the image, each column of the frame is filtered down to one value, and those are filtered across.
 */
#include "../include/edgecl_camera.h"

#include <stdbool.h>

#include "numbers.h"

/* A column's value keeps some bits below a level. With weights that add up to no more, no sum passes 2^31. */
enum { FRACTION_BITS = 4, MOST_WEIGHT = 1 << 19 };

/* A triangular filter. Places are in units that make the centres of all pixels integers. */
typedef struct {
    int32_t pixel, step; /* the side of a frame's pixel, and of an image's */
    int32_t reach;       /* from a centre to where the weight is 0 */
    int shift;           /* makes the weights of a very wide filter smaller */
} filter;

/* The frame's rows or columns that one of the image's is made from. */
typedef struct {
    int32_t centre, first, end;
} window;

typedef struct {
    uint32_t red, green, blue, weight;
} sum;

static filter filter_for(const edgecl_frame *frame, uint32_t height, uint32_t width) {
    const bool is_wider = frame->width * height > width * frame->height;
    filter made = {2 * (int32_t)(is_wider ? height : width), 2 * (int32_t)(is_wider ? frame->height : frame->width), 0, 0};
    made.reach = ECL_GREATER(made.pixel, made.step);
    while (made.reach * (made.reach / made.pixel + 1) >> made.shift > MOST_WEIGHT) made.shift++;
    return made;
}

static window window_of(const filter *by, uint32_t at, uint32_t image_side, uint32_t frame_side) {
    const int32_t half = by->pixel / 2;
    const int32_t centre = (int32_t)frame_side * half + (2 * (int32_t)at + 1 - (int32_t)image_side) * (by->step / 2);
    const int32_t first = (centre - by->reach + half) / by->pixel, end = (centre + by->reach + half - 1) / by->pixel;
    /* As in Pillow, it reaches past the crop, and stops only at the frame's edge. */
    return (window){centre, ECL_GREATER(first, 0), ECL_LESSER(end, (int32_t)frame_side)};
}

static inline uint32_t weight_of(const filter *by, int32_t at, int32_t centre) {
    const int32_t apart = at * by->pixel + by->pixel / 2 - centre;
    return (uint32_t)ECL_GREATER(by->reach - (apart < 0 ? -apart : apart), 0) >> by->shift;
}

static inline sum plus(sum so_far, uint32_t red, uint32_t green, uint32_t blue, uint32_t weight) {
    return (sum){so_far.red + red * weight, so_far.green + green * weight, so_far.blue + blue * weight,
                 so_far.weight + weight};
}

/* Repeating the top bits makes the brightest value 255. */
static inline uint32_t widened(uint32_t value, int bits) { return value << (8 - bits) | value >> (2 * bits - 8); }

static inline uint32_t level_of(int32_t fixed) { return fixed < 0 ? 0 : ECL_LESSER((uint32_t)fixed >> 16, 255); }

static uint32_t pixel_bytes(edgecl_pixel_format format) {
    return format == EDGECL_GREY ? 1 : format <= EDGECL_BGR888 ? 3 : 2;
}

static sum rgb565_column(const uint8_t *top, size_t stride, int high, const filter *by, const window *rows) {
    sum total = {0, 0, 0, 0};
    for (int32_t row = rows->first; row < rows->end; row++) {
        const uint8_t *pixel = top + (size_t)row * stride;
        const uint32_t word = (uint32_t)pixel[high] << 8 | pixel[1 - high];
        total = plus(total, widened(word >> 11, 5), widened(word >> 5 & 63, 6), widened(word & 31, 5),
                     weight_of(by, row, rows->centre));
    }
    return total;
}

/* `apart` is the bytes from red to green, and from green to blue. */
static sum byte_column(const uint8_t *top_green, size_t stride, int apart, const filter *by, const window *rows) {
    sum total = {0, 0, 0, 0};
    for (int32_t row = rows->first; row < rows->end; row++) {
        const uint8_t *green = top_green + (size_t)row * stride;
        total = plus(total, green[-apart], green[0], green[apart], weight_of(by, row, rows->centre));
    }
    return total;
}

/* Each pixel is converted by itself, since clipping a mean is not the mean of what was clipped. */
static sum yuv_column(const edgecl_frame *frame, uint32_t column, const filter *by, const window *rows) {
    static const struct {
        int32_t black, gain, red_v, green_u, green_v, blue_u; /* the factors are in 65,536ths */
    } ranges[2] = {{0, 65536, 91881, 22553, 46802, 116130}, {16, 76309, 104597, 25675, 53279, 132201}};
    static const struct {
        uint8_t y, u, v;
    } orders[3] = {{0, 1, 3}, {0, 3, 1}, {1, 0, 2}};
    const uint32_t range = (uint32_t)(frame->format - EDGECL_YUYV) / 3, order = (uint32_t)(frame->format - EDGECL_YUYV) % 3;
    const uint32_t pair = 4 * ECL_LESSER(column / 2, frame->width / 2 - 1); /* an odd last pixel has half a pair */
    const uint32_t y_at = 2 * column + orders[order].y, u_at = pair + orders[order].u, v_at = pair + orders[order].v;
    sum total = {0, 0, 0, 0};
    for (int32_t row = rows->first; row < rows->end; row++) {
        const uint8_t *line = (const uint8_t *)frame->pixels + (size_t)row * frame->stride;
        const int32_t y = (line[y_at] - ranges[range].black) * ranges[range].gain + 0x8000;
        const int32_t u = line[u_at] - 128, v = line[v_at] - 128;
        total = plus(total, level_of(y + ranges[range].red_v * v),
                     level_of(y - ranges[range].green_u * u - ranges[range].green_v * v),
                     level_of(y + ranges[range].blue_u * u), weight_of(by, row, rows->centre));
    }
    return total;
}

static sum column_of(const edgecl_frame *frame, uint32_t column, const filter *by, const window *rows) {
    const edgecl_pixel_format format = frame->format;
    const uint8_t *top = (const uint8_t *)frame->pixels + column * pixel_bytes(format);
    if (format >= EDGECL_YUYV) return yuv_column(frame, column, by, rows);
    if (format == EDGECL_GREY) return byte_column(top, frame->stride, 0, by, rows);
    if (format <= EDGECL_BGR888) return byte_column(top + 1, frame->stride, format == EDGECL_RGB888 ? 1 : -1, by, rows);
    return rgb565_column(top, frame->stride, format == EDGECL_RGB565_LOW_FIRST, by, rows);
}

static inline uint32_t rounded(uint32_t total, uint32_t weight) { return (total + weight / 2) / weight; }

static void write_pixel(sum total, uint8_t *pixel, uint32_t channels) {
    if (channels == 1) {
        const uint32_t grey = 19595 * rounded(total.red, total.weight) + 38470 * rounded(total.green, total.weight) +
                              7471 * rounded(total.blue, total.weight);
        pixel[0] = (uint8_t)rounded(grey, UINT32_C(65536) << FRACTION_BITS);
        return;
    }
    pixel[0] = (uint8_t)rounded(total.red, total.weight << FRACTION_BITS);
    pixel[1] = (uint8_t)rounded(total.green, total.weight << FRACTION_BITS);
    pixel[2] = (uint8_t)rounded(total.blue, total.weight << FRACTION_BITS);
}

static void fit_row(
    const edgecl_frame *frame, const filter *by, const window *rows, uint8_t *row, uint32_t channels, uint32_t width) {
    const sum nothing = {0, 0, 0, 0};
    sum next = nothing;
    int32_t column = 0;
    for (uint32_t x = 0; x < width; x++) {
        const window columns = window_of(by, x, width, frame->width);
        /* When it shrinks, a column counts in two neighbours and no more, so it is read once for both. */
        const bool is_begun = x && by->step >= by->pixel;
        sum total = is_begun ? next : nothing;
        for (next = nothing, column = is_begun ? column : columns.first; column < columns.end; column++) {
            const sum down = column_of(frame, (uint32_t)column, by, rows);
            const uint32_t red = rounded(down.red << FRACTION_BITS, down.weight);
            const uint32_t green = rounded(down.green << FRACTION_BITS, down.weight);
            const uint32_t blue = rounded(down.blue << FRACTION_BITS, down.weight);
            total = plus(total, red, green, blue, weight_of(by, column, columns.centre));
            next = plus(next, red, green, blue, weight_of(by, column, columns.centre + by->step));
        }
        write_pixel(total, row + x * channels, channels);
    }
}

static bool is_side(uint32_t pixels) { return pixels && pixels <= EDGECL_LONGEST_SIDE; }

static bool is_frame(const edgecl_frame *frame) {
    return frame && frame->pixels && frame->format >= EDGECL_GREY && frame->format <= EDGECL_UYVY_LIMITED &&
           is_side(frame->height) && is_side(frame->width) && (frame->width > 1 || frame->format < EDGECL_YUYV) &&
           (!frame->stride || frame->stride >= frame->width * pixel_bytes(frame->format));
}

edgecl_status edgecl_fit_frame_rows(const edgecl_frame *frame, uint8_t *image, uint32_t channels, uint32_t height,
                                    uint32_t width, uint32_t first_row, uint32_t rows) {
    const bool is_image = image && (channels == 1 || channels == 3) && is_side(height) && is_side(width);
    if (!is_frame(frame) || !is_image || first_row > height || rows > height - first_row) return EDGECL_BAD_ARGUMENT;
    edgecl_frame source = *frame;
    if (!source.stride) source.stride = source.width * pixel_bytes(source.format);
    const filter by = filter_for(&source, height, width);
    for (uint32_t y = first_row; y < first_row + rows; y++) {
        const window down = window_of(&by, y, height, source.height);
        fit_row(&source, &by, &down, image + (size_t)y * width * channels, channels, width);
    }
    return EDGECL_OK;
}

edgecl_status edgecl_fit_frame(
    const edgecl_frame *frame, uint8_t *image, uint32_t channels, uint32_t height, uint32_t width) {
    return edgecl_fit_frame_rows(frame, image, channels, height, width, 0, height);
}
