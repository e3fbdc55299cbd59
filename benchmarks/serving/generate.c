// Generates text from an archive with the entries `prefill` and `decode`, as a server would: several requests in a row.
// usage: generate ARCHIVE TOKENS ID...
// For each request it prints a JSON line, with the tokens and the seconds that the two entries took.

#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <graphlaunch.h>

enum { REQUESTS = 6, MOST = 4096 };

static void check(graphlaunch_status status) {
    if (status == GRAPHLAUNCH_OK) return;
    fprintf(stderr, "%s\n", graphlaunch_last_error());
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char** argv) {
    static int64_t prompt[MOST], tokens[MOST];
    const int count = argc > 3 ? atoi(argv[2]) : 0;
    if (count < 2 || count > MOST || argc - 3 > MOST) return 2;
    for (int i = 3; i < argc; i++) prompt[i - 3] = atoll(argv[i]);

    graphlaunch_plan* archive;
    graphlaunch_entries* model;
    check(graphlaunch_plan_open(argv[1], &archive));
    check(graphlaunch_plan_load_entries(archive, "cuda", &model));
    graphlaunch_plan_free(archive);

    const size_t shape[] = {1, (size_t)argc - 3};
    const graphlaunch_array ids = {"ids", "i64", 2, shape, prompt, false};
    const char *const feed[] = {"token=ids", NULL}, *const collect[] = {"token", NULL};
    const graphlaunch_steps rest = {sizeof rest, (uint64_t)count - 1, feed, NULL, collect};
    for (int request = 0; request < REQUESTS; request++) {
        check(graphlaunch_entries_call(model, "prefill", &ids, 1, NULL));
        check(graphlaunch_entries_read(model, "token", tokens, sizeof *tokens));
        const double first = now();
        check(graphlaunch_entries_call(model, "decode", NULL, 0, &rest));
        check(graphlaunch_entries_read(model, "token", tokens + 1, sizeof tokens - sizeof *tokens));
        const double last = now();
        check(graphlaunch_entries_reset(model));
        printf("{\"first_at\": %.6f, \"rest_seconds\": %.6f, \"reset_seconds\": %.6f, \"tokens\": [", first, last - first, now() - last);
        for (int i = 0; i < count; i++) printf("%s%lld", i ? ", " : "", (long long)tokens[i]);
        puts("]}");
    }
    graphlaunch_entries_free(model);
    return 0;
}
