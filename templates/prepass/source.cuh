//% import "common/walk.j2" as walk with context
// An operand as a pre-pass reads it: lines, each of which is to become contiguous.
// A thread takes LINES neighbouring lines by GROUP neighbouring columns at a time.
struct Source {
  using Element = ${ source.operand.dtype.cuda };
  static constexpr int LINES = ${ source.line_vector }, GROUP = ${ source.group };
  static constexpr int COLUMN_VECTOR = ${ source.column_vector };
  struct Patch { Pack<Element, GROUP> lines[LINES]; };

  const Arguments& args;
  Index lines() const { return ${ source.lines }; }
  Index columns() const { return ${ source.columns }; }
  Index groups() const { return ${ source.groups }; }  // in a line of the copy, which ends in zeros
${ walk.function("line", source.line) }
${ walk.function("column", source.column) }

  Patch load(Index first_line, Index group) const {
    const auto at = line(first_line);
    const Element* from = static_cast<const Element*>(args.source) + at[0];
    Patch patch{};
    if (!(${ walk.inside(source.operand.bounds) })) return patch;
#pragma unroll
    for (int j = 0; j < GROUP; j += COLUMN_VECTOR) {
      if (group * GROUP + j >= columns()) continue;
      const auto loaded = load_global<Pack<Element, LINES * COLUMN_VECTOR>>(from + column(group * GROUP + j)[0]);
#pragma unroll
      for (int i = 0; i < LINES * COLUMN_VECTOR; ++i) patch.lines[i % LINES][j + i / LINES] = loaded[i];
    }
    return patch;
  }
};
