#pragma once
#include <cstdio>
#include <string>

#define BOTH __host__ __device__
#define CHECK(call) do { if ((call) != cudaSuccess) die(#call); } while (0)

inline void die(const std::string& what) { fprintf(stderr, "} %s\n", what.c_str()); exit(1); }

BOTH inline float twice(float x) { return 2 * x; }
