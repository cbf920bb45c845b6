// A CUDA program that knows nothing of synergy-ml. Each argument names a loop, which prints a line.
#include <chrono>
#include <cstdio>
#include <fstream>
#include <string>
#include <unistd.h>

const int CELLS = 1 << 26;

__global__ void copy(const float *from, float *to) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    to[at] = from[at];
}

__global__ void iterate(float *cells, int turns) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    float value = cells[at];
    for (int turn = 0; turn < turns; turn++) value = fmaf(value, value, 0.1f);
    cells[at] = value;
}

__global__ void tiny(float *cells) { cells[threadIdx.x] += 1; }

static double now_s() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

template <class Launch> void loop(const char *name, int launches, Launch launch) {
    cudaEvent_t start, end;
    cudaEventCreate(&start), cudaEventCreate(&end);
    for (int at = 0; at < launches / 4; at++) launch();
    cudaDeviceSynchronize();
    double start_s = now_s();
    cudaEventRecord(start);
    for (int at = 0; at < launches; at++) launch();
    cudaEventRecord(end), cudaDeviceSynchronize();
    float events_ms;
    cudaEventElapsedTime(&events_ms, start, end);
    printf("{\"loop\": \"%s\", \"step_s\": %g, \"kernels\": {\"%s\": [%d, %g]}}\n", name,
           (now_s() - start_s) / launches, name, launches + launches / 4, events_ms / 1e3 / launches);
}

static double resident_mib(int process) {
    long pages, resident;
    std::ifstream("/proc/" + std::to_string(process) + "/statm") >> pages >> resident;
    return resident * 4096.0 / (1 << 20);
}

// Ten million launches, a tenth of them directly and the rest in a graph.
static void flood(float *cells) {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    for (int at = 0; at < 900; at++) tiny<<<1, 32, 0, stream>>>(cells);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph);
    for (int round = 1; round <= 10000; round++) {
        for (int at = 0; at < 100; at++) tiny<<<1, 32, 0, stream>>>(cells);
        cudaGraphLaunch(executable, stream);
        if (round % 10 == 0) cudaStreamSynchronize(stream);
        if (round % 1000) continue;
        size_t free_bytes, bytes;
        cudaMemGetInfo(&free_bytes, &bytes);
        printf("{\"launches\": %d, \"program_mib\": %.1f, \"watcher_mib\": %.1f, \"gpu_mib\": %.1f}\n", 1000 * round,
               resident_mib(getpid()), resident_mib(getppid()), (bytes - free_bytes) / double(1 << 20));
    }
}

int main(int count, char **words) {
    float *from, *to;
    cudaMalloc(&from, 4 * CELLS), cudaMalloc(&to, 4 * CELLS);
    cudaMemset(from, 0, 4 * CELLS);
    for (int at = 1; at < count; at++) {
        std::string name = words[at];
        if (name == "copy") loop("copy", 4000, [=] { copy<<<CELLS / 256, 256>>>(from, to); });
        if (name == "iterate") loop("iterate", 1000, [=] { iterate<<<4224, 256>>>(from, 25000); });
        if (name == "long") loop("iterate", 8, [=] { iterate<<<4224, 256>>>(from, 5000000); });
        if (name == "tiny") loop("tiny", 300000, [=] { tiny<<<1, 32>>>(to); });
        if (name == "flood") flood(to);
    }
    return cudaDeviceSynchronize();
}
