#include "cuda_driver.h"

#include <dlfcn.h>

#include "cupti_abi.h"

static const int DEVICE_ATTRIBUTES[] = {
    CU_COMPUTE_MAJOR,   CU_COMPUTE_MINOR,       CU_THREADS_PER_BLOCK, CU_THREADS_PER_SM,
    CU_REGS_PER_BLOCK,  CU_WARP_SIZE,           CU_SHARED_PER_BLOCK,  CU_SM_COUNT,
    CU_REGS_PER_SM,     CU_SHARED_BLOCK_OPT_IN, CU_SHARED_PER_SM,
};

static void *driver_function(const char *name) {
    static void *driver;
    if (!driver) driver = loaded_library("libcuda.so");
    return driver ? dlsym(driver, name) : NULL;
}

uint32_t cuda_driver_version(void) {
    int (*get_context)(void **) = driver_function("cuCtxGetCurrent");
    int (*get_version)(int *) = driver_function("cuDriverGetVersion");
    void *context;
    int version;
    /* Starting CUPTI in a process that has not used CUDA could keep its forked children from using it. */
    if (!get_context || !get_version || get_context(&context) != 0 || get_version(&version) != 0) return 0;
    return (uint32_t)version;
}

void cuda_describe_devices(void) {
    int (*get_count)(int *) = driver_function("cuDeviceGetCount");
    int (*get_name)(char *, int, int) = driver_function("cuDeviceGetName");
    int (*get_memory)(uint64_t *, int) = driver_function("cuDeviceTotalMem_v2");
    int (*get_attribute)(int32_t *, int, int) = driver_function("cuDeviceGetAttribute");
    int count;
    if (!get_count || !get_name || !get_memory || !get_attribute || get_count(&count) != 0) return;
    if (count > MAX_DEVICES) count = MAX_DEVICES;
    for (int ordinal = 0; ordinal < count; ordinal++) {
        struct device *device = &shared->control.devices[ordinal];
        get_name(device->name, sizeof device->name, ordinal);
        get_memory(&device->memory, ordinal);
        for (size_t index = 0; index < COUNT(DEVICE_ATTRIBUTES); index++)
            get_attribute(&device->attributes[index], DEVICE_ATTRIBUTES[index], ordinal);
    }
    shared->control.device_count = (uint32_t)count;
}
