// Kernels that each meet one limit of the device. Launches and buffers are as in everyday.cu.

#define GID (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)

// kind: block rate

// launch: 1; 32; n=0
// launch: 262144; 32; n=0
// launch: 262144; 256; n=0
// launch: 131072; 1024; n=0
__global__ void empty(float *y, int n) {
    if (GID < n) y[GID] = 0;
}

// kind: bytes in flight

// launch: 262144; 256;
__global__ void copy_1(const char *x, char *y) { y[GID] = x[GID]; }

// launch: 262144; 256;
// launch: 524288; 64;
// launch: 131072; 512;
// launch: 65536; 1024;
__global__ void copy_4(const float *x, float *y) { y[GID] = x[GID]; }

// launch: 262144; 256;
// launch: 65536; 1024;
__global__ void copy_8(const float2 *x, float2 *y) { y[GID] = x[GID]; }

// launch: 131072; 256;
// launch: 8192; 256;
// launch: 1024; 256;
__global__ void copy_16(const float4 *x, float4 *y) { y[GID] = x[GID]; }

// launch: 262144; 256;
__global__ void set_4(float *y) { y[GID] = 1; }

// launch: 262144; 256;
__global__ void set_16(float4 *y) { y[GID] = make_float4(1, 2, 3, 4); }

// launch: 132; 256; passes=512
// launch: 528; 256; passes=512
// launch: 1056; 256; passes=256
__global__ void copy_in_turn(const float *x, float *y, int passes) {
#pragma unroll 1
    for (int i = 0; i < passes; i++) y[i * THREADS + GID] = x[i * THREADS + GID];
}

// launch: 16; 256; passes=512
// launch: 132; 256; passes=512
// launch: 264; 256; passes=512
// launch: 528; 256; passes=256
// launch: 1056; 256; passes=128
// launch: 16; 1024; passes=512
// launch: 48; 1024; passes=512
__global__ void read_in_turn(const float4 *x, float *y, int passes) {
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < passes; i++) {
        float4 v = x[i * THREADS + GID];
        sum += v.x + v.y + v.z + v.w;
    }
    y[GID] = sum;
}

// kind: cache

// launch: 1; 32; passes=4096 mask=1023
// launch: 1; 32; passes=1024 mask=16777215
// launch: 132; 32; passes=2048 mask=1048575
__global__ void chase_lines(const int *index, int *y, int passes, int mask) {
    int at = blockIdx.x * 32;
#pragma unroll 1
    for (int i = 0; i < passes; i++) at = index[((at + 32 * i) & mask & ~31) + threadIdx.x];
    y[GID] = at;
}

// launch: 1024,512; 256;
// launch: 4096,128; 256;
// launch: 8192,32; 256;
__global__ void read_again(const float4 *x, float *y) {
    float4 v = x[GID];
    if (v.x + v.y + v.z + v.w < 0) y[GID] = 1;
}

// kind: computing between loads

// launch: 262144; 256; steps=16
// launch: 262144; 256; steps=48
// launch: 131072; 256; steps=128
__global__ void narrow_ladder(const float *x, float *y, int steps) {
    float v = x[GID];
#pragma unroll 16
    for (int i = 0; i < steps; i++) v = v * v + 0.1f;
    y[GID] = v;
}

// launch: 131072; 256; steps=4
// launch: 131072; 256; steps=16
// launch: 32768; 1024; steps=16
__global__ void barriers(const float *x, float *y, int steps) {
    float v = x[GID];
    for (int i = 0; i < steps; i++) __syncthreads();
    y[GID] = v;
}
