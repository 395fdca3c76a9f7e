#include "names.h"

#include <string.h>

#define MOST_PROBES 64

static uint64_t hash_of(const char *text, size_t length) {
    uint64_t hash = length, word = 0;
    if (length < sizeof word) {
        for (size_t at = 0; at < length; at++) word = word << 8 | (unsigned char)text[at];
    } else {
        for (size_t at = 0; at + sizeof word < length; at += sizeof word) {
            memcpy(&word, text + at, sizeof word);
            hash = (hash ^ word) * 0x9e3779b97f4a7c15ull;
            hash ^= hash >> 32;
        }
        memcpy(&word, text + length - sizeof word, sizeof word);
    }
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ull;
    return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15ull;
}

static bool fits(uint64_t offset, size_t length) { return offset < NAME_BYTES - length; }

static uint32_t store(const char *name, size_t length) {
    uint64_t offset = 1 + atomic_fetch_add_explicit(&shared->control.names_used, length + 1, memory_order_relaxed);
    if (!fits(offset, length)) return 0;
    memcpy(shared->names + offset, name, length);
    shared->names[offset + length] = 0;
    return (uint32_t)offset;
}

uint32_t name_id(const char *name) {
    size_t length = strnlen(name, LONGEST_NAME);
    uint64_t tag = hash_of(name, length) >> 32;
    uint32_t stored = 0;
    for (uint64_t probe = 0; probe < MOST_PROBES; probe++) {
        _Atomic uint64_t *slot = &shared->name_slots[(tag + probe) % NAME_SLOTS];
        uint64_t entry = atomic_load_explicit(slot, memory_order_acquire);
        if (!entry) {
            if (!stored && !(stored = store(name, length))) return 0;
            if (atomic_compare_exchange_strong(slot, &entry, tag << 32 | stored)) return stored;
        }
        uint32_t offset = (uint32_t)entry;
        if (entry >> 32 == tag && fits(offset, length) && memcmp(shared->names + offset, name, length) == 0 &&
            shared->names[offset + length] == 0)
            return offset;
    }
    return stored ? stored : store(name, length);
}
