#include "jpeg.h"

#include "huffman.h"
#include "numbers.h"

/* BASIS[frequency][place] is half of cos((2 x place + 1) x frequency x pi / 16), and over sqrt(2) in row 0. */
#define C1 0.490392640f
#define C2 0.461939766f
#define C3 0.415734806f
#define C4 0.353553391f
#define C5 0.277785117f
#define C6 0.191341716f
#define C7 0.097545161f
static const float BASIS[8][8] = {
    {C4, C4, C4, C4, C4, C4, C4, C4},     {C1, C3, C5, C7, -C7, -C5, -C3, -C1},
    {C2, C6, -C6, -C2, -C2, -C6, C6, C2}, {C3, -C7, -C1, -C5, C5, C1, C7, -C3},
    {C4, -C4, -C4, C4, C4, -C4, -C4, C4}, {C5, -C1, C7, C3, -C3, -C7, C1, -C5},
    {C6, -C2, C2, -C6, -C6, C2, -C2, C6}, {C7, -C5, C3, -C1, C1, -C3, C5, -C7},
};

/* One plane of samples. Brightness lies in the image's first channel, so only the small colour planes need room. */
typedef struct {
    uint8_t *samples;
    int height, width, step;
    const ecl_jpeg_tables *tables;
    int32_t dc;
} plane;

static void add_row(float *restrict sum, float factor, const float *restrict row) {
    for (int i = 0; i < 8; i++) sum[i] += factor * row[i];
}

/* The discrete cosine transform of one block. Past the plane's edges, the last row and column repeat. */
static void transform(const plane *p, int top, int left, int32_t *block) {
    float columns[8][8] = {{0}};
    for (int y = 0; y < 8; y++) {
        const uint8_t *line = p->samples + ECL_LESSER(top + y, p->height - 1) * p->width * p->step;
        float row[8];
        for (int x = 0; x < 8; x++) row[x] = (float)(line[ECL_LESSER(left + x, p->width - 1) * p->step] - 128);
        for (int v = 0; v < 8; v++) add_row(columns[v], BASIS[v][y], row);
    }
    for (int i = 0; i < 64; i++) {
        float sum = 0;
        for (int x = 0; x < 8; x++) sum += columns[i / 8][x] * BASIS[i % 8][x];
        block[i] = (int32_t)(sum / (float)p->tables->steps[i] + (sum < 0 ? -0.5f : 0.5f));
    }
}

/* The inverse transform of one block. Most coefficients are 0, and are skipped. */
static void transform_back(const plane *p, int top, int left, const int32_t *block) {
    float rows[8][8] = {{0}};
    int used = 0;
    for (int i = 0; i < 64; i++)
        if (block[i]) add_row(rows[used = i / 8], (float)block[i] * (float)p->tables->steps[i], BASIS[i % 8]);
    for (int y = 0; y < ECL_LESSER(8, p->height - top); y++) {
        uint8_t *line = p->samples + ((top + y) * p->width + left) * p->step;
        float row[8] = {0};
        for (int v = 0; v <= used; v++) add_row(row, BASIS[v][y], rows[v]);
        for (int x = 0; x < ECL_LESSER(8, p->width - left); x++) line[x * p->step] = ecl_to_byte(row[x] + 128.5f);
    }
}

static void code_block(ecl_scan *scan, plane *p, int top, int left) {
    int32_t block[64] = {0};
    bool inside = top < p->height && left < p->width;
    if (scan->to) {
        block[0] = p->dc; /* the cheapest filling for a block that nobody sees */
        if (inside) transform(p, top, left, block);
        ecl_put_block(scan, p->tables, block, &p->dc);
    } else {
        ecl_get_block(scan, p->tables, block, &p->dc);
    }
    if (inside) transform_back(p, top, left, block);
}

