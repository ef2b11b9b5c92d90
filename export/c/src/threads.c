/* The threads that help the caller's, on POSIX.
 *
 * A step splits its work hundreds of times, so helpers watch for it and never sleep; they end when none has come
 * for a while. The caller takes back each share that its helper has not begun. So where the cores are busy it seldom
 * waits, whereas a barrier, such as OpenMP's, waits each time for every thread to be scheduled.
 */
#ifdef EDGECL_THREADS
#define _POSIX_C_SOURCE 200809L
#endif

#include "threads.h"

#ifdef EDGECL_THREADS

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

/* The least work for a thread, in MACs: some microseconds. Tests lower it, so that small networks are split too. */
#ifndef ECL_LEAST_SHARE
#define ECL_LEAST_SHARE 200000
#endif

enum { MOST_THREADS = 32 };
enum { IDLE_MICROSECONDS = 2000 /* until a helper ends */, SPIN_MICROSECONDS = 300 /* until the caller yields */ };
enum { ABSENT, IDLE, OFFERED, WORKING };

typedef struct {
    int state; /* both threads change it */
    bool joinable;
    pthread_t thread;
} helper;

static helper helpers[MOST_THREADS]; /* by share; the first is the caller's, and needs none */
static int threads = 1;
static pid_t process;
static struct {
    ecl_task *task; /* null between splits */
    const void *job;
    int count, unit, shares;
} split;

static int64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int state_of(helper *own) { return __atomic_load_n(&own->state, __ATOMIC_ACQUIRE); }

static int set_state(helper *own, int state) { return __atomic_exchange_n(&own->state, state, __ATOMIC_ACQ_REL); }

static bool change_state(helper *own, int from, int to) {
    return state_of(own) == from && __sync_bool_compare_and_swap(&own->state, from, to);
}

static void run_share(int share) { split.task(split.job, ecl_share(split.count, split.unit, share, split.shares)); }

static void *help(void *argument) {
    helper *own = argument;
    for (int64_t idle_since = microseconds();;) {
        if (change_state(own, OFFERED, WORKING)) {
            run_share((int)(own - helpers));
            set_state(own, IDLE);
            idle_since = microseconds();
        } else if (microseconds() - idle_since > IDLE_MICROSECONDS && change_state(own, IDLE, ABSENT)) {
            return NULL;
        } else {
            sched_yield();
        }
    }
}

static void join(helper *own) {
    if (own->joinable) pthread_join(own->thread, NULL);
    own->joinable = false;
}

/* A child of fork() has none of its parent's threads. */
static void forget_other_processes(void) {
    const pid_t own = getpid();
    for (int share = 1; share < MOST_THREADS && own != process; share++) helpers[share] = (helper){.state = ABSENT};
    process = own;
}

static void offer(helper *own) {
    if (set_state(own, OFFERED) != ABSENT) return;
    join(own);
    own->joinable = !pthread_create(&own->thread, NULL, help, own);
}

static void wait_for(helper *own) {
    for (const int64_t start = microseconds(); state_of(own) == WORKING;)
        if (microseconds() - start > SPIN_MICROSECONDS) sched_yield();
}

int ecl_use_threads(int count) { return threads = ECL_GREATER(1, ECL_LESSER(count, MOST_THREADS)); }

void ecl_end_threads(void) {
    forget_other_processes();
    for (int share = 1; share < MOST_THREADS; share++) join(helpers + share);
}

int ecl_shares(int64_t macs, int pieces) {
    const int64_t shares = ECL_LESSER(macs / ECL_LEAST_SHARE, ECL_LESSER(pieces, threads));
    return shares > 1 && !split.task ? (int)shares : 1;
}

void ecl_split(ecl_task *task, const void *job, int count, int unit, int shares) {
    if (shares == 1) {
        task(job, (ecl_range){0, count});
        return;
    }
    forget_other_processes();
    split.task = task, split.job = job, split.count = count, split.unit = unit, split.shares = shares;
    for (int share = 1; share < shares; share++) offer(helpers + share);
    run_share(0);
    for (int share = 1; share < shares; share++)
        if (change_state(helpers + share, OFFERED, helpers[share].joinable ? IDLE : ABSENT)) run_share(share);
    for (int share = 1; share < shares; share++) wait_for(helpers + share);
    split.task = NULL;
}

#endif
