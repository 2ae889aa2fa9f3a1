// The bias gradient: each filter's sum over all pixels. A task has a few neighbouring filters.
#include "gpu/kernels/partials.h"
#include "gpu/kernels/scalars.h"

namespace tw::gpu {

// A load takes `Elements`: of as many filters, or of one.
template <class T, int Elements>
class BiasGradientTask {
 public:
  TW_INLINE explicit BiasGradientTask(const BiasGradientArguments& a)
      : a_(a), task_(a.pass), tile_filters_(a.load_filters << a.across_bits) {}

  TW_INLINE void run() const {
    const int count = a_.pass.merging ? share_partials() : share_sums();
    for (int half = count / 2; half >= tile_filters_; half /= 2) {
      barrier();
      for (int i = thread_; i < half; i += kThreads) {
        store_shared(sums_ + i, load_shared(sums_ + i) + load_shared(sums_ + i + half));
      }
    }
    barrier();
    if (thread_ >= tile_filters_) return;
    float sum[kPerWord<T>] = {load_shared(sums_ + thread_)};
    if (saves_partials(a_.pass))
      return store_global(partial(task_.split * tile_filters_ + thread_), sum[0]);
    const Index filter = task_.tile * tile_filters_ + thread_;
    if (filter >= a_.filters) return;
    sum[0] += load_element<T>(or_zeros(a_.addend.data != 0, row(a_.addend, filter)));
    store_global(row(a_.result, filter), static_cast<typename T::Bits>(T::narrow(sum)));
  }

 private:
  using Floats = Vector<float, Elements>;
  static constexpr int kBlockSteps = 128;  // A long sum goes in blocks, to keep its accuracy.

  TW_INLINE static Address row(const Matrix& matrix, Index filter) {
    return matrix.data + filter * matrix.row_stride;
  }

  TW_INLINE Address partial(Index index) const {
    const Pass& pass = a_.pass;
    return pass.partials +
           4 * ((task_.tile - pass.first_tile) * pass.splits.value * tile_filters_ + index);
  }

  // Each of these two leaves sums in LDS, going round the task's filters, and returns their count.
  TW_INLINE int share_partials() const {
    float sum = 0;
    for (Index i = thread_; i < a_.pass.splits.value * tile_filters_; i += kThreads) {
      sum += load_global<float>(partial(i));
    }
    store_shared(sums_ + thread_, sum);
    return kThreads;
  }

  TW_INLINE int share_sums() const {
    const Floats sums = sum_own_positions();
    if (a_.load_filters > 1) {
      TW_UNROLL for (int i = 0; i < Elements; ++i)
          store_shared(sums_ + thread_ * Elements + i, sums[i]);
      return kThreads * Elements;
    }
    float sum = 0;
    TW_UNROLL for (int i = 0; i < Elements; ++i) sum += sums[i];
    store_shared(sums_ + thread_, sum);
    return kThreads;
  }

  TW_INLINE Floats sum_own_positions() const {
    const Index filter =
        task_.tile * tile_filters_ + (thread_ * a_.load_filters & (tile_filters_ - 1));
    const Index first = task_.split * a_.split_positions, gap = kThreads >> a_.across_bits;
    const Index end = filter < a_.filters ? min(first + a_.split_positions, a_.positions) : 0;
    const Address start = row(a_.summand, filter);
    Floats total = 0;
    for (Index position = first + (thread_ >> a_.across_bits); position < end;) {
      Floats block = 0;
      for (int step = 0; step < kBlockSteps && position < end; ++step) {
        Address from[kBiasLoads];
        TW_UNROLL for (int i = 0; i < kBiasLoads; ++i, position += gap) {
          from[i] = or_zeros(position < end, start + offset(position));
        }
        TW_UNROLL for (const Address each : from) block += load(each);
      }
      total += block;
    }
    return total;
  }

  // The innermost axis is the first. Those after the outermost have one position.
  TW_INLINE Address offset(Index position) const {
    Address offset = 0;
    TW_UNROLL for (int i = 0; i < kPixelAxes; ++i) {
      const Address stride = a_.axes[i].stride;
      if (i + 1 == kPixelAxes || a_.axes[i + 1].size.value == 1) return offset + position * stride;
      offset += take_digit(position, a_.axes[i].size) * stride;
    }
    return offset;
  }

  TW_INLINE static Floats load(Address from) {
    Floats values;
    if constexpr (Elements == 1) {
      values[0] = load_element<T>(from);
    } else {
      const auto chunk = load_global<Chunk>(from);
      TW_UNROLL for (int i = 0; i < Elements; ++i) values[i] = element<T>(chunk, i);
    }
    return values;
  }

  const BiasGradientArguments& a_;
  SplitTask task_;
  int tile_filters_, thread_ = static_cast<int>(thread_index());
  float* sums_ = shared<float[kThreads * kPerChunk<F16>]>();
};

struct AnyBiasGradient {
  const BiasGradientArguments& a;

  TW_INLINE explicit AnyBiasGradient(const BiasGradientArguments& given) : a(given) {}

  TW_INLINE void run() const {
    with_type(a.dtype, [&]<class T>(T) {
      a.in_chunks ? BiasGradientTask<T, kPerChunk<T>>(a).run() : BiasGradientTask<T, 1>(a).run();
    });
  }
};

TW_KERNEL(tw_bias_gradient, BiasGradientArguments, AnyBiasGradient)

}  // namespace tw::gpu
