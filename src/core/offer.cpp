#include "core/offer.h"

#include <algorithm>
#include <memory>

namespace tw {

Configuration chained(std::string name, std::vector<Configuration> steps) {
  Configuration all;
  all.name = std::move(name);
  for (const Configuration& step : steps) {
    if (all.precision == "f32") all.precision = step.precision;
    all.threads = std::max(all.threads, step.threads);
    all.seconds += step.seconds;
    all.workspace = max(all.workspace, step.workspace);
  }
  const auto shared = std::make_shared<const std::vector<Configuration>>(std::move(steps));
  all.prepare = [shared] {
    for (const Configuration& step : *shared) step.prepare();
  };
  all.run = [shared](const Buffers& buffers, const Queue& queue) {
    for (const Configuration& step : *shared) step.run(buffers, queue);
  };
  return all;
}

Offer led_by(size_t leading, const std::vector<std::vector<Configuration>>& steps) {
  Offer offer;
  for (const Configuration& leader : steps[leading]) {
    const auto rank = [&](const Configuration& way) {
      return std::pair(way.precision != "f32" && way.precision != leader.precision, way.seconds);
    };
    std::vector<Configuration> chain;
    chain.reserve(steps.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      chain.push_back(i == leading ? leader : *std::ranges::min_element(steps[i], {}, rank));
    }
    offer.configurations.push_back(chained(leader.name, std::move(chain)));
  }
  return offer;
}

}  // namespace tw
