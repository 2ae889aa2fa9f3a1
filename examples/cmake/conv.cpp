// A padded 3×3 convolution through the C++ wrapper.
#include <iostream>
#include <tilewave/tilewave.hpp>
#include <vector>

int main() try {
  const tilewave::Context context;
  const tilewave::Conv conv{
      .input = {TW_F32, {1, 16, 32, 32}}, .weight = {TW_F32, {8, 16, 3, 3}}, .pad_before = {1, 1}};
  const tilewave::ConvPlan plan(context, conv);

  const std::vector<float> input(conv.input.elements(), 1), weight(conv.weight.elements(), 1);
  std::vector<float> output(plan.output().elements());
  std::vector<std::byte> workspace(plan.workspace());
  plan.run(input.data(), weight.data(), nullptr, output.data(), workspace.data());

  std::cout << "corner " << output[0] << ", inside " << output[33] << '\n' << plan.record() << '\n';
} catch (const tilewave::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
