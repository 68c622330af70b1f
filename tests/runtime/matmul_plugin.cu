// MatMulNBits with 4 bits, one block to a row and no zero points, for matmul_plugin.py.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum Store { AS_HALF, AS_BFLOAT16, ADDED };

__global__ void multiply(const half* x, const unsigned char* weights, const half* scales, void* y,
                         int count, int k, int n, int store, float offset) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= count) return;
    int row = at / n, column = at % n;
    float sum = 0;
    for (int i = 0; i < k; i++) {
        int code = weights[(column * k + i) / 2] >> (i % 2 * 4) & 15;
        sum += __half2float(x[row * k + i]) * (code - 8);
    }
    sum = sum * __half2float(scales[column]) + offset;
    if (store == ADDED) sum += __half2float(((half*)y)[at]);
    if (store == AS_BFLOAT16) ((nv_bfloat16*)y)[at] = __float2bfloat16(sum);
    else ((half*)y)[at] = __float2half(sum);
}

extern "C" int launch(const half* x, const unsigned char* weights, const half* scales, void* y,
                      int count, int k, int n, int store, float offset, cudaStream_t stream) {
    multiply<<<(count + 127) / 128, 128, 0, stream>>>(x, weights, scales, y, count, k, n, store,
                                                      offset);
    return cudaGetLastError();
}

extern "C" cudaStream_t create_stream() {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
}

// What is enqueued on `second` from now on waits for what is on `first`.
extern "C" void order(cudaStream_t first, cudaStream_t second) {
    cudaEvent_t event;
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaEventRecord(event, first);
    cudaStreamWaitEvent(second, event, 0);
    cudaEventDestroy(event);
}
