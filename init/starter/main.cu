// y = a * x + y, with one GPU thread for each element.
#include <cstdio>
#include <cstdlib>

__global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float product = a * x[i];
    y[i] += product;  // Break here, then try `@warp product` and `cuda block 2 thread 7` in the debug console.
}

static void check(cudaError_t status, const char *what) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s: %s\n", what, cudaGetErrorString(status));
    std::exit(EXIT_FAILURE);
}

int main() {
    const int n = 1000, threads = 256;
    float *x, *y;
    check(cudaMallocManaged(&x, n * sizeof(float)), "allocating x");
    check(cudaMallocManaged(&y, n * sizeof(float)), "allocating y");
    for (int i = 0; i < n; i++) {
        x[i] = static_cast<float>(i);
        y[i] = 1.0f;
    }

    saxpy<<<(n + threads - 1) / threads, threads>>>(2.0f, x, y, n);
    check(cudaGetLastError(), "launching saxpy");
    check(cudaDeviceSynchronize(), "running saxpy");

    std::printf("y[%d] = %g\n", n - 1, y[n - 1]);
    check(cudaFree(x), "freeing x");
    check(cudaFree(y), "freeing y");
}
