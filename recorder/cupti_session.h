/* One capture's use of CUPTI: sets it up, and puts back what it changed. */
#pragma once

#include "cupti_library.h"

/* How long the GPU gets, after the window, to finish what was launched in it. */
#define GPU_PATIENCE_MS 5000

void cupti_start(uint32_t options, const char *path);
void cupti_flush(void);

/* The end of a capture is these three in turn. No step synchronises the device. */
void cupti_stop(void);
bool cupti_has_drained(void);
void cupti_finish(void);

/* Takes what is there, without waiting, and leaves CUPTI attached. */
void cupti_stop_for_exit(void);

void cupti_after_fork(void);
