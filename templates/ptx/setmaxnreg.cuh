// Moves registers from one warpgroup of a block to the others. It needs sm_90a.
#ifdef __CUDACC__

// Each thread of a warpgroup calls one of these. reg_alloc waits for the registers that reg_dealloc frees.
template <int LEFT>
inline void reg_dealloc() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(LEFT)); }
template <int TOTAL>
inline void reg_alloc() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(TOTAL)); }

#endif
