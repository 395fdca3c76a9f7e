/* The job's own profiler. CUPTI serves one client, and the job's comes first. */
#pragma once

#include "base.h"

enum kineto_state { KINETO_UNUSED, KINETO_IDLE, KINETO_ACTIVE };

/* KINETO_UNUSED also where this build of torch does not let us ask. */
enum kineto_state kineto_state(void);

enum cupti_clients {
    CLIENTS_NONE,   /* no library is linked to CUPTI */
    CLIENTS_LINKED, /* some are, as torch is */
    CLIENTS_HIDDEN, /* CUPTI is built into one, whose calls to it cannot be watched */
};

/* From now on, another profiler calls `yield` before each call that configures CUPTI. */
enum cupti_clients watch_for_rivals(void (*yield)(void));
