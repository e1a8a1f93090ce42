//% import "common/walk.j2" as walk with context
// The epilogue: out = activation(alpha * acc + bias + beta * addend).
template <class T>
inline T activate(T x) {
//% if output.epilogue.activation == "relu"
  return x < 0 ? 0 : x;  // unlike fmax, this keeps a NaN
//% elif output.epilogue.activation == "gelu"
  return T(0.5) * x * erfc(x * T(-0.70710678118654752440));
//% elif output.epilogue.activation == "silu"
  return x / (1 + exp(-x));
//% else
  return x;
//% endif
}

// The output, by batch, row (M) and column (N).
// A place is the offset into each of: ${ output.arrays | join(", ") }. Where some accumulators have no element,
// the coordinates that tell follow.
struct Output {
  using Element = ${ output.dtype.cuda };
  using Accumulator = ${ output.accumulator.cuda };
  using At = Place<${ output.batch.width }>;
  static constexpr int VECTOR = ${ output.vector };  // columns that are stored as one
  static constexpr bool HAS_OPERANDS = ${ output.arrays | length > 1 };

  const Arguments& args;
  Index rows() const { return ${ loosened(output.rows) }; }
  Index columns() const { return ${ loosened(output.columns) }; }
  bool inside(At at) const { return ${ walk.inside(output.bounds, output.arrays | length) }; }
${ walk.function("batch", output.batch) }
${ walk.function("row", output.row) }
${ walk.function("column", output.column) }

  At place(Coord element) const { return batch(element.batch) + row(element.row) + column(element.column); }

  // The place of an element, or one that is safe to read at if there is no such element.
  At nearest(Coord element) const {
    const At at = batch(element.batch) + row(least(element.row, rows() - 1)) + column(least(element.column, columns() - 1));
    return inside(at) ? at : At{};
  }

  // The epilogue of the accumulator that belongs at `at`. The compiler is left no choice of what to fuse.
  Accumulator epilogue(At at, Accumulator acc) const {
//% if output.epilogue.scaled
    acc *= args.alpha;
//% endif
//% for name in output.arrays if name != "out"
    const Accumulator ${ name } = widen(load_global<Element>(static_cast<const Element*>(args.${ name }) + at[${ loop.index }]));
    acc = ${ "fma(args.beta, %s, acc)" % name if output.epilogue.scaled else "acc + " ~ name };
//% endfor
//% if output.epilogue.rounding
    return widen(narrow<${ output.epilogue.rounding.cuda }>(activate(acc)));
//% else
    return activate(acc);
//% endif
  }

  Element* address(At at) const { return static_cast<Element*>(args.out) + at[0]; }

  // Applies the epilogue to VECTOR accumulators along N, and stores them.
  void store(At at, const Accumulator* acc) const {
    if (!inside(at)) return;
    Pack<Element, VECTOR> values;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) values[i] = narrow<Element>(epilogue(at + i * At${ walk.place(output.next_column) }, acc[i]));
    store_global(address(at), values);
  }
};
