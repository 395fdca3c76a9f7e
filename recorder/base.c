#include "base.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

struct shared *shared;

int start_thread(void *(*run)(void *), void *argument) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error) pthread_detach(thread);
    return error;
}

void *map_unlocked(size_t size, int flags, int file) {
    void *memory = mmap(NULL, size, PROT_NONE, flags, file, 0);
    if (memory == MAP_FAILED) return NULL;
    munlock(memory, size);
    madvise(memory, size, MADV_DONTDUMP);
    if (mprotect(memory, size, PROT_READ | PROT_WRITE) == 0) return memory;
    munmap(memory, size);
    return NULL;
}

void report(struct source *source, enum source_state state, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(source->detail, sizeof source->detail, format, arguments);
    va_end(arguments);
    source->state = state;
}

struct search {
    const char *prefix;
    char path[PATH_MAX];
};

static int match_library(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    const char *slash = strrchr(library->dlpi_name, '/');
    const char *file = slash ? slash + 1 : library->dlpi_name;
    if (strncmp(file, search->prefix, strlen(search->prefix)) != 0) return 0;
    snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
    return 1;
}

void *loaded_library(const char *prefix) {
    struct search search = {.prefix = prefix};
    /* dlopen also waits for a library that another thread is still initialising. */
    return dl_iterate_phdr(match_library, &search) ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}
