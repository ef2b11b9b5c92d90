/* The int8 kernels with the DSP instructions of the Cortex-M4, M33 and M7. int8_plain.h says what each does.
 *
 * SXTB16 widens a word's even or odd bytes, and SMLAD adds the two products of two such pairs. The inner loops
 * are assembly, as they need thirteen registers and compilers spill there.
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

#define NEXT_WEIGHTS                                                                                              \
    "ldr %[odd], [%[w]], #32\n"                                                                                   \
    "sxtb16 %[even], %[odd]\n"                                                                                    \
    "sxtb16 %[odd], %[odd], ror #8\n"
#define TWO_PIXELS(one, other)                                                                                    \
    "ldmia %[x]!, {r0-r3}\n"                                                                                      \
    "smlad " one ", r0, %[even], " one "\n"                                                                       \
    "smlad " other ", r2, %[even], " other "\n"                                                                   \
    "smlad " one ", r1, %[odd], " one "\n"                                                                        \
    "smlad " other ", r3, %[odd], " other "\n"
#define FOUR_PIXELS NEXT_WEIGHTS TWO_PIXELS("%[a]", "%[b]") TWO_PIXELS("%[c]", "%[d]")
#define NEXT_CHANNEL(sum, offset)                                                                                 \
    "ldr r2, [%[w], #" offset "]\n"                                                                               \
    "sxtb16 r3, r2\n"                                                                                             \
    "sxtb16 r2, r2, ror #8\n"                                                                                     \
    "smlad " sum ", r0, r3, " sum "\n"                                                                            \
    "smlad " sum ", r1, r2, " sum "\n"

/* A whole tile takes one channel at a time, and a single pixel four. */
INLINE void multiply_tile(int32_t *sums, const int8_t *tile, int count, int length, const int8_t *weights,
                          const int32_t *bias) {
    for (int channel = 0; channel < ECL_BLOCK; channel += TILE / count, sums += 4) {
        const int8_t *x = tile, *w = weights + 4 * channel;
        int32_t a = bias[channel], b = a, c = a, d = a, even, odd, left = length;
        if (count == TILE) {
            __asm__("tst %[left], #4\n"
                    "bne 2f\n"
                    "1:\n" FOUR_PIXELS "2:\n" FOUR_PIXELS "subs %[left], #8\n"
                    "bgt 1b"
                    : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [x] "+r"(x), [w] "+r"(w),
                      [left] "+r"(left), [even] "=&r"(even), [odd] "=&r"(odd)
                    :
                    : "r0", "r1", "r2", "r3", "cc", "memory");
        } else {
            b = bias[channel + 1], c = bias[channel + 2], d = bias[channel + 3];
            __asm__("1: ldmia %[x]!, {r0, r1}\n" NEXT_CHANNEL("%[a]", "0") NEXT_CHANNEL("%[b]", "4")
                        NEXT_CHANNEL("%[c]", "8") NEXT_CHANNEL("%[d]", "12") "add %[w], #32\n"
                    "subs %[left], #4\n"
                    "bgt 1b"
                    : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [x] "+r"(x), [w] "+r"(w), [left] "+r"(left)
                    :
                    : "r0", "r1", "r2", "r3", "cc", "memory");
        }
        sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
    }
}

/* Sums one pixel's window for four channels, into r4, r5, r6 and r8. r10 is its source and r11 the weights. r12 and
 * lr are the even and the odd zero points, negated, which SXTAB16 adds as it widens.
 *
 * The registers are named, as GCC 12 cannot always find so many. The last is r7 or r9, since either may be reserved. */
#define ONE_WINDOW                                                                                                \
    "2: ldr r0, %[bias]\n"                                                                                        \
    "ldm r0, {r4, r5, r6, r8}\n"                                                                                  \
    "ldr %[at], %[places]\n"                                                                                      \
    "ldrd r0, r1, [%[at]], #8\n"                                                                                  \
    "1: ldr r0, [r10, r0]\n"                                                                                      \
    "ldr r1, [r11, r1]\n"                                                                                         \
    "sxtab16 r2, r12, r0\n"                                                                                       \
    "sxtb16 r3, r1\n"                                                                                             \
    "smlabb r4, r2, r3, r4\n"                                                                                     \
    "smlatt r6, r2, r3, r6\n"                                                                                     \
    "sxtab16 r2, lr, r0, ror #8\n"                                                                                \
    "sxtb16 r3, r1, ror #8\n"                                                                                     \
    "ldrd r0, r1, [%[at]], #8\n"                                                                                  \
    "smlabb r5, r2, r3, r5\n"                                                                                     \
    "smlatt r8, r2, r3, r8\n"                                                                                     \
    "cmp r1, #0\n"                                                                                                \
    "bge 1b\n"                                                                                                    \
    "ldr r0, %[to]\n"
#define WINDOW_OPERANDS                                                                                           \
    : [at] "+&r"(at), [to] "+m"(to)                                                                               \
    : "m"(start), [bias] "m"(bias), [places] "m"(places), [step] "m"(step), [last] "m"(last)                      \
    : "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r8", "r10", "r11", "r12", "lr", "cc", "memory"

INLINE void multiply_window(int32_t *sums, const place *places, const place *end, const int8_t *source, int count,
                            int step, const int8_t *weights, const int8_t *zero_points, const int32_t *bias) {
    (void)end;
    for (int channel = 0; channel < ECL_BLOCK; channel += 4, bias += 4) {
        word even, odd;
        split(zero_points + channel, &even, &odd);
        __asm__("ssub16 %0, %1, %0" : "+r"(even) : "r"(0) : "cc");
        __asm__("ssub16 %0, %1, %0" : "+r"(odd) : "r"(0) : "cc");
        const struct {
            const int8_t *source, *weights;
            int32_t even, odd;
        } start = {source + channel, weights + channel, even, odd};
        const void *at = &start;
        int32_t *to = sums + channel * count, *last = to + count - 1;
        if (count == TILE)
            __asm__ volatile("ldm %[at], {r10, r11, r12, lr}\n" ONE_WINDOW "ldr r1, %[step]\n"
                             "ldr r2, %[last]\n"
                             "add r10, r1\n"
                             "cmp r0, r2\n"
                             "str r8, [r0, #48]\n"
                             "str r6, [r0, #32]\n"
                             "str r5, [r0, #16]\n"
                             "str r4, [r0], #4\n"
                             "str r0, %[to]\n"
                             "bne 2b" WINDOW_OPERANDS);
        else
            __asm__ volatile("ldm %[at], {r10, r11, r12, lr}\n" ONE_WINDOW "stm r0, {r4, r5, r6, r8}" WINDOW_OPERANDS);
    }
}
