#include "control.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "channel.h"
#include "cuda_driver.h"
#include "cupti_session.h"
#include "process_end.h"
#include "torch_ops.h"

#define TICK_MS 50
#define REQUEST_PATIENCE_MS 60000
#define FORK_PATIENCE_MS 200
#define EXIT_PATIENCE_MS 1000

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool started, exiting, recording;
static _Atomic pid_t fork_holder;
static bool follow_forks, fork_handlers_set;
static _Atomic pthread_t control_thread;

static bool holds_memory;
static uint64_t time_limit;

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

void run_first_at_exit(void) { atexit(before_exit); }

bool on_control_thread(void) { return pthread_equal(pthread_self(), control_thread); }

static void start(const struct control *request) {
    time_limit = deadline_in(request->limit_ms);
    shared->control.ending = ENDING_NONE;
    holds_memory = recording = true;
    /* CUPTI first: it takes longest to start, and ops before that would only be thrown away. */
    if (request->options & OPTION_GPU) cupti_start(request->options, request->cupti_path);
    if (request->options & OPTION_OPS) torch_ops_start();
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

static void answer(const struct control *request) {
    struct control *control = &shared->control;
    if (request->command == COMMAND_START) channel_prefault(request->options);
    if (!enter_job_libraries()) return;
    /* Any new request means that the gputap of a running capture is done, or gone. */
    stop(request->command == COMMAND_STOP ? ENDING_ASKED : ENDING_ABANDONED);
    if (request->command != COMMAND_STOP && (exiting || python_is_ending(before_exit))) {
        control->ending = ENDING_EXIT;
    } else if (request->command == COMMAND_INSPECT) {
        control->ending = ENDING_NONE;
        control->ops.state = control->gpu.state = SOURCE_OFF;
        holds_memory = true;
        time_limit = deadline_in(REQUEST_PATIENCE_MS);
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

/* If the job has closed our descriptor we cannot look, and go by the time. */
static bool has_reader(void) { return channel_has_reader(!has_passed(time_limit)); }

static void tick(void) {
    if (recording && enter_job_libraries()) {
        if (!has_reader() || has_passed(time_limit))
            stop(ENDING_ABANDONED);
        else
            cupti_flush();
        leave_job_libraries();
    }
    if (!recording && holds_memory && !has_reader()) {
        channel_empty();
        holds_memory = false;
    }
}

static void *serve(void *is_counted) {
    static struct control request;
    struct control *control = &shared->control;
    const struct timespec period = {.tv_nsec = TICK_MS * MILLISECOND}, second = {.tv_sec = 1};
    control_thread = pthread_self();
    prctl(PR_SET_NAME, "gputap");
    for (uint32_t seen = 0; !is_counted || !is_last_thread();) {
        futex(&control->asked, FUTEX_WAIT, seen, holds_memory ? &period : is_counted ? &second : NULL);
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
    return NULL;
}

/* The file is made here and not on the new thread, where it would race a forked child for descriptors. */
static int open_and_serve(void) {
    int error = channel_open();
    if (error) return error;
    if ((error = start_thread(serve, can_hide_thread() ? NULL : &started)))
        channel_drop();
    else
        hide_thread();
    return error;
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

static void after_fork_in_child(void) {
    int job_errno = errno;
    library_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    fork_holder = 0;
    started = recording = holds_memory = false;
    torch_ops_after_fork();
    cupti_after_fork();
    channel_drop();
    if (follow_forks) started = open_and_serve() == 0;
    errno = job_errno;
}

int gputap_start(int in_children) {
    if (atomic_exchange(&started, true)) return 0;
    follow_forks = in_children;
    if (!fork_handlers_set) {
        find_thread_count();
        if (pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0) return ENOMEM;
        run_first_at_exit();
        fork_handlers_set = true;
    }
    pthread_mutex_lock(&library_lock);
    int error = open_and_serve();
    pthread_mutex_unlock(&library_lock);
    return error;
}
