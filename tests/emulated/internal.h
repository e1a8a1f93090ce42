// What the parts of the machine know of each other, and kernels do not.
#pragma once
#include <stdint.h>
#include <string.h>

#include "hopper.h"
#include "machine.h"
#include "tensor_core.h"

namespace machine {

constexpr unsigned MOST_THREADS = 1024, MOST_BLOCKS = 8;  // of a block, and of a cluster
constexpr unsigned SHARED_START = 1024, MOST_SHARED_BYTES = 256 << 10;
constexpr int GARBAGE = 0xff;  // Bytes of this make a NaN of every type.

// Where a byte of shared memory goes under the swizzle for lines of `width` bytes.
inline unsigned swizzled(unsigned address, unsigned width) { return address ^ (address >> 3 & (width - 16)); }

// machine.cpp

unsigned own_rank();

// Waits until nothing else can happen in this block.
void wait_for_lull();

// The memory of the block of that rank which corresponds to an address in this one.
char* shared_in_block(unsigned rank, unsigned address, unsigned bytes, unsigned alignment);

// As `readable`, at any alignment.
const void* readable_run(const void* address, unsigned bytes);

// barriers.cpp

void check_barrier(unsigned barrier, unsigned rank);
bool is_awaited(unsigned barrier);
void count_bytes(unsigned barrier, unsigned bytes);

// tma.cpp, for the block whose turn it is

bool land_an_awaited_box();
void check_no_boxes_in_flight();
void forget_boxes();

// products.cpp

void check_no_products_in_flight();
void forget_products();

// numbers.cpp

// Gives the values of the operands in `bytes`, one every `step` doubles.
void decode(Format format, const void* from, unsigned bytes, double* to, unsigned step);
float round_toward_zero(double value);
unsigned round_to_even_tf32(unsigned bits);

inline unsigned depth_of(Format format) { return format == Format::TF32 ? 8 : 16; }

}  // namespace machine
