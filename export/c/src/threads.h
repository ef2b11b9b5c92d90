/* Sharing work among threads, on a host, in a build with `-pthread -DEDGECL_THREADS`.
 *
 * The terms of a sum are always added in the same order, so the results have the same bits for any number of threads.
 * In other builds there is one share of everything, which the compiler folds away.
 */
#ifndef ECL_THREADS_H
#define ECL_THREADS_H

#include "numbers.h"

typedef struct {
    int from, to; /* `to` is the first that is left out */
} ecl_range;

/* Does the `own` part of a job. */
typedef void ecl_task(const void *job, ecl_range own);

/* One of `shares` nearly equal ranges of `count` things. Each starts at a multiple of `unit`. */
static inline ecl_range ecl_share(int count, int unit, int share, int shares) {
    const int64_t units = (count + unit - 1) / unit;
    const int from = (int)(units * share / shares) * unit, to = (int)(units * (share + 1) / shares) * unit;
    return (ecl_range){from, ECL_LESSER(to, count)};
}

#ifdef EDGECL_THREADS

/* Uses at most this many from now on, and gives the number that it will use. It is 1 at first. */
int ecl_use_threads(int count);
/* Waits until the other threads have ended, which takes milliseconds. Only then may the library be unloaded. */
void ecl_end_threads(void);

/* The number of threads for this much work, which has at most `pieces` pieces. A share is not split again. */
int ecl_shares(int64_t macs, int pieces);
/* Runs the task on each ecl_share of `count` things, and returns when all are done. */
void ecl_split(ecl_task *task, const void *job, int count, int unit, int shares);

#else

static inline int ecl_shares(int64_t macs, int pieces) { return (void)macs, (void)pieces, 1; }
#define ecl_split(task, job, count, unit, shares) ((void)(shares), task(job, (ecl_range){0, count}))

#endif

#endif
