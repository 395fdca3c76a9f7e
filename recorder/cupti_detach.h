/* Takes CUPTI out of the process after a capture, which ends its slowdown, where that is known to be safe. */
#pragma once

#include "cupti_library.h"

/* Before a capture. `reason_to_stay` is CUPTI_UNUSED if the caller knows of none. */
void detach_prepare(enum cupti_fate reason_to_stay);

/* After it: has CUPTI detached at the job's next CUDA call, unless something spoke against it. */
void detach_when_possible(void);

/* CUPTI stays for good, and our subscription ends. */
void detach_never(enum cupti_fate reason);

/* Whether we hold CUPTI's one subscription. */
bool detach_is_subscribed(void);

/* Whether CUPTI has been started by us and not detached since. */
bool detach_is_outstanding(void);

void detach_after_fork(void);
