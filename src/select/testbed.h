// Random tensors for a problem, on its device, on which configurations are timed and checked.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "gpu/mirror.h"
#include "reference/check.h"
#include "reference/trial_data.h"

namespace tw {

class Testbed {
 public:
  struct Setup {
    Index workspace = 0;
    Index seed = 0;
    Index skew = 0;  // On a GPU, each tensor starts this many elements after an aligned address.
    reference::Lengths lengths = reference::Lengths::kEven;
    bool constant = false;  // Ones take the place of random inputs.
    Index threads = 0;      // The setting, for a forward pass that prepares the data.
  };

  // Throws an Error unless this share of the free memory holds the tensors.
  static void require_room(const Problem& problem, const gpu::Device* gpu, double share = 1);

  // The problem must outlive it. On a GPU, everything runs on a stream of its own.
  Testbed(const Problem& problem, const gpu::Device* gpu, const Setup& setup);

  // The mean of this many runs, without the copies to and from a GPU.
  double seconds(const Configuration& configuration, Index runs = 1) const;
  // The same for one run on poisoned outputs, whose result the next three then read.
  double run_afresh(const Configuration& configuration);

  bool exactly_written() const { return data_.outputs_exactly_written(); }
  void compare(double multiply_adds, reference::Comparison& comparison) const;
  std::vector<float> sample(
      Index each = 4096) const;  // The same elements of each output, every time.

 private:
  const Problem& problem_;
  reference::TrialData data_;
  std::unique_ptr<std::byte[]> host_workspace_;
  std::optional<gpu::OwnStream> stream_;
  std::optional<gpu::Mirror> mirror_;
};

// Empty if the result is right.
std::string describe_fault(bool exactly_written, double error, double bound);

}  // namespace tw
