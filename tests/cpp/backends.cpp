#include "backends.h"

#include "core/text.h"
#include "cpu/instruction_sets.h"
#include "gpu/discovery.h"
#include "select/solver_list.h"

namespace tw::cpu::emulated_avx512_bf16 {
extern const Kernels kKernels;
}

namespace tw::test {
namespace {

template <class MakeWays>
Backend on_device(std::string name, const AnyDevice& device, const MakeWays& add_ways) {
  const auto ways = [=](const Problem& problem) {
    std::vector<Way> found;
    for (const Solver& solver : solver_list()) {
      if (!solver.serves(problem, device)) continue;
      const Offer offer = solver.offer(problem, device);
      for (const Configuration& configuration : offer.configurations) {
        configuration.prepare();
        add_ways(found, concat(solver.name, " ", configuration.name), problem, configuration);
      }
    }
    return found;
  };
  return {std::move(name), !std::holds_alternative<cpu::Device>(device), ways};
}

Backend on_cpu(const cpu::Kernels& kernels) {
  // An odd count of threads cuts the work unevenly.
  return on_device(
      kernels.name, cpu::Device{&kernels, cpu::Threads(3)},
      [](std::vector<Way>& ways, const std::string& name, const Problem&,
         const Configuration& configuration) {
        ways.push_back({name, [run = configuration.run](const Buffers& data) { run(data, {}); }});
      });
}

// Copies all that each tensor spans there and back, so that stray writes in the gaps come back too.
// On the device, each starts `skew` elements after an aligned address.
void run_on_gpu(const gpu::Device& device, const Problem& problem,
                const Configuration& configuration, Index skew, const Buffers& host) {
  const Operands all = operands(problem);
  std::vector<gpu::Memory> memory;
  Buffers buffers{};
  const auto for_each_tensor = [&](const auto& body) {
    for (size_t slot = 0; slot < all.size(); ++slot) {
      const Tensor* tensor = all[slot].tensor;
      if (!tensor || tensor->elements() == 0) continue;
      const Index bytes = size_of(tensor->dtype), origin = -tensor->lowest_offset() * bytes;
      body(slot, skew * bytes, origin, tensor->span() * bytes);
    }
  };
  for_each_tensor([&](size_t slot, Index start, Index origin, Index span) {
    memory.emplace_back(device, start + span).upload(start, host[slot] - origin, span);
    buffers[slot] = memory.back().data() + start + origin;
  });
  const gpu::Memory workspace(device, configuration.workspace);
  configuration.run(buffers, {workspace.data(), nullptr});
  auto block = memory.begin();
  for_each_tensor([&](size_t slot, Index start, Index origin, Index span) {
    (block++)->download(start, host[slot] - origin, span);
  });
}

}  // namespace

Backend on_gpu(const gpu::Device& device) {
  const auto add_ways = [&device](std::vector<Way>& ways, const std::string& name,
                                  const Problem& problem, const Configuration& configuration) {
    // Unaligned data takes the gathering kernels. Their tiles are tested where they are the first
    // choice.
    const bool also_unaligned = ways.empty() && !name.ends_with("gather");
    for (Index skew = 0; skew <= (also_unaligned ? 1 : 0); ++skew) {
      ways.push_back({skew == 0 ? name : name + ", unaligned", [=, &device](const Buffers& host) {
                        run_on_gpu(device, problem, configuration, skew, host);
                      }});
    }
  };
  return on_device(concat("gpu", device.index(), "_", device.properties().architecture), &device,
                   add_ways);
}

std::vector<Backend> backends() {
  std::vector<Backend> all;
  for (const auto& [kernels, available] : cpu::instruction_sets()) {
    if (available) all.push_back(on_cpu(*kernels));
  }
#ifdef __x86_64__
  if (all.size() > 1) all.push_back(on_cpu(cpu::emulated_avx512_bf16::kKernels));
#endif
  for (const auto& device : gpu::discover().devices) {
    if (device->why_unusable().empty()) all.push_back(on_gpu(*device));
  }
  return all;
}

}  // namespace tw::test
