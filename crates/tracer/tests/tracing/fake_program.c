// Starts the tracer as CUDA would, and then does what each argument says.

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void call(const char* variable, const char* function) {
    ((void (*)(void))dlsym(dlopen(getenv(variable), RTLD_LAZY), function))();
}

// Marks ranges as a copy of NVTX does: through the functions that the tracer puts in its tables.
static void *slots[6][16], **tables[6][16];

static int functions_of(int table, void**** functions, unsigned* count) {
    for (int slot = 0; slot < 16; slot++) tables[table][slot] = &slots[table][slot];
    return *functions = tables[table], *count = 16;
}

static const void* export_table(unsigned id) {
    static const void* callbacks[] = {(void*)16, functions_of};
    return id == 1 ? callbacks : NULL;
}

static void mark_ranges(void) {
    void* tracer = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY);
    ((int (*)(void*))dlsym(tracer, "InitializeInjectionNvtx2"))(export_table);
#define NVTX(table, slot) ((long (*)())slots[table][slot])
    const long started = NVTX(1, 6)(L"wide"), domain = NVTX(5, 12)("library");
    const long attributes[] = {0, 0, 0, 0, 3, NVTX(5, 10)(domain, "registered")};
    NVTX(1, 9)("Schritt \"f\303\274nf\""), NVTX(5, 4)(domain, attributes);
    NVTX(1, 11)(), NVTX(1, 11)(), NVTX(5, 5)(domain);
    NVTX(1, 7)(started), NVTX(1, 7)(started);
}

int main(int count, char** arguments) {
    for (int i = 1; i < count; i++) {
#define IS(word) (strcmp(arguments[i], word) == 0)
        if (IS("start")) call("CUDA_INJECTION64_PATH", "InitializeInjection");
        if (IS("subscribe")) call("GRAPHLAUNCH_TRACER_CUPTI", "cuptiSubscribe");
        if (IS("launch")) call("GRAPHLAUNCH_TRACER_CUPTI", "fake_launch");
        if (IS("ranges")) mark_ranges();
        if (IS("drop")) call("GRAPHLAUNCH_TRACER_CUPTI", "fake_drop");
        if (IS("fork")) fork() ? wait(NULL) : (exit(0), 0);
        if (IS("crash")) raise(SIGSEGV);
        if (IS("kill")) raise(SIGKILL);
        if (IS("fail")) return 7;
        // The pause lets the parent, which has only just started us, set its handlers.
        if (IS("terminate-parent")) sleep(1), kill(getppid(), SIGTERM), sleep(60);
    }
    return 0;
}
