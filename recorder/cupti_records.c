#include "cupti_records.h"

#include <string.h>
#include <sys/mman.h>

#include "names.h"
#include "ring.h"

/* Small, because CUPTI keeps a buffer until all its work is done, and a killed job loses those. */
#define BUFFER_BYTES (256u << 10)
#define MOST_BUFFERS 384

static uint8_t *pool;
static _Atomic bool lent[MOST_BUFFERS];
static _Atomic int lent_count;
static _Atomic bool accepting;

/* Call names by domain and id, found once a capture. */
#define NOISE UINT32_MAX
static _Atomic uint32_t call_names[2][CALL_IDS];

bool is_noise(const char *call) {
    static const char *const PREFIXES[] = {
        "Get",          "SetDevice",        "PeekAtLastError",   "DeviceGet",          "DevicePrimaryCtxGetState",
        "CtxGet",       "CtxSetCurrent",    "CtxPushCurrent",    "CtxPopCurrent",      "DriverGetVersion",
        "StreamGet",    "StreamIsCapturing", "FuncGet",          "FuncSetAttribute",   "KernelGet",
        "Occupancy",    "PointerGet",       "TensorMapEncode",   "KernelSetAttribute", "ThreadExchangeStreamCaptureMode",
        "LibraryGet",   "ModuleGet",        "RuntimeGetVersion",
    };
    if (strncmp(call, "cu", 2) != 0) return true; /* compiler-made calls, such as __cudaPushCallConfiguration */
    call += strncmp(call, "cuda", 4) == 0 ? 4 : 2;
    for (size_t index = 0; index < COUNT(PREFIXES); index++)
        if (strncmp(call, PREFIXES[index], strlen(PREFIXES[index])) == 0) return true;
    return false;
}

static uint32_t call_name(uint32_t domain, uint32_t id) {
    if (id >= CALL_IDS) return 0;
    _Atomic uint32_t *known = &call_names[domain == DOMAIN_RUNTIME][id];
    const char *name;
    if (!*known && cupti.call_name(domain, id, &name) == 0 && name) *known = is_noise(name) ? NOISE : name_id(name);
    return *known;
}

static void copy_call(const struct call_activity *call) {
    uint32_t name = call_name(call->kind == ACTIVITY_RUNTIME ? DOMAIN_RUNTIME : DOMAIN_DRIVER, call->id);
    if (name == NOISE) return;
    append_call(&(struct call_record){
        .tid = call->tid, .start = call->start, .end = call->end, .correlation = call->correlation, .name = name});
}

#define ON_GPU(activity)                                                                                       \
    .start = (activity)->start, .end = (activity)->end, .device = (activity)->device, .context = (activity)->context, \
    .stream = (activity)->stream, .correlation = (activity)->correlation, .graph = (activity)->graph
#define COPIED(activity)                                                           \
    .kind = GPU_MEMCPY, .bytes = (activity)->bytes, .copy_kind = (activity)->copy_kind, \
    .source_kind = (activity)->source_kind, .target_kind = (activity)->target_kind

static void copy_activity(const uint32_t *kind) {
    const struct kernel_activity *kernel = (const void *)kind;
    const struct memcpy_activity *copy = (const void *)kind;
    const struct peer_copy_activity *peer_copy = (const void *)kind;
    const struct memset_activity *fill = (const void *)kind;
    struct gpu_record record;
    switch (*kind) {
    case ACTIVITY_RUNTIME:
    case ACTIVITY_DRIVER:
        copy_call((const void *)kind);
        return;
    case ACTIVITY_KERNEL:
        record = (struct gpu_record){ON_GPU(kernel), .kind = GPU_KERNEL, .registers = kernel->registers,
                                     .bytes = (uint64_t)kernel->static_shared + (uint64_t)kernel->dynamic_shared,
                                     .name = name_id(kernel->name ? kernel->name : "(unnamed kernel)")};
        memcpy(record.grid, kernel->grid, sizeof record.grid);
        memcpy(record.block, kernel->block, sizeof record.block);
        break;
    case ACTIVITY_MEMCPY:
        record = (struct gpu_record){ON_GPU(copy), COPIED(copy)};
        break;
    case ACTIVITY_PEER_COPY:
        record = (struct gpu_record){ON_GPU(peer_copy), COPIED(peer_copy)};
        break;
    case ACTIVITY_MEMSET:
        record = (struct gpu_record){ON_GPU(fill), .kind = GPU_MEMSET, .bytes = fill->bytes,
                                     .target_kind = (uint8_t)fill->target_kind};
        break;
    default:
        return;
    }
    if (record.start && record.end >= record.start)
        append_gpu(&record);
    else
        shared->control.gpu_unfinished++;
}

void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = NULL;
    *size = *most_records = 0;
    for (size_t index = 0; pool && index < MOST_BUFFERS; index++) {
        if (lent[index] || atomic_exchange(&lent[index], true)) continue;
        lent_count++;
        *buffer = pool + index * BUFFER_BYTES;
        *size = BUFFER_BYTES;
        return;
    }
    /* With no buffer CUPTI drops records. */
    if (accepting) shared->control.gpu_dropped++;
}

void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    (void)size;
    size_t index = ((uintptr_t)buffer - (uintptr_t)pool) / BUFFER_BYTES;
    if (!pool || index >= MOST_BUFFERS) return; /* left by an earlier profiler */
    if (accepting) {
        for (uint32_t *record = NULL; used && cupti.next_record(buffer, used, &record) == 0;) copy_activity(record);
        size_t dropped = 0;
        if (cupti.count_dropped(context, stream, &dropped) == 0) shared->control.gpu_dropped += (uint32_t)dropped;
    }
    lent[index] = false;
    lent_count--;
}

void records_accept(bool accept) {
    if (accept && !pool)
        pool = map_unlocked((size_t)MOST_BUFFERS * BUFFER_BYTES, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    for (size_t id = 0; accept && id < CALL_IDS; id++) call_names[0][id] = call_names[1][id] = 0;
    accepting = accept;
    for (size_t index = 0; !accept && pool && index < MOST_BUFFERS; index++) {
        if (atomic_exchange(&lent[index], true)) continue;
        madvise(pool + index * BUFFER_BYTES, BUFFER_BYTES, MADV_DONTNEED);
        lent[index] = false;
    }
}

bool records_outstanding(void) { return lent_count > 0; }
