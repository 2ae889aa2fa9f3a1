#include "backends.h"

#include <algorithm>

#include "core/text.h"
#include "cpu/instruction_sets.h"
#include "gpu/discovery.h"
#include "reference/check.h"
#include "select/solver_list.h"

namespace tw::cpu::emulated_avx512_bf16 {
extern const Kernels kKernels;
}

namespace tw::test {
namespace {

template <class MakeWays>
Backend on_device(std::string name, const AnyDevice& device, const Allowance& allowance,
                  const MakeWays& add_ways) {
  const auto ways = [=](const Problem& problem) {
    std::vector<Way> found;
    for (const Solver& solver : solver_list()) {
      if (!solver.serves(problem, device)) continue;
      const Offer offer = solver.offer(problem, device, allowance);
      for (const Configuration& configuration : offer.configurations) {
        configuration.prepare();
        const Way way{concat(solver.name, " ", configuration.name),
                      solver.family,
                      reference::error_bound(problem, solver.family, configuration.precision),
                      {}};
        add_ways(found, way, problem, configuration);
      }
    }
    return found;
  };
  return {std::move(name), !std::holds_alternative<cpu::Device>(device), ways};
}

Backend on_cpu(const cpu::Kernels& kernels) {
  // An odd count of threads cuts the work unevenly.
  return on_device(kernels.name, cpu::Device{&kernels, cpu::Threads(3)}, {},
                   [](std::vector<Way>& ways, const Way& way, const Problem&,
                      const Configuration& configuration) {
                     ways.emplace_back(way).run = [configuration](const Buffers& data) {
                       std::vector<std::byte> workspace(configuration.workspace, std::byte{0xff});
                       configuration.run(data, {workspace.data(), nullptr});
                     };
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
    // Tensors that share their memory here do so there.
    const size_t first = std::ranges::find(host, host[slot]) - host.begin();
    if (first < slot) buffers[slot] = buffers[first];
  });
  const gpu::Memory workspace(device, configuration.workspace);
  configuration.run(buffers, {workspace.data(), nullptr});
  auto block = memory.begin();
  for_each_tensor([&](size_t slot, Index start, Index origin, Index span) {
    if (all[slot].is_output) block->download(start, host[slot] - origin, span);
    ++block;
  });
}

}  // namespace

Backend Backend::only(const std::vector<std::string_view>& families) const {
  return {name, is_gpu, [all = ways, families](const Problem& problem) {
            std::vector<Way> kept = all(problem);
            std::erase_if(kept, [&](const Way& way) {
              return std::ranges::count(families, way.family) == 0;
            });
            return kept;
          }};
}

Backend on_gpu(const gpu::Device& device, const Allowance& allowance) {
  const auto add_ways = [&device](std::vector<Way>& ways, const Way& way, const Problem& problem,
                                  const Configuration& configuration) {
    // Unaligned data takes the gathering kernels. Their tiles are tested where they are the first
    // choice.
    const bool first_of_family = ways.empty() || ways.back().family != way.family;
    const bool also_unaligned = first_of_family && !way.name.ends_with("gather");
    for (Index skew = 0; skew <= (also_unaligned ? 1 : 0); ++skew) {
      ways.emplace_back(way).name += skew == 0 ? "" : ", unaligned";
      ways.back().run = [=, &device](const Buffers& host) {
        run_on_gpu(device, problem, configuration, skew, host);
      };
    }
  };
  return on_device(concat("gpu", device.index(), "_", device.properties().architecture), &device,
                   allowance, add_ways);
}

std::vector<Backend> backends() {
  std::vector<Backend> all;
  for (const auto& [kernels, available] : cpu::instruction_sets()) {
    if (available) all.push_back(on_cpu(*kernels));
  }
#ifdef TW_EMULATE_AVX512
  if (all.size() > 1) all.push_back(on_cpu(cpu::emulated_avx512_bf16::kKernels));
#endif
  for (const auto& device : gpu::discover().devices) {
    if (device->why_unusable().empty()) all.push_back(on_gpu(*device));
  }
  return all;
}

}  // namespace tw::test
