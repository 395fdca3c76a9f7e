/* CUPTI's one subscription. We hold it through a capture, so that no profiler can start unnoticed and
 * be handed our buffers. After the capture it serves to detach CUPTI, which ends its slowdown. */
#pragma once

#include "cupti_library.h"

/* Before a capture. False if another profiler has it. */
bool subscription_take(void);

/* After a capture: has CUPTI detached after the job's next launch, unless that has been ruled out. */
void subscription_end(void);

/* CUPTI stays for good: unwatched, it may see a graph that we do not. */
void rule_out_detaching(enum cupti_fate reason);

/* Whether we have started CUPTI and not detached it since. */
bool cupti_is_attached(void);

void subscription_after_fork(void);
