/* CUPTI's functions, looked up at run time in the one copy that the process has. */
#pragma once

#include "base.h"
#include "cupti_abi.h"

typedef void buffer_request(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void buffer_return(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);
typedef void api_callback(void *data, uint32_t domain, uint32_t id, const struct callback_data *call);

/* All return 0 for success. */
extern struct cupti {
    int (*get_version)(uint32_t *);
    int (*describe_result)(int, const char **);
    int (*call_name)(uint32_t domain, uint32_t id, const char **);
    int (*set_buffer_callbacks)(buffer_request *, buffer_return *);
    int (*set_clock)(uint64_t (*)(void));
    int (*get_thread_id_type)(int *);
    int (*set_thread_id_type)(int);
    int (*enable)(int kind);
    int (*disable)(int kind);
    int (*flush)(uint32_t flags);
    int (*next_record)(uint8_t *buffer, size_t used, uint32_t **record);
    int (*count_dropped)(void *context, uint32_t stream, size_t *);
    int (*subscribe)(void **subscriber, api_callback *, void *data);
    int (*unsubscribe)(void *subscriber);
    int (*enable_callback)(uint32_t on, void *subscriber, uint32_t domain, uint32_t id);
    int (*enable_domain)(uint32_t on, void *subscriber, uint32_t domain);
    int (*finalize)(void);
    /* NULL in older versions. */
    int (*enable_runtime_call)(uint32_t id, uint8_t on);
    int (*enable_driver_call)(uint32_t id, uint8_t on);

    void *library;
    uint32_t version;
    bool is_ours; /* the job did not load it */
} cupti;

/* More than either API has callback ids. */
#define CALL_IDS 2048

bool cupti_is_loaded(void);

/* Fills in `cupti`, loading `path` if the process has no copy. Reports a failure to the GPU source. */
bool cupti_load(const char *path, bool allow_untested);

/* Whether `result` is success; if not, reports that `what` failed to the GPU source. */
bool cupti_check(int result, const char *what);
