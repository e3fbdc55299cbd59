//! Record repeated GPU work and run it as tuned CUDA Graphs.
