// Error checks, launches, and device memory that can return to its first contents.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#define CHECK(call) check((call), #call)

inline void check(cudaError_t status, const char* call) {
    if (status == cudaSuccess) return;
    fprintf(stderr, "handwritten: %s: %s\n", call, cudaGetErrorString(status));
    exit(1);
}

// Set by a program that must make no stream, as ordinary ones do not.
static bool has_only_default_stream = false;

// Everything goes to this stream: once work has piled up on two, each node of a graph is 0.2 us slower.
inline cudaStream_t the_stream() {
    static cudaStream_t stream = nullptr;
    if (!stream && !has_only_default_stream) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

inline void copy(void* to, const void* from, size_t bytes) {
    CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, the_stream()));
    CHECK(cudaStreamSynchronize(the_stream()));
}

// How a kernel depends on the one before it in its stream. `chevrons` is plain too, and launched with `<<<>>>`.
enum class Edges { plain, programmatic, chevrons };

struct Queue {
    cudaStream_t stream;
    Edges edges;

    // Launches the form of a kernel that suits the edges, on `threads` rounded up to whole blocks.
    template <class... Params, class... Args>
    void launch(void (*unchanged)(Params...), decltype(unchanged) waiting, dim3 threads, dim3 block,
                Args... args) const {
        const bool programmatic = edges == Edges::programmatic;
        cudaLaunchAttribute overlap{};
        overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        overlap.val.programmaticStreamSerializationAllowed = 1;
        const dim3 grid((threads.x + block.x - 1) / block.x, (threads.y + block.y - 1) / block.y,
                        (threads.z + block.z - 1) / block.z);
        if (edges == Edges::chevrons) {
            unchanged<<<grid, block, 0, stream>>>(args...);
            return;
        }
        const cudaLaunchConfig_t config{grid, block, 0, stream, &overlap, programmatic ? 1u : 0u};
        CHECK(cudaLaunchKernelEx(&config, programmatic ? waiting : unchanged, args...));
    }
};

// All the buffers of a workload. They last as long as the process.
class State {
  public:
    template <class T> T* zeros(size_t count) { return add(std::vector<T>(count)); }

    template <class T> T* random(size_t count, double low, double high) {
        std::uniform_real_distribution<double> uniform(low, high);
        std::vector<T> values(count);
        for (T& value : values) value = T(uniform(generator));
        return add(values);
    }

    void restore() const {
        for (const Buffer& buffer : buffers) copy(buffer.now, buffer.start, buffer.bytes);
    }

    std::vector<char> contents() const {
        std::vector<char> all;
        for (const Buffer& buffer : buffers) {
            const size_t offset = all.size();
            all.resize(offset + buffer.bytes);
            copy(&all[offset], buffer.now, buffer.bytes);
        }
        return all;
    }

  private:
    struct Buffer {
        void *now, *start;
        size_t bytes;
    };

    template <class T> T* add(const std::vector<T>& values) {
        Buffer buffer{nullptr, nullptr, values.size() * sizeof(T)};
        CHECK(cudaMalloc(&buffer.now, buffer.bytes));
        CHECK(cudaMalloc(&buffer.start, buffer.bytes));
        copy(buffer.start, values.data(), buffer.bytes);
        buffers.push_back(buffer);
        return static_cast<T*>(buffer.now);
    }

    std::vector<Buffer> buffers;
    std::mt19937_64 generator{1};
};
