#pragma once
// What device code can use of <stdlib.h>, <stdio.h>, <string.h> and <time.h>. NVRTC has the functions built in.
#include <stddef.h>
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef long ssize_t;
namespace std {
using ::abs; using ::labs; using ::llabs; using ::malloc; using ::free; using ::printf; using ::memcpy;
using ::memset; using ::clock; using ::clock_t;
}
