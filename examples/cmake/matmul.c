/* A matrix product through the C API. */
#include <stdio.h>
#include <tilewave/tilewave.h>

int main(void) {
  const float a[2][3] = {{1, 2, 3}, {4, 5, 6}}, b[3][2] = {{1, 0}, {0, 1}, {1, 1}};
  float output[2][2];

  const int64_t a_sizes[] = {2, 3}, b_sizes[] = {3, 2}, output_sizes[] = {2, 2};
  const tw_tensor a_tensor = {.struct_size = sizeof(tw_tensor), .rank = 2, .sizes = a_sizes};
  const tw_tensor b_tensor = {.struct_size = sizeof(tw_tensor), .rank = 2, .sizes = b_sizes};
  const tw_tensor result = {.struct_size = sizeof(tw_tensor), .rank = 2, .sizes = output_sizes};
  const tw_matmul_problem problem = {
      .struct_size = sizeof problem, .a = &a_tensor, .b = &b_tensor, .output = &result};
  const tw_matmul_data data = {.struct_size = sizeof data, .a = a, .b = b, .output = output};

  tw_context* context = NULL;
  tw_plan* plan = NULL;
  tw_status status = tw_context_create(&context);
  if (status == TW_OK) status = tw_matmul_plan(context, &problem, &plan);
  if (status == TW_OK) status = tw_matmul_run(plan, &data, NULL, NULL);

  if (status == TW_OK) {
    printf("%g %g\n%g %g\n", output[0][0], output[0][1], output[1][0], output[1][1]);
  } else {
    fprintf(stderr, "%s\n", tw_last_error());
  }
  tw_plan_destroy(plan);
  tw_context_destroy(context);
  return status;
}
