/* Runs ops of the stand-in torch, which it loads as Python would: `op_loop LIBRARY`. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
    void (*run_op)(const char *name, int scope) = dlsym(dlopen(arguments[1], RTLD_NOW), "run_op");
    for (dprintf(1, "{}\n");; usleep(1000)) run_op("aten::mm", 0), run_op("Optimizer.step#SGD.step", 7);
}
