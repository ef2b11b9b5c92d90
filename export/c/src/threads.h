/* Sharing work among threads, on a host, in a build with `-fopenmp -DEDGECL_THREADS`.
 *
 * No sum is ever split, so the results have the same bits for any number of threads. In other builds there is one
 * share of everything, which the compiler folds away.
 */
#ifndef ECL_THREADS_H
#define ECL_THREADS_H

#include "numbers.h"

typedef struct {
    int from, to; /* `to` is the first that is left out */
} ecl_range;

#ifdef EDGECL_THREADS
#ifndef _OPENMP
#error "EDGECL_THREADS needs -fopenmp"
#endif

#include <omp.h>

extern int ecl_threads; /* at least 1; the program defines it */

/* The least work for a thread, in MACs: some microseconds. Tests lower it, so that small networks are split too. */
#ifndef ECL_LEAST_SHARE
#define ECL_LEAST_SHARE 200000
#endif

/* The number of threads for this much work, which has at most `pieces` pieces. A share is not split again. */
static inline int ecl_shares(int64_t macs, int pieces) {
    int64_t shares = ECL_LESSER(macs / ECL_LEAST_SHARE, ECL_LESSER(pieces, ecl_threads));
    return shares > 1 && !omp_in_parallel() ? (int)shares : 1;
}

/* Makes the call for each `share` below `shares`, on a thread of its own. A single share skips OpenMP's overhead. */
#define ECL_PRAGMA(text) _Pragma(#text)
#define ECL_FOR_EACH_SHARE(share, shares, call) \
    do { \
        if (shares == 1) { \
            const int share = 0; \
            call; \
            break; \
        } \
        ECL_PRAGMA(omp parallel for num_threads(shares) schedule(static)) \
        for (int share = 0; share < shares; share++) call; \
    } while (0)

#else
static inline int ecl_shares(int64_t macs, int pieces) { return (void)macs, (void)pieces, 1; }
#define ECL_FOR_EACH_SHARE(share, shares, call) for (int share = 0; share < shares; share++) call
#endif

enum { ECL_VALUE_MACS = 8 }; /* a pass over one value takes about as long as this many MACs */

/* One of `shares` nearly equal ranges of `count` things. Each starts at a multiple of `unit`. */
static inline ecl_range ecl_share(int count, int unit, int share, int shares) {
    if (shares == 1) return (ecl_range){0, count};
    const int64_t units = (count + unit - 1) / unit;
    const int from = (int)(units * share / shares) * unit, to = (int)(units * (share + 1) / shares) * unit;
    return (ecl_range){from, share + 1 == shares ? count : to};
}

#endif
