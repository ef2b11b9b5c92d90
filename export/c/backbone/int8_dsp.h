/* The int8 kernels with the DSP instructions of the Cortex-M4, M33 and M7. int8_plain.h says what each does.
 *
 * SXTB16 widens a word's even or odd bytes, and SMLAD adds the two products of two such pairs. The inner loops
 * are assembly, as compilers spill there.
 */
enum { LANES = 1 };
typedef int32_t ints;

INLINE ints splat(int32_t value) { return value; }
INLINE ints load(const int32_t *from) { return *from; }
INLINE ints widen(const int8_t *from) { return *from; }
INLINE void store(int32_t *to, ints value) { *to = value; }
INLINE ints shift_left(ints value, int bits) { return (ints)((uint32_t)value << bits); }

INLINE void store_bytes(int8_t *to, ints value) {
    __asm__("ssat %0, #8, %1" : "=r"(value) : "r"(value));
    *to = (int8_t)value;
}

INLINE ints add_high(ints sum, ints a, ints b) {
    __asm__("smmlar %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
}

INLINE ints gated(ints value, ints gate) {
    __asm__("usat %0, #12, %1" : "=r"(gate) : "r"(gate));
    __asm__("smulwb %0, %1, %2" : "=r"(value) : "r"(value), "r"(gate));
    return value;
}

typedef int32_t __attribute__((may_alias)) word;

INLINE void split(const int8_t *bytes, word *even, word *odd) {
    const int32_t four = *(const word *)(const void *)bytes;
    __asm__("sxtb16 %0, %1" : "=r"(*even) : "r"(four));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(*odd) : "r"(four));
}

/* For each four values: the even and the odd pair of the first window, then those of the next. */
INLINE void pack_tile(int8_t *tile, const int8_t *windows, int count, int length) {
    word *to = (void *)tile;
    for (const int8_t *end = windows + length; windows < end; windows += 4) {
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++, to += 2) split(windows + pixel * length, to, to + 1);
    }
}

/* The loops are whole functions in assembly. They need thirteen registers, and neither GCC nor Clang can always find so
 * many for inline assembly. They leave r9 alone, which some platforms reserve. */
#define ASSEMBLY static __attribute__((naked, noinline, unused))
#define ENTER "push {r4-r8, r10, r11, lr}\n"
#define LEAVE(bytes) "add sp, #" bytes "\npop {r4-r8, r10, r11, pc}"
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* The stack gets the next bias and sums, the tile and its length, how far to rewind the weights, and the biases' end. */
#define FIRST_CHANNEL(weight_bytes)                                                                               \
    ENTER                                                                                                         \
    "ldr lr, [sp, #32]\n"                                                                                         \
    "lsls r4, r3, #3\n"                                                                                           \
    "subs r4, #" weight_bytes "\n"                                                                                \
    "add r5, r0, #32\n"                                                                                           \
    "push {r0-r5}\n"
#define NEXT_CHANNEL                                                                                              \
    "ldrd r0, r1, [sp]\n"                                                                                         \
    "stmia r1!, {r4, r5, r6, r8}\n"                                                                               \
    "ldrd r2, r3, [sp, #16]\n"                                                                                    \
    "sub lr, r2\n"                                                                                                \
    "cmp r0, r3\n"                                                                                                \
    "bne 0b\n"

/* Four weights of one channel at lr, times the tile's four windows at r12. The sums go to r4, r5, r6 and r8, from the
 * registers given. */
