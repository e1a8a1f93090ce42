// Along the outermost axis that has several taps, those from `first` to `end` reach the image from some pixel
// of a tile. The others meet only padding, as at the ends of a short clip, and so are skipped.
//% set windows, coordinate = live_taps.contraction, live_taps.bound.coordinate
struct LiveTaps {
  Index taps, first, end;

  LiveTaps(const Arguments& args, Index first_pixel) : taps(${ windows.sizes[live_taps.tap] }) {
    const Offset stride = ${ coordinate[live_taps.place] }, dilation = ${ coordinate[live_taps.tap] }, start = ${ coordinate.start };
    const Index per_place = ${ live_taps.pixels_per_place }, places = ${ windows.sizes[live_taps.place] };
    const Index top = first_pixel / per_place, bottom = (least<Index>(first_pixel + ${ live_taps.tile_m }, ${ windows.m }) - 1) / per_place;
    const bool wraps = top / places != bottom / places;  // to the next image
    auto taps_within = [&](Offset gap) { return gap > 0 ? least<Index>(ceil_div(gap, dilation), taps) : 0; };
    first = taps_within(-start - Offset(wraps ? places - 1 : bottom % places) * stride);
    end = taps_within(${ live_taps.bound.limit } - start - Offset(wraps ? 0 : top % places) * stride);
  }

  // Where the taps are outermost in K: the same share of the live k-tiles as the work has of all.
  WorkTile clipped(WorkTile work, Index k_tiles) const {
    auto moved = [&](Index k_tile) -> Index { return first * (k_tiles / taps) + u64(k_tile) * (end - first) / taps; };
    work.first_k_tile = moved(work.first_k_tile), work.end_k_tile = moved(work.end_k_tile);
    return work;
  }
};
