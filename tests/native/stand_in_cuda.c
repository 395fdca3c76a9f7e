/* A stand-in for libcuda.so.1, for machines with no GPU. It runs nothing; it tells the stand-in CUPTI of each call. */
#include <stdint.h>
#include <string.h>

void (*stand_in_tool)(uint32_t id);
static int initialized;

int cuInit(unsigned flags) { return initialized = 1, 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "Stand-in GPU"), 0; }
int cuDeviceTotalMem_v2(uint64_t *bytes, int device) { return *bytes = 1 << 30, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = attribute, 0; }

/* Any call of the driver's, by its id in the stand-in CUPTI. */
void stand_in_call(uint32_t id) {
    if (stand_in_tool) stand_in_tool(id);
}

int cuCtxGetCurrent(void **context) { return stand_in_call(3), *context = 0, initialized ? 0 : 3; }
