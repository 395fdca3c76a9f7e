#include "cupti_library.h"

#include <dlfcn.h>
#include <string.h>

#include "channel.h"
#include "control.h"
#include "torch_abi.h"

struct cupti cupti;

#define FUNCTION(field, name, required) {offsetof(struct cupti, field), name, required}
static const struct {
    size_t offset;
    const char *name;
    bool required;
} FUNCTIONS[] = {
    FUNCTION(get_version, "cuptiGetVersion", true),
    FUNCTION(describe_result, "cuptiGetResultString", true),
    FUNCTION(call_name, "cuptiGetCallbackName", true),
    FUNCTION(set_buffer_callbacks, "cuptiActivityRegisterCallbacks", true),
    FUNCTION(set_clock, "cuptiActivityRegisterTimestampCallback", true),
    FUNCTION(get_thread_id_type, "cuptiGetThreadIdType", true),
    FUNCTION(set_thread_id_type, "cuptiSetThreadIdType", true),
    FUNCTION(enable, "cuptiActivityEnable", true),
    FUNCTION(disable, "cuptiActivityDisable", true),
    FUNCTION(flush, "cuptiActivityFlushAll", true),
    FUNCTION(next_record, "cuptiActivityGetNextRecord", true),
    FUNCTION(count_dropped, "cuptiActivityGetNumDroppedRecords", true),
    FUNCTION(subscribe, "cuptiSubscribe", true),
    FUNCTION(unsubscribe, "cuptiUnsubscribe", true),
    FUNCTION(enable_callback, "cuptiEnableCallback", true),
    FUNCTION(enable_domain, "cuptiEnableDomain", true),
    FUNCTION(finalize, "cuptiFinalize", true),
    FUNCTION(enable_runtime_call, "cuptiActivityEnableRuntimeApi", false),
    FUNCTION(enable_driver_call, "cuptiActivityEnableDriverApi", false),
};

bool cupti_is_loaded(void) {
    /* Torch's copy comes first, linked or static: that is the one its profiler would use. */
    static void *torch;
    if (!torch) torch = loaded_library(TORCH_LIBRARY);
    if (!cupti.library && torch && dlsym(torch, "cuptiActivityEnable")) cupti.library = torch;
    if (!cupti.library) cupti.library = loaded_library("libcupti");
    return cupti.library;
}

bool cupti_load(const char *path, bool allow_untested) {
    struct source *source = &shared->control.gpu;
    if (!cupti_is_loaded()) {
        cupti.library = path[0] ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
        if (!cupti.library) {
            report(source, SOURCE_FAILED, "CUPTI did not load: %s", path[0] ? dlerror() : "no path was given");
            return false;
        }
        if (!dlsym(cupti.library, "cuptiGetVersion")) {
            cupti.library = NULL;
            report(source, SOURCE_FAILED, "that library is not CUPTI: %s", path);
            return false;
        }
        run_first_at_exit();
        channel_keep_file();
        cupti.is_ours = true;
    }
    for (size_t index = 0; index < COUNT(FUNCTIONS) && !cupti.version; index++) {
        void *function = dlsym(cupti.library, FUNCTIONS[index].name);
        if (!function && FUNCTIONS[index].required) {
            report(source, SOURCE_FAILED, "this CUPTI is too old: it has no %s", FUNCTIONS[index].name);
            return false;
        }
        memcpy((char *)&cupti + FUNCTIONS[index].offset, &function, sizeof function);
    }
    if (!cupti.version && !cupti_check(cupti.get_version(&cupti.version), "cuptiGetVersion")) return false;
    shared->control.cupti_version = cupti.version;
    if (KNOWN_CUPTI(cupti.version) || allow_untested) return true;
    report(source, SOURCE_UNTESTED, "CUPTI API version %u", cupti.version);
    return false;
}

bool cupti_check(int result, const char *what) {
    if (result == 0) return true;
    const char *description = "an unknown error";
    cupti.describe_result(result, &description);
    report(&shared->control.gpu, result == ERROR_MULTIPLE_SUBSCRIBERS ? SOURCE_BUSY : SOURCE_FAILED,
           "%s failed with %s", what, description);
    return false;
}
