// Takes each kind of memory in steps until it is refused, prints how many MiB that was, and gives them back.
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr size_t STEP_MIB = 64, STEP = STEP_MIB << 20, SIDE = 8192, MOST_STEPS = 128;

static void must(cudaError_t result) {
    if (result == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorName(result));
    exit(1);
}

template <class Take, class Give> static void fill(const char *kind, Take take, Give give) {
    std::vector<void *> held;
    cudaError_t result = cudaSuccess;
    for (void *memory; held.size() < MOST_STEPS && (result = take(&memory)) == cudaSuccess;) held.push_back(memory);
    if (result != cudaErrorMemoryAllocation) must(result);
    cudaGetLastError();
    printf("%s %zu\n", kind, held.size() * STEP_MIB);
    for (void *memory : held) must(give(memory));
    must(cudaDeviceSynchronize());
}

static cudaError_t take_by_graph(void **memory) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    must(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    must(cudaMallocAsync(memory, STEP, cudaStreamPerThread));
    must(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    must(cudaGraphInstantiate(&executable, graph));
    cudaError_t result = cudaGraphLaunch(executable, cudaStreamPerThread);
    must(cudaStreamSynchronize(cudaStreamPerThread));
    must(cudaGraphExecDestroy(executable));
    must(cudaGraphDestroy(graph));
    return result;
}

int main() {
    size_t free_bytes, total_bytes, pitch;
    must(cudaMemGetInfo(&free_bytes, &total_bytes));
    printf("free %zu\n", free_bytes >> 20);
    auto plain = [](void **memory) { return cudaMalloc(memory, STEP); };
    auto bytes = cudaCreateChannelDesc<unsigned char>();
    fill("plain", plain, cudaFree);
    fill("pitched", [&](void **memory) { return cudaMallocPitch(memory, &pitch, SIDE - 1, SIDE); }, cudaFree);
    fill("array", [&](void **array) { return cudaMallocArray((cudaArray_t *)array, &bytes, SIDE, SIDE); },
         [](void *array) { return cudaFreeArray((cudaArray_t)array); });
    fill("pooled", [](void **memory) { return cudaMallocAsync(memory, STEP, 0); }, [](void *memory) { return cudaFreeAsync(memory, 0); });
    fill("graph", take_by_graph, cudaFree);
    fill("plain-again", plain, cudaFree);
}
