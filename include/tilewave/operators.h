/* SwiGLU, the indexing operators and 2:4 sparsity. Include tilewave.h, of which this is a part. */
#ifndef TILEWAVE_OPERATORS_H
#define TILEWAVE_OPERATORS_H

#ifdef __cplusplus
extern "C" {
#endif

/* ---- SwiGLU: output = (silu(input w1' + b1) * (input w2' + b2)) w3' + b3 ---- */

/* All have one type. w2 has the strides of w1, and every [M, H] those of `hidden`. */
typedef struct tw_swiglu_problem {
  size_t struct_size;
  const tw_tensor* input; /* [M, K] */
  const tw_tensor* w1;    /* [H, K] */
  const tw_tensor* b1;    /* [H]. Any bias may be NULL, and all are in the backward pass. */
  const tw_tensor* w2;
  const tw_tensor* b2;
  const tw_tensor* w3; /* [N, H] */
  const tw_tensor* b3;
  /* [M, H]. The forward pass writes these two unless they are NULL, and the backward reads them. */
  const tw_tensor* pre1;
  const tw_tensor* pre2;
  const tw_tensor* hidden; /* [M, H]. Either pass writes it. */
  const tw_tensor* output; /* [M, N], in the forward pass. */
  /* The backward pass needs these three, and writes the last two. */
  const tw_tensor* output_gradient;
  const tw_tensor* pre1_gradient;
  const tw_tensor* pre2_gradient;
  /* It writes each of these that is not NULL. */
  const tw_tensor* input_gradient;
  const tw_tensor* w1_gradient;
  const tw_tensor* b1_gradient;
  const tw_tensor* w2_gradient;
  const tw_tensor* b2_gradient;
  const tw_tensor* w3_gradient;
  const tw_tensor* b3_gradient;
  int32_t direction;
  int32_t reserved; /* Zero. */
} tw_swiglu_problem;

typedef struct tw_swiglu_data {
  size_t struct_size;
  const void* input;
  const void* w1;
  const void* b1;
  const void* w2;
  const void* b2;
  const void* w3;
  const void* b3;
  void* pre1;
  void* pre2;
  void* hidden;
  void* output;
  const void* output_gradient;
  void* pre1_gradient;
  void* pre2_gradient;
  void* input_gradient;
  void* w1_gradient;
  void* b1_gradient;
  void* w2_gradient;
  void* b2_gradient;
  void* w3_gradient;
  void* b3_gradient;
} tw_swiglu_data;

TW_API tw_status tw_swiglu_plan(const tw_context* context, const tw_swiglu_problem* problem,
                                tw_plan** plan);
TW_API tw_status tw_swiglu_run(const tw_plan* plan, const tw_swiglu_data* data, void* workspace,
                               void* stream);

/* ---- Indexing ----
 *
 * An index is [I], of TW_I32 or TW_I64. Repeated entries sum in fp32, in their order. One that is
 * out of range is an error in host memory; on a GPU it reads zeros and writes nothing. */

/* input[index[i]] += alpha * scaling * source[i] */
typedef struct tw_scaled_index_add_problem {
  size_t struct_size;
  const tw_tensor* input; /* [B, D] or [B, M, D], in the forward pass. */
  const tw_tensor* index;
  const tw_tensor* source;  /* [I, D] or [I, M, D]. Backward, only for the scaling's gradient. */
  const tw_tensor* scaling; /* [D] of any float type, or NULL. */
  const tw_tensor* output_gradient; /* It is also the input's. */
  const tw_tensor* source_gradient;
  const tw_tensor* scaling_gradient; /* May be NULL. */
  const double* alpha;               /* NULL is 1. */
  int32_t direction;
  int32_t reserved; /* Zero. */
} tw_scaled_index_add_problem;

typedef struct tw_scaled_index_add_data {
  size_t struct_size;
  void* input;
  const void* index;
  const void* source;
  const void* scaling;
  const void* output_gradient;
  void* source_gradient;
  void* scaling_gradient;
} tw_scaled_index_add_data;

TW_API tw_status tw_scaled_index_add_plan(const tw_context* context,
                                          const tw_scaled_index_add_problem* problem,
                                          tw_plan** plan);
TW_API tw_status tw_scaled_index_add_run(const tw_plan* plan, const tw_scaled_index_add_data* data,
                                         void* workspace, void* stream);

/* output[i] = source[index[i]]. To concatenate several, give them consecutive outputs. */
typedef struct tw_index_select_problem {
  size_t struct_size;
  const tw_tensor* source; /* [B, D] or [B, M, D] */
  const tw_tensor* index;
  const tw_tensor* output;
  const tw_tensor* output_gradient; /* The backward pass has these in place of those two. */
  const tw_tensor* source_gradient;
  int32_t direction;
  int32_t reserved; /* Zero. */
} tw_index_select_problem;

typedef struct tw_index_select_data {
  size_t struct_size;
  const void* source;
  const void* index;
  void* output;
  const void* output_gradient;
  void* source_gradient;
} tw_index_select_data;

TW_API tw_status tw_index_select_plan(const tw_context* context,
                                      const tw_index_select_problem* problem, tw_plan** plan);
TW_API tw_status tw_index_select_run(const tw_plan* plan, const tw_index_select_data* data,
                                     void* workspace, void* stream);

/* ---- 2:4 sparsity ----
 *
 * With W = (C + 31) / 32, a packed [R, C] is two contiguous tensors: values, [R, 16 W], and TW_I32
 * positions, [W, R rounded up to a multiple of 4]. docs/operators.md defines them. */

enum {
  TW_LARGEST_VALUES_GREEDY = 0,
  TW_LARGEST_ABS_VALUES_GREEDY = 1,
  TW_CAUSAL_1122 = 2,
  TW_LARGEST_NOTRANSPOSE = 3, /* These two give no packed transpose. */
  TW_LARGEST_ABS_NOTRANSPOSE = 4,
  TW_GIVEN_MASK = 5, /* Reads the mask that one of those wrote. */
  TW_UNPACK = 6      /* Reads only values and positions, and writes dense. */
};

typedef struct tw_sparsify24_problem {
  size_t struct_size;
  const tw_tensor* input; /* [R, C] */
  const tw_tensor* mask;  /* TW_I32 [(R + 3) / 4, (C + 3) / 4]; bit 4 i + j keeps (i, j). */
  /* The pruned matrix: packed, transposed and packed, and dense. Each form may be NULL. */
  const tw_tensor* values;
  const tw_tensor* positions;
  const tw_tensor* values_t;
  const tw_tensor* positions_t;
  const tw_tensor* dense;
  int32_t algorithm;
  int32_t reserved; /* Zero. */
} tw_sparsify24_problem;

typedef struct tw_sparsify24_data {
  size_t struct_size;
  const void* input;
  void* mask;
  void* values;
  void* positions;
  void* values_t;
  void* positions_t;
  void* dense;
} tw_sparsify24_data;

TW_API tw_status tw_sparsify24_plan(const tw_context* context, const tw_sparsify24_problem* problem,
                                    tw_plan** plan);
TW_API tw_status tw_sparsify24_run(const tw_plan* plan, const tw_sparsify24_data* data,
                                   void* workspace, void* stream);

/* output = input weight' + bias */
typedef struct tw_sparse_linear_problem {
  size_t struct_size;
  const tw_tensor* input;  /* [M, K] */
  const tw_tensor* values; /* The packed weight, [N, K]. */
  const tw_tensor* positions;
  const tw_tensor* bias;   /* [N], or NULL */
  const tw_tensor* output; /* [M, N] */
} tw_sparse_linear_problem;

typedef struct tw_sparse_linear_data {
  size_t struct_size;
  const void* input;
  const void* values;
  const void* positions;
  const void* bias;
  void* output;
} tw_sparse_linear_data;

TW_API tw_status tw_sparse_linear_plan(const tw_context* context,
                                       const tw_sparse_linear_problem* problem, tw_plan** plan);
TW_API tw_status tw_sparse_linear_run(const tw_plan* plan, const tw_sparse_linear_data* data,
                                      void* workspace, void* stream);

#ifdef __cplusplus
}
#endif

#endif /* TILEWAVE_OPERATORS_H */
