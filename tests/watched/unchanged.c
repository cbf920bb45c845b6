/* An OpenCL program that knows nothing of synergy-ml. Each kernel lasts while the stand-in GPU
 * works. It launches until that GPU's clock has fallen, and ends with status 7. */
#include <stddef.h>
#include <stdint.h>

typedef void *handle;
int clGetPlatformIDs(unsigned, handle *, unsigned *), clGetDeviceIDs(handle, uint64_t, unsigned, handle *, unsigned *);
handle clCreateContext(), clCreateCommandQueue(), clCreateProgramWithSource(), clCreateKernel(), clCreateBuffer();
int clBuildProgram(), clSetKernelArg(), clEnqueueNDRangeKernel(), clFlush(), clFinish();
int nvmlInitWithFlags(), nvmlDeviceGetHandleByIndex_v2(), nvmlDeviceGetClockInfo();
void standin_work(handle, double);

int main(void) {
    const char *source = "__kernel void await(__global volatile int *flag, int turn) { while (*flag < turn) {} }";
    static volatile int flag __attribute__((aligned(4096)));
    handle platform, device, gpu;
    size_t one = 1;
    unsigned mhz = 1410;
    nvmlInitWithFlags(0), nvmlDeviceGetHandleByIndex_v2(0, &gpu);
    clGetPlatformIDs(1, &platform, NULL), clGetDeviceIDs(platform, 0xFFFFFFFF, 1, &device, NULL);
    handle context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    handle queue = clCreateCommandQueue(context, device, (uint64_t)0, NULL);
    handle program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    handle kernel = clCreateKernel(program, "await", NULL);
    handle shared = clCreateBuffer(context, (uint64_t)1 << 3, sizeof flag, &flag, NULL);
    clSetKernelArg(kernel, 0, sizeof shared, &shared);
    for (int turn = 1; turn < 600 && mhz == 1410; turn++) {
        clSetKernelArg(kernel, 1, sizeof turn, &turn);
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, 0, NULL, NULL), clFlush(queue);
        standin_work(gpu, 0.1);
        flag = turn, clFinish(queue);
        nvmlDeviceGetClockInfo(gpu, 0, &mhz);
    }
    return mhz < 1410 ? 7 : 1;
}
