#include "checks.h"

#include <algorithm>

#include "core/text.h"
#include "reference/check.h"
#include "select/plan.h"

namespace tw::test {
namespace {

constexpr Index kMargin = 67;  // Odd, so that no tensor is aligned by luck.
constexpr double kReferenceMultiplyAdds = 1e6;

// A result starts as a copy of what is added to it, and is then its own addend.
Buffers in_place_if_allowed(const Problem& problem, const Data& data) {
  Buffers buffers = data.buffers();
  const auto* conv = std::get_if<ConvProblem>(&problem);
  const Operands all = operands(problem);
  for (size_t read = 0; conv && read < all.size(); ++read) {
    for (size_t written = 0; all[read].tensor && written < read; ++written) {
      if (!conv->may_share(read, written)) continue;
      std::ranges::copy(data.storage(read), data.storage(written).begin());
      buffers[read] = buffers[written];
    }
  }
  return buffers;
}

}  // namespace

Data::Data(const Problem& problem, std::uint64_t seed)
    : TrialData(problem, seed, kMargin, reference::Lengths::kRagged),
      operands_(operands(problem)) {}

std::byte* Data::address(int slot, const Sizes& index) const {
  const Tensor& tensor = *operands_[slot].tensor;
  return buffers()[slot] + tensor.offset(index) * size_of(tensor.dtype);
}

float Data::get(int slot, const Sizes& index) const {
  const DType dtype = operands_[slot].tensor->dtype;
  if (is_integer(dtype)) return static_cast<float>(read_integer(dtype, address(slot, index)));
  return read_number(dtype, address(slot, index));
}

void Data::set(int slot, const Sizes& index, float value) {
  const DType dtype = operands_[slot].tensor->dtype;
  if (is_integer(dtype))
    return write_integer(dtype, address(slot, index), static_cast<Index>(value));
  write_number(dtype, address(slot, index), value);
}

void Data::change(int slot, const std::function<float(const Sizes&, float)>& value) {
  const Tensor& tensor = *operands_[slot].tensor;
  for (Index position = 0; position < tensor.elements(); ++position) {
    const Sizes index = unravel(position, tensor.sizes);
    set(slot, index, value(index, get(slot, index)));
  }
}

void Data::fill(int slot, const std::vector<float>& values) {
  size_t next = 0;
  change(slot, [&](const Sizes&, float) { return values.at(next++); });
}

void expect_matches(const Backend& backend, const std::string& line) {
  expect_matches(backend, line, {});
}

void expect_matches(const Backend& backend, const std::string& line,
                    const std::function<void(Data&)>& edit,
                    const std::function<void(const Data&)>& inspect) {
  SCOPED_TRACE(line);
  const Problem problem = parse_problem(line);
  const std::vector<Way> ways = backend.ways(problem);
  ASSERT_FALSE(ways.empty());
  if (!has_output(problem)) return;
  for (const Way& way : ways) {
    SCOPED_TRACE(way.name);
    reference::Comparison comparison;
    // The bounds are for results large enough to average over, so a tiny problem is repeated.
    for (Index seed = 0; seed < reference::kEnoughValues; ++seed) {
      Data data(problem, seed);
      if (edit) edit(data);
      run_forward_pass(problem, data.buffers());
      way.run(in_place_if_allowed(problem, data));
      ASSERT_TRUE(edit || data.outputs_exactly_written());
      if (inspect) inspect(data);
      reference::compare(problem, data.buffers(), kReferenceMultiplyAdds, comparison);
      if (comparison.output.count() >= reference::kEnoughValues) break;
    }
    EXPECT_LE(comparison.error(), way.error_bound);
  }
}

}  // namespace tw::test
