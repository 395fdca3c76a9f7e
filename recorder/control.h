/* The control thread: sleeps until gputap asks, and starts and stops the sources. */
#pragma once

#include "base.h"

/* Starts the control thread. Returns 0 or an errno. With `in_children`, forked children get their own. */
EXPORT int gputap_start(int in_children);

/* Brackets our threads' calls into the job's libraries, which `fork` and `exit` must not cut through.
 * Entering fails once the process is exiting. */
bool enter_job_libraries(void);
void leave_job_libraries(void);

/* Exit handlers run last in, first out. Call this when a library may just have added its own. */
void run_first_at_exit(void);

bool on_control_thread(void);
