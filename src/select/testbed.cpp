#include "select/testbed.h"

#include "core/error.h"
#include "core/os.h"
#include "core/stopwatch.h"
#include "select/plan.h"

namespace tw {
namespace {

void require_memory(double needed, double available, std::string_view kind) {
  if (needed <= available) return;
  throw Error(Fault::kOutOfMemory,
              concat("too large for ", kind, ": its tensors need ", format_bytes(needed), " (",
                     static_cast<Index>(needed), " bytes), and ", format_bytes(available),
                     " is available"));
}

}  // namespace

void Testbed::require_room(const Problem& problem, const gpu::Device* gpu, double share) {
  const double needed = reference::TrialData::bytes_needed(problem);
  require_memory(needed, share * os::available_memory(), "memory");
  if (gpu) {
    require_memory(needed, share * volume(gpu->properties().memory_bytes), "the GPU's memory");
  }
}

Testbed::Testbed(const Problem& problem, const gpu::Device* gpu, const Setup& setup)
    : problem_(problem), data_(problem, setup.seed, 0, setup.lengths) {
  if (setup.constant) data_.set_inputs(1);
  check_contents(problem, data_.buffers());
  run_forward_pass(problem, data_.buffers(), setup.threads);
  if (!gpu) {
    host_workspace_ = std::make_unique_for_overwrite<std::byte[]>(setup.workspace);
    return;
  }
  stream_.emplace(*gpu);
  mirror_.emplace(*gpu, operands(problem), data_.buffers(), setup.workspace, stream_->handle(),
                  setup.skew);
}

double Testbed::seconds(const Configuration& configuration, Index runs) const {
  if (!has_output(problem_)) return 0;
  const Buffers buffers = without_empty(problem_, mirror_ ? mirror_->buffers() : data_.buffers());
  const Queue queue = mirror_ ? mirror_->queue() : Queue{host_workspace_.get()};
  const Stopwatch clock;
  for (Index run = 0; run < runs; ++run) configuration.run(buffers, queue);
  if (mirror_) mirror_->wait();
  return clock.seconds() / volume(runs);
}

double Testbed::run_afresh(const Configuration& configuration) {
  data_.poison_outputs();
  if (mirror_) mirror_->upload_outputs();
  const double taken = seconds(configuration);
  if (mirror_) mirror_->copy_back();
  return taken;
}

void Testbed::compare(double multiply_adds, reference::Comparison& comparison) const {
  reference::compare(problem_, data_.buffers(), multiply_adds, comparison);
}

std::vector<float> Testbed::sample(Index each) const {
  std::vector<float> values;
  const Operands all = operands(problem_);
  for (size_t slot = 0; slot < all.size(); ++slot) {
    const Tensor* tensor = all[slot].tensor;
    if (!tensor || !all[slot].is_output) continue;
    // An odd step does not keep to the same few channels.
    for (Index at = 0; at < tensor->elements(); at += tensor->elements() / each | 1) {
      const Index offset = tensor->offset(unravel(at, tensor->sizes)) * size_of(tensor->dtype);
      values.push_back(read_number(tensor->dtype, data_.buffers()[slot] + offset));
    }
  }
  return values;
}

std::string describe_fault(bool exactly_written, double error, double bound) {
  if (!exactly_written) return "the output has NaN or unwritten elements";
  if (error <= bound) return {};
  return concat("the error of ", rounded(error), " is above the bound of ", rounded(bound));
}

}  // namespace tw
