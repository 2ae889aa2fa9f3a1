// The GPU's solvers. solvers.h declares a function for each row, and select/solver_list.h
// explains the columns. On a tie the earlier wins, and a plain product has the lighter main loop.
// function, problem, name, family, reach, version
TW_SOLVER(gemm_conv, ConvProblem, "gpu_gemm", "gemm", kSpecialised, 1)
TW_SOLVER(implicit_gemm_conv, ConvProblem, "gpu_implicit_gemm", "implicit_gemm", kGeneral, 1)
TW_SOLVER(direct_conv, ConvProblem, "gpu_direct", "direct", kSpecialised, 1)
TW_SOLVER(winograd_conv, ConvProblem, "gpu_winograd", "winograd", kSpecialised, 1)
TW_SOLVER(fft_conv, ConvProblem, "gpu_fft", "fft", kSpecialised, 1)
TW_SOLVER(tiled_matmul, MatmulProblem, "gpu_tiled", "tiled", kGeneral, 1)
TW_SOLVER(fused_attention, AttentionProblem, "gpu_fused", "fused", kGeneral, 1)
TW_SOLVER(merge_attention, MergeProblem, "gpu_merge", "merge", kGeneral, 1)
TW_SOLVER(append_kv, AppendProblem, "gpu_append", "append", kGeneral, 1)
TW_SOLVER(quantize, QuantizeProblem, "gpu_quantize", "quantize", kGeneral, 1)
TW_SOLVER(dequantize, DequantizeProblem, "gpu_dequantize", "dequantize", kGeneral, 1)
TW_SOLVER(fused_swiglu, SwigluProblem, "gpu_gated", "gated", kGeneral, 1)
TW_SOLVER(index_add, IndexAddProblem, "gpu_index_add", "index_add", kGeneral, 1)
TW_SOLVER(index_select, IndexSelectProblem, "gpu_index_select", "index_select", kGeneral, 1)
TW_SOLVER(sparsify, SparsifyProblem, "gpu_sparsify", "sparsify", kGeneral, 1)
TW_SOLVER(sparse_linear, SparseLinearProblem, "gpu_sparse", "sparse", kGeneral, 1)
