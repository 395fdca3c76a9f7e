/* A stand-in for libcupti.so.13 that keeps the state which the real one shares among its clients. */
#include "cupti_library.h"

#include <stdlib.h>
#include <string.h>

static const char *const CALLS[] = {NULL, "cuLaunchKernel", "cuGraphLaunch", "cuCtxGetCurrent"};
extern void (*stand_in_tool)(uint32_t id);

/* The test reads and sets these. */
int enabled_kinds, silenced_calls, thread_id_type, finalized, loses_kernels, gpu_is_stuck, version = 130001;
api_callback *subscriber;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static buffer_request *request;
static buffer_return *give_back;
static uint64_t (*clock_of)(void);
static int watched_calls;
static uint32_t correlation;
static uint8_t *buffer;
static size_t size, used;
#define RECORD_BYTES 256
#define LOCKED(statement) (pthread_mutex_lock(&lock), (void)(statement), pthread_mutex_unlock(&lock))

static void flush(void) {
    if (buffer) give_back(NULL, 0, buffer, size, used);
    buffer = NULL;
}

static void add(const void *record, size_t bytes) {
    size_t most;
    if (buffer && used + RECORD_BYTES > size) flush();
    if (!buffer) request(&buffer, &size, &most), used = 0;
    if (buffer) memcpy(buffer + used, record, bytes), used += RECORD_BYTES;
}

static void on_call(uint32_t id) {
    pthread_mutex_lock(&lock);
    uint64_t now = clock_of ? clock_of() : timestamp();
    uint32_t tid = thread_id_type ? (uint32_t)gettid() : (uint32_t)pthread_self();
    struct call_activity call = {ACTIVITY_DRIVER, id, now, now + 100, 0, tid, ++correlation};
    struct kernel_activity kernel = {ACTIVITY_KERNEL, .stream = 7, .correlation = correlation, .name = "_Z4tickPf",
                                     .start = gpu_is_stuck ? 0 : now + 500, .end = gpu_is_stuck ? 0 : now + 900};
    if (enabled_kinds >> ACTIVITY_DRIVER & 1 && !(silenced_calls >> id & 1)) add(&call, sizeof call);
    if (enabled_kinds >> ACTIVITY_KERNEL & 1 && id < 3 && !loses_kernels) add(&kernel, sizeof kernel);
    for (uint32_t site = 0; site <= SITE_EXIT; site++)
        if (subscriber && watched_calls >> id & 1) subscriber(NULL, DOMAIN_DRIVER, id, &(struct callback_data){site, CALLS[id]});
    pthread_mutex_unlock(&lock);
}

static int set_bit(int *bits, uint32_t bit, bool on) { return LOCKED(*bits = (*bits & ~(1 << bit)) | on << bit); }

int cuptiGetVersion(uint32_t *result) { return *result = (uint32_t)version, 0; }
int cuptiGetResultString(int result, const char **text) { return *text = "STAND_IN_ERROR", 0; }
int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) {
    return domain == DOMAIN_DRIVER && id < COUNT(CALLS) ? (*name = CALLS[id], 0) : 1;
}
int cuptiActivityRegisterCallbacks(buffer_request *ask, buffer_return *done) { return LOCKED((request = ask, give_back = done)); }
int cuptiActivityRegisterTimestampCallback(uint64_t (*function)(void)) { return LOCKED(clock_of = function); }
int cuptiGetThreadIdType(int *type) { return *type = thread_id_type, 0; }
int cuptiSetThreadIdType(int type) { return thread_id_type = type, 0; }
int cuptiActivityEnable(int kind) { return stand_in_tool = on_call, set_bit(&enabled_kinds, (uint32_t)kind, true); }
int cuptiActivityDisable(int kind) { return set_bit(&enabled_kinds, (uint32_t)kind, false); }
int cuptiActivityEnableRuntimeApi(uint32_t id, uint8_t on) { return 0; }
int cuptiActivityEnableDriverApi(uint32_t id, uint8_t on) { return set_bit(&silenced_calls, id, !on); }
int cuptiActivityFlushAll(uint32_t forced) { return forced || !gpu_is_stuck ? LOCKED(flush()) : 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) { return *count = 0, 0; }
int cuptiActivityGetNextRecord(uint8_t *records, size_t bytes, uint8_t **record) {
    *record = *record ? *record + RECORD_BYTES : records;
    return *record >= records + bytes;
}
int cuptiSubscribe(void **handle, api_callback *callback, void *data) {
    return subscriber ? ERROR_MULTIPLE_SUBSCRIBERS : LOCKED(*handle = subscriber = callback);
}
int cuptiUnsubscribe(void *handle) { return LOCKED((subscriber = NULL, watched_calls = 0)); }
int cuptiEnableCallback(uint32_t on, void *handle, uint32_t domain, uint32_t id) { return set_bit(&watched_calls, id, on); }
int cuptiEnableDomain(uint32_t on, void *handle, uint32_t domain) { return LOCKED(watched_calls = on ? -1 : 0); }
int cuptiFinalize(void) { return LOCKED((finalized++, stand_in_tool = NULL)); }
