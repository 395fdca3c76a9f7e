#include "process_end.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>

static _Atomic unsigned *thread_count;

bool python_is_ending(void (*at_end)(void)) {
    static bool is_registered;
    int (*is_initialized)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    int (*at_exit)(void (*)(void)) = dlsym(RTLD_DEFAULT, "Py_AtExit");
    if (!is_initialized || !at_exit) return false;
    /* A program that only links Python may never have started it. */
    if (!is_initialized()) return loaded_library("libtorch_python.so");
    if (!is_registered) at_exit(at_end);
    is_registered = true;
    return false;
}

void find_thread_count(void) { thread_count = dlsym(RTLD_DEFAULT, "__nptl_nthreads"); }

bool can_hide_thread(void) { return thread_count; }

void hide_thread(void) {
    if (thread_count) --*thread_count;
}

bool is_last_thread(void) {
    /* A main thread that has ended stays listed, but has no program any more. No file is opened here. */
    const unsigned links_with_two_threads = 4;
    struct stat tasks;
    char byte;
    return syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) == 0 &&
           tasks.st_nlink == links_with_two_threads && readlink("/proc/self/exe", &byte, 1) < 0 && errno == ENOENT;
}
