// Winograd's method or the FFT's in passes, over chunks small enough to stay in the cache.
#include <algorithm>
#include <memory>
#include <utility>

#include "core/text.h"
#include "gpu/grid.h"
#include "gpu/plans.h"
#include "gpu/transforms.h"

namespace tw::gpu {
namespace {

constexpr Index kCacheBytes = Index{64} << 20;
constexpr Index kEnoughTiles = 256;  // For the products to be efficient.
constexpr Index kAlignment = 256;

// A count of each, or a place among them.
struct Chunk {
  Index groups = 0, tiles = 0, terms = 0, filters = 0;

  bool operator==(const Chunk&) const = default;
};

// The matrices of one side for one chunk. Their columns are pairs.
struct Spectra {
  Index Chunk::* rows;
  Index Chunk::* columns;
  Index rows_each;  // For each of `rows`.
  DType dtype;

  Spectra(const Tiling& tiling, const TransformMethod& method, Side side)
      : rows(side == Side::taps ? &Chunk::filters : &Chunk::tiles),
        columns(side == Side::outputs ? &Chunk::filters : &Chunk::terms),
        rows_each(side == Side::taps ? 2 : 1),
        dtype(side == tiling.unknown() ? DType::kF32 : method.operands) {}

  // In elements.
  Index row_stride(const Chunk& size) const { return 2 * size.*columns; }
  Index matrix_stride(const Chunk& size) const { return rows_each * size.*rows * row_stride(size); }

  double bytes(const Chunk& size, Index points) const {
    return volume(points, size.groups, rows_each, size.*rows, 2, size.*columns, size_of(dtype));
  }

  // The part of a place that these matrices depend on.
  Chunk own(const Chunk& place) const {
    Chunk kept{.groups = place.groups};
    kept.*rows = place.*rows;
    kept.*columns = place.*columns;
    return kept;
  }
};

// One side's transform, to the workspace or from it.
class Transform {
 public:
  Transform(const Tiling& tiling, const TransformMethod& method, Side side, const Chunk& whole,
            const Chunk& size, Index offset, const Device& device)
      : spectra_(tiling, method, side),
        boxes_each_(tiling.complex() ? 1 : spectra_.rows_each),
        offset_(offset),
        bytes_(static_cast<Index>(spectra_.bytes(size, tiling.points()))),
        grid_(make_grid(tiling, method, side, size, device)) {
    a_.rows = boxes_each_ * whole.*spectra_.rows;
    a_.columns = whole.*spectra_.columns;
  }

  const Spectra& spectra() const { return spectra_; }
  const Grid& grid() const { return grid_; }
  Index offset() const { return offset_; }
  Index end() const { return round_up(offset_ + bytes_, kAlignment); }

  void run(const TiledNest& nest, const Chunk& place, const Queue& queue) const {
    TransformArguments a = a_;
    a.nest = nest;
    a.first_group = place.groups;
    a.first_row = boxes_each_ * place.*spectra_.rows;
    a.first_column = place.*spectra_.columns;
    a.spectrum.data = address(queue.workspace + offset_);
    grid_.run(a.pass, queue);
  }

 private:
  Grid make_grid(const Tiling& tiling, const TransformMethod& method, Side side, const Chunk& size,
                 const Device& device) {
    a_.chunk_rows = boxes_each_ * size.*spectra_.rows;
    a_.chunk_columns = size.*spectra_.columns;
    static_cast<TileArguments&>(a_) = tiling.arguments(side, a_.chunk_rows, a_.chunk_columns);
    a_.box = tiling.box(side);
    const Index element = size_of(spectra_.dtype);
    a_.spectrum = {0, spectra_.row_stride(size) * element, 2 * element};
    a_.group_stride = spectra_.matrix_stride(size) * element;
    a_.point_stride = size.groups * a_.group_stride;
    a_.spectrum_dtype = spectra_.dtype;
    std::ranges::copy(method.matrices[static_cast<int>(side)], a_.matrices);

    double elements = volume(size.groups, a_.chunk_rows, a_.chunk_columns, 2);
    for (int i = 0; i < kBoxAxes; ++i) elements *= volume(tiling.extent(side, i));
    const double store = access_instructions(
        std::max(volume(kLineBytes >> a_.seating.column_bits), volume(2 * element)));
    const double instructions =
        tiling.carrying_instructions(side, a_.seating) +
        volume(a_.points << a_.seating.lane_bits()) * (method.instructions + store);
    const Work work{
        .op = method.op,
        .kernel = concat("tw_", method.op, side == tiling.unknown() ? "_inverse" : "_forward"),
        .tiles = size.groups * a_.row_blocks.value * a_.column_blocks.value,
        .steps = 1,
        .step_flops = 2 * instructions,
        .efficiency = kTransformEfficiency,
        .bytes = volume(bytes_) + elements * volume(size_of(a_.nest.dtype)),
        .multiplier = Multiplier::kFma};
    return {device, work, 1};
  }

