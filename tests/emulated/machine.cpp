// Runs a launch: its clusters one by one, and their threads as fibers, both in a shuffled order.
#include "internal.h"

#include <dlfcn.h>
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
  unsigned region_count, blocks, threads, cluster, shared_bytes, seed;
};

namespace machine {
namespace {

constexpr unsigned STACK_BYTES = 128 << 10, MOST_DEPOSIT_BYTES = 256;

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
  void (*act)(const void*);
  // Two sets, as a lane may start the next exchange while others still read this one.
  alignas(16) char deposits[2][WARP * MOST_DEPOSIT_BYTES];
};

struct Block {
  Thread threads[MOST_THREADS];
  Warp warps[MOST_THREADS / WARP];
  Barrier barrier;
  unsigned running;  // its threads that have not exited
  unsigned lulls;    // how often none of them could go on
  std::vector<char> shared_memory;
};

Launch launch;
Block blocks[MOST_BLOCKS];
Block* block;  // the one whose turn it is
Barrier cluster_barrier;
unsigned running_in_cluster;
alignas(16) char stacks[MOST_BLOCKS][MOST_THREADS][STACK_BYTES];
jmp_buf scheduler;
sigjmp_buf failure;
char message[512];

Thread& self() { return block->threads[threadIdx.x]; }

void turn_to(unsigned rank) {
  blockIdx.x += rank - blockIdx.x % launch.cluster;
  block = &blocks[rank];
}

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
    check_no_products_in_flight();
    block->barrier.open_if_reached_by(--block->running);
    cluster_barrier.open_if_reached_by(--running_in_cluster);
    if (!block->running) check_no_boxes_in_flight();
  }
}

void start_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[own_rank()][threadIdx.x];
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
    Thread& thread = block->threads[threadIdx.x = index];
    if (thread.exited || (thread.can_go_on && !thread.can_go_on(thread.context))) continue;
    thread.can_go_on = nullptr;
    switch_stacks(scheduler, thread.resume);
    any = true;
  }
  return any;
}

// Does the most urgent thing that a block has to do, and tells whether there was any.
bool advance(unsigned rank) {
  turn_to(rank);
  if (!block->running) return false;
  if (run_round() || land_an_awaited_box()) return true;
  ++block->lulls;
  return run_round();
}

void reset_block() {
  block->shared_memory.assign(launch.shared_bytes, char(GARBAGE));
  block->barrier = {};
  for (Warp& warp : block->warps) warp.barrier = {};
  block->running = launch.threads;
  for (unsigned i = 0; i < launch.threads; ++i) {
    block->threads[i].exited = false;
    block->threads[i].can_go_on = nullptr;
    block->threads[i].copies.clear();
  }
  forget_boxes(), forget_products();
}

// One block keeps as far ahead of the others as it can.
void run_cluster() {
  for (unsigned rank = 0; rank < launch.cluster; ++rank) turn_to(rank), reset_block();
  cluster_barrier = {};
  running_in_cluster = launch.cluster * launch.threads;
  const unsigned leader = random_below(launch.cluster);
  for (unsigned turn = 0; turn < launch.cluster;) turn = advance((leader + turn) % launch.cluster) ? 0 : turn + 1;
  for (unsigned rank = 0; rank < launch.cluster; ++rank)
    for (turn_to(rank), threadIdx.x = 0; threadIdx.x < launch.threads; ++threadIdx.x)
      if (!self().exited) fail("deadlock: %u threads wait, this one for %s", running_in_cluster, self().waiting_for);
}