#define FOUR_PIXELS(a, b, c)                                                                                      \
    "ldr r11, [lr], #32\n"                                                                                        \
    "sxtb16 r10, r11\n"                                                                                           \
    "sxtb16 r11, r11, ror #8\n"                                                                                   \
    "ldmia r12!, {r0-r3}\n"                                                                                       \
    "smlad r4, r0, r10, " a "\n"                                                                                  \
    "smlad r5, r2, r10, " b "\n"                                                                                  \
    "smlad r4, r1, r11, r4\n"                                                                                     \
    "smlad r5, r3, r11, r5\n"                                                                                     \
    "ldmia r12!, {r0-r3}\n"                                                                                       \
    "smlad r6, r0, r10, " c "\n"                                                                                  \
    "smlad r8, r2, r10, r8\n"                                                                                     \
    "smlad r6, r1, r11, r6\n"                                                                                     \
    "smlad r8, r3, r11, r8\n"
#define FROM_BIAS FOUR_PIXELS("r8", "r8", "r8")
#define FROM_SUMS FOUR_PIXELS("r4", "r5", "r6")

/* A whole tile takes one channel at a time. r7 counts the values left of a window. */
ASSEMBLY void tile_sums(const int32_t *bias, int32_t *sums, const int8_t *tile, int length, const int8_t *weights) {
    __asm__(FIRST_CHANNEL("4")
            "0: ldr r8, [r0], #4\n"
            "strd r0, r1, [sp]\n"
            "ldrd r12, r7, [sp, #8]\n"
            FROM_BIAS
            "tst r7, #4\n"
            "beq 2f\n"
            "subs r7, #8\n"
            "ble 3f\n"
            "1:\n" FROM_SUMS
            "2:\n" FROM_SUMS
            "subs r7, #8\n"
            "bgt 1b\n"
            "3:\n" NEXT_CHANNEL LEAVE("24"));
}

/* Four values of one window in r0 and r1, times the weights of one channel. */
#define ONE_PIXEL(sum, weights)                                                                                   \
    "sxtb16 r10, " weights "\n"                                                                                   \
    "sxtb16 r11, " weights ", ror #8\n"                                                                           \
    "smlad " sum ", r0, r10, " sum "\n"                                                                           \
    "smlad " sum ", r1, r11, " sum "\n"

/* A single pixel takes four channels at a time. */
ASSEMBLY void pixel_sums(const int32_t *bias, int32_t *sums, const int8_t *tile, int length, const int8_t *weights) {
    __asm__(FIRST_CHANNEL("16")
            "0: ldmia r0!, {r4, r5, r6, r8}\n"
            "strd r0, r1, [sp]\n"
            "ldrd r12, r7, [sp, #8]\n"
            "1: ldmia r12!, {r0, r1}\n"
            "ldrd r2, r3, [lr, #8]\n" ONE_PIXEL("r6", "r2") ONE_PIXEL("r8", "r3")
            "ldrd r2, r3, [lr], #32\n" ONE_PIXEL("r4", "r2") ONE_PIXEL("r5", "r3")
            "subs r7, #4\n"
            "bgt 1b\n"
            NEXT_CHANNEL LEAVE("24"));
}

/* A depthwise convolution takes half of a block at a time. Its arguments lie on the stack, at these offsets: the bias
 * at 0, the places at 4, the source at 8, the weights at 12, the zero points at 48 and the sums at 52.
 *
 * r10 is the source and r11 the weights. r12 and lr are the even and the odd zero points, negated, which SXTAB16 adds
 * as it widens. */
#define HALF(channel)                                                                                             \
    "ldrd r10, r11, [sp, #8]\n"                                                                                   \
    "add r10, #" channel "\n"                                                                                     \
    "add r11, #" channel "\n"                                                                                     \
    "ldr r0, [sp, #48]\n"                                                                                         \
    "ldr r0, [r0, #" channel "]\n"                                                                                \
    "movs r1, #0\n"                                                                                               \
    "sxtb16 r12, r0\n"                                                                                            \
    "sxtb16 lr, r0, ror #8\n"                                                                                     \
    "ssub16 r12, r1, r12\n"                                                                                       \
    "ssub16 lr, r1, lr\n"

