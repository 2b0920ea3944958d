//! Profiles a CUDA program.
