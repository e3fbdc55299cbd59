/* Gives the program that it is preloaded into another `main`. src/lib.rs starts that program as
 *
 *     graphlaunch-subprocess OFFSET [LIBRARY]
 *
 * and the new `main` calls the function at OFFSET in LIBRARY, or else in the program itself. */

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int Main(int argc, char **argv, char **environment);
typedef int Start(Main *entry, int argc, char **argv, void *init, void *fini, void *loader_fini, void *stack_end);

static int call_function(int argc, char **argv, char **environment) {
    (void)environment;
    void *object = dlopen(argc > 2 ? argv[2] : NULL, RTLD_LAZY);
    struct link_map *map;
    Dl_info info;
    if (!object || dlinfo(object, RTLD_DI_LINKMAP, &map) != 0 || !dladdr(map->l_ld, &info)) {
        const char *cause = dlerror();
        fprintf(stderr, "%s\n", cause ? cause : "the file that holds the function has no address");
        return 127;
    }
    int (*function)(void) = (int (*)(void))((char *)info.dli_fbase + strtoull(argv[1], NULL, 10));
    return function();
}

/* A program's entry point hands its `main` to this function of the C library. */
int __libc_start_main(Main *entry, int argc, char **argv, void *init, void *fini, void *loader_fini, void *stack_end) {
    Start *start = (Start *)dlsym(RTLD_NEXT, "__libc_start_main");
    /* Programs that the function starts inherit LD_PRELOAD, and must keep their own `main`. */
    int is_ours = argc > 1 && strcmp(argv[0], "graphlaunch-subprocess") == 0;
    return start(is_ours ? call_function : entry, argc, argv, init, fini, loader_fini, stack_end);
}
