#include "control.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "channel.h"
#include "cuda_driver.h"
#include "cupti_detach.h"
#include "cupti_session.h"
#include "torch_ops.h"

#define TICK_MS 50
#define FORK_PATIENCE_MS 200
#define EXIT_PATIENCE_MS 1000

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool started, exiting, recording;
static _Atomic int start_error = -1;
static _Atomic pid_t fork_holder;
static bool follow_forks, fork_handlers_set;

static bool holds_memory;
static uint64_t time_limit;
static int (*python_is_initialized)(void);

static void futex(_Atomic uint32_t *word, int operation, uint32_t value, const struct timespec *timeout) {
    syscall(SYS_futex, word, operation, value, timeout, NULL, 0);
}

bool enter_job_libraries(void) {
    pthread_mutex_lock(&library_lock);
    if (!exiting) return true;
    pthread_mutex_unlock(&library_lock);
    return false;
}

void leave_job_libraries(void) { pthread_mutex_unlock(&library_lock); }

static void end_recording(enum ending ending) {
    torch_ops_mute();
    if (!atomic_exchange(&recording, false)) return;
    shared->control.ended_at = timestamp();
    shared->control.ending = ending;
}

/* Runs before the destructors of torch and CUDA. After it, no thread of ours calls them. */
static void before_exit(void) {
    if (atomic_exchange(&exiting, true)) return;
    end_recording(ENDING_EXIT);
    if (!lock_within(&library_lock, EXIT_PATIENCE_MS)) return;
    cupti_stop_for_exit();
    pthread_mutex_unlock(&library_lock);
}

/* Exit handlers run last in, first out, so ours is added again once a source has set itself up.
 * That cannot be undone; the count keeps a thousand captures from leaving a thousand entries. */
static void run_first_at_exit(uint32_t setups) {
    static uint32_t covered;
    if (setups != covered) atexit(before_exit);
    covered = setups;
}

static void start(const struct control *request) {
    struct control *control = &shared->control;
    static bool torch_seen;
    uint32_t options = request->options;
    time_limit = deadline_in(request->limit_ms);
    control->ending = ENDING_NONE;
    holds_memory = recording = true;
    /* CUPTI first: it takes longest to start, and ops before that would only be thrown away. */
    if (options & OPTION_GPU) cupti_start(options, request->cupti_path);
    if (options & OPTION_OPS) torch_ops_start();
    torch_seen |= control->ops.state == SOURCE_ON;
    run_first_at_exit(torch_seen + cupti_setups());
}

static void stop(enum ending ending) {
    if (!recording) return;
    end_recording(ending);
    torch_ops_stop();
    cupti_stop();
    /* The lock is let go between looks, so that waiting for the GPU holds up no fork and no exit. */
    for (uint64_t deadline = deadline_in(GPU_PATIENCE_MS); !cupti_has_drained() && !has_passed(deadline);) {
        leave_job_libraries();
        nap(2000);
        pthread_mutex_lock(&library_lock);
        if (exiting) return;
    }
    cupti_finish();
}

/* An exit that began before we came has not run `before_exit`, but it has finalised Python. A program
 * that only links Python may never have started it, so ask only where Python has imported torch. */
static bool python_has_ended(void) {
    return python_is_initialized && !python_is_initialized() && loaded_library("libtorch_python.so");
}

static void answer(const struct control *request) {
    struct control *control = &shared->control;
    if (request->command == COMMAND_START) channel_prefault(request->options);
    if (!enter_job_libraries()) return;
    /* Any new request means that the gputap of a running capture is done, or gone. */
    stop(request->command == COMMAND_STOP ? ENDING_ASKED : ENDING_ABANDONED);
    if (request->command != COMMAND_STOP && (exiting || python_has_ended())) {
        control->ending = ENDING_EXIT;
    } else if (request->command == COMMAND_INSPECT) {
        control->ending = ENDING_NONE;
        control->ops.state = control->gpu.state = SOURCE_OFF;
        holds_memory = true;
        channel_empty();
        control->driver_version = cuda_driver_version();
        control->has_cupti = control->driver_version && cupti_is_loaded();
    } else if (request->command == COMMAND_MAKE_FILE) {
        control->made_file = channel_make_file();
    } else if (request->command == COMMAND_START) {
        start(request);
    }
    leave_job_libraries();
}

static void tick(void) {
    bool has_reader = channel_has_reader();
    if (recording && enter_job_libraries()) {
        if (!has_reader || has_passed(time_limit))
            stop(ENDING_ABANDONED);
        else
            cupti_flush();
        leave_job_libraries();
    }
    if (!recording && !has_reader && !channel_has_reader()) {
        channel_empty();
        holds_memory = false;
    }
}

static void serve(void) {
    static struct control request;
    struct control *control = &shared->control;
    const struct timespec period = {.tv_nsec = TICK_MS * MILLISECOND};
    for (uint32_t seen = 0;;) {
        futex(&control->asked, FUTEX_WAIT, seen, holds_memory ? &period : NULL);
        uint32_t asked = control->asked;
        if (asked == seen) {
            tick();
            continue;
        }
        /* A private copy, which gputap cannot change under us. */
        __builtin_memcpy(&request, control, offsetof(struct control, answered));
        request.cupti_path[sizeof request.cupti_path - 1] = 0;
        answer(&request);
        if (exiting) control->ending = ENDING_EXIT;
        control->answered = seen = asked;
        futex(&control->answered, FUTEX_WAKE, INT_MAX, NULL);
    }
}

static void before_fork(void) {
    int job_errno = errno;
    if (lock_within(&library_lock, FORK_PATIENCE_MS)) fork_holder = (pid_t)syscall(SYS_gettid);
    errno = job_errno;
}

static void after_fork_in_parent(void) {
    pid_t self = (pid_t)syscall(SYS_gettid);
    if (atomic_compare_exchange_strong(&fork_holder, &self, 0)) pthread_mutex_unlock(&library_lock);
}

static void *control_thread(void *unused);

static void after_fork_in_child(void) {
    int job_errno = errno;
    library_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    fork_holder = 0;
    started = recording = holds_memory = false;
    torch_ops_after_fork();
    cupti_after_fork();
    channel_drop();
    if (follow_forks) started = start_thread(control_thread, NULL) == 0;
    errno = job_errno;
}

static void *control_thread(void *unused) {
    prctl(PR_SET_NAME, "gputap");
    pthread_mutex_lock(&library_lock);
    int error = channel_open();
    pthread_mutex_unlock(&library_lock);
    start_error = error;
    if (!error) serve();
    return unused;
}

int gputap_start(int in_children) {
    if (atomic_exchange(&started, true)) return 0;
    follow_forks = in_children;
    if (!fork_handlers_set) {
        if (pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0) return ENOMEM;
        atexit(before_exit);
        python_is_initialized = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
        fork_handlers_set = true;
    }
    start_error = -1;
    int error = start_thread(control_thread, NULL);
    for (uint64_t deadline = deadline_in(1000); !error && start_error < 0 && !has_passed(deadline);) nap(50);
    return error ? error : start_error > 0 ? start_error : 0;
}