static void to_planes(const plane *planes) {
    const plane *bright = &planes[0];
    for (int i = 0; i < planes[1].height * planes[1].width; i++) {
        int top = i / planes[1].width * 2, left = i % planes[1].width * 2, sums[3] = {0};
        for (int corner = 0; corner < 4; corner++) {
            int y = ECL_LESSER(top + corner / 2, bright->height - 1);
            int x = ECL_LESSER(left + corner % 2, bright->width - 1);
            for (int c = 0; c < 3; c++) sums[c] += bright->samples[3 * (y * bright->width + x) + c];
        }
        float red = (float)sums[0] / 4, green = (float)sums[1] / 4, blue = (float)sums[2] / 4;
        planes[1].samples[i] = ecl_to_byte(128.5f - 0.168736f * red - 0.331264f * green + 0.5f * blue);
        planes[2].samples[i] = ecl_to_byte(128.5f + 0.5f * red - 0.418688f * green - 0.081312f * blue);
    }
    for (uint8_t *pixel = bright->samples; pixel < bright->samples + 3 * bright->height * bright->width; pixel += 3)
        pixel[0] = ecl_to_byte(0.5f + 0.299f * (float)pixel[0] + 0.587f * (float)pixel[1] + 0.114f * (float)pixel[2]);
}

/* The colour sample that is second nearest to a pixel. */
static int neighbour(int place, int samples) {
    int next = place / 2 + (place % 2 ? 1 : -1);
    return next < 0 || next == samples ? place / 2 : next;
}

/* Converts the planes to RGB. Colour is interpolated as libjpeg does it: linearly, unless the image is too
 * narrow. */
static void from_planes(const plane *planes) {
    const int height = planes[0].height, width = planes[0].width, half = planes[1].width;
    uint8_t *pixel = planes[0].samples;
    for (int y = 0; y < height; y++) {
        int near_row = y / 2 * half, far_row = half > 2 ? neighbour(y, planes[1].height) * half : near_row;
        for (int x = 0; x < width; x++, pixel += 3) {
            int near = x / 2, far = half > 2 ? neighbour(x, half) : near;
            float colour[2], brightness = (float)pixel[0] + 0.5f;
            for (int c = 0; c < 2; c++) {
                const uint8_t *upper = planes[1 + c].samples + near_row, *lower = planes[1 + c].samples + far_row;
                colour[c] = (float)(9 * upper[near] + 3 * (upper[far] + lower[near]) + lower[far]) / 16 - 128;
            }
            pixel[0] = ecl_to_byte(brightness + 1.402f * colour[1]);
            pixel[1] = ecl_to_byte(brightness - 0.344136f * colour[0] - 0.714136f * colour[1]);
            pixel[2] = ecl_to_byte(brightness + 1.772f * colour[0]);
        }
    }
}

/* Encodes or decodes an image. Either way, each block ends as what its coefficients decode to. */
static void code_image(
    ecl_scan *scan, const ecl_jpeg_tables *tables, ecl_shape shape, uint8_t *image, uint8_t *scratch) {
    const int colour = shape.channels == 3, side = colour ? 16 : 8;
    const int height = (shape.height + 1) / 2, width = (shape.width + 1) / 2;
    plane planes[3] = {
        {image, shape.height, shape.width, shape.channels, tables, 0},
        {scratch, height, width, 1, tables + 1, 0},
        {scratch + colour * height * width, height, width, 1, tables + 1, 0},
    };
    if (colour && scan->to) to_planes(planes);
    for (int top = 0; top < shape.height; top += side)
        for (int left = 0; left < shape.width; left += side) {
            for (int i = 0; i < (colour ? 4 : 1); i++) code_block(scan, planes, top + i / 2 * 8, left + i % 2 * 8);
            for (int i = 1; i < shape.channels; i++) code_block(scan, planes + i, top / 2, left / 2);
        }
    if (colour) from_planes(planes);
}

uint32_t ecl_jpeg_recode(
    const ecl_jpeg_tables *tables, ecl_shape shape, uint8_t *image, uint8_t *payload, uint32_t room, uint8_t *scratch) {
    ecl_scan scan = {NULL, payload, room, 0, 0, 0, false};
    code_image(&scan, tables, shape, image, scratch);
    ecl_end_scan(&scan);
    return scan.at;
}

bool ecl_jpeg_decode(
    const ecl_jpeg_tables *tables, ecl_shape shape, const uint8_t *payload, uint32_t length, uint8_t *image,
    uint8_t *scratch) {
    ecl_scan scan = {payload, NULL, length, 0, 0, 0, false};
    code_image(&scan, tables, shape, image, scratch);
    return !scan.broken;
}