  Spectra spectra_;
  Index boxes_each_, offset_, bytes_;
  TransformArguments a_;
  Grid grid_;
};

// Halves the chunk until it fits. Terms and filters come in whole aligned chunks of bytes.
std::optional<Chunk> choose_chunk(const Tiling& tiling, const TransformMethod& method,
                                  const Chunk& whole, Index max_workspace) {
  const Index unit = kChunkBytes / (2 * size_of(method.operands));
  const auto fits = [&](const Chunk& size) {
    double bytes = 0;
    for (const Side side : {Side::inputs, Side::taps, Side::outputs}) {
      bytes += Spectra(tiling, method, side).bytes(size, tiling.points()) + kAlignment;
    }
    return bytes <= volume(min(max_workspace, kCacheBytes));
  };
  Chunk size{whole.groups, whole.tiles, round_up(whole.terms, unit), round_up(whole.filters, unit)};
  while (!fits(size)) {
    Index& wider = size.terms > size.filters ? size.terms : size.filters;
    if (size.tiles <= kEnoughTiles && size.groups > 1) {
      size.groups = ceil_div(size.groups, 2);
    } else if (size.tiles > kEnoughTiles || size.tiles >= 2 * wider ||
               (wider == unit && size.tiles > 1)) {
      size.tiles = ceil_div(size.tiles, 2);
    } else if (wider > unit) {
      wider = round_up(ceil_div(wider, 2), unit);
    } else {
      return std::nullopt;
    }
  }
  return size;
}

class Passes {
 public:
  Passes(const Tiling& tiling, const TransformMethod& method, const Chunk& whole, const Chunk& size,
         const Device& device, const Allowance& allowance)
      : nest_(tiling.nest()),
        whole_(whole),
        size_(size),
        summed_(tiling.unknown() == Side::taps ? &Chunk::tiles : &Chunk::terms),
        kept_(tiling.unknown() == Side::taps ? &Chunk::terms : &Chunk::tiles),
        inputs_(tiling, method, Side::inputs, whole, size, 0, device),
        known_(tiling, method, tiling.known(), whole, size, inputs_.end(), device),
        unknown_(tiling, method, tiling.unknown(), whole, size, known_.end(), device),
        product_(fastest(matmul_plans(describe_product(tiling, method), device,
                                      {allowance.max_workspace - unknown_.end(), allowance.tf32},
                                      Result::kF32))) {}

  const TiledNest& nest() const { return nest_; }
  std::string_view precision() const { return product_.precision; }
  Index workspace() const { return unknown_.end() + product_.workspace; }

  // Follows run(), where a spectrum is made again unless the last product used it too.
  double seconds() const {
    const auto chunks = [&](Index Chunk::* axis) {
      return volume(ceil_div(whole_.*axis, size_.*axis));
    };
    const double groups = chunks(&Chunk::groups), filters = groups * chunks(&Chunk::filters);
    const double results = filters * chunks(kept_), products = results * chunks(summed_);
    return (products == filters ? groups : products) * inputs_.grid().seconds() +
           (products == results ? filters : products) * known_.grid().seconds() +
           products * product_.seconds + results * unknown_.grid().seconds();
  }

