// The gather GEMM's mainloop on slabs (see slabs.cuh). A work tile makes two rows of each of its images, in
// several sweeps along K with one set of accumulators. What the second row needs of m1 and m2 waits in a stash.
//% include "gather/block.cuh"
//% include "winograd/slabs.cuh"

namespace given {
//% include "common/elements.cuh"
}
using given::Position;

// The slabs, as a fallback makes them.
struct A {
  const Arguments& args;
  float operator()(Position p, Index k) const {
    const Sweep sweep = Sweep::of(p.batch);
    return image_slab(sweep.image, sweep.is_direct, [&](u32 row) { return given::A{args}({Sweep{sweep.pair, row}.batch(), p.m, p.n}, k); });
  }
};

struct B {
  const Arguments& args;
  bool has(Position, Index) const { return true; }
  float operator()(Position p, Index k) const {
    return filter_slab(Sweep::of(p.batch).filter, [&](u32 row) { return given::B{args}({Sweep{0, 0, row}.batch(), p.m, p.n}, k); });
  }
};

// A work tile's turns: m1 and m2, then the three rows of taps for each of its output rows. A transformed pair
// takes only the first of those and the last, and a direct one all that do not lie in the padding.
class Turns {
  const Schedule schedule;
  const Coord tile;
  u32 live = 0;  // a bit for each turn

  Index row(u32 member) const { return schedule.member(tile, member).batch; }

 public:
  static constexpr u32 M1 = 0, M2 = 1, FIRST_ROW = 2, SECOND_ROW = 5, COUNT = 8;
  const bool is_direct;

  Turns(const Arguments& args, Coord tile) : schedule{args}, tile(tile), is_direct(load_global<u32>(mode_of(args, tile.batch)) != TRANSFORMED) {
#pragma unroll
    for (u32 i = 0; i < 6; ++i)
      live |= u32(schedule.has_member(tile, i / 3) & is_input_row(args, row(i / 3) + i % 3)) << FIRST_ROW + i;
    if (!is_direct) live = 1 << M1 | 1 << M2 | 1 << FIRST_ROW | 1 << COUNT - 1;
  }

  bool takes(u32 turn) const { return live >> turn & 1; }

  // Pair t has the output rows 2t - 1 and 2t.
  Coord operands(u32 turn, bool is_direct) const {
    if (turn < FIRST_ROW) return {Sweep{tile.batch, 1 + turn, 3 + turn, false}.batch(), tile.row, tile.column};
    const u32 member = turn >= SECOND_ROW, tap = turn - (member ? SECOND_ROW : FIRST_ROW);
    return {Sweep{(row(member) + 1) / 2, u32(row(member) + 1) % 2 + tap, tap, is_direct}.batch(), tile.row, tile.column};
  }
};

template <class Visit>
inline void for_each_sweep(const Arguments& args, Visit visit) {
  for_each_work_tile(args, [&](const WorkTile& work, Coord tile) {
    const Turns turns(args, tile);
#pragma unroll 1
    for (u32 turn = 0; turn < Turns::COUNT; ++turn)
      if (turns.takes(turn)) visit(work, turns.operands(turn, turns.is_direct));
  });
}

template <class Visit>
inline void for_each_result(const Arguments& args, Visit visit) {
  const Schedule schedule{args};
  for_each_work_tile(args, [&](const WorkTile& work, Coord tile) {
#pragma unroll 1
    for (u32 member = 0; member < 2 && schedule.has_member(tile, member); ++member) visit(work, schedule.member(tile, member));
  });
}

//% include "gather/warps.cuh"
//% include "winograd/stash.cuh"

inline void compute(const Arguments& args, Consumer& consumer, WorkTile work, Coord tile) {
  const Schedule schedule{args};
  const Turns turns(args, tile);
  Stash stash(args, consumer.warp);
  Accumulators acc{};
  for (u32 member = 0; member < 2 && schedule.has_member(tile, member); ++member) consumer.prefetch(work, schedule.member(tile, member));
  work.partial_index *= Schedule::MEMBERS;
#pragma unroll 1
  for (u32 turn = 0; turn < Turns::COUNT; ++turn) {
    if (turns.takes(turn)) consumer.accumulate(work, turns.operands(turn, turns.is_direct), acc, turn * (work.end_k_tile - work.first_k_tile));
    if (turn == Turns::M1 && !turns.is_direct) stash.keep(acc);
    if (turn == Turns::M2 && !turns.is_direct) stash.combine(acc);
    if (turn != Turns::SECOND_ROW - 1 && turn != Turns::COUNT - 1) continue;

    if (!turns.is_direct && !stash.is_outweighed_by(acc)) {
      acc = {};
#pragma unroll 1
      for (u32 each = turn - 2; each <= turn; ++each) {
        Accumulators run;
        fall_back(args, consumer.corner_of(turns.operands(each, true)), work.first_k_tile * DEPTH, work.end_k_tile * DEPTH, run);
        Guard<Accumulators>::add_plain(acc, run);
      }
    }
    const u32 member = turn >= Turns::SECOND_ROW;
    if (schedule.has_member(tile, member)) consumer.store(work, schedule.member(tile, member), acc), ++work.partial_index;
    if (turns.is_direct || member) acc = {};
    else stash.restore(acc);
  }
}
