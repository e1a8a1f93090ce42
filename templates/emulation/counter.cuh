// Counts each time that "auto" leaves the tensor cores, for the host to read.
extern "C" {
__device__ u64 fallbacks;
}

inline void count_fallback() { atomicAdd(&fallbacks, u64(1)); }
