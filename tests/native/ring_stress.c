/* Writers, a reader and the name table at once, for the sanitizers. The ring is tiny, so it wraps and fills. */
#include "names.h"
#include "ring.h"

#include <assert.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WRITERS = 4, EACH = 50000, SLOTS = 64, NAMES = 500 };
#define NEAR_STAMP_WRAP ((1ull << 32) - 1000)

struct shared *shared;
static _Atomic int finished;

static void *write_records(void *argument) {
    for (uint64_t count = 1; count <= EACH; count++) {
        char name[64];
        snprintf(name, sizeof name, "%.*s%d", (int)(count % NAMES % 20), "aten::a_longer_name_", (int)(count % NAMES));
        struct op_record record = {.tid = (uint32_t)(uintptr_t)argument, .time = count, .key = ~count, .name = name_id(name)};
        assert(strcmp(shared->names + record.name, name) == 0);
        ring_append(&shared->control.op_ring, shared->ops, SLOTS, &record, sizeof record);
        if (count % 100 == 0) sched_yield();
    }
    finished++;
    return NULL;
}

int main(void) {
    shared = memset(aligned_alloc(_Alignof(struct shared), sizeof *shared), 0, sizeof *shared);
    struct ring *ring = &shared->control.op_ring;
    uint64_t tail = ring->head = ring->tail = NEAR_STAMP_WRAP, last[WRITERS] = {0};
    pthread_t writers[WRITERS];
    for (uintptr_t index = 0; index < WRITERS; index++) pthread_create(&writers[index], NULL, write_records, (void *)index);
    while (finished < WRITERS || tail < ring->head) {
        const struct op_record *record = &shared->ops[tail % SLOTS];
        if (record->stamp != (uint32_t)(tail + 1)) {
            sched_yield();
            continue;
        }
        assert(record->key == ~record->time && record->time > last[record->tid]);
        last[record->tid] = record->time;
        ring->tail = ++tail;
    }
    for (int index = 0; index < WRITERS; index++) pthread_join(writers[index], NULL);
    assert(tail - NEAR_STAMP_WRAP + ring->dropped == WRITERS * EACH && ring->dropped > 0 && tail > 1ull << 32);
    assert(shared->control.names_used < WRITERS * NAMES * 32);

    /* Overlong names are cut, and a full table says so. */
    static char huge[2 * LONGEST_NAME];
    memset(huge, 'x', sizeof huge - 1);
    assert(strlen(shared->names + name_id(huge)) == LONGEST_NAME);
    int stored = 0;
    do memcpy(huge, (char[]){(char)('a' + stored % 26), (char)('a' + stored / 26)}, 2);
    while (name_id(huge) && ++stored < 600);
    assert(stored == NAME_BYTES / LONGEST_NAME - 2 || stored == NAME_BYTES / LONGEST_NAME - 3);
    puts("sound");
}
