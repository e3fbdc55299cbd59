// Runs the Hotspot plan on a GPU, or else on the simulator: hotspot examples/hotspot/plan.toml

#include <stdio.h>

#include <graphlaunch.h>

enum { CELLS = 64 * 64 };

int main(int argc, char** argv) {
    static float temp[CELLS];
    graphlaunch_plan* plan = NULL;
    graphlaunch_executable* hotspot = NULL;
    if (argc != 2) {
        fputs("usage: hotspot PLAN\n", stderr);
        return 2;
    }

    const bool failed = graphlaunch_plan_open(argv[1], &plan) || graphlaunch_plan_set(plan, "n", "64") ||
                        graphlaunch_plan_set(plan, "steps", "100") ||
                        graphlaunch_plan_load(plan, "auto", &hotspot) || graphlaunch_run(hotspot) ||
                        graphlaunch_read(hotspot, "temp", temp, sizeof temp);
    if (failed) {
        fprintf(stderr, "%s\n", graphlaunch_last_error());
    } else {
        double sum = 0;
        for (int cell = 0; cell < CELLS; cell++) sum += temp[cell];
        printf("mean temperature %.3f\n", sum / CELLS);
    }
    graphlaunch_free(hotspot);
    graphlaunch_plan_free(plan);
    return failed;
}
