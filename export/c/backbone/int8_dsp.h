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

/* The loops name all of their thirteen registers, and take their operands from the stack: at some levels of
 * optimisation, GCC 12 cannot find so many itself. r7 may be the frame pointer, and r9 the base of the data. */
#if defined(__PIC__) || defined(__ARM_RWPI)
#define SPARE "r7"
#else
#define SPARE "r9"
#endif
#define CLOBBERED "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r8", "r10", "r11", "r12", "lr", SPARE, "cc", "memory"

/* Two operands, which one LDRD loads. */
typedef struct {
    uintptr_t first, second;
} __attribute__((aligned(8))) pair;
#define PAIR(first, second) {(uintptr_t)(first), (uintptr_t)(second)}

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

/* Four values of one window in r0 and r1, times the weights of one channel. */
#define ONE_PIXEL(sum, weights)                                                                                   \
    "sxtb16 r10, " weights "\n"                                                                                   \
    "sxtb16 r11, " weights ", ror #8\n"                                                                           \
    "smlad " sum ", r0, r10, " sum "\n"                                                                           \
    "smlad " sum ", r1, r11, " sum "\n"

/* A whole tile takes one channel at a time, and a single pixel four. SPARE counts the bytes left of a window. */
INLINE void multiply_tile(int32_t *sums, const int8_t *tile, int count, int length, const int8_t *weights,
                          const int32_t *bias) {
    pair next = PAIR(bias, sums), windows = PAIR(tile, length);
    pair ends = PAIR(length * ECL_BLOCK - 4 * TILE / count, bias + ECL_BLOCK); /* how far to rewind, and when to stop */
    if (count == TILE)
        __asm__ volatile("ldr lr, %[weights]\n"
                         "ldrd r0, r1, %[next]\n"
                         "0: ldr r8, [r0], #4\n"
                         "strd r0, r1, %[next]\n"
                         "ldrd r12, " SPARE ", %[windows]\n" FROM_BIAS "tst " SPARE ", #4\n"
                         "beq 2f\n"
                         "subs " SPARE ", #8\n"
                         "ble 3f\n"
                         "1:\n" FROM_SUMS "2:\n" FROM_SUMS "subs " SPARE ", #8\n"
                         "bgt 1b\n"
                         "3: ldrd r0, r1, %[next]\n"
                         "stmia r1!, {r4, r5, r6, r8}\n"
                         "ldrd r2, r3, %[ends]\n"
                         "sub lr, r2\n"
                         "cmp r0, r3\n"
                         "bne 0b"
                         : [next] "+m"(next)
                         : [weights] "m"(weights), [windows] "m"(windows), [ends] "m"(ends)
                         : CLOBBERED);
    else
        __asm__ volatile("ldr lr, %[weights]\n"
                         "ldrd r0, r1, %[next]\n"
                         "0: ldmia r0!, {r4, r5, r6, r8}\n"
                         "strd r0, r1, %[next]\n"
                         "ldrd r12, " SPARE ", %[windows]\n"
                         "1: ldmia r12!, {r0, r1}\n"
                         "ldrd r2, r3, [lr, #8]\n" ONE_PIXEL("r6", "r2") ONE_PIXEL("r8", "r3")
                         "ldrd r2, r3, [lr], #32\n" ONE_PIXEL("r4", "r2") ONE_PIXEL("r5", "r3")
                         "subs " SPARE ", #4\n"
                         "bgt 1b\n"
                         "ldrd r0, r1, %[next]\n"
                         "stmia r1!, {r4, r5, r6, r8}\n"
                         "ldrd r2, r3, %[ends]\n"
                         "sub lr, r2\n"
                         "cmp r0, r3\n"
                         "bne 0b"
                         : [next] "+m"(next)
                         : [weights] "m"(weights), [windows] "m"(windows), [ends] "m"(ends)
                         : CLOBBERED);
}

/* Sums one pixel's window for four channels, into r4, r5, r6 and r8. r10 is its source, r11 the weights, and SPARE the
 * next place. r12 and lr are the even and the odd zero points, negated, which SXTAB16 adds as it widens. */
#define ONE_WINDOW                                                                                                \
    "ldrd r10, r11, %[arrays]\n"                                                                                  \
    "ldrd r12, lr, %[zeros]\n"                                                                                    \
    "0: ldrd r0, " SPARE ", %[start]\n"                                                                           \
    "ldm r0, {r4, r5, r6, r8}\n"                                                                                  \
    "ldrd r0, r1, [" SPARE "], #8\n"                                                                              \
    "1: ldr r0, [r10, r0]\n"                                                                                      \
    "ldr r1, [r11, r1]\n"                                                                                         \
    "sxtab16 r2, r12, r0\n"                                                                                       \
    "sxtb16 r3, r1\n"                                                                                             \
    "smlabb r4, r2, r3, r4\n"                                                                                     \
    "smlatt r6, r2, r3, r6\n"                                                                                     \
    "sxtab16 r2, lr, r0, ror #8\n"                                                                                \
    "sxtb16 r3, r1, ror #8\n"                                                                                     \
    "ldrd r0, r1, [" SPARE "], #8\n"                                                                              \
    "smlabb r5, r2, r3, r5\n"                                                                                     \
    "smlatt r8, r2, r3, r8\n"                                                                                     \
    "cmp r1, #0\n"                                                                                                \
    "bge 1b\n"                                                                                                    \
    "ldr r0, %[to]\n"

INLINE void multiply_window(int32_t *sums, const place *places, const place *end, const int8_t *source, int count,
                            int step, const int8_t *weights, const int8_t *zero_points, const int32_t *bias) {
    (void)end;
    UNROLLED
    for (int channel = 0; channel < ECL_BLOCK; channel += 4) {
        word even, odd;
        split(zero_points + channel, &even, &odd);
        __asm__("ssub16 %0, %1, %0" : "+r"(even) : "r"(0) : "cc");
        __asm__("ssub16 %0, %1, %0" : "+r"(odd) : "r"(0) : "cc");
        int32_t *to = sums + channel * count;
        pair arrays = PAIR(source + channel, weights + channel), zeros = PAIR(even, odd);
        pair start = PAIR(bias + channel, places);
        if (count == TILE) {
            pair pixels = PAIR(step, to + TILE - 1);
            __asm__ volatile(ONE_WINDOW "ldrd r1, r2, %[pixels]\n"
                                        "add r10, r1\n"
                                        "cmp r0, r2\n"
                                        "str r8, [r0, #48]\n"
                                        "str r6, [r0, #32]\n"
                                        "str r5, [r0, #16]\n"
                                        "str r4, [r0], #4\n"
                                        "str r0, %[to]\n"
                                        "bne 0b"
                             : [to] "+m"(to)
                             : [arrays] "m"(arrays), [zeros] "m"(zeros), [start] "m"(start), [pixels] "m"(pixels)
                             : CLOBBERED);
        } else {
            __asm__ volatile(ONE_WINDOW "stm r0, {r4, r5, r6, r8}"
                             :
                             : [to] "m"(to), [arrays] "m"(arrays), [zeros] "m"(zeros), [start] "m"(start)
                             : CLOBBERED);
        }
    }
}
