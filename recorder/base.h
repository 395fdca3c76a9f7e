/* What every file of the recorder needs. Include it first. */
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "old_glibc.h"
#include "protocol.h"

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MILLISECOND 1000000ull

/* Mapped once and never unmapped, so a callback that outlives its capture has valid memory. */
extern struct shared *shared;

static inline uint64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* CUPTI's own default, and the same in every time namespace. */
static inline uint64_t timestamp(void) { return read_clock(CLOCK_REALTIME); }

static inline uint64_t deadline_in(uint64_t ms) { return read_clock(CLOCK_MONOTONIC) + ms * MILLISECOND; }
static inline bool has_passed(uint64_t deadline) { return read_clock(CLOCK_MONOTONIC) >= deadline; }

static inline void nap(long microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
}

/* Job threads take our locks only through this. */
static inline bool lock_within(pthread_mutex_t *lock, uint64_t ms) {
    uint64_t deadline = deadline_in(ms);
    while (pthread_mutex_trylock(lock) != 0) {
        if (has_passed(deadline)) return false;
        nap(100);
    }
    return true;
}

/* Starts a detached thread with every signal blocked. Returns 0 or an errno. */
int start_thread(void *(*run)(void *), void *argument);

/* Writable memory that costs nothing until it is used, even under mlockall, and is in no core dump. NULL on failure. */
void *map_unlocked(size_t size, int flags, int file);

/* Sets a source's state, and the words that explain it. */
void report(struct source *source, enum source_state state, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A handle on the first loaded library whose file name starts with `prefix`, or NULL.
 * The handle is never closed, so the library stays loaded. */
void *loaded_library(const char *prefix);
