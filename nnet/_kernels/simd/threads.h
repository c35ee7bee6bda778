/* What the operating system tells of threads: their clocks, and how many it will start. */
#ifndef NNET_THREADS_H
#define NNET_THREADS_H

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

static inline double read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static inline double wall_seconds(void) { return read_clock(CLOCK_MONOTONIC); }

/* The time that this thread has had a core. Reading it takes about a microsecond. Windows counts it
 * in ticks of 16 ms, far longer than a kernel, so there a task's whole time counts as work. */
#ifdef _WIN32
static inline double core_seconds(void) { return wall_seconds(); }
#else
static inline double core_seconds(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }
#endif

/* OpenMP keeps a pool for each thread that calls it, as large as that caller's last team. */
static inline int *pool_size(void) {
    static _Thread_local int size = 1;
    return &size;
}

static inline void *wait_at_gate(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* Starts up to so many threads at once, ends them, and counts them. A `stack` of 0 is the default. */
static inline int startable_threads(int wanted, size_t stack) {
    pthread_t *threads = malloc(wanted * sizeof(pthread_t));
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_attr_t attributes;
    int started = 0;
    pthread_attr_init(&attributes);
    if (stack) pthread_attr_setstacksize(&attributes, stack);
    pthread_mutex_lock(&gate);
    while (threads && started < wanted &&
           pthread_create(threads + started, &attributes, wait_at_gate, &gate) == 0)
        started++;
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < started; i++) pthread_join(threads[i], NULL);
    pthread_attr_destroy(&attributes);
    free(threads);
    return started;
}

#endif
