// Runs a launch: its blocks one by one, and their threads as fibers, both in a shuffled order.
#undef _FORTIFY_SOURCE  // It forbids a longjmp from one stack to another.
#define _XOPEN_SOURCE 700
#include "machine.h"

#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

// These two mirror the structures of emulator.py.
struct Region {
  const char* name;
  uintptr_t first, end;
  bool writable;
};

struct Launch {
  void (*kernel)(const void* arguments);
  const void* arguments;
  const Region* regions;
  unsigned region_count, blocks, threads, shared_bytes, seed;
};

namespace machine {
namespace {

constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 128 << 10, MOST_DEPOSIT_BYTES = 256;
constexpr int GARBAGE = 0xff;  // Bytes of this make a NaN of every type.

struct Copy {
  void* to;
  const void* from;
  unsigned bytes, group;
};

struct Thread {
  jmp_buf resume;
  bool exited;
  const char* waiting_for;
  bool (*can_go_on)(const void*);
  const void* context;
  std::vector<Copy> copies;
  unsigned groups;  // of copies, committed so far
};

struct Barrier {
  unsigned arrived, phase;

  void open_if_reached_by(unsigned expected) {
    if (arrived == expected) arrived = 0, ++phase;
  }

  void arrive_and_wait(const char* what, unsigned expected) {
    const unsigned entered = phase;
    ++arrived;
    open_if_reached_by(expected);
    wait_until(what, [&] { return phase != entered; });
  }
};

struct Warp {
  Barrier barrier;
  unsigned deposit_bytes;
  // Two sets, as a lane may start the next exchange while others still read this one.
  alignas(16) char deposits[2][WARP * MOST_DEPOSIT_BYTES];
};

Launch launch;
Thread threads[MOST_THREADS];
Warp warps[MOST_THREADS / WARP];
Barrier block_barrier;
unsigned running;  // the block's threads that have not exited
std::vector<char> shared_memory;
alignas(16) char stacks[MOST_THREADS][STACK_BYTES];
jmp_buf scheduler;
sigjmp_buf failure;
char message[512];

Thread& self() { return threads[threadIdx.x]; }

// ucontext only starts the fibers: its own switch makes a system call each time.
void switch_stacks(jmp_buf from, jmp_buf to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

// Serves as the same thread of one block after another.
void fiber() {
  for (;;) {
    switch_stacks(self().resume, scheduler);
    launch.kernel(launch.arguments);
    self().exited = true;
    block_barrier.open_if_reached_by(--running);
  }
}

void start_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[threadIdx.x];
  context.uc_stack.ss_size = STACK_BYTES;
  context.uc_link = nullptr;
  makecontext(&context, fiber, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

unsigned random_below(unsigned limit) {
  launch.seed = launch.seed * 1664525 + 1013904223;
  return uint64_t(launch.seed) * limit >> 32;
}

// Fills `order` with its own indices, shuffled. It is passed in so that a failure leaks nothing.
const std::vector<unsigned>& shuffled(std::vector<unsigned>& order, unsigned count) {
  order.resize(count);
  for (unsigned i = 0; i < count; ++i) {
    const unsigned other = random_below(i + 1);
    order[i] = order[other];
    order[other] = i;
  }
  return order;
}

// Gives each thread that can go on one turn, and tells whether there was any.
bool run_round() {
  static std::vector<unsigned> order;
  bool any = false;
  for (unsigned index : shuffled(order, launch.threads)) {
    Thread& thread = threads[threadIdx.x = index];
    if (thread.exited || (thread.can_go_on && !thread.can_go_on(thread.context))) continue;
    thread.can_go_on = nullptr;
    switch_stacks(scheduler, thread.resume);
    any = true;
  }
  return any;
}

void run_block() {
  shared_memory.assign(launch.shared_bytes, char(GARBAGE));
  block_barrier = {};
  for (Warp& warp : warps) warp.barrier = {};
  running = launch.threads;
  for (unsigned i = 0; i < launch.threads; ++i) {
    threads[i].exited = false;
    threads[i].can_go_on = nullptr;
    threads[i].copies.clear();
  }
  while (run_round()) {}
  for (threadIdx.x = 0; threadIdx.x < launch.threads; ++threadIdx.x)
    if (!self().exited) fail("deadlock: %u threads wait, this one for %s", running, self().waiting_for);
}

void run_grid() {
  static std::vector<unsigned> order;
  blockDim = {launch.threads, 1, 1};
  gridDim = {launch.blocks, 1, 1};
  for (threadIdx.x = 0; threadIdx.x < launch.threads; ++threadIdx.x) start_fiber();
  for (unsigned index : shuffled(order, launch.blocks)) blockIdx.x = index, run_block();
}

// While it lives, a crash of the kernel is a failure like any other.
class CrashGuard {
  static constexpr int COUNT = 5, SIGNALS[COUNT] = {SIGILL, SIGTRAP, SIGFPE, SIGSEGV, SIGBUS};
  struct sigaction before[COUNT];

 public:
  CrashGuard() {
    struct sigaction action = {};
    action.sa_handler = [](int signal) {
      fail("a division by zero, an index past an array's end or a wild pointer (%s)", strsignal(signal));
    };
    for (int i = 0; i < COUNT; ++i) sigaction(SIGNALS[i], &action, &before[i]);
  }

  ~CrashGuard() {
    for (int i = 0; i < COUNT; ++i) sigaction(SIGNALS[i], &before[i], nullptr);
  }
};

uintptr_t distance(const Region& region, uintptr_t at) {
  return at < region.first ? region.first - at : at < region.end ? 0 : at - region.end + 1;
}

void check_global(const void* address, unsigned bytes, bool store) {
  const uintptr_t at = uintptr_t(address);
  const char* access = store ? "store" : "load";
  const Region* nearest = nullptr;
  for (const Region* region = launch.regions; region < launch.regions + launch.region_count; ++region) {
    if (region->first <= at && at + bytes <= region->end && (region->writable || !store)) {
      if (at % bytes == 0) return;
      fail("misaligned %s of %u bytes at byte %zu of %s", access, bytes, at - region->first, region->name);
    }
    if (!nearest || distance(*region, at) < distance(*nearest, at)) nearest = region;
  }
  if (!nearest) fail("%s by a kernel that has no arrays", access);
  if (store && !nearest->writable && !distance(*nearest, at)) fail("store to the input %s", nearest->name);
  fail("%s of %u bytes out of bounds, at byte %td of the %zu of %s", access, bytes,
       at - nearest->first, nearest->end - nearest->first, nearest->name);
}

}  // namespace

void fail(const char* format, ...) {
  const int used = snprintf(message, sizeof message, "block %u, thread %u: ", blockIdx.x, threadIdx.x);
  va_list values;
  va_start(values, format);
  vsnprintf(message + used, sizeof message - used, format, values);
  va_end(values);
  siglongjmp(failure, 1);
}

void wait_until(const char* what, bool (*holds)(const void*), const void* context) {
  Thread& thread = self();
  thread.waiting_for = what, thread.can_go_on = holds, thread.context = context;
  switch_stacks(thread.resume, scheduler);
}

void synchronise_block() { block_barrier.arrive_and_wait("the rest of its block", running); }

const void* exchange_bytes(const void* deposit, unsigned bytes) {
  Warp& warp = warps[threadIdx.x / WARP];
  if (bytes > MOST_DEPOSIT_BYTES) fail("a lane can deposit %u bytes, not %u", MOST_DEPOSIT_BYTES, bytes);
  if (warp.barrier.arrived && bytes != warp.deposit_bytes) fail("the lanes of a warp have diverged");
  warp.deposit_bytes = bytes;
  char* deposits = warp.deposits[warp.barrier.phase % 2];
  memcpy(deposits + threadIdx.x % WARP * bytes, deposit, bytes);
  warp.barrier.arrive_and_wait("the rest of its warp", WARP);
  return deposits;
}

void* shared(unsigned address, unsigned bytes) {
  const int64_t at = int64_t(address) - SHARED_BASE;
  if (at < 0 || at + bytes > launch.shared_bytes)
    fail("access of %u bytes out of bounds, at byte %d of the %u of shared memory", bytes, int(at), launch.shared_bytes);
  if (at % bytes) fail("misaligned access of %u bytes at byte %d of shared memory", bytes, int(at));
  return &shared_memory[at];
}

const void* readable(const void* address, unsigned bytes) { return check_global(address, bytes, false), address; }

void* writable(void* address, unsigned bytes) { return check_global(address, bytes, true), address; }

void start_copy(unsigned to, const void* from, unsigned bytes) {
  self().copies.push_back({memset(shared(to, bytes), GARBAGE, bytes), from, bytes, self().groups});
}

void commit_copies() { ++self().groups; }

void wait_for_copies(unsigned pending_groups) {
  std::vector<Copy>& copies = self().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && self().groups - copy->group > pending_groups; ++copy)
    copy->from ? memcpy(copy->to, copy->from, copy->bytes) : memset(copy->to, 0, copy->bytes);
  copies.erase(copies.begin(), copy);
}

float half_to_float(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                          : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                         : ldexpf(fraction, -24);
  return bits >> 15 ? -magnitude : magnitude;
}

unsigned short float_to_half(float value) {
  if (value != value) return 0x7fff;
  const int sign = signbit(value) ? 0x8000 : 0;
  const float magnitude = fabsf(value);
  if (magnitude >= 65536) return sign | 0x7c00;
  const int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
  return sign | (((exponent + 14) << 10) + int(nearbyintf(ldexpf(magnitude, 10 - exponent))));
}

// Returns what went wrong, or null.
extern "C" const char* run_launch(const Launch* wanted) {
  launch = *wanted;
  const CrashGuard guard;
  if (sigsetjmp(failure, true)) return message;
  run_grid();
  return nullptr;
}

}  // namespace machine
