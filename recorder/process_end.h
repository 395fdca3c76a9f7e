/* Keeps the recorder out of the way when the process ends. */
#pragma once

#include "base.h"

/* Whether Python has been finalised, so that the process is exiting. Otherwise has `at_end` called
 * then, which is before every library's exit handlers, whenever those were added. */
bool python_is_ending(void (*at_end)(void));

/* A process also ends when its last thread does, and a thread of ours must not keep it alive. glibc
 * decides that by a count, and since 2.34 we can take our thread out of it. */
void find_thread_count(void);
bool can_hide_thread(void);
void hide_thread(void);

/* Where we cannot, the thread has to ask this now and then, and end if so. */
bool is_last_thread(void);
