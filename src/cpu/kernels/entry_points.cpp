#include "cpu/kernels/entry_points.h"

#include "cpu/kernels/tile.h"

namespace tw::cpu::TW_ISA {

// Constant, so that no instruction of this set runs before the processor is known to have it.
constinit const Kernels kKernels = {
    .name = TW_ISA_NAME,
    .lanes = kLanes,
    .tile_columns = kTileColumns,
    .bf16_dot = Bf16Format::kTerms == 2,
    .matmul = matmul,
    .dot_columns = dot_columns,
    .stream_columns = stream_columns,
    .stream_rows = stream_rows,
    .conv = conv,
    .conv_weights = conv_weights,
    .direct = direct,
    .direct_weights = direct_weights,
    .banded = banded,
    .banded_weights = banded_weights,
    .transformed = transformed,
    .transformed_weights = transformed_weights,
    .bias_gradient = bias_gradient,
    .attention = attention,
    .decode = decode,
    .attention_gradient = attention_gradient,
    .attention_bias_gradient = attention_bias_gradient,
    .row_sum = row_sum,
    .merge = merge,
    .merge_gradient = merge_gradient,
    .append = append,
    .measure = measure,
    .quantize = quantize,
    .dequantize = dequantize,
    .gate = gate,
    .sparse_linear = sparse_linear,
    .sparsify = sparsify,
    .gather = gather,
    .scatter = scatter,
};

}  // namespace tw::cpu::TW_ISA
