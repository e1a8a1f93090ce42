// A producer's or a consumer's view of a circular buffer of STAGES stages in shared memory. Each stage
// has two mbarriers: "full" protects the consumer's reads, and "empty" the producer's next writes.
template <int STAGES, int STAGE_BYTES>
struct Pipeline {
  static constexpr u32 DATA_BYTES = ceil_div(STAGES * STAGE_BYTES, 1024) * 1024, BARRIER_BYTES = 16 * STAGES;
  u32 first_stage, first_barrier, stage = 0, parity = 0;

  u32 data() const { return first_stage + stage * STAGE_BYTES; }
  u32 full() const { return first_barrier + 16 * stage; }
  u32 empty() const { return full() + 8; }

  void init(u32 producers, u32 consumers) const {
    for (int i = 0; i < STAGES; ++i) mbarrier_init(first_barrier + 16 * i, producers), mbarrier_init(first_barrier + 16 * i + 8, consumers);
  }

  bool is_full() const { return mbarrier_test(full(), parity); }
  void wait_until_full() const { mbarrier_wait(full(), parity); }
  void wait_until_empty() const { mbarrier_wait(empty(), parity ^ 1); }

  void advance() { advance_if(true); }

  void advance_if(bool wanted) {
    if ((stage += wanted) == STAGES) stage = 0, parity ^= 1;
  }
};
