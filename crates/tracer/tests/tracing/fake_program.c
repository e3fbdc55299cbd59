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

int main(int count, char** arguments) {
    for (int i = 1; i < count; i++) {
#define IS(word) (strcmp(arguments[i], word) == 0)
        if (IS("start")) call("CUDA_INJECTION64_PATH", "InitializeInjection");
        if (IS("subscribe")) call("GRAPHLAUNCH_TRACER_CUPTI", "cuptiSubscribe");
        if (IS("launch")) call("GRAPHLAUNCH_TRACER_CUPTI", "fake_launch");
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
