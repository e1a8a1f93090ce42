// Holds a stream up, so that the host can queue work behind it.
KERNEL(1, 1) delay(const __grid_constant__ Arguments args) {
  const u64 end = nanoseconds() + u64(args.seconds * 1e9f);
  while (nanoseconds() < end) {}
}
