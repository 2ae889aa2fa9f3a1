/* Tilewave's C API. docs/c-api.md is the manual.
 *
 * Describe a problem, make a plan from it once, and run the plan as often as you like. Every struct
 * starts with its own size, so that it can gain fields: zero it, then set struct_size to sizeof.
 * No function throws or aborts. On failure, tw_last_error() says why, and outputs are untouched
 * unless the GPU failed while it ran. */
#ifndef TILEWAVE_TILEWAVE_H
#define TILEWAVE_TILEWAVE_H

#include <stddef.h>
#include <stdint.h>

#define TW_VERSION_MAJOR 0
#define TW_VERSION_MINOR 1
#define TW_VERSION_PATCH 0
#define TW_VERSION (TW_VERSION_MAJOR * 10000 + TW_VERSION_MINOR * 100 + TW_VERSION_PATCH)

#if !defined(_WIN32)
#define TW_API __attribute__((visibility("default")))
#elif defined(tilewave_EXPORTS)
#define TW_API __declspec(dllexport)
#else
#define TW_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions and errors ---- */

typedef int32_t tw_status;
enum {
  TW_OK = 0,
  TW_INVALID_ARGUMENT = 1,
  TW_UNSUPPORTED = 2, /* The problem is valid, but no solver can run it with these settings. */
  TW_OUT_OF_MEMORY = 3,
  TW_INTERNAL_ERROR = 4,
  TW_DEVICE_ERROR = 5 /* The GPU or its runtime failed. */
};

/* The loaded library's TW_VERSION. */
TW_API int32_t tw_version(void);
/* The message of this thread's last failure. It lasts until the thread's next failure. */
TW_API const char* tw_last_error(void);

/* ---- Tensors ---- */

typedef int32_t tw_dtype;
enum {
  TW_F32 = 0,
  TW_F16 = 1,
  TW_BF16 = 2,
  TW_BOOL = 3, /* One byte; for masks. */
  TW_I32 = 4,  /* These two are for offsets, lengths and page numbers. */
  TW_I64 = 5,
  TW_E4M3 = 6, /* FP8 in OCP's form, */
  TW_E5M2 = 7,
  TW_E4M3_FNUZ = 8, /* and in the form that has no minus zero and no infinity. */
  TW_E5M2_FNUZ = 9,
  TW_E2M1 = 10, /* An element is a byte with two values, the first in its low bits. */
  TW_E8M0 = 11  /* A power of two; for scales. */
};

/* Where a tensor's memory is. GPUs are numbered as HIP or CUDA numbers them. */
typedef int32_t tw_device;
#define TW_HOST 0
#define TW_GPU(index) ((index) + 1)

/* A shape in memory. Data comes at run time, as the address of element (0, ..., 0). */
typedef struct tw_tensor {
  size_t struct_size;
  tw_dtype dtype;
  int32_t rank;
  const int64_t* sizes;
  const int64_t* strides; /* In elements, of any sign. NULL means contiguous. */
  tw_device device;       /* The same for all of a problem's tensors. */
  int32_t reserved;       /* Zero. */
} tw_tensor;

/* ---- Contexts ---- */

/* Settings and an optional thread pool. Several threads may make plans from one context, while
 * none changes it. */
typedef struct tw_context tw_context;

/* Starts from the defaults, the config file and the environment. */
TW_API tw_status tw_context_create(tw_context** context);
TW_API tw_status tw_context_copy(const tw_context* context, tw_context** copy);
TW_API void tw_context_destroy(tw_context* context);

/* docs/settings.md lists the names and values. */
TW_API tw_status tw_context_set(tw_context* context, const char* name, const char* value);
/* The text lasts until this thread next calls tw_context_get. */
TW_API tw_status tw_context_get(const tw_context* context, const char* name, const char** value);

/* The stream on which later plans are about to run. While it is being captured into a graph,
 * making a plan runs no search and no self-check. */
TW_API tw_status tw_context_set_stream(tw_context* context, void* stream);

/* Must call work(argument) on up to `threads` threads, and return when all those calls have. The
 * calls share the job among themselves, and none waits for another. */
typedef void (*tw_thread_pool_run)(void* pool, int threads, void (*work)(void*), void* argument);

