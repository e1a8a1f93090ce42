// Barriers in shared memory. They need sm_80.
#ifdef __CUDACC__

// A barrier completes a phase when all its arrivals, and all the bytes it expects, have come.
inline void mbarrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals));
}

// Orders this thread's accesses to shared memory with those of TMA and wgmma.
inline void fence_async_proxy() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Makes new barriers visible to TMA and to the cluster.
inline void fence_mbarrier_init() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  fence_async_proxy();
}

inline void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}

// One arrival for the whole warp, once all its lanes are here.
inline void arrive_as_warp(u32 barrier, bool wanted = true) {
  __syncwarp();
#if __CUDA_ARCH__ >= 900
  asm volatile("{.reg .pred one; elect.sync _|one, 0xffffffff; setp.ne.and.u32 one, %1, 0, one; @one mbarrier.arrive.shared::cta.b64 _, [%0];}" :: "r"(barrier), "r"(u32(wanted)) : "memory");
#else
  if (wanted && lane() == 0) arrive(barrier);
#endif
}

// Whether the phase in progress is not of this parity.
inline bool mbarrier_test(u32 barrier, u32 parity) {
  u32 done;
  asm volatile("{.reg .pred done; mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2; selp.u32 %0, 1, 0, done;}" : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
  return done;
}

// Holds the barrier's phase open until this thread's cp.async so far have landed.
inline void cp_async_hold(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" :: "r"(barrier) : "memory");
}

// Waits until the phase in progress is not of this parity.
inline void mbarrier_wait(u32 barrier, u32 parity) {
#if __CUDA_ARCH__ >= 900
  asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}"
               :: "r"(barrier), "r"(parity) : "memory");
#else
  asm volatile("{.reg .pred done; again: mbarrier.test_wait.parity.shared::cta.b64 done, [%0], %1; @!done nanosleep.u32 20; @!done bra again;}"
               :: "r"(barrier), "r"(parity) : "memory");
#endif
}

#endif
