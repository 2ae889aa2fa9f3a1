#include "select/search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/log.h"
#include "core/stopwatch.h"
#include "select/testbed.h"

namespace tw {
namespace {

// What preparing and checking a trial costs, on a slow core.
constexpr double kSecondsPerElement = 6e-9, kSecondsPerReferenceTerm = 1e-8, kCpuFlops = 3e10;
constexpr double kReferenceMultiplyAdds = 1e6;

constexpr double kShortestTiming = 5e-4;  // Shorter runs are timed in batches.
constexpr double kEnoughTiming = 0.02;
constexpr int kLeastRounds = 7, kMostRounds = 25;
constexpr double kNoise = 1.02;  // A smaller gain does not overrule the estimates.

struct Entrant {
  const Solver* solver;
  const Configuration* configuration;
  // Its best time, since a busy machine only ever adds to one.
  double seconds = std::numeric_limits<double>::infinity();
  int rounds = 0;
  bool running = true;

  double estimate() const { return configuration->seconds / configuration->threads; }
};

// In the order of their estimates, without the hopeless.
std::vector<Entrant> line_up(const Selection& selection, const Settings& settings) {
  std::vector<Entrant> all;
  for (const Candidate& candidate : selection.candidates) {
    for (const Configuration& own : candidate.allowed) all.push_back({candidate.solver, &own});
  }
  const auto estimate = [](const Entrant& entrant) { return entrant.configuration->seconds; };
  std::ranges::stable_sort(all, {}, estimate);
  const double hopeless = estimate(all[0]) * (settings.search_cutoff ? 2 : 10);
  const double chosen = selection.winner()->configuration->seconds;
  std::erase_if(all, [&](const Entrant& e) { return estimate(e) > std::max(hopeless, chosen); });
  return all;
}

double seconds_to_begin(const Problem& problem, const Entrant& first) {
  double seconds = 2 * first.estimate();
  for (const Operand& operand : operands(problem)) {
    if (operand.tensor) seconds += kSecondsPerElement * volume(operand.tensor->span());
  }
  const bool needs_forward_pass = direction(problem) == Direction::kBackward;
  return seconds + (needs_forward_pass ? flops(problem) / 2.5 / kCpuFlops : 0);
}

class Race {
 public:
  Race(const Problem& problem, const gpu::Device* gpu, std::vector<Entrant>& entrants,
       const Settings& settings, double budget)
      : problem_(problem),
        entrants_(entrants),
        settings_(settings),
        budget_(budget),
        testbed_(problem, gpu,
                 {.workspace = most_workspace(entrants), .threads = settings.threads}) {}

  // The untuned choice's check warms the caches, and shows how long the winner's will take.
  void start() {
    const Stopwatch check_clock;
    check(entrants_[0]);
    reserve_ = entrants_.size() > 1 ? check_clock.seconds() : 0;
  }

  // Times those that are still running in turn, so that a slow spell of the machine hits them all.
  void run(const auto& takes_part) {
    for (int round = 0; round < kMostRounds; ++round) {
      for (Entrant& entrant : entrants_) {
        if (entrant.running && takes_part(entrant)) time(entrant);
      }
      drop_the_slow();
      const Entrant* best = leader();
      if (!best) return;
      const auto rivals = std::ranges::count_if(
          entrants_, [&](const Entrant& e) { return e.running && takes_part(e); });
      const bool is_precise = round >= kLeastRounds && round * best->seconds >= kEnoughTiming;
      if (is_precise || (rivals <= 1 && round >= 1)) return;
    }
  }

  Entrant* leader() {
    Entrant* best = nullptr;
    const auto score = [&](const Entrant& e) {
      return &e == entrants_.data() ? e.seconds / kNoise : e.seconds;
    };
    for (Entrant& entrant : entrants_) {
      if (std::isfinite(entrant.seconds) && (!best || score(entrant) < score(*best)))
        best = &entrant;
    }
    return best;
  }

  // The fastest that gives the right result, or null.
  const Entrant* winner() {
    for (Entrant* best = leader(); best; best = leader()) {
      if (best == entrants_.data() || check(*best)) return best;
    }
    return nullptr;
  }

  bool cut_short() const { return cut_short_; }

 private:
  static Index most_workspace(const std::vector<Entrant>& entrants) {
    Index most = 0;
    for (const Entrant& entrant : entrants) most = max(most, entrant.configuration->workspace);
    return most;
  }

  double seconds_left() const { return budget_ - reserve_ - clock_.seconds(); }

  void time(Entrant& entrant) {
    const Entrant* best = leader();
    const double scale = best ? best->seconds / best->estimate() : 1;
    const bool is_new = !std::isfinite(entrant.seconds);
    const double expected = is_new ? scale * entrant.estimate() : entrant.seconds;
    const double runs = is_new ? 1 : std::clamp(kShortestTiming / expected, 1.0, 100.0);
    // An estimate may be well out.
    if ((is_new ? 2 : runs) * expected > seconds_left()) {
      cut_short_ = true;
      entrant.running = false;
      return;
    }
    entrant.configuration->prepare();
    entrant.seconds = std::min(entrant.seconds,
                               testbed_.seconds(*entrant.configuration, static_cast<Index>(runs)));
    ++entrant.rounds;
  }

  // The margin narrows as the times become surer. A first run also pays for cold memory and code.
  void drop_the_slow() {
    const Entrant* best = leader();
    for (Entrant& entrant : entrants_) {
      if (!best || entrant.rounds == 0) continue;
      const double margin =
          (settings_.search_cutoff ? 0.5 : 1.5) / (entrant.rounds * entrant.rounds);
      const double cold = entrant.rounds == 1 ? kShortestTiming : 0;
      if (entrant.seconds > (1.1 + margin) * best->seconds + cold) entrant.running = false;
    }
  }

