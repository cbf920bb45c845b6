// Kernels as programs have them, by kind. Each `launch:` comment gives grid; block; arguments.
// A pointer's name selects its buffer of 1 GiB: `x`, `y`, `z` and `w` hold floats in [0, 1), `p` and
// `q` halves, `index` random integers below 2^24, `start` 0, 24, 48, ..., and `near` the columns of
// a banded matrix with 24 in each row.
#include <cuda_fp16.h>
#include <mma.h>

#define GID (blockIdx.x * blockDim.x + threadIdx.x)
#define GID_Y (blockIdx.y * blockDim.y + threadIdx.y)
#define GID_Z (blockIdx.z * blockDim.z + threadIdx.z)
#define THREADS (gridDim.x * blockDim.x)
#define LANE (threadIdx.x % 32)

__device__ float warp_sum(float value) {
    for (int offset = 16; offset; offset /= 2) value += __shfl_xor_sync(~0u, value, offset);
    return value;
}

__device__ float block_sum(float value) {
    __shared__ float part[32];
    value = warp_sum(value);
    __syncthreads();
    if (LANE == 0) part[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_sum(LANE < blockDim.x / 32 ? part[LANE] : 0);
}

// kind: stream

// launch: 262144; 256; n=67108864
// launch: 65536; 1024; n=67108864
// launch: 524288; 128; n=67108864
// launch: 4096; 256; n=1048576
// launch: 64; 256; n=16384
__global__ void vector_add(const float *x, const float *y, float *z, int n) {
    if (GID < n) z[GID] = x[GID] + y[GID];
}

// launch: 131072; 256; n=33554432 a=0.5
__global__ void triad_double(const double *x, const double *y, double *z, int n, double a) {
    if (GID < n) z[GID] = x[GID] + a * y[GID];
}

// launch: 4224; 256; n=100000000 a=0.5
// launch: 264; 256; n=40000000 a=0.5
__global__ void scale_in_place(float *x, size_t n, float a) {
    for (size_t i = GID; i < n; i += THREADS) x[i] *= a;
}

// launch: 262144; 512; n=134217728
__global__ void to_half(const float *x, __half *y, int n) {
    if (GID < n) y[GID] = __float2half(x[GID]);
}

// launch: 131072; 256; n=33554432 rate=0.001
// launch: 2048; 256; n=524288 rate=0.001
__global__ void adam(float *x, const float *y, float *z, float *w, int n, float rate) {
    if (GID >= n) return;
    float g = y[GID], m = 0.9f * z[GID] + 0.1f * g, v = 0.999f * w[GID] + 0.001f * g * g;
    z[GID] = m, w[GID] = v;
    x[GID] -= rate * m / (sqrtf(v) + 1e-8f);
}

// launch: 65536; 256; dt=0.01
__global__ void move_particles(float *x, float dt) {
    float *particle = x + 6 * GID;
    for (int axis = 0; axis < 3; axis++) particle[axis] += dt * particle[3 + axis];
}

// launch: 131072; 256;
__global__ void complex_product(const float2 *x, const float2 *y, float2 *z) {
    float2 a = x[GID], b = y[GID];
    z[GID] = make_float2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

// kind: activation

// launch: 262144; 256; n=67108864
__global__ void gelu(const float *x, float *y, int n) {
    if (GID >= n) return;
    float v = x[GID];
    y[GID] = 0.5f * v * (1 + tanhf(0.79788f * (v + 0.044715f * v * v * v)));
}

// launch: 262144; 256;
__global__ void swiglu(const __half2 *p, const __half2 *q, __half2 *y) {
    float2 a = __half22float2(p[GID]), b = __half22float2(q[GID]);
    y[GID] = __floats2half2_rn(a.x * b.x / (1 + __expf(-a.x)), a.y * b.y / (1 + __expf(-a.y)));
}

// launch: 98304; 256; width=768
__global__ void bias_relu(const float4 *x, const float4 *z, float4 *y, int width) {
    float4 v = x[GID], b = z[GID % width];
    y[GID] = make_float4(fmaxf(v.x + b.x, 0), fmaxf(v.y + b.y, 0), fmaxf(v.z + b.z, 0),
                         fmaxf(v.w + b.w, 0));
}

// launch: 2112; 512; n=80000000 seed=7
__global__ void dropout(const float *x, float *y, unsigned char *z, int n, unsigned seed) {
    for (int i = GID; i < n; i += THREADS) {
        unsigned h = (i + seed) * 2654435761u;
        h = (h ^ h >> 15) * 2246822519u, h = (h ^ h >> 13) * 3266489917u;
        bool keep = h > 429496729u;
        z[i] = keep, y[i] = keep * x[i] * 1.111f;
    }
}

// kind: stencil

// launch: 384,384; 16,16; n=6144
// launch: 48,6144; 128,1; n=6144
// launch: 64,64; 16,16; n=1024
__global__ void jacobi_double(const double *x, const double *z, double *y, int n) {
    int c = GID, r = GID_Y, i = r * n + c;
    if (c > 0 && r > 0 && c < n - 1 && r < n - 1)
        y[i] = 0.25 * (x[i - 1] + x[i + 1] + x[i - n] + x[i + n] - z[i]);
}

// launch: 12,96,192; 32,4,2; n=384
// launch: 48,48,48; 8,8,8; n=384
__global__ void heat_3d(const float *x, float *y, int n) {
    int c = GID, r = GID_Y, d = GID_Z, i = (d * n + r) * n + c;
    if (c == 0 || r == 0 || d == 0 || c >= n - 1 || r >= n - 1 || d >= n - 1) return;
    y[i] = 0.4f * x[i] +
           0.1f * (x[i - 1] + x[i + 1] + x[i - n] + x[i + n] + x[i - n * n] + x[i + n * n]);
}

// launch: 10,40,320; 32,8,1; n=320
__global__ void wave_25_points(const float *x, const float *z, float *y, int n) {
    int c = GID, r = GID_Y, d = GID_Z, i = (d * n + r) * n + c;
    if (c < 4 || r < 4 || d < 4 || c >= n - 4 || r >= n - 4 || d >= n - 4) return;
    float sum = -8.5f * x[i];
    for (int k = 1; k <= 4; k++)
        sum += (x[i - k] + x[i + k] + x[i - k * n] + x[i + k * n] + x[i - k * n * n] +
                x[i + k * n * n]) * (1.6f / (k * k));
    y[i] = 2 * x[i] - y[i] + z[i] * sum;
}

// launch: 512,512; 16,16; n=8192
__global__ void laplace_tiled(const float *x, float *y, int n) {
    __shared__ float tile[18][18];
    int c = GID, r = GID_Y, i = r * n + c, u = threadIdx.x + 1, v = threadIdx.y + 1;
    tile[v][u] = x[i];
    if (u == 1) tile[v][0] = c > 0 ? x[i - 1] : 0;
    if (u == 16) tile[v][17] = c < n - 1 ? x[i + 1] : 0;
    if (v == 1) tile[0][u] = r > 0 ? x[i - n] : 0;
    if (v == 16) tile[17][u] = r < n - 1 ? x[i + n] : 0;
    __syncthreads();
    y[i] = tile[v][u - 1] + tile[v][u + 1] + tile[v - 1][u] + tile[v + 1][u] - 4 * tile[v][u];
}

// launch: 192,768; 32,8; n=6144
__global__ void fdtd(const float *x, float *y, float *z, int n) {
    int c = GID, r = GID_Y, i = r * n + c;
    if (r > 0) y[i] -= 0.5f * (x[i] - x[i - n]);
    if (c > 0) z[i] -= 0.5f * (x[i] - x[i - 1]);
}

// launch: 32,3072; 128,1; width=4096 height=3072
__global__ void lattice_boltzmann(const float *x, float *y, int width, int height) {
    int c = GID, r = GID_Y, cells = width * height;
    if (c == 0 || r == 0 || c >= width - 1 || r >= height - 1) return;
    float f[9], density = 0, u = 0, v = 0;
#pragma unroll
    for (int k = 0; k < 9; k++) {
        f[k] = x[k * cells + (r - k / 3 + 1) * width + c - k % 3 + 1];
        density += f[k], u += (k % 3 - 1) * f[k], v += (k / 3 - 1) * f[k];
    }
    u /= density, v /= density;
#pragma unroll
    for (int k = 0; k < 9; k++) {
        float along = 3 * ((k % 3 - 1) * u + (k / 3 - 1) * v);
        float rest = density / 9 * (1 + along + 0.5f * along * along - 1.5f * (u * u + v * v));
        y[k * cells + r * width + c] = f[k] + 1.2f * (rest - f[k]);
    }
}

// launch: 262144; 256; n=67108864
__global__ void diffuse_1d(const float *x, float *y, int n) {
    int i = GID;
    if (i > 0 && i < n - 1) y[i] = 0.5f * x[i] + 0.25f * (x[i - 1] + x[i + 1]);
}

// kind: image

// launch: 512,512; 16,16; n=8192
__global__ void to_grey(const unsigned char *x, unsigned char *y, int n) {
    int i = GID_Y * n + GID;
    y[i] = 0.3f * x[3 * i] + 0.59f * x[3 * i + 1] + 0.11f * x[3 * i + 2];
}

// launch: 256,1024; 32,8; n=8192
// launch: 32,128; 32,8; n=1024
__global__ void sobel(const float *x, float *y, int n) {
    int c = GID, r = GID_Y, i = r * n + c;
    if (c == 0 || r == 0 || c >= n - 1 || r >= n - 1) return;
    float a = x[i - n - 1], b = x[i - n + 1], d = x[i + n - 1], e = x[i + n + 1];
    float across = b + e - a - d + 2 * (x[i + 1] - x[i - 1]);
    float down = d + e - a - b + 2 * (x[i + n] - x[i - n]);
    y[i] = sqrtf(across * across + down * down);
}

// launch: 192,768; 32,8; n=6144
__global__ void max_pool(const float *x, float *y, int n) {
    const float *from = x + 4 * GID_Y * n + 2 * GID;
    y[GID_Y * n + GID] = fmaxf(fmaxf(from[0], from[1]), fmaxf(from[2 * n], from[2 * n + 1]));
}

// launch: 256,1024; 32,8; n=8192 from=6144
__global__ void resize(const float *x, float *y, int n, int from) {
    float u = GID * (from - 1.0f) / n, v = GID_Y * (from - 1.0f) / n;
    int c = u, r = v, i = r * from + c;
    u -= c, v -= r;
    y[GID_Y * n + GID] = (1 - v) * ((1 - u) * x[i] + u * x[i + 1]) +
                         v * ((1 - u) * x[i + from] + u * x[i + from + 1]);
}

// launch: 131072; 256; taps=31
// launch: 262144; 256; taps=5
__global__ void fir_filter(const float *x, const float *z, float *y, int taps) {
    float sum = 0;
    for (int k = 0; k < taps; k++) sum += z[k] * x[GID + k];
    y[GID] = sum;
}

// launch: 4,16,512; 32,8,1; n=128 channels=32
__global__ void convolution_layer(const float *x, const float *z, float *y, int n, int channels) {
    int image = blockIdx.z / channels, filter = blockIdx.z % channels;
    float sum = 0;
    for (int c = 0; c < channels; c++)
        for (int k = 0; k < 9; k++)
            sum += z[(filter * channels + c) * 9 + k] *
                   x[((image * channels + c) * (n + 2) + GID_Y + k / 3) * (n + 2) + GID + k % 3];
    y[(blockIdx.z * n + GID_Y) * n + GID] = sum;
}

// kind: transpose

// launch: 512,512; 16,16; n=8192
// launch: 256,256; 32,32; n=8192
__global__ void transpose_reading_columns(const float *x, float *y, int n) {
    y[GID_Y * n + GID] = x[GID * n + GID_Y];
}

// launch: 384,384; 16,16; n=6144
__global__ void transpose_double(const double *x, double *y, int n) {
    y[GID * n + GID_Y] = x[GID_Y * n + GID];
}

// launch: 256,256; 32,32; n=8192
// launch: 32,32; 32,32; n=1024
__global__ void transpose_square_tile(const float *x, float *y, int n) {
    __shared__ float tile[32][33];
    tile[threadIdx.y][threadIdx.x] = x[GID_Y * n + GID];
    __syncthreads();
    y[(blockIdx.x * 32 + threadIdx.y) * n + blockIdx.y * 32 + threadIdx.x] =
        tile[threadIdx.x][threadIdx.y];
}

// launch: 256,256; 32,8; n=8192
__global__ void transpose_unpadded(const float *x, float *y, int n) {
    __shared__ float tile[32][32];
    int column = blockIdx.x * 32, row = blockIdx.y * 32;
    for (int j = 0; j < 32; j += 8)
        tile[threadIdx.y + j][threadIdx.x] = x[(row + threadIdx.y + j) * n + column + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < 32; j += 8)
        y[(column + threadIdx.y + j) * n + row + threadIdx.x] = tile[threadIdx.x][threadIdx.y + j];
}

// launch: 65536; 256; n=16777216
__global__ void split_fields(const float4 *x, float *y, int n) {
    float4 v = x[GID];
    y[GID] = v.x, y[n + GID] = v.y, y[2 * n + GID] = v.z, y[3 * n + GID] = v.w;
}

// launch: 200704; 256; channels=64 pixels=3136
__global__ void channels_last(const float *x, float *y, int channels, int pixels) {
    int c = GID % channels, pixel = GID / channels % pixels, image = GID / channels / pixels;
    y[GID] = x[(image * channels + c) * pixels + pixel];
}

// kind: sparse

// launch: 8192; 256; n=2097152 index=near
// launch: 256; 256; n=65536 index=near
__global__ void csr_thread(const int *start, const int *index, const double *x, const double *z,
                           double *y, int n) {
    if (GID >= n) return;
    double sum = 0;
    for (int j = start[GID]; j < start[GID + 1]; j++) sum += x[j] * z[index[j]];
    y[GID] = sum;
}

// launch: 262144; 256; index=near
// launch: 131072; 256;
__global__ void csr_warp(const int *start, const int *index, const float *x, const float *z,
                         float *y) {
    int row = GID / 32;
    float sum = 0;
    for (int j = start[row] + LANE; j < start[row + 1]; j += 32) sum += x[j] * z[index[j]];
    sum = warp_sum(sum);
    if (LANE == 0) y[row] = sum;
}

// launch: 16384; 256; n=4194304 width=16 index=near
// launch: 8192; 256; n=2097152 width=16
__global__ void ellpack(const int *index, const float *x, const float *z, float *y, int n,
                        int width) {
    float sum = 0;
    for (int k = 0; k < width; k++) sum += x[k * n + GID] * z[index[k * n + GID] & (n - 1)];
    y[GID] = sum;
}

// launch: 32768; 256; n=8388608 bands=9
__global__ void banded(const double *x, const double *z, double *y, int n, int bands) {
    double sum = 0;
    for (int k = 0; k < bands; k++) sum += x[k * n + GID] * z[GID + 512 * k];
    y[GID] = sum;
}

// launch: 65536; 256;
__global__ void coordinate_list(const int *near, const int *index, const float *x, const float *z,
                                float *y) {
    atomicAdd(&y[near[GID]], x[GID] * z[index[GID] >> 3]);
}

// launch: 65536; 128; width=128
__global__ void sparse_times_dense(const int *start, const int *index, const float *x,
                                   const float *z, float *y, int width) {
    float sum = 0;
    for (int j = start[blockIdx.x]; j < start[blockIdx.x + 1]; j++)
        sum += x[j] * z[(index[j] >> 4) * width + threadIdx.x];
    y[blockIdx.x * width + threadIdx.x] = sum;
}

// kind: lookup

// launch: 65536; 256; width=1024
__global__ void embedding(const int *index, const float *x, float *y, int width) {
    const float *row = x + (size_t)(index[blockIdx.x] >> 7) * width;
    for (int j = threadIdx.x; j < width; j += blockDim.x) y[blockIdx.x * width + j] = row[j];
}

// launch: 65536; 256;
__global__ void scatter(const int *index, const float *x, float *y) { y[index[GID]] = x[GID]; }

// launch: 16384; 256; levels=22
__global__ void tree_search(const float *x, const float *z, int *y, int levels) {
    float key = z[GID];
    int node = 1;
    for (int level = 0; level < levels; level++) {
        float split = x[node];
        node = 2 * node + (key > split);
        key = key * 7.3f - floorf(key * 7.3f);
    }
    y[GID] = node;
}

// launch: 1056; 256; n=100000000
__global__ void histogram_shared(const int *index, int *y, int n) {
    __shared__ int bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = GID; i < n; i += THREADS) atomicAdd(&bins[index[i] & 255], 1);
    __syncthreads();
    atomicAdd(&y[threadIdx.x], bins[threadIdx.x]);
}

// launch: 262144; 256;
__global__ void table_lookup(const int *index, const float *x, float *y) {
    y[GID] = x[index[GID] & 1023];
}

// kind: matrix-vector

// launch: 2048; 256; n=12288
// launch: 128; 256; n=1024
__global__ void gemv_warp(const float *x, const float *z, float *y, int n) {
    int row = GID / 32;
    float sum = 0;
    for (int j = LANE; j < n; j += 32) sum += x[(size_t)row * n + j] * z[j];
    sum = warp_sum(sum);
    if (LANE == 0) y[row] = sum;
}

// launch: 28672; 128; n=4096
__global__ void gemv_half(const __half2 *p, const __half2 *q, float *y, int n) {
    float sum = 0;
    for (int j = threadIdx.x; j < n; j += blockDim.x) {
        float2 a = __half22float2(p[(size_t)blockIdx.x * n + j]), b = __half22float2(q[j]);
        sum += a.x * b.x + a.y * b.y;
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

// launch: 64; 256; rows=8192 n=16384
// launch: 256; 256; rows=2048 n=65536
// launch: 2048; 256; rows=256 n=524288
__global__ void gemv_columns(const float *x, const float *z, float *y, int rows, int n) {
    float sum = 0;
    for (int r = 0; r < rows; r++) sum += x[(size_t)r * n + GID] * z[r];
    y[GID] = sum;
}

// launch: 1024; 256; n=256
// launch: 128; 128; n=4096
__global__ void gemv_thread(const double *x, const double *z, double *y, int n) {
    double sum = 0;
    for (int j = 0; j < n; j++) sum += x[(size_t)GID * n + j] * z[j];
    y[GID] = sum;
}

// launch: 256,1024; 32,8; n=8192
__global__ void rank_one_update(const float *x, const float *z, float *y, int n) {
    y[GID_Y * n + GID] += x[GID_Y] * z[GID];
}

// launch: 32; 256; n=4096
__global__ void gemv_in_memory(const float *x, const float *z, float *y, int n) {
    for (int r = 0; r < n; r++) y[GID] += x[r * THREADS + GID] * z[r];
}

// launch: 14336; 128; words=1024
__global__ void gemv_four_bits(const unsigned *x, const float4 *z, float *y, int words) {
    float sum = 0;
    for (int j = threadIdx.x; j < words; j += blockDim.x) {
        unsigned packed = x[blockIdx.x * words + j];
        float4 a = z[2 * j], b = z[2 * j + 1];
        float values[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
        for (int k = 0; k < 8; k++) sum += values[k] * (int(packed >> 4 * k & 15) - 8);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

// kind: matrix product

// launch: 32,32; 16,16; n=2048
// launch: 4,4; 16,16; n=256
__global__ void gemm_registers(const float *x, const float *z, float *y, int n) {
    __shared__ float a[16][65], b[16][64];
    float sum[4][4] = {};
    int u = threadIdx.x, v = threadIdx.y;
    for (int t = 0; t < n; t += 16) {
        for (int i = 0; i < 64; i += 16) {
            a[u][v + i] = x[(blockIdx.y * 64 + v + i) * n + t + u];
            b[v][u + i] = z[(t + v) * n + blockIdx.x * 64 + u + i];
        }
        __syncthreads();
        for (int k = 0; k < 16; k++)
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++) sum[i][j] += a[k][v + 16 * i] * b[k][u + 16 * j];
        __syncthreads();
    }
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
            y[(blockIdx.y * 64 + v + 16 * i) * n + blockIdx.x * 64 + u + 16 * j] = sum[i][j];
}

// launch: 64,64; 16,16; n=1024
__global__ void gemm_double(const double *x, const double *z, double *y, int n) {
    __shared__ double a[16][16], b[16][16];
    double sum = 0;
    for (int t = 0; t < n; t += 16) {
        a[threadIdx.y][threadIdx.x] = x[GID_Y * n + t + threadIdx.x];
        b[threadIdx.y][threadIdx.x] = z[(t + threadIdx.y) * n + GID];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += a[threadIdx.y][k] * b[k][threadIdx.x];
        __syncthreads();
    }
    y[GID_Y * n + GID] = sum;
}

// launch: 16,64; 32,8; n=512
__global__ void syrk(const float *x, float *y, int n) {
    float sum = 0;
    for (int k = 0; k < n; k++) sum += x[GID_Y * n + k] * x[GID * n + k];
    y[GID_Y * n + GID] = sum;
}

// launch: 131072; 16,16;
__global__ void batched_products(const float *x, const float *z, float *y) {
    int first = blockIdx.x * 256, r = threadIdx.y, c = threadIdx.x;
    float sum = 0;
    for (int k = 0; k < 16; k++) sum += x[first + r * 16 + k] * z[first + k * 16 + c];
    y[first + r * 16 + c] = sum;
}

// launch: 32768; 256; n=8388608
__global__ void skinny_product(const float *x, const float *z, float *y, int n) {
    float sum[8] = {};
    for (int k = 0; k < 8; k++)
        for (int j = 0; j < 8; j++) sum[j] += x[k * n + GID] * z[k * 8 + j];
    for (int j = 0; j < 8; j++) y[j * n + GID] = sum[j];
}

// kind: reduction

// launch: 1056; 256; n=50000000
// launch: 132; 256; n=10000000
// launch: 1; 1024; n=500000
__global__ void sum_float4(const float4 *x, float *y, int n) {
    float sum = 0;
    for (int i = GID; i < n; i += THREADS) sum += x[i].x + x[i].y + x[i].z + x[i].w;
    sum = block_sum(sum);
    if (threadIdx.x == 0) atomicAdd(y, sum);
}

// launch: 131072; 256;
__global__ void sum_interleaved(const float *x, float *y) {
    __shared__ float part[256];
    part[threadIdx.x] = x[GID];
    for (int s = 1; s < blockDim.x; s *= 2) {
        __syncthreads();
        if (threadIdx.x % (2 * s) == 0) part[threadIdx.x] += part[threadIdx.x + s];
    }
    if (threadIdx.x == 0) y[blockIdx.x] = part[0];
}

// launch: 1024; 256; n=60000000
__global__ void dot_double(const double *x, const double *z, double *y, int n) {
    __shared__ double part[256];
    double own = 0;
    for (int i = GID; i < n; i += THREADS) own += x[i] * z[i];
    part[threadIdx.x] = own;
    for (int s = 128; s; s /= 2) {
        __syncthreads();
        if (threadIdx.x < s) part[threadIdx.x] += part[threadIdx.x + s];
    }
    if (threadIdx.x == 0) y[blockIdx.x] = part[0];
}

// launch: 262144; 256;
__global__ void norm_by_blocks(const float *x, float *y) {
    float sum = block_sum(x[GID] * x[GID]);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

// launch: 262144; 256;
__global__ void scan_warps(const int *x, int *y) {
    int value = x[GID];
    for (int s = 1; s < 32; s *= 2) {
        int before = __shfl_up_sync(~0u, value, s);
        if (LANE >= s) value += before;
    }
    y[GID] = value;
}

// launch: 512; 256; rows=512
__global__ void running_sums(const float *x, float *y, int rows) {
    float sum = 0;
    for (int r = 0; r < rows; r++) y[r * THREADS + GID] = sum += x[r * THREADS + GID];
}

// kind: normalisation

// launch: 16384; 256; width=4096
// launch: 32; 256; width=4096
// launch: 2048; 1024; width=50257
__global__ void softmax(const float *x, float *y, int width) {
    size_t first = (size_t)blockIdx.x * width;
    float sum = 0;
    for (int j = threadIdx.x; j < width; j += blockDim.x) sum += expf(x[first + j]);
    sum = block_sum(sum);
    for (int j = threadIdx.x; j < width; j += blockDim.x) y[first + j] = expf(x[first + j]) / sum;
}

// launch: 16384; 128; width=768
__global__ void layer_norm(const float *x, const float *z, const float *w, float *y, int width) {
    int first = GID / 32 * width;
    float sum = 0, squares = 0;
    for (int j = LANE; j < width; j += 32) sum += x[first + j];
    float mean = warp_sum(sum) / width;
    for (int j = LANE; j < width; j += 32) squares += (x[first + j] - mean) * (x[first + j] - mean);
    float scale = rsqrtf(warp_sum(squares) / width + 1e-5f);
    for (int j = LANE; j < width; j += 32)
        y[first + j] = (x[first + j] - mean) * scale * z[j] + w[j];
}

// launch: 32768; 1024;
__global__ void rms_norm(const float4 *x, const float4 *z, float4 *y) {
    float4 v = x[GID], g = z[threadIdx.x];
    float s = rsqrtf(block_sum(v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w) / 4096 + 1e-5f);
    y[GID] = make_float4(v.x * s * g.x, v.y * s * g.y, v.z * s * g.z, v.w * s * g.w);
}

// launch: 200704; 256; channels=64 pixels=3136
__global__ void batch_norm(const float *x, const float *z, const float *w, float *y, int channels,
                           int pixels) {
    int c = GID / pixels % channels;
    y[GID] = (x[GID] - z[c]) * rsqrtf(w[c] + 1e-5f);
}

// kind: attention

// launch: 16,64,16; 32,8,1; tokens=512
__global__ void attention_scores(const float *x, const float *z, float *y, int tokens) {
    int query = blockIdx.z * tokens + GID_Y, key = blockIdx.z * tokens + GID;
    if (GID > GID_Y) return;
    float sum = 0;
    for (int d = 0; d < 64; d++) sum += x[query * 64 + d] * z[key * 64 + d];
    y[query * tokens + GID] = sum / 8;
}

// launch: 1024; 256; tokens=512
// launch: 32; 256; tokens=2048
__global__ void attention_decode(const float4 *x, const float4 *z, const float4 *w, float4 *y,
                                 int tokens) {
    float4 query = w[blockIdx.x * 32 + LANE], sum = {};
    float total = 0;
    for (int t = threadIdx.x / 32; t < tokens; t += blockDim.x / 32) {
        int i = (blockIdx.x * tokens + t) * 32 + LANE;
        float4 k = x[i], v = z[i];
        float e = __expf(warp_sum(query.x * k.x + query.y * k.y + query.z * k.z + query.w * k.w) / 64);
        total += e, sum.x += e * v.x, sum.y += e * v.y, sum.z += e * v.z, sum.w += e * v.w;
    }
    y[GID] = make_float4(sum.x / total, sum.y / total, sum.z / total, sum.w / total);
}

// launch: 512,48; 64; tokens=512
__global__ void attention_values(const float *x, const float *z, float *y, int tokens) {
    int row = blockIdx.y * tokens + blockIdx.x;
    float sum = 0;
    for (int t = 0; t < tokens; t++)
        sum += x[row * tokens + t] * z[(blockIdx.y * tokens + t) * 64 + threadIdx.x];
    y[row * 64 + threadIdx.x] = sum;
}

// launch: 131072; 256;
__global__ void rotary(const float2 *x, const float2 *z, float2 *y) {
    float2 v = x[GID], turn = z[GID / 2048 * 64 + GID % 64];
    y[GID] = make_float2(v.x * turn.x - v.y * turn.y, v.x * turn.y + v.y * turn.x);
}

// kind: tensor cores

using namespace nvcuda::wmma;

template <typename In, typename Sum>
__device__ void product_by_warps(const In *a, const In *b, Sum *c, int n, int depth) {
    int row = GID_Y * 16, column = GID / 32 * 16;
    fragment<matrix_a, 16, 16, 16, In, row_major> left;
    fragment<matrix_b, 16, 16, 16, In, col_major> right;
    fragment<accumulator, 16, 16, 16, Sum> sum;
    fill_fragment(sum, 0);
    for (int k = 0; k < depth; k += 16) {
        load_matrix_sync(left, a + row * depth + k, depth);
        load_matrix_sync(right, b + column * depth + k, depth);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync(c + row * n + column, sum, n, mem_row_major);
}

// launch: 32,32; 128,4; n=2048 depth=2048
// launch: 192,192; 128,4; n=12288 depth=16
__global__ void wmma_half(const __half *p, const __half *q, float *y, int n, int depth) {
    product_by_warps(p, q, y, n, depth);
}

// launch: 32,32; 128,4; n=2048 depth=2048
__global__ void wmma_bytes(const signed char *x, const signed char *z, int *y, int n, int depth) {
    product_by_warps(x, z, y, n, depth);
}

// launch: 32,32; 256; n=4096
__global__ void wmma_tiled(const __half *p, const __half *q, float *y, int n) {
    __shared__ __align__(32) __half a[128][40], b[128][40];
    fragment<matrix_a, 16, 16, 16, __half, row_major> left;
    fragment<matrix_b, 16, 16, 16, __half, col_major> right[4];
    fragment<accumulator, 16, 16, 16, float> sum[2][4];
    int row = threadIdx.x / 64 * 32, column = threadIdx.x / 32 % 2 * 64;
    for (int i = 0; i < 8; i++) fill_fragment(sum[i / 4][i % 4], 0);
    for (int t = 0; t < n; t += 32) {
        for (int i = 0; i < 2; i++) {
            int r = threadIdx.x / 4 + 64 * i, c = threadIdx.x % 4 * 8;
            *(int4 *)&a[r][c] = *(const int4 *)&p[(blockIdx.y * 128 + r) * n + t + c];
            *(int4 *)&b[r][c] = *(const int4 *)&q[(blockIdx.x * 128 + r) * n + t + c];
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < 32; k += 16) {
#pragma unroll
            for (int j = 0; j < 4; j++) load_matrix_sync(right[j], &b[column + 16 * j][k], 40);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                load_matrix_sync(left, &a[row + 16 * i][k], 40);
#pragma unroll
                for (int j = 0; j < 4; j++) mma_sync(sum[i][j], left, right[j], sum[i][j]);
            }
        }
        __syncthreads();
    }
    float *corner = y + (blockIdx.y * 128 + row) * n + blockIdx.x * 128 + column;
#pragma unroll
    for (int i = 0; i < 8; i++)
        store_matrix_sync(corner + i / 4 * 16 * n + i % 4 * 16, sum[i / 4][i % 4], n, mem_row_major);
}

// kind: simulation

// launch: 131072; 256; rate=0.02 volatility=0.3
__global__ void black_scholes(const float *x, const float *z, float *y, float *w, float rate,
                              float volatility) {
    float price = 5 + 25 * x[GID], years = 0.25f + 9 * z[GID], strike = 20 * expf(-rate * years);
    float spread = volatility * sqrtf(years), d = logf(price / strike) / spread + spread / 2;
    float call = price * normcdff(d) - strike * normcdff(d - spread);
    y[GID] = call, w[GID] = call - price + strike;
}

// launch: 128,512; 32,8; n=4096 limit=128
__global__ void mandelbrot(int *y, int n, int limit) {
    float cx = 3.0f * GID / n - 2, cy = 3.0f * GID_Y / n - 1.5f, u = 0, v = 0;
    int pass = 0;
    for (; pass < limit && u * u + v * v < 4; pass++) {
        float next = u * u - v * v + cx;
        v = 2 * u * v + cy, u = next;
    }
    y[GID_Y * n + GID] = pass;
}

// launch: 4096; 256; draws=500
// launch: 16; 64; draws=10000
__global__ void monte_carlo(int *y, int draws) {
    unsigned state = GID * 2654435761u + 1, inside = 0;
    for (int i = 0; i < draws; i++) {
        state ^= state << 13, state ^= state >> 17, state ^= state << 5;
        float u = (state & 65535) / 65536.0f, v = (state >> 16) / 65536.0f;
        inside += u * u + v * v < 1;
    }
    y[GID] = inside;
}

// launch: 8192; 256; n=2097152 neighbours=24
__global__ void lennard_jones(const float4 *x, const int *near, float4 *y, int n, int neighbours) {
    float4 here = x[GID], force = {};
    for (int k = 0; k < neighbours; k++) {
        float4 there = x[near[k * n + GID]];
        float dx = here.x - there.x, dy = here.y - there.y, dz = here.z - there.z;
        float r2 = 1 / (dx * dx + dy * dy + dz * dz + 0.1f), r6 = r2 * r2 * r2;
        float f = r2 * r6 * (48 * r6 - 24);
        force.x += f * dx, force.y += f * dy, force.z += f * dz;
    }
    y[GID] = force;
}

// launch: 65536; 256; steps=2
// launch: 32768; 256; steps=24
__global__ void runge_kutta(double *x, double *z, int steps) {
    double u = x[GID], v = z[GID];
    for (int i = 0; i < steps; i++) {
        double pull = (1 - u * u) * v - u, half_u = u + 0.005 * v, half_v = v + 0.005 * pull;
        u += 0.01 * half_v, v += 0.01 * ((1 - half_u * half_u) * half_v - half_u);
    }
    x[GID] = u, z[GID] = v;
}

// kind: solver

// launch: 1024; 128; n=256
__global__ void tridiagonal(const float *x, float *z, float *y, int n) {
    float upper = 0, value = 0;
    for (int i = 0; i < n; i++) {
        float pivot = 1 / (4 + x[i * THREADS + GID] - upper);
        z[i * THREADS + GID] = upper = pivot;
        y[i * THREADS + GID] = value = (y[i * THREADS + GID] - value) * pivot;
    }
    for (int i = n - 2; i >= 0; i--)
        y[i * THREADS + GID] = value = y[i * THREADS + GID] - z[i * THREADS + GID] * value;
}

// launch: 512,512; 16,16; n=8192 k=100
__global__ void floyd_warshall(float *x, int n, int k) {
    x[GID_Y * n + GID] = fminf(x[GID_Y * n + GID], x[GID_Y * n + k] + x[k * n + GID]);
}

// launch: 131072; 256; n=33554432 span=4096
__global__ void fft_pass(const float2 *x, float2 *y, int n, int span) {
    int k = GID & (span - 1), to = 2 * (GID - k) + k;
    float s, c;
    __sincosf(-3.14159265f * k / span, &s, &c);
    float2 a = x[GID], b = x[GID + n], t = make_float2(b.x * c - b.y * s, b.x * s + b.y * c);
    y[to] = make_float2(a.x + t.x, a.y + t.y), y[to + span] = make_float2(a.x - t.x, a.y - t.y);
}

// launch: 16384; 512;
__global__ void bitonic_sort(const float *x, float *y) {
    __shared__ float keys[1024];
    int t = threadIdx.x, first = blockIdx.x * 1024;
    keys[t] = x[first + t], keys[t + 512] = x[first + t + 512];
    for (int size = 2; size <= 1024; size *= 2)
        for (int gap = size / 2; gap; gap /= 2) {
            __syncthreads();
            int i = 2 * t - (t & (gap - 1));
            float low = fminf(keys[i], keys[i + gap]), high = fmaxf(keys[i], keys[i + gap]);
            keys[i] = i & size ? high : low, keys[i + gap] = i & size ? low : high;
        }
    __syncthreads();
    y[first + t] = keys[t], y[first + t + 512] = keys[t + 512];
}

// launch: 128,1024; 32,8; n=8192
__global__ void red_black(float *x, int n) {
    int r = GID_Y, c = 2 * GID + r % 2, i = r * n + c;
    if (c > 0 && r > 0 && c < n - 1 && r < n - 1)
        x[i] = 0.25f * (x[i - 1] + x[i + 1] + x[i - n] + x[i + n]);
}
