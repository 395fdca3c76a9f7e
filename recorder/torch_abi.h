/* The parts of libtorch's binary interface that we use. Tests compare them with torch's headers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TORCH_LIBRARY "libtorch_cpu.so"
#define TORCH_ADD_CALLBACK "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"
#define TORCH_REMOVE_CALLBACK "_ZN2at14removeCallbackEm"
#define TORCH_OP_NAME "_ZNK2at14RecordFunction4nameEv"

#define TORCH_SCOPES 10
#define TORCH_USER_SCOPE 7

/* at::RecordFunctionCallback */
struct torch_callback {
    void *(*start)(void **context, const void *op); /* returns a unique_ptr through `context` */
    void (*end)(const void *op, void *context);
    double sampling_probability;
    bool scopes[TORCH_SCOPES];
    bool needs_inputs, needs_outputs, needs_ids;
};

#define KINETO_API "_ZN9libkineto3apiEv"
#define KINETO_PROFILER_TYPE "N9libkineto21ActivityProfilerProxyE"

/* The start of libkineto::ActivityProfilerInterface's virtual table. */
struct kineto_methods {
    void *destructors[2], *init;
    bool (*is_initialized)(void *profiler);
    bool (*is_active)(void *profiler);
};

/* The start of libkineto::LibkinetoApi. */
struct kineto_api {
    void *config_loader;
    const struct kineto_methods **profiler;
};