/* Makes later plans run on the host's pool of `threads` threads, which must outlive them. A NULL
 * `run` goes back to the library's own pool, as does a forked child. */
TW_API tw_status tw_context_set_thread_pool(tw_context* context, tw_thread_pool_run run, void* pool,
                                            int threads);
/* The same, for the OpenMP runtime of a shared library that is already loaded. If there is none,
 * the library's own pool runs with `threads` threads. */
TW_API tw_status tw_context_share_openmp(tw_context* context, const char* library, int threads);

/* ---- Plans ---- */

/* A problem and its chosen solver. It copies what it needs from the problem and the context.
 * Running it allocates nothing, and is safe from several threads at once. */
typedef struct tw_plan tw_plan;

TW_API void tw_plan_destroy(tw_plan* plan);
/* The bytes of workspace that each concurrent run needs, where the tensors are and aligned to 16.
 * If 0, the workspace may be NULL. */
TW_API size_t tw_plan_workspace(const tw_plan* plan);
/* Whether a capture kept it from a search or a self-check. If so, make it again after the capture.
 */
TW_API int32_t tw_plan_is_provisional(const tw_plan* plan);
/* One JSON object: solver, device, precision, and why other solvers lost. The plan owns it. */
TW_API const char* tw_plan_record(const tw_plan* plan);

/* Each operation has up to three functions:
 *   tw_*_output_sizes  fills `sizes`, which needs room for the output's rank; it ignores `output`
 *   tw_*_plan          makes a plan
 *   tw_*_run           runs it. GPU tensors: queues the work on `stream` (a hipStream_t or
 *                      CUstream) and does not wait. Host tensors: ignores it, and finishes */

/* Convolution has two gradients; the other operations have one backward pass. */
enum { TW_FORWARD = 0, TW_DATA_GRADIENT = 1, TW_WEIGHT_GRADIENT = 2, TW_BACKWARD = 3 };

/* ---- Convolution in 1, 2 or 3 dimensions ---- */

enum { TW_NO_ACTIVATION = 0, TW_RELU = 1, TW_SILU = 2, TW_GELU = 3 /* The exact one. */ };

/* output = activation(convolution + bias + residual). Every direction describes the tensors of the
 * forward pass. Where a gradient stands in for a tensor, give the gradient's strides. */
typedef struct tw_conv_problem {
  size_t struct_size;
  const tw_tensor* input;  /* [N, C, spatial...] */
  const tw_tensor* weight; /* [K, C / groups, filter...]; transposed, [C, K / groups, ...] */
  const tw_tensor* bias;   /* [K], or NULL */
  const tw_tensor* output; /* [N, K, spatial...] */
  /* One value for each spatial axis, or NULL for the default. */
  const int64_t* stride;         /* 1 */
  const int64_t* dilation;       /* 1 */
  const int64_t* pad_before;     /* 0 */
  const int64_t* pad_after;      /* As pad_before */
  int64_t groups;                /* At least 1 */
  const int64_t* output_padding; /* 0. Transposed only. */
  const tw_tensor* residual;     /* Broadcasts to the output, or NULL. Forward only. */
  int32_t transposed;
  int32_t activation; /* Forward only. */
  int32_t direction;
  int32_t accumulate; /* Whether gradients are added to what is there, and not written over it. */
} tw_conv_problem;

/* A direction ignores the fields that it does not use:
 *   TW_FORWARD          input, weight, bias, residual -> output
 *   TW_DATA_GRADIENT    output_gradient, weight       -> input_gradient
 *   TW_WEIGHT_GRADIENT  output_gradient, input        -> weight_gradient, and bias_gradient if the
 *                                                        problem has a bias */
typedef struct tw_conv_data {
  size_t struct_size;
  const void* input;
  const void* weight;
  const void* bias;
  void* output;
  const void* residual; /* May be the output itself, if laid out like it and not transposed. */
  const void* output_gradient;
  void* input_gradient;
  void* weight_gradient;
  void* bias_gradient;
} tw_conv_data;

TW_API tw_status tw_conv_output_sizes(const tw_conv_problem* problem, int64_t* sizes);
TW_API tw_status tw_conv_plan(const tw_context* context, const tw_conv_problem* problem,
                              tw_plan** plan);
