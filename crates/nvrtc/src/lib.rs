//! Compiles CUDA C++ to PTX and kernel signatures, for graphlaunch.
