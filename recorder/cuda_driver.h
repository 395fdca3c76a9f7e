/* Questions to the CUDA driver. None of them initialises it or makes a context. */
#pragma once

#include "base.h"

/* Such as 13000; 0 unless the job itself has initialised the driver. */
uint32_t cuda_driver_version(void);

void cuda_describe_devices(void);
