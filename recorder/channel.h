/* The shared memory as a file. gputap opens it through /proc/PID/fd, so the kernel admits only those
 * who may inspect the process anyway, from any namespace. */
#pragma once

#include "base.h"

/* Creates and maps `shared`. Returns 0 or an errno. */
int channel_open(void);

/* For a forked child: lets go of the parent's memory. */
void channel_drop(void);

/* Gives the capture's memory back to the system. */
void channel_empty(void);

/* Maps a capture's pages now, so that no job thread takes the faults. */
void channel_prefault(uint32_t options);

/* Whether a gputap still holds its lock on the file. */
bool channel_has_reader(bool if_unknown);

/* An empty file in memory, for a library that the job cannot see. It replaces the last one. */
int channel_make_file(void);

/* The job has loaded that library: keep its file, which debuggers will look for. */
void channel_keep_file(void);
