//% import "common/walk.j2" as walk with context
// Where a thread's terms are. It moves VECTOR elements at a time: of one line, or else, if ACROSS,
// one of each line of its bundle. A chunk of a line is STEPS such vectors for each worker.
//
// If RAGGED, lines start and end anywhere. Their vectors then start at the first aligned element,
// and the few elements before and after them go to the workers of chunk 0, one to each.
//% include "softmax/team.cuh"

constexpr int VECTOR = ${ layout.vector }, STEPS = ${ grid.steps }, OUT = INPUTS;
constexpr bool ACROSS = ${ problem.is_inner }, RAGGED = ${ layout.ragged };
constexpr int SPAN = VECTOR / LINES;  // of a vector, along the line
constexpr int TERMS = STEPS * SPAN + RAGGED;
static_assert(LINES == (ACROSS ? VECTOR : 1) && (!RAGGED || WORKERS >= 2 * VECTOR - 2));

using Vector = Pack<Element, VECTOR>;
// A vector on its way in, which the compiler would otherwise choose 16 bits at a time.
using Words = ${ "Pack<u32, sizeof(Vector) / 4>" if layout.vector_bytes >= 4 else "Vector" };

// One tensor's part in a bundle. Unless it is ALIGNED, a vector moves element by element.
template <bool ALIGNED>
struct Strand {
  Element* start;
  Offset along, within;  // the strides of a line and of a vector

  Element* at(Offset position) const { return opaque(start + position * along); }
  Element* after(Element* first, int step) const { return first + (long long)(step * WORKERS * SPAN) * along; }

  Words load(const Element* from) const {
    if constexpr (ALIGNED) return load_global<Words>(from);
    else {
      Vector vector;
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) vector[i] = load_global<Element>(from + i * within);
      return bit_cast<Words>(vector);
    }
  }

  void store(Element* to, Vector vector) const {
    if constexpr (ALIGNED) store_global(to, vector);
    else
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) store_global(to + i * within, vector[i]);
  }
};

struct Chunk { Term terms[LINES][TERMS]; };

struct Bundle {
  const Arguments& args;
  Index index;

${ walk.function("origin", layout.walk) }
  Index length() const { return ${ problem.length }; }
  bool exists() const { return index < Index(${ layout.bundles }); }

  // A thread past the last bundle reads that one, and writes nothing.
  auto place() const { return origin(least(index, Index(${ layout.bundles - 1 }))); }

  template <int TENSOR>
  auto strand() const {
//% for tensor in problem.tensors
    if constexpr (TENSOR == ${ loop.index0 })
      return Strand<${ layout.is_aligned(tensor) }>{static_cast<Element*>(args.${ tensor.name }) + place()[TENSOR], ${ tensor.dim_strides[-1] }, ${ tensor.dim_strides[layout.finest] }};
//% endfor
  }

  Index head() const { return RAGGED ? least(Index(-place()[OUT]) % VECTOR, length()) : 0; }
  Index vectors() const { return (length() - head()) / SPAN; }
  Index edge() const { return worker() < head() ? worker() : worker() + vectors() * SPAN; }
  bool has_edge(Index chunk) const { return chunk == 0 && edge() < length(); }

  static Index first_vector(Index chunk) { return chunk * (STEPS * WORKERS) + worker(); }
  bool has(Index chunk, int step) const { return first_vector(chunk) + step * WORKERS < vectors(); }
  Index first_position(Index chunk) const { return head() + first_vector(chunk) * SPAN; }

  // All loads start before any is waited for. Padding stands in past the end of the line.
  Chunk load(Index chunk) const {
    Vector blanks;
    Words vectors[INPUTS][STEPS];
    Element edges[INPUTS];
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) blanks[i] = narrow<Element>(padding());
    unrolled<INPUTS>([&](auto input) {
      const auto from = strand<input>();
      Element* const first = from.at(first_position(chunk));
      if (RAGGED) edges[input] = load_global<Element>(from.at(has_edge(chunk) ? edge() : 0));
#pragma unroll
      for (int step = 0; step < STEPS; ++step) vectors[input][step] = has(chunk, step) ? from.load(from.after(first, step)) : bit_cast<Words>(blanks);
    });
    Chunk loaded;
#pragma unroll
    for (int input = 0; input < INPUTS; ++input) {
#pragma unroll
      for (int step = 0; step < STEPS; ++step) {
        const auto values = widened(bit_cast<Vector>(vectors[input][step]));
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) loaded.terms[i % LINES][step * SPAN + i / LINES][input] = values[i];
      }
      if (RAGGED) loaded.terms[0][TERMS - 1][input] = has_edge(chunk) ? widen(edges[input]) : padding();
    }
    return loaded;
  }

  void store(Index chunk, const Chunk& loaded, const Normaliser (&normalisers)[LINES]) const {
    if (!exists()) return;
    const auto to = strand<OUT>();
    Element* const first = to.at(first_position(chunk));
    const auto result = [&](int line, int term) { return narrow<Element>(normalisers[line](loaded.terms[line][term])); };
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      Vector vector;
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) vector[i] = result(i % LINES, step * SPAN + i / LINES);
      if (has(chunk, step)) to.store(to.after(first, step), vector);
    }
    if (RAGGED && has_edge(chunk)) store_global(to.at(edge()), result(0, TERMS - 1));
  }
};
