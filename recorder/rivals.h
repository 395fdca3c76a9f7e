/* The job's own profiler. CUPTI serves one client, and the job's comes first. */
#pragma once

#include "base.h"

enum kineto_state { KINETO_UNUSED, KINETO_IDLE, KINETO_ACTIVE };

/* KINETO_UNUSED also where this build of torch does not let us ask. */
enum kineto_state kineto_state(void);

/* From now on, a library that is linked to CUPTI calls `yield` before it first configures CUPTI.
 * Returns whether there is such a library. */
bool watch_for_rivals(void (*yield)(void));
