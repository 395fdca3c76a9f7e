/* What `gputap run` preloads. It loads the recorder into those processes that load torch or CUDA; in
 * shells and other programs it starts no thread and opens no file. */
#define DEFINES_DLOPEN
#include "base.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *open_library(const char *path, int flags);

static open_library *real_dlopen;
static _Atomic bool settled;

static bool does_the_work(const char *path) {
    return path && (strstr(path, "libtorch") || strstr(path, "/torch/") || strstr(path, "libcuda.so"));
}

static void load_recorder(void) {
    if (atomic_exchange(&settled, true)) return;
    const char *disabled = getenv("GPUTAP_DISABLE");
    Dl_info self;
    if ((disabled && strcmp(disabled, "1") == 0) || !dladdr(&settled, &self)) return;
    const char *slash = strrchr(self.dli_fname, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libgputap_recorder.so", slash ? (int)(slash - self.dli_fname) : 0, self.dli_fname);
    void *recorder = real_dlopen(path, RTLD_NOW | RTLD_LOCAL);
    int (*start)(int in_children) = recorder ? dlsym(recorder, "gputap_start") : NULL;
    if (start) start(1);
    dlerror(); /* the job must not find an error of ours */
}

__attribute__((used)) open_library *before_dlopen(const char *path) {
    int job_errno = errno;
    if (!real_dlopen) real_dlopen = dlsym(RTLD_NEXT, "dlopen");
    if (does_the_work(path)) load_recorder();
    errno = job_errno;
    return real_dlopen;
}

/* dlopen searches by its caller's address, so we jump to the real one and do not call it. */
__asm__(".pushsection .text\n.globl dlopen\n.type dlopen, %function\n.balign 16\ndlopen:\n"
#ifdef __x86_64__
        "endbr64\npush %rdi\npush %rsi\npush %rsi\ncall before_dlopen\npop %rsi\npop %rsi\npop %rdi\njmp *%rax\n"
#else
        "hint 34\nstp x0, x1, [sp, -32]!\nstr x30, [sp, 16]\nbl before_dlopen\nmov x16, x0\n"
        "ldr x30, [sp, 16]\nldp x0, x1, [sp], 32\nbr x16\n"
#endif
        ".popsection");

static int is_linked_in(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size, (void)data;
    return does_the_work(library->dlpi_name);
}

__attribute__((constructor)) static void at_start(void) {
    if (dl_iterate_phdr(is_linked_in, NULL)) before_dlopen("libtorch");
}
