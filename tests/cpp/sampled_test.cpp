// Huge problems on the emulated GPU, which runs only some workgroups, over lazily mapped memory.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "emulator/control.h"
#include "gpu/discovery.h"
#include "gpu/plans.h"
#include "gpu/solvers.h"
#include "huge_problems.h"
#include "reference/attention.h"
#include "reference/check.h"
#include "reference/reference.h"
#include "select/plan.h"

#define TW_EMULATOR(name) reinterpret_cast<decltype(&(name))>(runtime_symbol(#name))

namespace tw::test {
namespace {

constexpr Index kPage = 4096;
constexpr Index kPeriod =
    1021 * kPage;  // Not a power of two, so an offset that wraps reads other values.

void* runtime_symbol(const char* name) {
  const auto& runtime = gpu::discover().runtime;
  return runtime ? dlsym(dlopen(runtime->path().c_str(), RTLD_NOW), name) : nullptr;
}

// An output starts as zeros. An input is one block of random values, mapped over and over.
class LazyTensor {
 public:
  LazyTensor(const Tensor& tensor, bool is_output, size_t seed)
      : bytes_(tensor.span() * size_of(tensor.dtype)), mapped_(round_up(bytes_, kPeriod)) {
    data_ = static_cast<std::byte*>(mmap(nullptr, mapped_, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    madvise(data_, mapped_, MADV_NOHUGEPAGE);
    TW_EMULATOR(emulator_adopt)(data_, bytes_);
    if (is_output) return;
    const int block = memfd_create("block", 0);
    EXPECT_EQ(ftruncate(block, kPeriod), 0);
    for (Index at = 0; at < mapped_; at += kPeriod) {
      EXPECT_NE(mmap(data_ + at, kPeriod, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, block, 0),
                MAP_FAILED);
    }
    close(block);
    std::mt19937 random(seed);
    for (Index at = 0; at < min(bytes_, kPeriod); at += size_of(tensor.dtype)) {
      write_element(tensor.dtype, data_ + at, static_cast<float>(random()) * 0x1p-30F - 2);
    }
  }
  LazyTensor(const LazyTensor&) = delete;
  LazyTensor& operator=(const LazyTensor&) = delete;
  ~LazyTensor() {
    TW_EMULATOR(emulator_adopt)(data_, 0);
    munmap(data_, mapped_);
  }

  std::byte* data() const { return data_; }

  // The offset of one element that is not zero in each page that has any.
  std::vector<Index> written(DType dtype) const {
    std::vector<unsigned char> resident(mapped_ / kPage);
    mincore(data_, mapped_, resident.data());
    std::vector<Index> found;
    for (Index page = 0; page < std::ssize(resident); ++page) {
      for (Index i = 0; resident[page] % 2 == 1 && i < kPage; i += size_of(dtype)) {
        const Index at = page * kPage + (i + 388 * page) % kPage;
        if (read_element(dtype, data_ + at) == 0) continue;
        found.push_back(at / size_of(dtype));
        break;
      }
    }
    return found;
  }

 private:
  Index bytes_, mapped_;
  std::byte* data_;
};

double expected(const ConvProblem& p, const Buffers& data, const Sizes& at) {
  return reference::conv(p, data, at);
}
double expected(const MatmulProblem& p, const Buffers& data, const Sizes& at) {
  return reference::matmul(p, data, at);
}
double expected(const AttentionProblem& p, const Buffers& data, const Sizes& at) {
  return reference::Attention(p, data).forward({at[0], at[1], at[2]}).output[at[3]];
}

int result_slot(const ConvProblem& p) { return p.result_slot(); }
int result_slot(const auto& p) { return p.kOutput; }

// The result is dense.
Sizes index_at(const Tensor& result, Index offset) {
  Sizes index(result.rank());
  for (Index axis = 0; axis < result.rank(); ++axis) {
    index[axis] = offset / max(result.strides[axis], 1) % result.sizes[axis];
  }
  return index;
}

// The first and last workgroups write the two ends of the result.
template <class P>
void expect_written_outputs_match(const P& p, const Buffers& data, std::vector<Index> offsets) {
  constexpr Index kMostChecked = 200;
  const Tensor& output = *p.operands()[result_slot(p)].tensor;
  const Index step = ceil_div(std::ssize(offsets), kMostChecked);
  ASSERT_GT(step, 0);
  EXPECT_LT(offsets.front(), output.elements() / 8 + kPage);
  EXPECT_GT(offsets.back(), output.elements() * 7 / 8 - kPage);
  reference::Deviation deviation;
  for (Index i = std::ssize(offsets) - 1; i >= 0; i -= step) {
    deviation.add(reference::element(output, data[result_slot(p)], offsets[i]),
                  expected(p, data, index_at(output, offsets[i])));
  }
  EXPECT_LE(deviation.relative(), reference::error_bound(output.dtype));
}

// Every weight sums over all pixels, which is too much to emulate. So the sum is split finely, as
// for a huge device, and only the last pixel has a gradient: the parts that are skipped would be
// zero.
void expect_the_last_pixel_reaches_the_weight(const ConvProblem& p) {
  const gpu::Device& real = gpu::usable_device(0);
  gpu::DeviceProperties properties = real.properties();
  properties.compute_units = 1 << 14;
  const gpu::Device huge(real.runtime(), 0, properties);
  const Configuration plan = gpu::fastest(gpu::implicit_gemm_conv(p, huge, {}).configurations);
  plan.prepare();

  const LazyTensor input(p.input, false, 0), weight(p.weight, true, 0), arriving(p.output, true, 0);
  const LazyTensor workspace(Tensor::contiguous(DType::kF32, {plan.workspace / 4}), true, 0);
  // The same layer, with only its last window.
  ConvProblem last = p;
  Buffers data{input.data(), weight.data(), nullptr, arriving.data()}, last_data = data;
  const Index bytes = size_of(p.dtype());
  for (Index axis = 0; axis < p.input.rank(); axis += axis == 0 ? 2 : 1) {
    const Index skipped = std::exchange(last.output.sizes[axis], 1) - 1;
    const Index skipped_inputs = skipped * (axis == 0 ? 1 : p.windows[axis - 2].stride);
    last.input.sizes[axis] -= skipped_inputs;
    last_data[p.kInput] += skipped_inputs * p.input.byte_stride(axis);
    last_data[p.kOutput] += skipped * p.output.byte_stride(axis);
  }
  for (Index filter = 0; filter < p.output.sizes[1]; ++filter) {
    write_element(p.dtype(), last_data[p.kOutput] + filter * p.output.byte_stride(1),
                  static_cast<float>(filter + 1));
  }
  TW_EMULATOR(emulator_run_workgroups)(Workgroups::kSample);
  plan.run(data, {workspace.data(), nullptr});
  TW_EMULATOR(emulator_run_workgroups)(Workgroups::kAll);

  reference::Deviation deviation;
  for (Index offset = 0; offset < p.weight.elements(); ++offset) {
    const double value = read_element(p.dtype(), weight.data() + offset * bytes);
    if (value != 0) deviation.add(value, expected(last, last_data, index_at(p.weight, offset)));
  }
  EXPECT_GE(deviation.count(), reference::kEnoughValues);
  EXPECT_LE(deviation.relative(), reference::error_bound(p.dtype()));
}

class Sampled : public testing::TestWithParam<const char*> {};

TEST_P(Sampled, WorkgroupsMatchWithinTheWorkspaceLimit) {
  if (!TW_EMULATOR(emulator_adopt)) GTEST_SKIP() << "needs the emulator, as under ./dev gpu";
  const Context context;
  const Problem problem = parse_problem(GetParam());
  const Plan plan(problem, context, 0);
  EXPECT_LE(plan.workspace(), context.settings().max_workspace);
  if (direction(problem) == Direction::kWeightGradient) {
    return expect_the_last_pixel_reaches_the_weight(std::get<ConvProblem>(problem));
  }

  // The parts of a split sum need all their workgroups.
  Context unsplit;
  unsplit.set("max_workspace", "0");
  const Operands all = operands(problem);
  std::array<std::optional<LazyTensor>, kMaxOperands> tensors;
  Buffers data{};
  for (size_t slot = 0; slot < all.size(); ++slot) {
    if (all[slot].tensor)
      data[slot] = tensors[slot].emplace(*all[slot].tensor, all[slot].is_output, slot).data();
  }
  TW_EMULATOR(emulator_run_workgroups)(Workgroups::kSample);
  Plan(problem, unsplit, 0).run(data);
  TW_EMULATOR(emulator_run_workgroups)(Workgroups::kAll);
  std::visit(
      [&](const auto& p) {
        if constexpr (requires { expected(p, data, Sizes{}); }) {
          expect_written_outputs_match(p, data, tensors[result_slot(p)]->written(p.dtype()));
        } else {
          FAIL() << "this operation has no sampled check";
        }
      },
      problem);
}

INSTANTIATE_TEST_SUITE_P(, Sampled, testing::ValuesIn(kHugeProblems));

}  // namespace
}  // namespace tw::test