void run_grid() {
  static std::vector<unsigned> order;
  blockDim = {launch.threads, 1, 1};
  gridDim = {launch.blocks, 1, 1};
  for (unsigned rank = 0; rank < launch.cluster; ++rank)
    for (turn_to(rank), threadIdx.x = 0; threadIdx.x < launch.threads; ++threadIdx.x) start_fiber();
  for (unsigned index : shuffled(order, launch.blocks / launch.cluster))
    blockIdx.x = index * launch.cluster, run_cluster();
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

bool is_variable_of_kernel(const void* address) {
  Dl_info variable, kernel;
  return dladdr(address, &variable) && dladdr(reinterpret_cast<void*>(launch.kernel), &kernel) &&
         variable.dli_fbase == kernel.dli_fbase && variable.dli_sname;
}

void check_global(const void* address, unsigned bytes, unsigned alignment, bool store) {
  const uintptr_t at = uintptr_t(address);
  const char* access = store ? "store" : "load";
  const Region* nearest = nullptr;
  for (const Region* region = launch.regions; region < launch.regions + launch.region_count; ++region) {
    if (region->first <= at && at + bytes <= region->end && (region->writable || !store)) {
      if (at % alignment == 0) return;
      fail("misaligned %s of %u bytes at byte %zu of %s", access, bytes, at - region->first, region->name);
    }
    if (!nearest || distance(*region, at) < distance(*nearest, at)) nearest = region;
  }
  if (is_variable_of_kernel(address)) return;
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

void wait_for_lull() {
  const unsigned entered = block->lulls;
  wait_until("a lull", [&] { return block->lulls != entered; });
}

unsigned own_rank() { return block - blocks; }

void synchronise_block() { block->barrier.arrive_and_wait("the rest of its block", block->running); }
void cluster_sync() { cluster_barrier.arrive_and_wait("the rest of its cluster", running_in_cluster); }

const void* exchange_bytes(const void* deposit, unsigned bytes, void (*act)(const void*), unsigned lanes) {
  Warp& warp = block->warps[threadIdx.x / WARP];
  if (bytes > MOST_DEPOSIT_BYTES) fail("a lane can deposit %u bytes, not %u", MOST_DEPOSIT_BYTES, bytes);
  if (warp.barrier.arrived && (bytes != warp.deposit_bytes || act != warp.act)) fail("the lanes of a warp have diverged");
  warp.deposit_bytes = bytes, warp.act = act;
  char* deposits = warp.deposits[warp.barrier.phase % 2];
  memcpy(deposits + threadIdx.x % WARP * bytes, deposit, bytes);
  if (act && warp.barrier.arrived == WARP - 1) act(deposits);
  warp.barrier.arrive_and_wait("the rest of its warp", lanes);
  return deposits;
}

unsigned shared_base() { return own_rank() << 24 | SHARED_START; }

const void* shared_of_block(unsigned address, unsigned bytes, unsigned rank) { return shared_in_block(rank, address, bytes, bytes); }

char* shared_in_block(unsigned rank, unsigned address, unsigned bytes, unsigned alignment) {
  if (rank >= launch.cluster) fail("a cluster of %u has no block of rank %u", launch.cluster, rank);
  if (!blocks[rank].running) fail("the block of rank %u has exited", rank);
  const int64_t at = int64_t(address) - shared_base();
  if (at < 0 || at + bytes > launch.shared_bytes)
    fail("access of %u bytes out of bounds, at byte %d of the %u of shared memory", bytes, int(at), launch.shared_bytes);
  if (unsigned(at) % alignment) fail("misaligned access of %u bytes at byte %d of shared memory", bytes, int(at));
  return &blocks[rank].shared_memory[at];
}

void* shared(unsigned address, unsigned bytes) { return shared_in_block(own_rank(), address, bytes, bytes); }

const void* readable_run(const void* address, unsigned bytes) { return check_global(address, bytes, 1, false), address; }

const void* readable(const void* address, unsigned bytes) { return check_global(address, bytes, bytes, false), address; }

void* writable(void* address, unsigned bytes) { return check_global(address, bytes, bytes, true), address; }

void start_copy(unsigned to, const void* from, unsigned bytes) {
  self().copies.push_back({memset(shared(to, bytes), GARBAGE, bytes), from, bytes, self().groups});
}

void cp_async_commit() { ++self().groups; }

void cp_async_wait(unsigned pending_groups) {
  std::vector<Copy>& copies = self().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && self().groups - copy->group > pending_groups; ++copy)
    copy->from ? memcpy(copy->to, copy->from, copy->bytes) : memset(copy->to, 0, copy->bytes);
  copies.erase(copies.begin(), copy);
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
