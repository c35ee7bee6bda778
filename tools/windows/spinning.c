/* Waits for mingw's OpenMP that spin before they sleep, as Linux's do. Without them a thread sleeps
 * at every barrier, and waking it takes longer than a small kernel. The linker puts these in place
 * of the functions that OpenMP calls. */
#define _WIN32_WINNT 0x0602
#include <pthread.h>
#include <windows.h>

#define SPINS 20000 /* under a millisecond */

/* A semaphore is its count, which fits in the pointer that OpenMP has set aside for one. */
typedef volatile LONG Count;

static int take(Count *count) {
    LONG seen = *count;
    return seen > 0 && InterlockedCompareExchange(count, seen - 1, seen) == seen;
}

int __wrap_sem_init(Count *count, int is_shared, unsigned value) {
    *count = value;
    return 0;
}

int __wrap_sem_destroy(Count *count) { return 0; }

int __wrap_sem_getvalue(Count *count, int *value) {
    *value = *count;
    return 0;
}

int __wrap_sem_trywait(Count *count) { return take(count) ? 0 : -1; }

int __wrap_sem_post(Count *count) {
    InterlockedIncrement(count);
    WakeByAddressSingle((void *)count);
    return 0;
}

int __wrap_sem_wait(Count *count) {
    LONG empty = 0;
    for (int spin = 0; spin < SPINS; spin++) {
        if (take(count)) return 0;
        YieldProcessor();
    }
    while (!take(count)) WaitOnAddress(count, &empty, sizeof empty, INFINITE);
    return 0;
}

int __real_pthread_mutex_lock(pthread_mutex_t *mutex);

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex) {
    for (int spin = 0; spin < SPINS; spin++) {
        if (pthread_mutex_trylock(mutex) == 0) return 0;
        YieldProcessor();
    }
    return __real_pthread_mutex_lock(mutex);
}
