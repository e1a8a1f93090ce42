// The emulated GPU, as its kernels see it. Each thread of a block is a fiber, which runs until it
// has to wait. No system header is included, as that would slow down the build of every kernel.
#pragma once
#pragma GCC visibility push(default)

struct dim3 { unsigned x, y, z; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace machine {

constexpr unsigned WARP = 32;

// Ends the launch, and has Python raise an exception with this message.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

// Lets the other threads run until `holds(context)`. If none can, `what` names the deadlock.
void wait_until(const char* what, bool (*holds)(const void*), const void* context);

template <class Predicate>
void wait_until(const char* what, const Predicate& holds) {
  wait_until(what, [](const void* p) -> bool { return (*static_cast<const Predicate*>(p))(); }, &holds);
}

// Waits for all threads of the block that have not exited.
void synchronise_block();
void cluster_sync();

// Waits for the first `lanes` to deposit as many bytes, and returns the deposits in the order of the
// lanes. They stay valid until this thread's next exchange. The last lane to come calls `act` on them.
const void* exchange_bytes(const void* deposit, unsigned bytes, void (*act)(const void*) = nullptr, unsigned lanes = WARP);

template <class T>
const T* warp_exchange(const T& deposit, unsigned lanes = WARP) {
  return static_cast<const T*>(exchange_bytes(&deposit, sizeof(T), nullptr, lanes));
}

// As on a GPU, it is not 0, and has the block's rank in its cluster from bit 24 up.
unsigned shared_base();

// The memory for one access, which must be in bounds and aligned to its own size.
void* shared(unsigned address, unsigned bytes);
const void* shared_of_block(unsigned address, unsigned bytes, unsigned rank);
const void* readable(const void* address, unsigned bytes);
void* writable(void* address, unsigned bytes);

// A copy spoils its destination at once, and lands only when waited for. From null, it is of zeros.
void start_copy(unsigned to, const void* from, unsigned bytes);
void cp_async_commit();
void cp_async_wait(unsigned pending_groups);

float half_to_float(unsigned short bits);
unsigned short float_to_half(float value);
unsigned short float_to_bfloat(float value);

}  // namespace machine

#pragma GCC visibility pop
