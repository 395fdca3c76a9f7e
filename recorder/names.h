/* The name table: each distinct string is stored once, and records carry its offset. */
#pragma once

#include "base.h"

#define LONGEST_NAME 32768

/* Lock-free. Cuts a name at LONGEST_NAME bytes, and returns 0 when the table is full. */
uint32_t name_id(const char *name);
