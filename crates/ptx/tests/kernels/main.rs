//! Effects and twins of kernels compiled from CUDA C++, and of PTX that no compiler would write.

mod corpus;
mod effects;
mod mutations;
mod reach;
mod twins;