TW_API tw_status tw_conv_run(const tw_plan* plan, const tw_conv_data* data, void* workspace,
                             void* stream);

/* ---- Matrix products: output = a b + bias ---- */

/* Batch axes broadcast. For a linear layer, b is the weight with its two strides swapped.
 *
 * If a or b is FP8 or TW_E2M1, each tensor has a type of its own, and the output may be FP8. Then
 * a stands for a[i, k] * scale_a[i / block_a[0], k / block_a[1]] * tensor_scale_a, and b likewise.
 * TW_E2M1 is packed along K. */
typedef struct tw_matmul_problem {
  size_t struct_size;
  const tw_tensor* a;      /* [batch..., M, K] */
  const tw_tensor* b;      /* [batch..., K, N] */
  const tw_tensor* bias;   /* [N], or NULL */
  const tw_tensor* output; /* [batch..., M, N] */
  /* Each of these may be NULL. */
  const tw_tensor* scale_a; /* TW_F32, TW_E8M0 or TW_E4M3. Blocks at the edges may be partial. */
  const tw_tensor* scale_b;
  const tw_tensor* tensor_scale_a; /* These four are one TW_F32 each. */
  const tw_tensor* tensor_scale_b;
  const tw_tensor* output_scale; /* Divides the result before it is stored. */
  const tw_tensor* amax;         /* Receives the result's largest magnitude, before that. */
  const int64_t* block_a;        /* Rows and columns, where 0 is all. NULL is one block. */
  const int64_t* block_b;
} tw_matmul_problem;

typedef struct tw_matmul_data {
  size_t struct_size;
  const void* a;
  const void* b;
  const void* bias;
  void* output;
  const void* scale_a;
  const void* scale_b;
  const void* tensor_scale_a;
  const void* tensor_scale_b;
  const void* output_scale;
  void* amax;
} tw_matmul_data;

TW_API tw_status tw_matmul_output_sizes(const tw_matmul_problem* problem, int64_t* sizes);
TW_API tw_status tw_matmul_plan(const tw_context* context, const tw_matmul_problem* problem,
                                tw_plan** plan);
TW_API tw_status tw_matmul_run(const tw_plan* plan, const tw_matmul_data* data, void* workspace,
                               void* stream);

/* ---- Quantisation: input = output * scale * tensor_scale, with scales as in a product ---- */

/* docs/fp8.md says how scales are found. All but the first two tensors may be NULL. */
typedef struct tw_quantize_problem {
  size_t struct_size;
  const tw_tensor* input;  /* [R, C] */
  const tw_tensor* output; /* FP8 [R, C], or TW_E2M1 [R, (C + 1) / 2] */
  const tw_tensor* scale;
  const tw_tensor* tensor_scale;
  /* The same for the input's transpose. With square blocks, it may share the output's scales. */
  const tw_tensor* transposed;
  const tw_tensor* scale_transposed;
  const tw_tensor* tensor_scale_transposed;
  const tw_tensor* amax; /* Receives the input's largest magnitude. */
  const int64_t* block;
  int32_t scales_given; /* Whether the scales are read, and not found. */
  int32_t power_of_two; /* Whether TW_F32 scales are rounded up to one. */
  int32_t stochastic;   /* Whether values round up or down at random, so that none is biased. */
  int32_t hadamard;     /* Whether each 16 values in a row of the transpose are first mixed. */
} tw_quantize_problem;

typedef struct tw_quantize_data {
  size_t struct_size;
  const void* input;
  void* output;
  void* scale;
  void* tensor_scale;
  void* transposed;
  void* scale_transposed;
  void* tensor_scale_transposed;
  void* amax;
  const int64_t* seed; /* If stochastic: one value, where the tensors are. */
} tw_quantize_data;

TW_API tw_status tw_quantize_plan(const tw_context* context, const tw_quantize_problem* problem,
                                  tw_plan** plan);
TW_API tw_status tw_quantize_run(const tw_plan* plan, const tw_quantize_data* data, void* workspace,
                                 void* stream);

/* The inverse: output = input * scale * tensor_scale. */
typedef struct tw_dequantize_problem {
  size_t struct_size;
  const tw_tensor* input;
  const tw_tensor* output;
  const tw_tensor* scale;
  const tw_tensor* tensor_scale;
  const int64_t* block;
} tw_dequantize_problem;

