#include "cupti_session.h"

#include "control.h"
#include "cuda_driver.h"
#include "cupti_detach.h"
#include "cupti_records.h"
#include "rivals.h"

#define RIVAL_PATIENCE_MS 2000

/* The versions on which detaching has been tried. */
#define DETACH_IS_TESTED(version) ((version) >= 130000 && (version) < 130100)

static const int GPU_KINDS[] = {ACTIVITY_KERNEL, ACTIVITY_MEMCPY, ACTIVITY_PEER_COPY, ACTIVITY_MEMSET};
static const int CALL_KINDS[] = {ACTIVITY_RUNTIME, ACTIVITY_DRIVER};

/* Held around our calls to CUPTI, so that the job's profiler can take over between them. */
static pthread_mutex_t session_lock = PTHREAD_MUTEX_INITIALIZER;
static enum { IDLE, RECORDING, DRAINING } stage;
static bool with_calls;
static int thread_id_type;

static void trace_noise(bool on) {
    if (!cupti.enable_runtime_call || !cupti.enable_driver_call) return;
    for (uint32_t id = 1; id < CALL_IDS; id++) {
        const char *name;
        if (cupti.call_name(DOMAIN_RUNTIME, id, &name) == 0 && name && is_noise(name)) cupti.enable_runtime_call(id, on);
        if (cupti.call_name(DOMAIN_DRIVER, id, &name) == 0 && name && is_noise(name)) cupti.enable_driver_call(id, on);
    }
}

static void stop_recording(void) {
    if (stage != RECORDING) return;
    stage = DRAINING;
    /* Kernels first, so that each one recorded has its launch. */
    for (size_t index = 0; index < COUNT(GPU_KINDS); index++) cupti.disable(GPU_KINDS[index]);
    if (!with_calls) return;
    trace_noise(true); /* Kineto would not switch these back on */
    for (size_t index = 0; index < COUNT(CALL_KINDS); index++) cupti.disable(CALL_KINDS[index]);
}

static void finish_recording(void) {
    stop_recording();
    if (stage != DRAINING) return;
    cupti.flush(FLUSH_FORCED);
    records_accept(false);
    cupti.set_thread_id_type(thread_id_type);
    stage = IDLE;
}

/* Leaves CUPTI in the process, and to others, without waiting for the GPU. */
static void give_up(enum source_state state) {
    rule_out_detaching(CUPTI_KEPT_SHARED);
    if (!lock_within(&session_lock, RIVAL_PATIENCE_MS)) return;
    if (stage == RECORDING) shared->control.gpu.state = state;
    finish_recording();
    subscription_end();
    pthread_mutex_unlock(&session_lock);
}

/* Runs on the job's thread, just before its profiler's call to CUPTI. */
static void yield_to_rival(void) {
    int job_errno = errno;
    give_up(SOURCE_YIELDED);
    errno = job_errno;
}

static bool enable(const int *kinds, size_t count) {
    for (size_t index = 0; index < count; index++)
        if (!cupti_check(cupti.enable(kinds[index]), "cuptiActivityEnable")) return false;
    return true;
}

static void start_recording(uint32_t options) {
    struct source *source = &shared->control.gpu;
    enum cupti_clients clients = watch_for_rivals(yield_to_rival);
    if (clients == CLIENTS_HIDDEN && !(options & OPTION_UNTESTED)) {
        report(source, SOURCE_UNTESTED, "a CUPTI that is built into another library");
        return;
    }
    enum kineto_state kineto = kineto_state();
    if (kineto == KINETO_ACTIVE) {
        report(source, SOURCE_BUSY, "the job's own torch.profiler");
        return;
    }
    /* A job that has loaded CUPTI by hand may have used it, too. */
    if (kineto != KINETO_UNUSED || !(cupti.is_ours || clients == CLIENTS_LINKED))
        rule_out_detaching(CUPTI_KEPT_SHARED);
    if (!DETACH_IS_TESTED(cupti.version)) rule_out_detaching(CUPTI_KEPT_VERSION);
    if (!(options & OPTION_DETACH)) rule_out_detaching(CUPTI_KEPT_ASKED);
    /* Nsight, JAX and most others subscribe while they work. Kineto stays subscribed when it is idle. */
    bool is_fresh = !cupti_is_attached(), is_subscribed = subscription_take();
    if (is_fresh) run_first_at_exit();
    if (!is_subscribed && kineto == KINETO_UNUSED) {
        report(source, SOURCE_BUSY, "another profiler, such as Nsight or JAX's");
        return;
    }
    stage = RECORDING;
    with_calls = options & OPTION_CALLS;
    records_accept(true);
    cupti.get_thread_id_type(&thread_id_type);
    cupti.count_dropped(NULL, 0, &(size_t){0}); /* forgets those of an earlier profiler */
    /* Kineto leaves a clock behind that counts processor ticks. Ours is the same as CUPTI's default. */
    bool started = cupti_check(cupti.set_clock(timestamp), "cuptiActivityRegisterTimestampCallback") &&
                   cupti_check(cupti.set_thread_id_type(THREAD_ID_SYSTEM), "cuptiSetThreadIdType") &&
                   cupti_check(cupti.set_buffer_callbacks(give_buffer, take_buffer), "cuptiActivityRegisterCallbacks") &&
                   (!with_calls || enable(CALL_KINDS, COUNT(CALL_KINDS)));
    if (started && with_calls) trace_noise(false);
    if (started && enable(GPU_KINDS, COUNT(GPU_KINDS))) {
        source->state = SOURCE_ON;
    } else {
        rule_out_detaching(CUPTI_KEPT_VERSION);
        finish_recording();
        subscription_end();
    }
    if (is_fresh) run_first_at_exit();
}

void cupti_start(uint32_t options, const char *path) {
    struct control *control = &shared->control;
    control->gpu_dropped = control->gpu_unfinished = 0;
    if (!cuda_driver_version()) {
        report(&control->gpu, SOURCE_ABSENT, "the process has not initialised CUDA");
        return;
    }
    if (!cupti_load(path, options & OPTION_UNTESTED)) return;
    cuda_describe_devices();
    pthread_mutex_lock(&session_lock);
    start_recording(options);
    pthread_mutex_unlock(&session_lock);
}

void cupti_flush(void) {
    pthread_mutex_lock(&session_lock);
    if (stage == RECORDING) cupti.flush(0);
    pthread_mutex_unlock(&session_lock);
}

void cupti_stop(void) {
    pthread_mutex_lock(&session_lock);
    stop_recording();
    pthread_mutex_unlock(&session_lock);
}

bool cupti_has_drained(void) {
    pthread_mutex_lock(&session_lock);
    if (stage == DRAINING) cupti.flush(0);
    bool drained = stage != DRAINING || !records_outstanding();
    pthread_mutex_unlock(&session_lock);
    return drained;
}

void cupti_finish(void) {
    pthread_mutex_lock(&session_lock);
    if (stage == DRAINING) {
        /* Work that still runs would write into memory that detaching frees. */
        if (records_outstanding()) rule_out_detaching(CUPTI_KEPT_BEHIND);
        finish_recording();
        subscription_end();
    }
    pthread_mutex_unlock(&session_lock);
}

void cupti_stop_for_exit(void) { give_up(SOURCE_ON); }

void cupti_after_fork(void) {
    session_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    stage = IDLE;
    subscription_after_fork();
}
