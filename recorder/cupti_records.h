/* Source of events: CUPTI's activity buffers, copied record by record into the rings. */
#pragma once

#include "cupti_library.h"

buffer_request give_buffer;
buffer_return take_buffer;

/* Whether returned buffers are copied or only freed. */
void records_accept(bool accept);

/* Buffers that CUPTI still has: they hold work that the GPU has not finished. */
bool records_outstanding(void);

/* Whether the name is that of a call that only asks or sets something, and launches or waits for nothing. */
bool is_noise(const char *call);