typedef struct tw_dequantize_data {
  size_t struct_size;
  const void* input;
  void* output;
  const void* scale;
  const void* tensor_scale;
} tw_dequantize_data;

TW_API tw_status tw_dequantize_plan(const tw_context* context, const tw_dequantize_problem* problem,
                                    tw_plan** plan);
TW_API tw_status tw_dequantize_run(const tw_plan* plan, const tw_dequantize_data* data,
                                   void* workspace, void* stream);

/* ---- Attention: output = softmax(scale q k' + bias) v ---- */

/* The corner of the score matrix that the diagonal runs through. */
enum { TW_ALIGN_BOTTOM_RIGHT = 0, TW_ALIGN_TOP_LEFT = 1 };

/* docs/attention.md defines each option. A query that sees no key gives zeros, and an LSE of minus
 * infinity. Packed tensors lack the axis B, and Sq and Sk then count all N sequences' tokens. */
typedef struct tw_attention_problem {
  size_t struct_size;
  const tw_tensor* q;      /* [B, Sq, H, D] */
  const tw_tensor* k;      /* [B, Sk, Hkv, D], where Hkv divides H */
  const tw_tensor* v;      /* [B, Sk, Hkv, Dv] */
  const tw_tensor* bias;   /* Broadcasts to [B, H, Sq, Sk], or NULL. TW_BOOL: true is visible. */
  const tw_tensor* output; /* [B, Sq, H, Dv] */
  const tw_tensor* lse;    /* TW_F32 [B, H, Sq], or NULL */
  const double* scale;     /* NULL means 1 / sqrt(D) */
  int32_t causal;
  int32_t align;
  /* Each of these may be NULL. */
  const tw_tensor* sink_logits;  /* [H] */
  const tw_tensor* alibi_slopes; /* Broadcasts to [N, H]. */
  const tw_tensor* cu_seqlens_q; /* [N + 1] offsets, which make q packed. */
  const tw_tensor* cu_seqlens_k; /* The same for k and v. */
  const tw_tensor* kv_lengths;   /* [N]; later keys are padding. */
  const tw_tensor* block_table;  /* [N, pages of each]; k and v are [pages, page size, Hkv, D]. */
  /* TW_BACKWARD only. Those of the LSE, the bias and the sink logits may be NULL. */
  const tw_tensor* output_gradient;
  const tw_tensor* lse_gradient;
  const tw_tensor* q_gradient;
  const tw_tensor* k_gradient;
  const tw_tensor* v_gradient;
  const tw_tensor* bias_gradient; /* Summed along the axes in which it is broadcast. */
  const tw_tensor* sink_gradient;
  const int64_t* window_left; /* Keys seen on this side of the diagonal. NULL is all of them. */
  const int64_t* window_right;
  int64_t sink_tokens;  /* Leading keys that window_left does not hide. */
  int64_t max_seqlen_q; /* Of a packed sequence, or 0 if unknown. */
  int64_t max_seqlen_k;
  double softcap; /* 0 is none. */
  double dropout_p;
  int32_t direction;
  int32_t accumulate; /* Whether gradients are added to what is there. */
  /* k and v may be FP8, in the forward pass. These TW_F32 multiply them, and may be NULL. */
  const tw_tensor* k_scale; /* Broadcasts to [Hkv]. */
  const tw_tensor* v_scale;
} tw_attention_problem;

typedef struct tw_attention_data {
  size_t struct_size;
  const void* q;
  const void* k;
  const void* v;
  const void* bias;
  void* output; /* TW_BACKWARD reads these two, as the forward pass wrote them. */
  void* lse;
  const void* sink_logits;
  const void* alibi_slopes;
  const void* cu_seqlens_q;
  const void* cu_seqlens_k;
  const void* kv_lengths;
  const void* block_table;
  const int64_t* seed; /* With dropout: one value, where the tensors are. */
  const void* output_gradient;
  const void* lse_gradient;
  void* q_gradient;
  void* k_gradient;
  void* v_gradient;
  void* bias_gradient;
  void* sink_gradient;
  const void* k_scale;
  const void* v_scale;
} tw_attention_data;

