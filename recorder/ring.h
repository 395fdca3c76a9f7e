/* Rings of fixed-size records: any number of writers in the job, one reader in gputap.
 *
 * A writer never waits. Indexes only grow, also from one capture to the next, so no stale stamp
 * passes for a fresh one. Whatever the reader writes, a slot stays inside the ring.
 */
#pragma once

#include "base.h"

/* Claims the next index, or counts a dropped record. */
static inline bool ring_claim(struct ring *ring, uint64_t slots, uint64_t *index) {
    uint64_t head = atomic_load_explicit(&ring->head, memory_order_relaxed);
    do {
        /* Signed: a stale `head` may already be behind the tail. */
        if ((int64_t)(head - atomic_load_explicit(&ring->tail, memory_order_acquire)) >= (int64_t)slots) {
            atomic_fetch_add_explicit(&ring->dropped, 1, memory_order_relaxed);
            return false;
        }
    } while (!atomic_compare_exchange_weak_explicit(&ring->head, &head, head + 1, memory_order_relaxed,
                                                    memory_order_relaxed));
    *index = head;
    return true;
}

/* Appends `record`, whose first field is its stamp. */
static inline void ring_append(struct ring *ring, void *records, uint64_t slots, const void *record,
                               size_t size) {
    uint64_t index;
    if (!ring_claim(ring, slots, &index)) return;
    char *slot = (char *)records + (index % slots) * size;
    /* The next claim waits for this write, so it must not miss the cache. */
    __builtin_prefetch((char *)records + ((index + 8) % slots) * size, 1, 0);
    __builtin_memcpy(slot + sizeof(uint32_t), (const char *)record + sizeof(uint32_t), size - sizeof(uint32_t));
    atomic_store_explicit((_Atomic uint32_t *)(void *)slot, (uint32_t)(index + 1), memory_order_release);
}

static inline void append_op(const struct op_record *record) {
    ring_append(&shared->control.op_ring, shared->ops, OP_SLOTS, record, sizeof *record);
}

static inline void append_call(const struct call_record *record) {
    ring_append(&shared->control.call_ring, shared->calls, CALL_SLOTS, record, sizeof *record);
}

static inline void append_gpu(const struct gpu_record *record) {
    ring_append(&shared->control.gpu_ring, shared->gpu, GPU_SLOTS, record, sizeof *record);
}
