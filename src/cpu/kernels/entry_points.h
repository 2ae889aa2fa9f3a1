// The kernels of one instruction set. See Kernels for what each takes.
#pragma once

#include "cpu/kernels.h"

namespace tw::cpu::TW_ISA {

void matmul(const MatmulTask& task, std::byte* scratch);
void dot_columns(const MatmulTask& task, std::byte* scratch);
void stream_columns(const MatmulTask& task, std::byte* scratch);
void stream_rows(const MatmulTask& task, std::byte* scratch);
void conv(const ConvTask& task, std::byte* scratch);
void conv_weights(const ConvTask& task, std::byte* scratch);
void direct(const ConvTask& task, std::byte* scratch);
void direct_weights(const ConvTask& task, std::byte* scratch);
void banded(const ConvTask& task, std::byte* scratch);
void banded_weights(const ConvTask& task, std::byte* scratch);
void transformed(const ConvTask& task, std::byte* scratch);
void transformed_weights(const ConvTask& task, std::byte* scratch);
void bias_gradient(const ConvTask& task, std::byte* scratch);
void attention(const AttentionTask& task, std::byte* scratch);
void decode(const AttentionTask& task, std::byte* scratch);
void attention_gradient(const AttentionGradientTask& task, std::byte* scratch);
void attention_bias_gradient(const BiasGradientTask& task, std::byte* scratch);
void row_sum(const RowSumTask& task, std::byte* scratch);
void merge(const RowsTask<MergeCall>& task, std::byte* scratch);
void merge_gradient(const RowsTask<MergeCall>& task, std::byte* scratch);
void append(const RowsTask<AppendCall>& task, std::byte* scratch);
void measure(const QuantizeTask& task, std::byte* scratch);
void quantize(const QuantizeTask& task, std::byte* scratch);
void dequantize(const QuantizeTask& task, std::byte* scratch);
void gate(const GateTask& task, std::byte* scratch);
void sparse_linear(const SparseTask& task, std::byte* scratch);
void sparsify(const SparsifyTask& task, std::byte* scratch);
void gather(const IndexTask& task, std::byte* scratch);
void scatter(const IndexTask& task, std::byte* scratch);

extern const Kernels kKernels;

}  // namespace tw::cpu::TW_ISA
