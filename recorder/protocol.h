/* The shared memory through which gputap and the recorder talk.
 *
 * gputap/capture/protocol.py mirrors this file, and a test compares the two. Raise PROTOCOL_VERSION
 * with any change; the first four fields of `struct control` never move.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define PROTOCOL_MAGIC 0x3170617475706701ull
#define PROTOCOL_VERSION 1

#define MAX_DEVICES 64
#define NAME_SLOTS (1u << 17)
#define NAME_BYTES (8u << 20)
#define OP_SLOTS (1u << 20)
#define CALL_SLOTS (1u << 18)
#define GPU_SLOTS (1u << 18)

enum command { COMMAND_INSPECT = 1, COMMAND_START, COMMAND_STOP, COMMAND_MAKE_FILE };

enum option {
    OPTION_OPS = 1 << 0,
    OPTION_GPU = 1 << 1,
    OPTION_CALLS = 1 << 2,
    OPTION_DETACH = 1 << 3,
    OPTION_UNTESTED = 1 << 4,
};

enum source_state {
    SOURCE_OFF,
    SOURCE_ON,
    SOURCE_ABSENT,   /* the library is not loaded, or not yet in use */
    SOURCE_FAILED,   /* `detail` says why */
    SOURCE_UNTESTED, /* a version whose layout is not known to match */
    SOURCE_BUSY,     /* another profiler had CUPTI first */
    SOURCE_YIELDED,  /* another profiler took CUPTI during the window */
};

enum ending { ENDING_NONE, ENDING_ASKED, ENDING_EXIT, ENDING_ABANDONED };

enum cupti_fate {
    CUPTI_UNUSED,
    CUPTI_DETACHED,
    CUPTI_DETACHING, /* after the job's next launch */
    CUPTI_KEPT_ASKED,
    CUPTI_KEPT_GRAPHS,
    CUPTI_KEPT_SHARED,
    CUPTI_KEPT_VERSION,
    CUPTI_KEPT_BEHIND,
};

/* Times are CLOCK_REALTIME nanoseconds. A name is an offset into `names`; 0 means that it was full.
 * `stamp` is written last: the low 32 bits of the record's index in its ring, plus one. */

enum op_kind { OP_BEGIN = 1, OP_ANNOTATION_BEGIN, OP_END, OP_THREAD_NAME };

struct op_record {
    _Atomic uint32_t stamp;
    uint32_t tid;
    uint64_t time;
    uint64_t key; /* pairs an end with its beginning, also across threads */
    uint32_t name;
    uint32_t kind;
};

struct call_record {
    _Atomic uint32_t stamp;
    uint32_t tid;
    uint64_t start, end;
    uint32_t correlation;
    uint32_t name;
};

enum gpu_kind { GPU_KERNEL = 1, GPU_MEMCPY, GPU_MEMSET };

struct gpu_record {
    _Atomic uint32_t stamp;
    uint32_t kind;
    uint64_t start, end;
    uint64_t bytes; /* of a kernel: its shared memory */
    uint32_t device, context, stream, correlation, graph, name;
    int32_t grid[3], block[3];
    uint16_t registers;
    uint8_t copy_kind, source_kind, target_kind, padding[11];
};

struct ring {
    _Atomic uint64_t head;
    _Atomic uint64_t dropped;
    char apart[48]; /* the reader's writes stay off the writers' cache line */
    _Atomic uint64_t tail;
    char padding[56];
};

struct device {
    char name[128];
    uint64_t memory;
    int32_t attributes[12]; /* in the order of DEVICE_ATTRIBUTES in cuda_driver.c */
};

struct source {
    _Atomic uint32_t state;
    char detail[252];
};

struct control {
    _Atomic uint64_t magic;
    uint32_t version;
    uint32_t pid;
    uint64_t created;

    /* gputap fills in a request, then raises `asked`, a futex. */
    _Atomic uint32_t asked;
    uint32_t command, options, limit_ms;
    char cupti_path[4096];

    /* The recorder fills in the reply, then copies `asked` to `answered`, a futex. */
    _Atomic uint32_t answered;
    _Atomic uint32_t ending;
    _Atomic uint64_t ended_at;
    struct source ops, gpu;
    int32_t made_file;
    uint32_t has_cupti, driver_version, cupti_version;
    _Atomic uint32_t cupti_fate;
    _Atomic uint32_t gpu_dropped, gpu_unfinished;
    uint32_t device_count;
    struct device devices[MAX_DEVICES];

    _Alignas(64) struct ring op_ring, call_ring, gpu_ring;
    _Atomic uint64_t names_used;
};

/* Sparse: all but `control` has memory only during a capture. 64 KiB covers every page size. */
struct shared {
    struct control control;
    _Alignas(65536) _Atomic uint64_t name_slots[NAME_SLOTS];
    char names[NAME_BYTES];
    struct op_record ops[OP_SLOTS];
    struct call_record calls[CALL_SLOTS];
    struct gpu_record gpu[GPU_SLOTS];
};
