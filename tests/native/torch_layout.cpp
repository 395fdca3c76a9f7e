// Builds torch's own objects from its headers, and reads them through our structs. Needs -fno-access-control.
#include <ATen/record_function.h>
#if __has_include(<libkineto.h>) && __has_include(<fmt/format.h>) // older wheels lack these
#include <libkineto.h>
#define HAS_KINETO
#endif

#include <cstring>

#include "torch_abi.h"

#define SAME(ours, theirs) \
    static_assert(offsetof(torch_callback, ours) == offsetof(at::RecordFunctionCallback, theirs), #ours)
SAME(start, start_);
SAME(end, end_);
SAME(sampling_probability, sampling_prob_);
SAME(scopes, scopes_);
SAME(needs_inputs, needs_inputs_);
SAME(needs_outputs, needs_outputs_);
SAME(needs_ids, needs_ids_);
static_assert(sizeof(torch_callback) == sizeof(at::RecordFunctionCallback));
static_assert(std::is_trivially_copyable_v<at::RecordFunctionCallback>, "it is passed as a C struct");
static_assert(std::is_same_v<at::RecordFunctionCallback::StartCallback,
                             std::unique_ptr<at::ObserverContext> (*)(const at::RecordFunction &)>);
static_assert(std::is_same_v<decltype(std::declval<at::RecordFunction>().name()), const char *>);
static_assert(TORCH_SCOPES == int(at::RecordScope::NUM_SCOPES) && TORCH_USER_SCOPE == int(at::RecordScope::USER_SCOPE));

#ifndef HAS_KINETO
int main() {}
#else
static_assert(offsetof(kineto_api, profiler) == offsetof(libkineto::LibkinetoApi, activityProfiler_));

// A pointer to a virtual method holds its offset in the table, plus one on x86-64.
template <typename Method> size_t slot(Method method) {
    size_t word;
    std::memcpy(&word, &method, sizeof word);
    return word & ~size_t(1);
}

int main() {
    using Profiler = libkineto::ActivityProfilerInterface;
    return slot(&Profiler::isInitialized) != offsetof(kineto_methods, is_initialized) ||
           slot(&Profiler::isActive) != offsetof(kineto_methods, is_active);
}
#endif