  void prepare() const {
    for (const Transform* each : {&inputs_, &known_, &unknown_}) each->grid().prepare();
    product_.prepare();
  }

  void run(const TiledNest& nest, const Queue& queue) const {
    Chunk place;
    std::optional<Chunk> held_inputs, held_known;
    const auto each = [&](Index Chunk::* axis, const auto& body) {
      for (place.*axis = 0; place.*axis < whole_.*axis; place.*axis += size_.*axis) body();
    };
    const auto provide = [&](const Transform& transform, std::optional<Chunk>& held) {
      const Chunk wanted = transform.spectra().own(place);
      if (std::exchange(held, wanted) != wanted) transform.run(nest, place, queue);
      return queue.workspace + transform.offset();
    };
    const auto sum_and_invert = [&] {
      each(summed_, [&] {
        Buffers buffers{};
        buffers[kInputs] = provide(inputs_, held_inputs);
        buffers[kKnown] = provide(known_, held_known);
        buffers[kUnknown] = queue.workspace + unknown_.offset();
        if (place.*summed_ > 0) buffers[kAddend] = buffers[kUnknown];
        product_.run(buffers, {queue.workspace + unknown_.end(), queue.stream});
      });
      unknown_.run(nest, place, queue);
    };
    each(&Chunk::groups, [&] { each(&Chunk::filters, [&] { each(kept_, sum_and_invert); }); });
  }

 private:
  enum Slot { kInputs, kKnown, kUnknown, kAddend };

  Product describe_product(const Tiling& tiling, const TransformMethod& method) const {
    const Index terms = 2 * size_.terms, filters = 2 * size_.filters;
    Product p;
    p.dtype = method.operands;
    p.a_slot = kInputs;
    p.b_slot = kKnown;
    p.bias_slot = Slots::kAbsent;
    p.output_slot = kUnknown;
    p.addend_slot = size_.*summed_ < whole_.*summed_ ? kAddend : Slots::kAbsent;
    if (tiling.unknown() == Side::taps) {
      p.m = {.size = terms, .a = 1, .output = 1};
      p.n = {.size = filters, .b = 1, .output = terms};
      p.k = {.size = size_.tiles, .a = terms, .b = filters};
    } else {
      p.m = {.size = size_.tiles, .a = terms, .output = filters};
      p.n = {.size = filters, .b = terms, .output = 1};
      p.k = {.size = terms, .a = 1, .b = 1};
    }
    p.batch = {{.size = tiling.points() * size_.groups,
                .a = inputs_.spectra().matrix_stride(size_),
                .b = known_.spectra().matrix_stride(size_),
                .output = unknown_.spectra().matrix_stride(size_)}};
    for (ProductAxis* axis : {&p.m, &p.n, p.batch.data()}) axis->addend = axis->output;
    return p;
  }

  TiledNest nest_;
  Chunk whole_, size_;
  Index Chunk::* summed_;
  Index Chunk::* kept_;
  Transform inputs_, known_, unknown_;
  Configuration product_;
};

}  // namespace

std::optional<Configuration> plan_in_passes(const Tiling& tiling, const TransformMethod& method,
                                            const Device& device, const Allowance& allowance) {
  const Chunk whole{tiling.nest().groups.size, tiling.tiles(), tiling.terms(), tiling.filters()};
  const std::optional<Chunk> size = choose_chunk(tiling, method, whole, allowance.max_workspace);
  if (!size) return std::nullopt;
  const auto passes =
      std::make_shared<const Passes>(tiling, method, whole, *size, device, allowance);
  return Configuration{
      .name = "passes",
      .precision = passes->precision(),
      .seconds = passes->seconds(),
      .workspace = passes->workspace(),
      .prepare = [passes] { passes->prepare(); },
      .run =
          [passes, bind = tiling.binder()](const Buffers& buffers, const Queue& queue) {
            TiledNest nest = passes->nest();
            bind(nest, buffers);
            passes->run(nest, queue);
          }};
}

}  // namespace tw::gpu