/* Sums one pixel's window into r4, r5, r6 and r8, from the bias at r0 and the places at r7. */
#define ONE_WINDOW                                                                                                \
    "ldm r0, {r4, r5, r6, r8}\n"                                                                                  \
    "ldrd r0, r1, [r7], #8\n"                                                                                     \
    "1: ldr r0, [r10, r0]\n"                                                                                      \
    "ldr r1, [r11, r1]\n"                                                                                         \
    "sxtab16 r2, r12, r0\n"                                                                                       \
    "sxtb16 r3, r1\n"                                                                                             \
    "smlabb r4, r2, r3, r4\n"                                                                                     \
    "smlatt r6, r2, r3, r6\n"                                                                                     \
    "sxtab16 r2, lr, r0, ror #8\n"                                                                                \
    "sxtb16 r3, r1, ror #8\n"                                                                                     \
    "ldrd r0, r1, [r7], #8\n"                                                                                     \
    "smlabb r5, r2, r3, r5\n"                                                                                     \
    "smlatt r8, r2, r3, r8\n"                                                                                     \
    "cmp r1, #0\n"                                                                                                \
    "bge 1b\n"

/* Goes on until the sums reach `last`, which is at 60 on the stack, after `step`. */
#define FOUR_WINDOWS                                                                                              \
    "0: ldrd r0, r7, [sp]\n" ONE_WINDOW                                                                           \
    "ldrd r0, r1, [sp, #52]\n"                                                                                    \
    "ldr r2, [sp, #60]\n"                                                                                         \
    "add r10, r1\n"                                                                                               \
    "cmp r0, r2\n"                                                                                                \
    "str r8, [r0, #48]\n"                                                                                         \
    "str r6, [r0, #32]\n"                                                                                         \
    "str r5, [r0, #16]\n"                                                                                         \
    "str r4, [r0], #4\n"                                                                                          \
    "str r0, [sp, #52]\n"                                                                                         \
    "bne 0b\n"

ASSEMBLY void tile_window_sums(const int32_t *bias, const place *places, const int8_t *source, const int8_t *weights,
                               const int8_t *zero_points, int32_t *sums, int step, const int32_t *last) {
    __asm__(ENTER "push {r0-r3}\n" HALF("0") FOUR_WINDOWS
            "ldr r1, [sp]\n"
            "adds r0, #48\n"
            "adds r1, #16\n"
            "adds r2, #64\n"
            "str r0, [sp, #52]\n"
            "str r1, [sp]\n"
            "str r2, [sp, #60]\n"
            HALF("4") FOUR_WINDOWS LEAVE("16"));
}

ASSEMBLY void pixel_window_sums(const int32_t *bias, const place *places, const int8_t *source, const int8_t *weights,
                                const int8_t *zero_points, int32_t *sums) {
    __asm__(ENTER "push {r0-r3}\n" HALF("0")
            "ldrd r0, r7, [sp]\n" ONE_WINDOW
            "ldr r0, [sp, #52]\n"
            "stm r0, {r4, r5, r6, r8}\n" HALF("4")
            "ldrd r0, r7, [sp]\n"
            "adds r0, #16\n" ONE_WINDOW
            "ldr r0, [sp, #52]\n"
            "adds r0, #16\n"
            "stm r0, {r4, r5, r6, r8}\n" LEAVE("16"));
}

#pragma GCC diagnostic pop

INLINE void multiply_tile(int32_t *sums, const int8_t *tile, int count, int length, const int8_t *weights,
                          const int32_t *bias) {
    (count == TILE ? tile_sums : pixel_sums)(bias, sums, tile, length, weights);
}

INLINE void multiply_window(int32_t *sums, const place *places, const place *end, const int8_t *source, int count,
                            int step, const int8_t *weights, const int8_t *zero_points, const int32_t *bias) {
    (void)end;
    if (count == TILE)
        tile_window_sums(bias, places, source, weights, zero_points, sums, step, sums + TILE - 1);
    else
        pixel_window_sums(bias, places, source, weights, zero_points, sums);
}