TW_API tw_status tw_attention_output_sizes(const tw_attention_problem* problem, int64_t* sizes);
TW_API tw_status tw_attention_plan(const tw_context* context, const tw_attention_problem* problem,
                                   tw_plan** plan);
TW_API tw_status tw_attention_run(const tw_plan* plan, const tw_attention_data* data,
                                  void* workspace, void* stream);

/* ---- The merger of attention's results over C disjoint sets of keys ---- */

/* Packed results lack the axis B. A direction's problem has only its own tensors. */
typedef struct tw_merge_attention_problem {
  size_t struct_size;
  const tw_tensor* outs; /* [C, B, S, H, D] */
  const tw_tensor* lses; /* TW_F32 [C, B, H, S] */
  /* TW_FORWARD */
  const tw_tensor* output; /* [B, S, H, D], of any float type */
  const tw_tensor* lse;    /* TW_F32 [B, H, S], or NULL */
  /* TW_BACKWARD */
  const tw_tensor* output_gradient;
  const tw_tensor* lse_gradient; /* May be NULL. */
  const tw_tensor* outs_gradient;
  const tw_tensor* lses_gradient;
  int32_t direction;
  int32_t reserved; /* Zero. */
} tw_merge_attention_problem;

typedef struct tw_merge_attention_data {
  size_t struct_size;
  const void* outs;
  const void* lses;
  void* output;
  void* lse;
  const void* output_gradient;
  const void* lse_gradient;
  void* outs_gradient;
  void* lses_gradient;
} tw_merge_attention_data;

TW_API tw_status tw_merge_attention_output_sizes(const tw_merge_attention_problem* problem,
                                                 int64_t* sizes);
TW_API tw_status tw_merge_attention_plan(const tw_context* context,
                                         const tw_merge_attention_problem* problem, tw_plan** plan);
TW_API tw_status tw_merge_attention_run(const tw_plan* plan, const tw_merge_attention_data* data,
                                        void* workspace, void* stream);

/* ---- New tokens' keys and values, written after those that a cache holds ---- */

typedef struct tw_append_kv_problem {
  size_t struct_size;
  const tw_tensor* k;           /* [N, S, Hkv, D], or packed */
  const tw_tensor* v;           /* [N, S, Hkv, Dv] */
  const tw_tensor* k_pages;     /* [pages, page size, Hkv, D] */
  const tw_tensor* v_pages;     /* [pages, page size, Hkv, Dv] */
  const tw_tensor* block_table; /* [N, pages of each]. If NULL, sequence n has page n. */
  const tw_tensor* kv_lengths;  /* [N], without the new tokens. It is only read. */
  /* Each of these may be NULL. */
  const tw_tensor* cu_seqlens; /* [N + 1] offsets, which make k, v and q packed. */
  const tw_tensor* rotary_cos; /* [positions, R]; the first 2 R columns of k and q rotate. */
  const tw_tensor* rotary_sin;
  const tw_tensor* q; /* [N, S, H, D] */
  const tw_tensor* rotated_q;
  int32_t rotary_interleaved; /* Whether a pair is columns 2i and 2i + 1, and not i and i + R. */
  int32_t reserved;           /* Zero. */
  /* Pages of FP8 hold k / k_scale and v / v_scale. These are as in attention. */
  const tw_tensor* k_scale;
  const tw_tensor* v_scale;
} tw_append_kv_problem;

typedef struct tw_append_kv_data {
  size_t struct_size;
  const void* k;
  const void* v;
  void* k_pages;
  void* v_pages;
  const void* block_table;
  const void* kv_lengths;
  const void* cu_seqlens;
  const void* rotary_cos;
  const void* rotary_sin;
  const void* q;
  void* rotated_q;
  const void* k_scale;
  const void* v_scale;
} tw_append_kv_data;

TW_API tw_status tw_append_kv_plan(const tw_context* context, const tw_append_kv_problem* problem,
                                   tw_plan** plan);
TW_API tw_status tw_append_kv_run(const tw_plan* plan, const tw_append_kv_data* data,
                                  void* workspace, void* stream);

#ifdef __cplusplus
}
#endif

#include "tilewave/operators.h"

#endif /* TILEWAVE_TILEWAVE_H */
