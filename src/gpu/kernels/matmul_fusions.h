// SwiGLU's gate, as an epilogue of a matrix product.
#pragma once

#include "gpu/kernels/activate.h"
#include "gpu/kernels/runs.h"

namespace tw::gpu {

TW_INLINE Gate<float> gate_of(float pre1, float pre2) {
  return {pre1, pre2, reciprocal(1 + exponential(-pre1))};
}

// Rows of one column of the gate's matrices, which all have the output's strides.
template <class T, int Count>
class GatedRun {
 public:
  TW_INLINE GatedRun(const MatmulArguments& a, Index row, int count, Index column)
      : a_(a),
        row_(row),
        count_(count),
        offset_(row * a.output.row_stride + column * a.output.column_stride) {}

  // The sums of the two pre-activations alternate.
  TW_INLINE void apply(const float (&sums)[2 * Count]) const {
    float pre[2][Count], hidden[Count];
    TW_UNROLL for (int side = 0; side < 2; ++side) {
      const Matrix& bias = a_.gate_biases[side];
      TW_UNROLL for (int i = 0; i < Count; ++i) pre[side][i] = sums[2 * i + side];
      if (bias.data != 0) {
        Run{bias.data + row_ * bias.row_stride, bias.row_stride, count_, false}.add_to<T>(
            pre[side]);
      }
      if (a_.pre[side] != 0) in(a_.pre[side]).template store<T>(pre[side]);
    }
    TW_UNROLL for (int i = 0; i < Count; ++i) hidden[i] = gate_of(pre[0][i], pre[1][i]).hidden();
    in(a_.output.data).template store<T>(hidden);
  }

  TW_INLINE void differentiate(float (&sums)[Count]) const {
    float first[Count] = {}, second[Count] = {};
    in(a_.pre[0]).template add_to<T>(first);
    in(a_.pre[1]).template add_to<T>(second);
    TW_UNROLL for (int i = 0; i < Count; ++i) {
      const Gate<float> gate = gate_of(first[i], second[i]);
      first[i] = gate.pre1_gradient(sums[i]);
      second[i] = gate.pre2_gradient(sums[i]);
      sums[i] = gate.hidden();
    }
    in(a_.pre_gradients[0]).template store<T>(first);
    in(a_.pre_gradients[1]).template store<T>(second);
    in(a_.output.data).template store<T>(sums);
  }

 private:
  TW_INLINE Run in(Address matrix) const {
    return {matrix + offset_, a_.output.row_stride, count_, a_.output_in_chunks};
  }

  const MatmulArguments& a_;
  Index row_;
  int count_;
  Index offset_;
};

}  // namespace tw::gpu
