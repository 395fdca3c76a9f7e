#include "cupti_detach.h"

#include <string.h>

/* Only the driver's callbacks are used: with the runtime's on, jobs crash. Finalising is safe only in
 * the exit callback of a driver call, and kills a job whose graphs CUPTI has seen. */

enum phase { DETACHED, WATCHING, ARMED, FINALIZING, STAYING };

static _Atomic int phase;
static void *subscriber;
static _Atomic int reason_for_good; /* a cupti_fate */

static bool is_graph_call(const char *name) {
    return strncmp(name, "cuGraphics", 10) != 0 && (strncmp(name, "cuGraph", 7) == 0 ||
           strncmp(name, "cuStreamBeginCapture", 20) == 0 || strncmp(name, "cuStreamEndCapture", 18) == 0);
}

static bool move(enum phase from, enum phase to) {
    int expected = from;
    return atomic_compare_exchange_strong(&phase, &expected, to);
}

static void on_driver_call(void *data, uint32_t domain, uint32_t id, const struct callback_data *call) {
    (void)data, (void)id;
    if (domain != DOMAIN_DRIVER) return;
    if (is_graph_call(call->function)) reason_for_good = CUPTI_KEPT_GRAPHS;
    if (call->site != SITE_EXIT || !move(ARMED, FINALIZING)) return;
    int job_errno = errno;
    cupti.unsubscribe(subscriber);
    subscriber = NULL;
    int reason = reason_for_good;
    if (!reason) cupti.finalize();
    shared->control.cupti_fate = reason ? (uint32_t)reason : CUPTI_DETACHED;
    phase = reason ? STAYING : DETACHED;
    errno = job_errno;
}

/* Calls off a detach that is waiting, or waits for one that has begun. */
static void disarm(void) {
    move(ARMED, WATCHING);
    for (uint64_t deadline = deadline_in(5000); phase == FINALIZING && !has_passed(deadline);) nap(200);
}

static void watch_graph_calls(void) {
    cupti.enable_domain(0, subscriber, DOMAIN_DRIVER);
    for (uint32_t id = 1; id < CALL_IDS; id++) {
        const char *name;
        if (cupti.call_name(DOMAIN_DRIVER, id, &name) == 0 && name && is_graph_call(name))
            cupti.enable_callback(1, subscriber, DOMAIN_DRIVER, id);
    }
}

void detach_never(enum cupti_fate reason) {
    int none = CUPTI_UNUSED;
    atomic_compare_exchange_strong(&reason_for_good, &none, reason);
    disarm();
    if (move(WATCHING, STAYING)) {
        cupti.unsubscribe(subscriber);
        subscriber = NULL;
    }
    if (phase == STAYING) shared->control.cupti_fate = (uint32_t)reason_for_good;
}

void detach_prepare(enum cupti_fate reason_to_stay) {
    disarm();
    if (phase == DETACHED) {
        bool subscribed = !reason_for_good && !reason_to_stay && cupti.subscribe(&subscriber, on_driver_call, NULL) == 0;
        phase = subscribed ? WATCHING : STAYING;
    }
    /* Unwatched, CUPTI may see a graph that we do not, so staying once means staying for good. */
    if (phase != WATCHING || reason_to_stay || reason_for_good)
        detach_never(reason_to_stay ? reason_to_stay : CUPTI_KEPT_SHARED);
    else
        watch_graph_calls();
}

void detach_when_possible(void) {
    if (phase != WATCHING || reason_for_good) {
        detach_never(CUPTI_KEPT_SHARED);
        return;
    }
    shared->control.cupti_fate = CUPTI_DETACHING;
    /* Armed last: finalising must not overlap a CUPTI call of ours. */
    cupti.enable_domain(1, subscriber, DOMAIN_DRIVER);
    phase = ARMED;
}

bool detach_is_subscribed(void) {
    disarm();
    return phase == WATCHING;
}

bool detach_is_outstanding(void) { return phase != DETACHED; }

void detach_after_fork(void) { phase = DETACHED; }
