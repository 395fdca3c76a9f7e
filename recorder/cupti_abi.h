/* The parts of CUPTI's and the CUDA driver's binary interface that we use.
 *
 * Each struct is the prefix that all known versions of that record share. Tests compare this file
 * with NVIDIA's headers.
 */
#pragma once

#include <stdint.h>

/* cuptiGetVersion: 18 is CUDA 11.8 to 12.1, and 28 is 12.9; from 13.0 it reads xxyyzz. */
#define KNOWN_CUPTI(version) (((version) >= 18 && (version) <= 28) || ((version) >= 130000 && (version) < 130600))

enum {
    ACTIVITY_MEMCPY = 1,
    ACTIVITY_MEMSET = 2,
    ACTIVITY_DRIVER = 4,
    ACTIVITY_RUNTIME = 5,
    ACTIVITY_KERNEL = 10,
    ACTIVITY_PEER_COPY = 22,

    DOMAIN_DRIVER = 1,
    DOMAIN_RUNTIME = 2,
    SITE_EXIT = 1,
    FLUSH_FORCED = 1,
    THREAD_ID_SYSTEM = 1,
    ERROR_MULTIPLE_SUBSCRIBERS = 39,

    CU_THREADS_PER_BLOCK = 1,
    CU_SHARED_PER_BLOCK = 8,
    CU_WARP_SIZE = 10,
    CU_REGS_PER_BLOCK = 12,
    CU_SM_COUNT = 16,
    CU_THREADS_PER_SM = 39,
    CU_COMPUTE_MAJOR = 75,
    CU_COMPUTE_MINOR = 76,
    CU_SHARED_PER_SM = 81,
    CU_REGS_PER_SM = 82,
    CU_SHARED_BLOCK_OPT_IN = 97,
};

struct kernel_activity {
    uint32_t kind;
    uint8_t unused_1[2];
    uint16_t registers;
    uint32_t unused_2[2];
    uint64_t start, end, unused_3;
    uint32_t device, context, stream;
    int32_t grid[3], block[3], static_shared, dynamic_shared;
    uint32_t unused_4[2], correlation;
    int64_t unused_5;
    const char *name;
    uint8_t unused_6[44];
    uint32_t graph;
};

struct memcpy_activity {
    uint32_t kind;
    uint8_t copy_kind, source_kind, target_kind, unused_1;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation;
    uint8_t unused_2[24];
    uint32_t graph;
};

struct peer_copy_activity {
    uint32_t kind;
    uint8_t copy_kind, source_kind, target_kind, unused_1;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, unused_2[4], correlation;
    uint8_t unused_3[16];
    uint32_t graph;
};

struct memset_activity {
    uint32_t kind, unused_1;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation;
    uint16_t unused_2, target_kind;
    uint8_t unused_3[20];
    uint32_t graph;
};

struct call_activity {
    uint32_t kind, id;
    uint64_t start, end;
    uint32_t unused, tid, correlation;
};

struct callback_data {
    uint32_t site;
    const char *function;
};
