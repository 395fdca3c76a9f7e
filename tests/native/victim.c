/* A process that notices any harm: `victim MODE`. It exits with 0 on SIGTERM or input, and with 99 if hurt. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (dprintf(2, "line %d, errno %d\n", __LINE__, errno), _exit(99)))

static volatile sig_atomic_t done, counted;
static void finish(int number) { done = 1; }
static void count(int number) { counted++; }
static void ready(void) { dprintf(1, "{\"pid\": %d}\n", getpid()); }

/* Keeps known values in the registers, the carry flag and the red zone, and checks them all the time. */
long hold_registers(long rounds);
#ifdef __x86_64__
__asm__(".intel_syntax noprefix\nhold_registers:\n"
        ".irp r,rbx,rbp,r12,r13,r14,r15\npush \\r\n.endr\n"
        "mov rcx, rdi\nmov eax, 77\nvmovq xmm0, rax\nvpbroadcastq ymm0, xmm0\n"
        ".irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\nvmovdqa ymm\\n, ymm0\nmov [rsp-8-8*\\n], rax\n.endr\n"
        ".irp r,rbx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15\nmov \\r, rax\n.endr\n"
        "stc\n1: loop 1b\njnc 2f\n"
        ".irp r,rax,rbx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15\ncmp \\r, 77\njne 2f\n.endr\n"
        ".irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\ncmp [rsp-8-8*\\n], rax\njne 2f\n"
        "vpxor ymm\\n, ymm\\n, ymm0\nvptest ymm\\n, ymm\\n\njnz 2f\n.endr\n"
        "vextracti128 xmm0, ymm0, 1\nvmovq rax, xmm0\njmp 3f\n2: xor eax, eax\n"
        "3:\n.irp r,r15,r14,r13,r12,rbp,rbx\npop \\r\n.endr\nret\n.att_syntax");
#endif

static void busy(void) {
    for (errno = 1234; !done;) CHECK(hold_registers(200000) == 77 && *(volatile int *)&errno == 1234);
}

static void allocate(void) {
    static unsigned char *blocks[1024];
    for (unsigned seed = 1; !done;) {
        seed = seed * 1103515245 + 12345;
        unsigned slot = seed >> 8 & 1023;
        CHECK(!blocks[slot] || blocks[slot][0] == (slot & 255));
        free(blocks[slot]);
        blocks[slot] = calloc(1, 1 + (seed >> 18));
        blocks[slot][0] = slot & 255;
    }
}

static void on_a_stack_of(size_t bytes) {
    static ucontext_t outer, inner;
    static char for_signals[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = for_signals, .ss_size = sizeof for_signals}, NULL);
    char *memory = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memory, 4096, PROT_NONE);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = memory + 4096, .ss_size = bytes};
    inner.uc_link = &outer;
    makecontext(&inner, busy, 0);
    swapcontext(&outer, &inner);
}

static void busy_in_handler(int number) { ready(), busy(); }

/* Each child loads a library, which fails if it was forked in the middle of another dlopen. */
static void fork_always(void) {
    for (int status; !done;) {
        pid_t child = fork();
        if (!child) _exit(!dlopen("libm.so.6", RTLD_NOW));
        while (waitpid(child, &status, 0) < 0) CHECK(errno == EINTR && done);
        CHECK(status == 0);
    }
}

/* Often running, but inside a write that a stop would cut short. */
static void *write_blocks(void *unused) {
    static char block[4 << 20];
    int ends[2];
    CHECK(pipe(ends) == 0);
    if (!fork()) {
        for (close(ends[1]); read(ends[0], block, sizeof block) > 0;) continue;
        _exit(0);
    }
    while (!done) CHECK(write(ends[1], block, sizeof block) == sizeof block || done);
    return NULL;
}

static void *idle(void *unused) {
    while (!done) pause();
    return NULL;
}

/* Each blocks until there is input, or SIGTERM where it cannot wait for input, and says whether it ended well. */
static int sleep_in(const char *call) {
    struct pollfd input = {0, POLLIN};
    struct epoll_event event = {EPOLLIN};
    struct timespec hour = {3600};
    int poller = epoll_create1(0), pair[2];
    char bytes[2];
    fd_set inputs = {{1}};
    sigset_t none, term;
    sigemptyset(&none), sigemptyset(&term), sigaddset(&term, SIGTERM);
    epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
#define IS(name) (strcmp(call, name) == 0)
    if (IS("read")) return read(0, bytes, 1) == 1;
    if (IS("poll")) return poll(&input, 1, 3600000) == 1;
    if (IS("select")) return select(1, &inputs, NULL, NULL, &(struct timeval){3600}) == 1;
    if (IS("ppoll")) return sigprocmask(SIG_BLOCK, &term, NULL), ppoll(&input, 1, &hour, &none) == 1 &&
                            sigprocmask(SIG_BLOCK, NULL, &none) == 0 && sigismember(&none, SIGTERM);
    if (IS("epoll")) return epoll_wait(poller, &event, 1, -1) == 1;
    if (IS("epoll-hour")) return epoll_wait(poller, &event, 1, 3600000) == 1;
    if (IS("epoll-ticks")) {
        int result;
        while ((result = epoll_wait(poller, &event, 1, 20)) == 0) continue;
        return result == 1;
    }
    if (IS("nanosleep")) return nanosleep(&hour, NULL) < 0 && done;
    if (IS("pause")) return pause(), done;
    if (IS("sigwait")) return sigprocmask(SIG_BLOCK, &term, NULL), sigwaitinfo(&term, NULL) == SIGTERM;
    if (IS("wait")) return (fork() ?: (_exit(read(0, bytes, 1) != 1), 0)) == wait(NULL);
    if (IS("recv-timeout")) {
        setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3600}, sizeof(struct timeval));
        return recv(pair[0], bytes, 1, 0) < 0 && done;
    }
    if (IS("recv-all")) return write(pair[1], "x", 1) && recv(pair[0], bytes, 2, MSG_WAITALL) == 1 && done;
    if (IS("write")) return write(pair[0], calloc(1, 1 << 24), 1 << 24) > 0 && done;
    return 0;
}

int main(int count_of_arguments, char **arguments) {
    const char *call = arguments[1];
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = finish, .sa_flags = SA_ONSTACK}, NULL);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = busy_in_handler}, NULL);
    pthread_t thread;
    if (IS("fork")) pthread_create(&thread, NULL, idle, NULL);
    if (IS("handler")) return raise(SIGUSR1);
    ready();
    if (IS("busy")) busy();
    else if (IS("malloc")) allocate();
    else if (IS("tiny-stack")) on_a_stack_of(1024);
    else if (IS("full-stack")) on_a_stack_of(288);
    else if (IS("writer")) pthread_create(&thread, NULL, write_blocks, NULL), pthread_join(thread, NULL);
    else if (IS("last-thread")) sleep_in("read"), pthread_exit(NULL);
    else if (IS("fork")) fork_always();
    else CHECK(sleep_in(call));
    dprintf(1, "{\"signals\": %d}\n", counted);
}
