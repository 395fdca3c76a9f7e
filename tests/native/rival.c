/* A job's own profiler, linked to CUPTI as Kineto is. */
#include "cupti_library.h"

int cuptiSubscribe(void **, api_callback *, void *), cuptiActivityRegisterCallbacks(buffer_request *, buffer_return *);
int cuptiActivityEnable(int), cuptiActivityFlushAll(uint32_t);

static uint8_t own[1 << 24];
int foreign_buffers, bytes_received;

static void request(uint8_t **buffer, size_t *size, size_t *most) { *buffer = own, *size = sizeof own; }
static void receive(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    foreign_buffers += buffer != own;
    bytes_received += (int)used;
}
static void ignore(void *data, uint32_t domain, uint32_t id, const struct callback_data *call) {}

int rival_start(void) {
    void *handle;
    return cuptiSubscribe(&handle, ignore, NULL) || cuptiActivityRegisterCallbacks(request, receive) ||
           cuptiActivityEnable(ACTIVITY_KERNEL) || cuptiActivityEnable(ACTIVITY_DRIVER);
}

int rival_flush(void) { return cuptiActivityFlushAll(FLUSH_FORCED); }
