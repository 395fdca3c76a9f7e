#include "torch_ops.h"

#include <dlfcn.h>
#include <sys/prctl.h>

#include "control.h"
#include "names.h"
#include "ring.h"
#include "torch_abi.h"

static uint64_t (*add_callback)(struct torch_callback);
static void (*remove_callback)(uint64_t);
static const char *(*name_of)(const void *op);

static uint64_t handles[2];
static _Atomic uint32_t capture; /* 0 while not recording */
static uint32_t captures;
static _Atomic bool inherited; /* the callbacks are our parent's */

/* A key, not a thread-local: those allocate on first use in a dlopened library, and abort if they cannot. */
static pthread_key_t thread_key;

static __attribute__((noinline)) uint32_t introduce_thread(uint32_t current) {
    int job_errno = errno;
    uint32_t tid = (uint32_t)syscall(SYS_gettid);
    char name[17] = "";
    prctl(PR_GET_NAME, name);
    pthread_setspecific(thread_key, (void *)((uintptr_t)current << 32 | tid));
    append_op(&(struct op_record){.tid = tid, .name = name_id(name), .kind = OP_THREAD_NAME});
    errno = job_errno;
    return tid;
}

static inline uint32_t thread_id(uint32_t current) {
    uintptr_t known = (uintptr_t)pthread_getspecific(thread_key);
    return known >> 32 == current ? (uint32_t)known : introduce_thread(current);
}

static void remove_callbacks(void) {
    for (size_t index = 0; index < COUNT(handles); index++) {
        if (handles[index]) remove_callback(handles[index]);
        handles[index] = 0;
    }
}

/* Removing takes a lock of torch's that a thread of the parent may have held when it forked. So it is
 * not done in the fork handler, nor on a thread of the job. */
static void *remove_inherited(void *unused) {
    if (enter_job_libraries()) {
        if (!capture) remove_callbacks();
        leave_job_libraries();
    }
    return unused;
}

static __attribute__((noinline)) void drop_inherited(void) {
    int job_errno = errno;
    if (atomic_exchange(&inherited, false)) start_thread(remove_inherited, NULL);
    errno = job_errno;
}

static inline void *begin(void **context, const void *op, enum op_kind kind) {
    *context = NULL;
    uint32_t current = atomic_load_explicit(&capture, memory_order_acquire);
    if (current) {
        struct op_record record = {
            .tid = thread_id(current), .key = (uintptr_t)op, .name = name_id(name_of(op)), .kind = kind};
        record.time = timestamp();
        append_op(&record);
    } else if (atomic_load_explicit(&inherited, memory_order_relaxed)) {
        drop_inherited();
    }
    return context;
}

__attribute__((used)) void *begin_op(void **context, const void *op) { return begin(context, op, OP_BEGIN); }

__attribute__((used)) void *begin_annotation(void **context, const void *op) {
    return begin(context, op, OP_ANNOTATION_BEGIN);
}

#ifdef __aarch64__
/* There the hidden result pointer arrives in x8, where C cannot name it. */
#define ADAPT(function)                                                                                     \
    __attribute__((visibility("hidden"))) void *function##_adapted(void **, const void *);                  \
    __asm__(".pushsection .text\n.balign 4\n" #function "_adapted: hint 34\nmov x1, x0\nmov x0, x8\nb " #function \
            "\n.popsection")
ADAPT(begin_op);
ADAPT(begin_annotation);
#define START_CALLBACK(function) function##_adapted
#else
#define START_CALLBACK(function) function
#endif

static void end_op(const void *op, void *context) {
    (void)context;
    uint32_t current = atomic_load_explicit(&capture, memory_order_acquire);
    if (!current) return;
    uint64_t time = timestamp();
    append_op(&(struct op_record){.tid = thread_id(current), .time = time, .key = (uintptr_t)op, .kind = OP_END});
}

static bool find_torch(struct source *source) {
    if (name_of) return true;
    void *torch = loaded_library(TORCH_LIBRARY);
    if (!torch) {
        report(source, SOURCE_ABSENT, "%s is not loaded", TORCH_LIBRARY);
        return false;
    }
    add_callback = dlsym(torch, TORCH_ADD_CALLBACK);
    remove_callback = dlsym(torch, TORCH_REMOVE_CALLBACK);
    void *name = dlsym(torch, TORCH_OP_NAME);
    if (!add_callback || !remove_callback || !name) {
        report(source, SOURCE_FAILED, "%s does not export the RecordFunction interface", TORCH_LIBRARY);
        return false;
    }
    if (pthread_key_create(&thread_key, NULL) != 0) {
        report(source, SOURCE_FAILED, "the process has no pthread key left");
        return false;
    }
    name_of = name;
    return true;
}

void torch_ops_start(void) {
    struct source *source = &shared->control.ops;
    bool is_first = !name_of;
    if (!find_torch(source)) return;
    inherited = false;
    remove_callbacks();
    /* An op's scope is not exported, so each kind of scope gets a callback of its own. */
    struct torch_callback ops = {.start = START_CALLBACK(begin_op), .end = end_op, .sampling_probability = 1};
    struct torch_callback annotations = ops;
    annotations.start = START_CALLBACK(begin_annotation);
    for (int scope = 0; scope < TORCH_SCOPES; scope++)
        (scope == TORCH_USER_SCOPE ? &annotations : &ops)->scopes[scope] = true;
    capture = ++captures;
    handles[0] = add_callback(ops);
    handles[1] = add_callback(annotations);
    if (is_first) run_first_at_exit();
    source->state = SOURCE_ON;
}

void torch_ops_mute(void) { capture = 0; }

void torch_ops_stop(void) {
    torch_ops_mute();
    remove_callbacks();
}

void torch_ops_after_fork(void) {
    torch_ops_mute();
    inherited = handles[0] || handles[1];
}
