/* CUPTI's one subscription. We hold it through a capture, so that no profiler can start unnoticed and
 * be handed our buffers. After the capture it serves to detach CUPTI, which ends its slowdown. */
#pragma once

#include "cupti_library.h"

/* Before a capture. False if another profiler has it. */
bool subscription_take(void);

/* After a capture: has CUPTI detached at the job's next CUDA call, unless that has been ruled out. */
void subscription_end(void);

/* CUPTI stays for good: unwatched, it may see a graph that we do not. */
void rule_out_detaching(enum cupti_fate reason);

/* How often CUPTI has been initialised on our account. */
uint32_t cupti_setups(void);

void subscription_after_fork(void);
