/* Checks threads.c on its own. Link it with --wrap=pthread_create. A failure aborts, or hangs until the alarm. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "threads.h"

enum { THREADS = 3, COUNT = 101, SECONDS = 60 };

static int visits[COUNT], begun;
static bool refusing;

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *), void *argument) {
    return refusing ? EAGAIN : __real_pthread_create(thread, options, run, argument);
}

/* With `together`, no share ends until all have begun, and so each needs a thread of its own. */
static void visit(const void *together, ecl_range own) {
    assert(own.from % 4 == 0 && ecl_shares(INT64_MAX, COUNT) == 1);
    __atomic_add_fetch(&begun, 1, __ATOMIC_RELAXED);
    while (*(const bool *)together && __atomic_load_n(&begun, __ATOMIC_RELAXED) < THREADS) sched_yield();
    for (int i = own.from; i < own.to; i++) visits[i]++;
}

static void visit_each_once(bool together) {
    begun = 0;
    ecl_split(visit, &together, COUNT, 4, ecl_shares(INT64_MAX, COUNT));
    assert(begun == THREADS);
    for (int i = 0; i < COUNT; i++) assert(visits[i]-- == 1);
}

int main(void) {
    int status;
    alarm(SECONDS);
    assert(ecl_use_threads(0) == 1 && ecl_use_threads(1024) == 32 && ecl_use_threads(THREADS) == THREADS);
    visit_each_once(true);
    for (int turn = 0; turn < 1000; turn++) visit_each_once(false);
    ecl_end_threads();

    refusing = true; /* the caller does all the work, and tries again the next time */
    visit_each_once(false);
    refusing = false;
    visit_each_once(true);

    if (!fork()) { /* while the helpers still watch */
        alarm(SECONDS);
        visit_each_once(true);
        ecl_end_threads();
        _exit(0);
    }
    assert(wait(&status) > 0 && status == 0);
    ecl_end_threads();
    return 0;
}
