// The C++ signatures that the recorder calls in libtorch_cpu.so, for processors on which torch cannot be run here.
#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace at {
struct ObserverContext {
    virtual ~ObserverContext() = default;
};
struct RecordFunction {
    const char *text;
    const char *name() const;
};
struct RecordFunctionCallback {
    std::unique_ptr<ObserverContext> (*start)(const RecordFunction &);
    void (*end)(const RecordFunction &, ObserverContext *);
    double probability;
    std::array<bool, 10> scopes;
    bool needs[3];
};

static std::mutex lock;
static std::vector<RecordFunctionCallback> callbacks;

const char *RecordFunction::name() const { return text; }
uint64_t addGlobalCallback(RecordFunctionCallback callback) {
    std::lock_guard<std::mutex> held(lock);
    callbacks.push_back(callback);
    return callbacks.size();
}
void removeCallback(uint64_t handle) {
    std::lock_guard<std::mutex> held(lock);
    callbacks[handle - 1].scopes = {};
}
} // namespace at

extern "C" void run_op(const char *name, int scope) {
    std::lock_guard<std::mutex> held(at::lock);
    at::RecordFunction op{name};
    for (auto &callback : at::callbacks)
        if (callback.scopes[scope]) callback.end(op, callback.start(op).get());
}
