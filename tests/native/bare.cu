// A CUDA program with no Python, no torch and no CUPTI.
#include <cstdio>
#include <unistd.h>

template <typename T> __global__ void scale(T *values, T factor) { values[blockIdx.x * blockDim.x + threadIdx.x] *= factor; }

int main() {
    const int count = 264 * 128;
    static float host[count];
    float *values;
    if (cudaMalloc(&values, sizeof host) != cudaSuccess) return 1;
    for (long round = 0;; round++) {
        cudaMemsetAsync(values, 0, sizeof host);
        for (int launch = 0; launch < 3; launch++) scale<<<264, 128>>>(values, 2.0f);
        if (cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
        void *spare;
        if (cudaMalloc(&spare, 4096) != cudaSuccess || cudaFree(spare) != cudaSuccess) return 1;
        if (round == 0) printf("{\"pid\": %d}\n", getpid()), fflush(stdout);
        usleep(1000);
    }
}
