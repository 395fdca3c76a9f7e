/* Source of events: PyTorch ops and annotations, through RecordFunction callbacks. */
#pragma once

#include "base.h"

void torch_ops_start(void);
void torch_ops_stop(void);

/* Stops recording without calling into torch, for a process that is exiting. */
void torch_ops_mute(void);

void torch_ops_after_fork(void);
