#include "cupti_detach.h"

#include <string.h>

#include "control.h"

/* Only the driver's callbacks are used: with the runtime's on, jobs crash. Finalising is safe only in
 * the exit callback of a driver call, and kills a job whose graphs CUPTI has seen. */

#define FINALIZE_PATIENCE_MS 5000

enum phase { UNSUBSCRIBED, SUBSCRIBED, ARMED, FINALIZING };

static _Atomic int phase;
static _Atomic int reason_to_stay; /* a cupti_fate */
static void *subscriber;
static bool is_attached;
static _Atomic bool has_launched; /* since the capture ended */

static bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

static bool is_graph_call(const char *name) {
    return (starts_with(name, "cuGraph") && !starts_with(name, "cuGraphics")) ||
           starts_with(name, "cuStreamBeginCapture") || starts_with(name, "cuStreamEndCapture");
}

static bool move(enum phase from, enum phase to) {
    int expected = from;
    return atomic_compare_exchange_strong(&phase, &expected, to);
}

void rule_out_detaching(enum cupti_fate reason) {
    int none = CUPTI_UNUSED;
    atomic_compare_exchange_strong(&reason_to_stay, &none, reason);
}

static void on_driver_call(void *data, uint32_t domain, uint32_t id, const struct callback_data *call) {
    (void)data, (void)id;
    if (domain != DOMAIN_DRIVER) return;
    if (is_graph_call(call->function)) rule_out_detaching(CUPTI_KEPT_GRAPHS);
    if (call->site != SITE_EXIT || on_control_thread()) return;
    /* A hung job's watchdog still asks about events. Only a launch shows that the job moves. */
    if (!has_launched) {
        has_launched = strstr(call->function, "Launch") || strstr(call->function, "Memcpy");
        return;
    }
    if (!move(ARMED, FINALIZING)) return;
    int job_errno = errno, reason = reason_to_stay;
    cupti.unsubscribe(subscriber);
    if (!reason) cupti.finalize();
    is_attached = reason;
    shared->control.cupti_fate = reason ? (uint32_t)reason : CUPTI_DETACHED;
    phase = UNSUBSCRIBED;
    errno = job_errno;
}

/* Calls off a detach that is waiting, or waits for one that has begun. */
static void disarm(void) {
    if (move(ARMED, SUBSCRIBED)) cupti.enable_domain(0, subscriber, DOMAIN_DRIVER);
    for (uint64_t deadline = deadline_in(FINALIZE_PATIENCE_MS); phase == FINALIZING && !has_passed(deadline);) nap(200);
}

bool subscription_take(void) {
    disarm();
    if (phase == FINALIZING) return false;
    is_attached = true;
    if (phase == UNSUBSCRIBED && cupti.subscribe(&subscriber, on_driver_call, NULL) != 0) {
        rule_out_detaching(CUPTI_KEPT_SHARED);
        return false;
    }
    phase = SUBSCRIBED;
    for (uint32_t id = 1; id < CALL_IDS && !reason_to_stay; id++) {
        const char *name;
        if (cupti.call_name(DOMAIN_DRIVER, id, &name) == 0 && name && is_graph_call(name))
            cupti.enable_callback(1, subscriber, DOMAIN_DRIVER, id);
    }
    return true;
}

void subscription_end(void) {
    disarm();
    if (phase == SUBSCRIBED && !reason_to_stay) {
        shared->control.cupti_fate = CUPTI_DETACHING;
        has_launched = false;
        cupti.enable_domain(1, subscriber, DOMAIN_DRIVER);
        phase = ARMED; /* last: finalising must not overlap a CUPTI call of ours */
        return;
    }
    if (move(SUBSCRIBED, UNSUBSCRIBED)) cupti.unsubscribe(subscriber);
    if (is_attached) shared->control.cupti_fate = (uint32_t)reason_to_stay;
}

bool cupti_is_attached(void) { return is_attached; }

void subscription_after_fork(void) {
    phase = UNSUBSCRIBED;
    is_attached = false;
}