  // Against float64 or, where even a sample of that takes too long, the untuned choice's result.
  bool check(Entrant& entrant) {
    entrant.configuration->prepare();
    entrant.seconds = std::min(entrant.seconds, testbed_.run_afresh(*entrant.configuration));
    double bound =
        reference::error_bound(problem_, entrant.solver->family, entrant.configuration->precision);
    reference::Comparison comparison;
    if (kSecondsPerReferenceTerm * reference::least_multiply_adds(problem_) < budget_ / 10) {
      testbed_.compare(kReferenceMultiplyAdds, comparison);
    } else if (untuned_sample_.empty()) {
      if (testbed_.exactly_written()) untuned_sample_ = testbed_.sample();
      untuned_bound_ = bound;
    } else {
      const std::vector<float> sample = testbed_.sample();
      for (size_t i = 0; i < sample.size(); ++i)
        comparison.output.add(sample[i], untuned_sample_[i]);
      bound += untuned_bound_;
    }
    // The bounds are for results large enough to average over. A fault is far beyond them.
    if (comparison.output.count() < reference::kEnoughValues) bound *= 10;
    const std::string fault = describe_fault(testbed_.exactly_written(), comparison.error(), bound);
    if (fault.empty()) return true;
    warn_once(settings_, concat(entrant.solver->name, " (", entrant.configuration->name,
                                ") is left out of the search for ", text(problem_), ": ", fault));
    entrant.seconds = std::numeric_limits<double>::infinity();
    entrant.running = false;
    return false;
  }

  Stopwatch clock_;
  const Problem& problem_;
  std::vector<Entrant>& entrants_;
  const Settings& settings_;
  double budget_, reserve_ = 0;
  Testbed testbed_;
  std::vector<float> untuned_sample_;
  double untuned_bound_ = 0;
  bool cut_short_ = false;
};

// Runs only the first heat that the effort asks for, and says whether the present choice held up.
bool holds_up(Race& race, const std::vector<Entrant>& entrants, const Selection& selection,
              const Effort& effort) {
  if (effort.trusts_first) {
    race.run([&](const Entrant& e) { return &e - entrants.data() < 2; });
    return race.leader() == entrants.data();
  }
  if (effort.trusted_ms == 0) return false;
  const Candidate& chosen = *selection.winner();
  const auto is_chosen = [&](const Entrant& e) {
    return e.solver == chosen.solver && e.configuration->name == chosen.configuration->name;
  };
  race.run(is_chosen);
  return 1e3 * std::ranges::find_if(entrants, is_chosen)->seconds <= effort.trusted_ms;
}

tuning::Record record_for(const Selection& selection, const Entrant& winner,
                          const Entrant& untuned) {
  const tuning::Outline outline(selection.problem);
  const Configuration& configuration = *winner.configuration;
  // It must replace the record in use, even if that comes from a host whose clock is ahead.
  const Index after = selection.basis == Basis::kRecord ? selection.tuned->written + 1 : 0;
  return {.hardware = selection.hardware,
          .problem = text(selection.problem),
          .limits = selection.limits,
          .solver = concat(winner.solver->name),
          .solver_version = winner.solver->version,
          .configuration = configuration.name,
          .device = selection.device,
          .family = concat(winner.solver->family),
          .precision = concat(configuration.precision),
          .workspace = configuration.workspace,
          .ms = 1e3 * winner.seconds,
          .untuned_ms = 1e3 * (std::isfinite(untuned.seconds) ? untuned : winner).seconds,
          .written = max(tuning::now(), after),
          .kind = outline.kind,
          .flops = outline.flops};
}

std::vector<Timing> timings_of(const std::vector<Entrant>& entrants) {
  std::vector<Timing> timings;
  for (const Entrant& e : entrants) {
    if (!std::isfinite(e.seconds)) continue;
    timings.push_back({concat(e.solver->name), e.configuration->name, 1e3 * e.seconds});
  }
  std::ranges::stable_sort(timings, {}, &Timing::ms);
  return timings;
}

SearchResult run_search(Selection& selection, const Settings& settings, const Effort& effort) {
  if (!has_output(selection.problem)) return {"it has nothing to compute"};
  std::vector<Entrant> entrants = line_up(selection, settings);
  if (const double least = seconds_to_begin(selection.problem, entrants[0]);
      least > effort.seconds) {
    return {concat("a search needs at least ", rounded(least), " s, which is past tune_seconds")};
  }
  Testbed::require_room(selection.problem, selection.gpu, 0.5);

  const Stopwatch clock;
  Race race(selection.problem, selection.gpu, entrants, settings, effort.seconds);
  race.start();
  const bool trusted = holds_up(race, entrants, selection, effort);
  if (!trusted) race.run([](const Entrant&) { return true; });
  const Entrant* winner = race.winner();
  if (!winner) return {"no candidate was timed and right"};

  tuning::Record record = record_for(selection, *winner, entrants[0]);
  if (trusted) record.cut_short_at = clock.seconds();
  if (race.cut_short()) record.cut_short_at = effort.seconds;
  const tuning::Contents found{{record}};
  selection.choose(*winner->configuration, Basis::kSearch);
  selection.tuned = std::move(record);
  return {.stored = user_database(settings).keep(found), .timings = timings_of(entrants)};
}

}  // namespace

SearchResult search(Selection& selection, const Context& context, const Effort& effort) {
  try {
    return run_search(selection, context.settings(), effort);
  } catch (const Error& error) {
    if (error.fault() != Fault::kOutOfMemory) throw;
    return {error.what()};
  } catch (const std::bad_alloc&) {
    return {"out of memory"};
  }
}

}  // namespace tw
