// One warp's unit of an operand's records. Neighbouring units are of neighbouring k-tiles, as those of a
// filter's taps come from the same sectors.
template <class Source, class Records>
struct RecordUnit {
  const Source source;
  const Records records;
  Index rest;  // the unit's index among all, to begin with
  const Index k_tile = take(rest, records.along_k()) * Records::USES, index = take(rest, Records::UNITS), mn = take(rest, records.along_mn()) * Records::MN;
  const Index batch = records.member(rest)[0];
  const Window window = window_of(source, batch, mn, k_tile);

  Index record() const { return records.index(batch, mn, k_tile); }

  // Calls put(byte in the record, value) for all that the unit adds to it.
  template <bool PREFETCH = false, class Put>
  void make(Put put) const {
    if (rest >= records.batches() || index >= Unit<Source>::count(window)) return;
    Unit<Source> unit(window, index);
    unit.template load<PREFETCH>(source);
    if (index == 0) store_table(source, k_tile, put);
    unit.store(source, put);
  }
};
