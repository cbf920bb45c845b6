// Not benchmarks: what two_clocks.py needs around them.

__device__ unsigned long long now() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

// Waits, and writes the core clock in MHz: cycles counted against the timer of nanoseconds.
extern "C" __global__ void read_clock(float *mhz, int wait_ns) {
    unsigned long long before = now(), first, last;
    while ((first = now()) == before) {}  // the timer moves in steps, so start on one
    long long cycles = clock64();
    while ((last = now()) < first + wait_ns) {}
    *mhz = 1000.0f * (clock64() - cycles) / (last - first);
}

enum Content { FLOATS, FROM_ONE, HALVES, INDEX, START, NEAR };

extern "C" __global__ void fill(unsigned *words, int content, unsigned seed) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, h = (i + seed) * 2654435761u, k = i % 24;
    h = (h ^ h >> 15) * 2246822519u, h = (h ^ h >> 13) * 3266489917u, h ^= h >> 16;
    float share = (h >> 8) / 16777216.0f;
    words[i] = content == FLOATS     ? __float_as_uint(share)
               : content == FROM_ONE ? __float_as_uint(1 + share)
               : content == HALVES   ? (h & 0x87FF87FF) | 0x30003000
               : content == INDEX    ? h >> 8
               : content == START    ? i * 24
                                     : i / 24 + k % 3 + k / 3 % 3 * 128 + k / 9 * 16384;
}
