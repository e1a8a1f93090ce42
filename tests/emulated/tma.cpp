// Hopper's TMA, from global memory to shared.
#include <vector>

#include "internal.h"

namespace machine {
namespace {

constexpr unsigned MAP_MARK = 0x70616d74;

// It mirrors the layout in tensor_maps.py.
struct Map {
  const char* address;
  int64_t shape[5], strides[5];
  unsigned mark;
  uint16_t box[5];
  int16_t lower[3], upper[3];
  int8_t steps[3], rank, itemsize, swept;

  unsigned line_bytes() const { return box[0] * itemsize; }
};

// Its addresses count from the start of shared memory, and so hold in either block.
struct Box {
  unsigned to, barrier, line_bytes;
  std::vector<char> bytes;
};

std::vector<Box> boxes_in_flight[MOST_BLOCKS];
std::vector<char> lines;  // of the box in hand

const Map& opened(const TensorMap& encoded, unsigned rank, bool swept, int first) {
  const Map& map = reinterpret_cast<const Map&>(encoded);
  if (map.mark != MAP_MARK) fail("this is not a tensor map");
  if (map.rank != int(rank) || map.swept != swept) fail("the copy does not suit the rank or the kind of its map");
  if (int64_t(first) * map.itemsize % 16) fail("a box starts at element %d of a line, off a multiple of 16 bytes", first);
  lines.clear();
  return map;
}

void append_line(const Map& map, const int64_t* at) {
  lines.resize(lines.size() + map.line_bytes());
  const int64_t first = at[0] < 0 ? 0 : at[0];
  const int64_t end = at[0] + map.box[0] < map.shape[0] ? at[0] + map.box[0] : map.shape[0];
  if (first >= end) return;
  const char* from = map.address + first * map.itemsize;
  for (int axis = 1; axis < map.rank; ++axis) {
    if (at[axis] < 0 || at[axis] >= map.shape[axis]) return;
    from += at[axis] * map.strides[axis];
  }
  const unsigned bytes = (end - first) * map.itemsize;
  char* to = &lines[lines.size() - map.line_bytes() + (first - at[0]) * map.itemsize];
  memcpy(to, readable_run(from, bytes), bytes);
  if (map.itemsize == 4)
    for (auto* word = reinterpret_cast<unsigned*>(to); word < reinterpret_cast<unsigned*>(to + bytes); ++word)
      *word = round_to_even_tf32(*word);
}

char* piece_of(const Box& box, unsigned offset, unsigned rank) {
  return shared_in_block(rank, swizzled(shared_base() + box.to + offset, box.line_bytes), 16, 16);
}

void send(unsigned to, const Map& map, unsigned barrier, bool to_both) {
  if (to % 128) fail("a box goes to byte %d of shared memory, off a multiple of 128", int(to - shared_base()));
  for (unsigned rank = 0; rank < MOST_BLOCKS; ++rank) {
    if (to_both ? rank > 1 : rank != own_rank()) continue;
    check_barrier(barrier, rank);
    boxes_in_flight[rank].push_back({to - shared_base(), barrier - shared_base(), map.line_bytes(), lines});
    for (unsigned offset = 0; offset < lines.size(); offset += 16)
      memset(piece_of(boxes_in_flight[rank].back(), offset, rank), GARBAGE, 16);
  }
}

}  // namespace

void bulk_load(unsigned to, const void* from, unsigned bytes, unsigned barrier) {
  if ((to | bytes | uintptr_t(from)) % 16) fail("a bulk copy is off a multiple of 16 bytes");
  const char* first = static_cast<const char*>(readable_run(from, bytes));
  check_barrier(barrier, own_rank());
  boxes_in_flight[own_rank()].push_back({to - shared_base(), barrier - shared_base(), 16, {first, first + bytes}});
  memset(shared_in_block(own_rank(), to, bytes, 16), GARBAGE, bytes);
}

void tma_load(unsigned to, const TensorMap& encoded, unsigned barrier, const int* at, unsigned rank, bool to_both) {
  const Map& map = opened(encoded, rank, false, at[0]);
  for (unsigned line = 0;; ++line) {
    int64_t place[5] = {at[0]};
    unsigned rest = line;
    for (unsigned axis = 1; axis < rank; ++axis) place[axis] = int64_t(at[axis]) + rest % map.box[axis], rest /= map.box[axis];
    if (rest) break;
    if (lines.size() > MOST_SHARED_BYTES) fail("a box is larger than shared memory");
    append_line(map, place);
  }
  send(to, map, barrier, to_both);
}

void tma_load_im2col(unsigned to, const TensorMap& encoded, unsigned barrier, const int* at, int axes, bool to_both) {
  const Map& map = opened(encoded, axes + 2, true, at[0]);
  const int* const tap = at + axes + 2;
  const unsigned most_offset = (1 << 16 / axes) - 1;
  int64_t corner[3], image = at[axes + 1];
  const auto is_past = [&](int axis) { return corner[axis] >= map.shape[1 + axis] + map.upper[axis]; };
  for (int axis = 0; axis < axes; ++axis) {
    corner[axis] = at[1 + axis];
    if (corner[axis] < map.lower[axis] || is_past(axis)) fail("the first window, at %d along axis %d, is outside the sweep", at[1 + axis], axis);
    if (unsigned(tap[axis]) > most_offset) fail("a tap's offset is %d, not 0 to %u", tap[axis], most_offset);
  }
  for (unsigned pixel = 0; pixel < map.box[1]; ++pixel) {
    int64_t place[5] = {at[0]};
    for (int axis = 0; axis < axes; ++axis) place[1 + axis] = corner[axis] + tap[axis];
    place[1 + axes] = image;
    append_line(map, place);
    int axis = 0;
    for (; axis < axes && (corner[axis] += map.steps[axis], is_past(axis)); ++axis) corner[axis] = map.lower[axis];
    image += axis == axes;
  }
  send(to, map, barrier, to_both);
}

// The latest goes first, as nothing keeps boxes in order.
bool land_an_awaited_box() {
  std::vector<Box>& boxes = boxes_in_flight[own_rank()];
  for (unsigned i = boxes.size(); i--;) {
    const Box& box = boxes[i];
    if (!is_awaited(shared_base() + box.barrier)) continue;
    for (unsigned offset = 0; offset < box.bytes.size(); offset += 16)
      memcpy(piece_of(box, offset, own_rank()), &box.bytes[offset], 16);
    count_bytes(shared_base() + box.barrier, box.bytes.size());
    boxes.erase(boxes.begin() + i);
    return true;
  }
  return false;
}

void check_no_boxes_in_flight() {
  if (!boxes_in_flight[own_rank()].empty()) fail("its block exits with a box in flight to it");
}

void forget_boxes() { boxes_in_flight[own_rank()].clear(); }

}  // namespace machine
